#pragma once

#include "frit/backends/cpu/packed/routines.h"
#include "frit/hlir/backend.h"

namespace frit::cpu::packed {

// Whether the op is an NHWC convolution in f32 whose groups have 1, 2, 4 or 8 inputs, and as many
// outputs. It records no guard.
bool CanConvolveDepthwise(const Op& convolution);
hlir::BuiltKernel BuildDepthwise(const Op& convolution, const Routines& routines,
                                 const hlir::BuildOptions& options);

}  // namespace frit::cpu::packed
