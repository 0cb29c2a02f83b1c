#pragma once

#include "frit/backends/cpu/packed/routines.h"
#include "frit/hlir/backend.h"

// A `separable_conv2d`, a few lines of an image at a time. The wide tensors between its layers are
// never written whole, so they stay in one core's cache.
namespace frit::cpu::packed {

// Whether it is in f32, with constant weights, and not empty. It records no guard.
bool CanConvolveSeparably(const Op& separable);
hlir::BuiltKernel BuildSeparable(const Op& separable, const Routines& routines,
                                 const hlir::BuildOptions& options);

}  // namespace frit::cpu::packed
