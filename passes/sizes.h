#pragma once

#include <algorithm>
#include <cstdint>

#include "frit/ir/core/op.h"
#include "frit/ir/sizes/symbols.h"

// What passes need in order to work on symbolic sizes. None of these records a guard.
namespace frit::passes {

// For cost models: how large the value is in a typical call.
inline int64_t EstimatedElements(Value value) { return value.numel().estimate(); }
inline int64_t EstimatedBytes(Value value) { return value.symbolic_type().num_bytes().estimate(); }

// Whether a symbolic size is among the op's arguments or types, so that evaluating it would pin.
inline bool DependsOnSizes(const Op& op) {
  return std::ranges::any_of(op.arguments(), &Argument::is_symbolic) ||
         !std::ranges::all_of(op.results(), &Value::is_static) ||
         !std::ranges::all_of(op.operands(), &Value::is_static);
}

// While the result lives, a guard names this op. `ApplyRule` does the same for a rule.
[[nodiscard]] inline GuardCause Blame(const Op& op) {
  return {GuardCause::kOp, op.def().name(), op.location().text()};
}

}  // namespace frit::passes
