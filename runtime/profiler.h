#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "frit/runtime/executable.h"

namespace frit::runtime {

struct KernelTime {
  std::string name;
  // The median, over the runs, of the kernel's total time in a run. A loop may call the kernel many
  // times in one run.
  double median_ms = 0;
};

// Times each kernel in the runs that it is passed to. It waits for the device after every kernel,
// so such a run is slower than a plain one.
class Profiler {
 public:
  // It must not outlive `executable`.
  explicit Profiler(const Executable& executable)
      : executable_(executable), samples_(executable.steps().size()) {}

  // In the order of the steps.
  std::vector<KernelTime> Report() const;

  // One call of a kernel, timed from the start of its run.
  struct Span {
    const Step* step;
    double start_ms;
    double milliseconds;
  };
  // The calls of the last run, up to the first million.
  const std::vector<Span>& last_run() const { return last_run_; }

 private:
  friend class Context;

  void StartRun();
  void Add(const Step& step, std::chrono::steady_clock::time_point start, double milliseconds);

  const Executable& executable_;
  // By step, and then by run.
  std::vector<std::vector<double>> samples_;
  std::chrono::steady_clock::time_point run_start_;
  std::vector<Span> last_run_;
};

// Zero if there are no values.
double Median(std::vector<double> values);

}  // namespace frit::runtime
