#pragma once

#include <string>
#include <vector>

#include "frit/backends/cuda/emulation/threads.h"

namespace frit::cuda::emulation {

struct HostKernel {
  Entry entry;
  // In bytes.
  std::vector<size_t> argument_sizes;
};

// Compiles generated CUDA sources, as they are, with the host's `c++`. One call for many sources
// takes far less time than one for each.
std::vector<HostKernel> CompileForHost(const std::vector<std::string>& sources);

}  // namespace frit::cuda::emulation
