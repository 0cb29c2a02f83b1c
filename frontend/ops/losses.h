#pragma once

#include "frit/ir/core/module.h"

namespace frit::aten {

// The losses, their sum or their mean, as the op's `reduction` says. A mean divides by
// `total_weight`, or else by the number of losses.
Value Reduced(const Op& op, Value losses, Value total_weight = {});

}  // namespace frit::aten
