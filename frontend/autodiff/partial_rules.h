#pragma once

#include <functional>
#include <string_view>

#include "frit/ir/core/module.h"

namespace frit::frontend {

// Like `RegisterGradient`, but the rule is used only where `applies` holds. Elsewhere the
// composite's decomposition gives the right gradient.
bool RegisterGradientWhere(std::string_view op_names, bool (*applies)(const Op&),
                           const std::function<Value(const Op&, Value, int)>& rule);

// For an op with several results, or whose operands' gradients share their work. The rule gets a
// gradient for each result and gives one for each operand, where null or a short list means zero.
using JointRule = Values (*)(const Op& op, const Values& gradients);
bool RegisterJointGradient(std::string_view op_name, JointRule rule);

}  // namespace frit::frontend
