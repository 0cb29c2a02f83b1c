#pragma once

#include <functional>
#include <string_view>

#include "frit/ir/core/module.h"

namespace frit::frontend {

// As `RegisterGradient`, for a composite whose decomposition gives the right gradient unless
// `applies` holds.
bool RegisterGradientWhere(std::string_view op_names, bool (*applies)(const Op&),
                           const std::function<Value(const Op&, Value, int)>& rule);

}  // namespace frit::frontend
