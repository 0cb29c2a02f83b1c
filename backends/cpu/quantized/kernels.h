#pragma once

#include "frit/backends/cpu/quantized/routines.h"
#include "frit/hlir/backend.h"

// The kernels behind the ops of ops.h. Each needs its weight to be a constant.
namespace frit::cpu::quantized {

bool CanRunGroupedLinear(const Op& op);
hlir::BuiltKernel BuildGroupedLinear(const Op& op, const Routines& routines,
                                     const hlir::BuildOptions& options);

bool CanRunGroupedEmbedding(const Op& op);
hlir::BuiltKernel BuildGroupedEmbedding(const Op& op, const hlir::BuildOptions& options);

bool CanRunIntegerLayer(const Op& op);
hlir::BuiltKernel BuildIntegerLayer(const Op& op, const Routines& routines,
                                    const hlir::BuildOptions& options);

}  // namespace frit::cpu::quantized
