#pragma once

#include "frit/backends/cpu/packed/routines.h"
#include "frit/hlir/backend.h"
#include "frit/ir/primitives/primitives.h"

// A convolution as one matrix product for each group. Only the block of patches that is being
// multiplied is ever written out.
namespace frit::cpu::packed {

// Whether the op is an NHWC convolution in f32. It records no guard.
bool CanConvolve(const Op& convolution);

Slide SlideOf(const Window& window, int axis, Value images, Value result);
Patches PatchesOf(const Op& convolution);

// With `prepack`, a constant weight becomes the kernel's one constant. Otherwise it has none, and
// each run packs the weight.
hlir::BuiltKernel BuildConvolution(const Op& convolution, const Routines& routines,
                                   const hlir::BuildOptions& options, bool prepack = true);

}  // namespace frit::cpu::packed
