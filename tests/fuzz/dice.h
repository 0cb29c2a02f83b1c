#pragma once

#include <cstdint>
#include <random>
#include <vector>

namespace frit::fuzz {

class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  int64_t Below(int64_t limit) { return static_cast<int64_t>(engine_() % limit); }
  bool OneIn(int64_t count) { return Below(count) == 0; }
  // In [-1, 1).
  double Signed() { return static_cast<double>(engine_() >> 11) * 0x1p-52 - 1; }
  template <typename T>
  T Pick(const std::vector<T>& options) {
    return options[Below(std::ssize(options))];
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace frit::fuzz
