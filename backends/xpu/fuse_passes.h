#pragma once

#include "frit/ir/core/op.h"

namespace frit::xpu {

// Whether the fuse passes match this composite as an activation.
bool IsActivation(const Op& composite);

}  // namespace frit::xpu
