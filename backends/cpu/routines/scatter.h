#pragma once

#include "frit/hlir/backend.h"
#include "frit/ir/sizes/symbols.h"

namespace frit::cpu::routines {

// The result may be the memory of the first operand, and then only the picked rows are written.
hlir::BuiltKernel BuildScatter(const Op& op, const SizeValues& value_of, int num_threads);

}  // namespace frit::cpu::routines
