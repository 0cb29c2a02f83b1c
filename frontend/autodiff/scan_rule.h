#pragma once

#include <vector>

#include "frit/ir/core/module.h"

namespace frit::frontend {

// Adds the gradient of each operand of a `scan` that is `wanted`, given those of its results. Null
// means zero in both lists. It replaces the op by one that also saves what the gradients need.
Values DifferentiateScan(Op& scan, const Values& gradients, const std::vector<bool>& wanted);

}  // namespace frit::frontend
