#pragma once

#include <optional>

#include "frit/backends/cuda/codegen/plan.h"
#include "frit/hlir/kernel/form.h"
#include "frit/ir/core/op.h"

namespace frit::cuda {

Planner PlanForm(hlir::KernelForm form);

// For a lone primitive that has no form, or a poor one. Its buffers are its operands and then its
// result, and its one check is that of an index.
std::optional<Planner> PlanRoutine(const Op& op);

}  // namespace frit::cuda
