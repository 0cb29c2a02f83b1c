#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>

namespace frit::training {

// A linear warm-up to `peak`, and then either that rate or half a cosine down to `least`.
struct LearningRateSchedule {
  double peak = 1e-3;
  int64_t warmup_steps = 0;
  // The length of the whole run, warm-up included. Zero keeps the rate at its peak.
  int64_t cosine_steps = 0;
  double least = 0;

  // Steps count from 0.
  double At(int64_t step) const {
    if (step < warmup_steps)
      return peak * static_cast<double>(step + 1) / static_cast<double>(warmup_steps);
    if (cosine_steps <= warmup_steps) return peak;
    const double progress =
        static_cast<double>(step - warmup_steps) / static_cast<double>(cosine_steps - warmup_steps);
    return least + (peak - least) * (1 + std::cos(std::numbers::pi * std::min(progress, 1.0))) / 2;
  }
};

}  // namespace frit::training
