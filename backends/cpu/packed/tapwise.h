#pragma once

#include "frit/backends/cpu/packed/routines.h"
#include "frit/hlir/backend.h"

// A convolution over a batch of tiny images, or either of its gradients, as one product for each
// tap and pixel that meet. So padding costs nothing, and the weights are used as they are stored.
namespace frit::cpu::packed {

// Whether the op is a `conv2d` or a gradient of one that this suits.
bool SuitsTapwise(const Op& op);
hlir::BuiltKernel BuildTapwise(const Op& op, const Routines& routines, int threads);

}  // namespace frit::cpu::packed
