#pragma once

#include "frit/hlir/backend.h"
#include "frit/ir/sizes/symbols.h"

namespace frit::cpu::routines {

hlir::BuiltKernel BuildCumsum(const Op& op, const SizeValues& value_of, int num_threads);

}  // namespace frit::cpu::routines
