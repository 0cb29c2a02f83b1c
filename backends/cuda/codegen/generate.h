#pragma once

#include <optional>
#include <vector>

#include "frit/backends/cuda/codegen/gpu.h"
#include "frit/backends/cuda/codegen/plan.h"
#include "frit/hlir/backend.h"
#include "frit/hlir/kernel/generic_form.h"
#include "frit/ir/core/op.h"

namespace frit::cuda {

// With `in_place`, the kernel may write over those reads, and does nothing once the run has failed.
// The form must then have no reduction axis and no check.
Planner PlanForm(hlir::GenericForm form, const GpuDescription& gpu,
                 std::optional<std::vector<hlir::Overwrite>> in_place = std::nullopt);

// For a lone primitive that has no form, or a poor one. Its buffers are its operands and then its
// result, and its one check is that of an index. `updates_state` is as in `PlanScatter`.
std::optional<Planner> PlanRoutine(const Op& op, const GpuDescription& gpu, bool updates_state);

}  // namespace frit::cuda
