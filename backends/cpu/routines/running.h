#pragma once

#include "frit/hlir/backend.h"
#include "frit/ir/sizes/symbols.h"

namespace frit::cpu::routines {

// For `cumsum`, `running_product` and `running_extreme`. Floats are carried in f64.
hlir::BuiltKernel BuildRunning(const Op& op, const SizeValues& value_of, int num_threads);

}  // namespace frit::cpu::routines
