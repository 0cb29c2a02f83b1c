#pragma once

#include <vector>

#include "frit/backends/cuda/codegen/gpu.h"
#include "frit/backends/cuda/codegen/plan.h"
#include "frit/ir/core/op.h"

namespace frit::cuda {

Planner PlanConcat(const Op& op);
Planner PlanCumsum(const Op& op, const GpuDescription& gpu);
Planner PlanArgsort(const Op& op);
// The result may be the memory of the first operand, and then only the picked rows are written.
// With `updates_state` no row is written if an index is out of range, or if the run has failed.
Planner PlanScatter(const Op& op, bool updates_state);

inline constexpr int64_t kRoutineThreads = 256;

// Adds launches that put the first buffers side by side in `result`. Each has `rows` rows, of its
// own number of bytes.
void AddConcat(const Size& rows, const Sizes& row_bytes, int result, const Ints& alignments,
               KernelPlan& plan);

// A dense tensor as lines along one axis. Their elements are `stride` apart.
struct Lines {
  Size count;
  Size length;
  Size stride;

  Size num_elements() const { return count * length; }
};

inline Lines LinesAlong(Value value, int64_t axis) {
  Sizes others = value.sizes();
  others[axis] = 1;
  return {NumElements(others), value.dim(axis), RowMajorStrides(value.sizes())[axis]};
}

}  // namespace frit::cuda
