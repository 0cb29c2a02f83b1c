#pragma once

#include "frit/backends/cpu/packed/routines.h"
#include "frit/hlir/backend.h"

// A convolution or either of its gradients, as one matrix product over the whole batch for each
// pair of a tap and a pixel. Taps that fall on padding cost nothing, and however small the images
// are, the batch fills the register tiles.
namespace frit::cpu::packed {

// Whether the op is an NHWC `conv2d` in f32 and of one group, or a gradient of one. That says
// nothing of speed.
bool CanConvolveTapwise(const Op& op);
hlir::BuiltKernel BuildTapwise(const Op& op, const Routines& routines, int threads);

}  // namespace frit::cpu::packed
