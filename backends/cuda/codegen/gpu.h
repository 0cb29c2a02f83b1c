#pragma once

#include <cstdint>
#include <string>

#include "frit/hlir/kernel/costs.h"

namespace frit::cuda {

// The GPU that kernels are compiled and tuned for.
struct GpuDescription {
  // Such as "sm_90".
  std::string arch;
  int64_t multiprocessors = 0;
  // The most threads that one multiprocessor runs at a time.
  int64_t threads_per_multiprocessor = 0;
  // False gives the kernels that Frit 0.1 stored.
  bool has_long_row_schedules = true;

  // With this many threads every multiprocessor is full.
  int64_t resident_threads() const { return multiprocessors * threads_per_multiprocessor; }
  // This many hide the memory's latency.
  int64_t enough_threads() const { return resident_threads() / 2; }
};

// Needs no GPU, and depends on nothing but `arch`.
GpuDescription DescribeGpu(std::string arch);

// Its tasks are blocks, and its steps are the iterations of each thread's loop.
hlir::KernelCosts CostsOf(const GpuDescription& gpu);

}  // namespace frit::cuda
