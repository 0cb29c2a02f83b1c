#pragma once

#include <cstdint>
#include <limits>

// What the shared kernel analyses need to know about a target.
namespace frit::hlir {

// When it pays to cut a reduction into chunks that run in parallel, and to combine their results
// afterwards. The reduction is measured in independent tasks that each loop for some steps. A
// target chooses what those are: outputs and terms, say, or a GPU's blocks and their iterations.
struct SplitCosts {
  // This many tasks keep the machine busy without a split. By default nothing is split.
  int64_t enough_tasks = 1;
  // A split adds a kernel, which needs at least this many steps in each task, and in all tasks
  // together, to repay it.
  int64_t least_steps = 0;
  int64_t least_total_steps = 0;
  // Limits on the result of a split.
  int64_t least_steps_in_chunk = 1;
  int64_t most_chunks = std::numeric_limits<int64_t>::max();
  int64_t most_tasks = std::numeric_limits<int64_t>::max();
};

struct KernelCosts {
  // The most tensors that one fused kernel may read and write.
  int64_t most_buffers;
  SplitCosts split;
};

}  // namespace frit::hlir
