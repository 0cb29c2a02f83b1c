#pragma once

#include "frit/hlir/backend.h"
#include "frit/ir/sizes/symbols.h"

// Each element of a result is updated by one thread, in the order of the updates. So no bit depends
// on the number of threads.
namespace frit::cpu::routines {

// For `scatter` and `scatter_gathered`. The result may be the memory of the first operand, and then
// only the picked rows are written.
hlir::BuiltKernel BuildScatter(const Op& op, const SizeValues& value_of, int num_threads);

hlir::BuiltKernel BuildScatterAlong(const Op& op, const SizeValues& value_of, int num_threads);

}  // namespace frit::cpu::routines
