#include "frit/backends/cuda/codegen/gpu.h"

#include <utility>

namespace frit::cuda {

// Every architecture has an H100's figures. They shape a kernel's source, which is its key in a
// `.fritx` file, so other figures for an architecture would outdate the files compiled for it.
GpuDescription DescribeGpu(std::string arch) {
  return {.arch = std::move(arch), .multiprocessors = 132, .threads_per_multiprocessor = 2048};
}

hlir::KernelCosts CostsOf(const GpuDescription& gpu) {
  // With more buffers, a thread's addresses and loads no longer fit in registers. Too few blocks
  // leave multiprocessors idle, but a split costs a launch, so their loops must also be long.
  return {.most_buffers = 32,
          .split = {.enough_tasks = 2 * gpu.multiprocessors,
                    .least_steps = 32,
                    .least_steps_in_chunk = 8,
                    .most_tasks = 8 * gpu.multiprocessors}};
}

}  // namespace frit::cuda
