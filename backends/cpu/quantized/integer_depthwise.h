#pragma once

#include "frit/backends/cpu/quantized/ops.h"
#include "frit/backends/cpu/quantized/routines.h"
#include "frit/hlir/backend.h"

namespace frit::cpu::quantized {

// Whether each output reads one channel of its own, through a window whose sums f32 holds exactly.
bool IsDepthwise(const IntegerLayer& layer);
hlir::BuiltKernel BuildDepthwise(const IntegerLayer& layer, Value result, const Routines& routines,
                                 const hlir::BuildOptions& options);

}  // namespace frit::cpu::quantized
