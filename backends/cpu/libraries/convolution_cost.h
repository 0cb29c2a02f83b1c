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

// Whether the same model expects a layer's three directions together to be faster in bf16, where
// the processor has that. The layer may be in either layout, and its weight changes in each run.
bool Bf16IsFaster(const Conv2dView& layer, const runtime::Machine& machine);

}  // namespace frit::cpu
