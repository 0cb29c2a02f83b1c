#include "frit/runtime/profiler.h"

#include <algorithm>

namespace frit::runtime {

void Profiler::StartRun() {
  for (std::vector<double>& samples : samples_) samples.push_back(0);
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
