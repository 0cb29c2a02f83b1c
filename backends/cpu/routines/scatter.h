#pragma once

#include "frit/hlir/backend.h"

namespace frit::cpu::routines {

// The result may be the memory of the first operand, and then only the picked rows are written.
hlir::BuiltKernel BuildScatter(const Op& op, int num_threads);

}  // namespace frit::cpu::routines
