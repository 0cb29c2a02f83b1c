#pragma once

#include <functional>
#include <string_view>

#include "frit/ir/core/module.h"

// Reverse-mode differentiation, with PyTorch's choices where a derivative is not defined.
namespace frit::frontend {

// Adds, at the end of the outputs' block, the gradient of the sum of outputs[i] * seeds[i] with
// respect to each of `sources`. It is null for a source that the outputs do not depend on.
// Composites on the way that have no rule of their own are decomposed in place. Throws, naming
// the op, if one on the way has no gradient. In a module's body, the new ops and all that follow
// them are marked as the backward pass.
Values Differentiate(const Values& outputs, const Values& seeds, const Values& sources);

// Builds the gradient of one float operand from `g`, the gradient of the op's first result. What it
// returns may have a wider dtype than the operand, or the shape that the operand was broadcast to.
// Null means zero.
using GradientRule = std::function<Value(const Op& op, Value g, int operand)>;

// Ops that share a rule have '|' between their names. Returns true, so that it can initialise a
// static in a target with `alwayslink`.
bool RegisterGradient(std::string_view op_names, const GradientRule& rule);

}  // namespace frit::frontend
