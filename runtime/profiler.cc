#include "frit/runtime/profiler.h"

#include <algorithm>

namespace frit::runtime {

void Profiler::StartRun() {
  for (std::vector<double>& samples : samples_) samples.push_back(0);
  last_run_.clear();
  run_start_ = std::chrono::steady_clock::now();
}

void Profiler::Add(const Step& step, std::chrono::steady_clock::time_point start,
                   double milliseconds) {
  constexpr size_t kMostSpans = 1'000'000;
  samples_[step.index].back() += milliseconds;
  if (last_run_.size() == kMostSpans) return;
  last_run_.push_back(
      {&step, std::chrono::duration<double, std::milli>(start - run_start_).count(), milliseconds});
}

std::vector<KernelTime> Profiler::Report() const {
  std::vector<KernelTime> times;
  for (const Step* step : executable_.steps()) {
    if (step->kind == Step::kKernel) times.push_back({step->name, Median(samples_[step->index])});
  }
  return times;
}

double Median(std::vector<double> values) {
  if (values.empty()) return 0;
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

}  // namespace frit::runtime
