#pragma once

#include <functional>
#include <string_view>

#include "frit/ir/core/module.h"

namespace frit::frontend {

// Like `RegisterGradient`, but the rule is used only where `applies` holds. Elsewhere the
// composite's decomposition gives the right gradient.
bool RegisterGradientWhere(std::string_view op_names, bool (*applies)(const Op&),
                           const std::function<Value(const Op&, Value, int)>& rule);

}  // namespace frit::frontend
