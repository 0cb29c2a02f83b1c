#pragma once

#include "frit/backends/cpu/packed/routines.h"
#include "frit/ir/primitives/views.h"
#include "frit/runtime/machine.h"

namespace frit::cpu {

// Whether a cost model expects `tapwise_convolution` to be clearly faster than oneDNN, for a
// convolution whose weight changes from run to run or for a gradient. Only the batch may be
// symbolic.
bool TapwiseIsFaster(const Conv2dView& layer, const packed::Routines& routines,
                     const runtime::Machine& machine);

}  // namespace frit::cpu
