#pragma once

#include "frit/hlir/backend.h"

namespace frit::cpu::routines {

hlir::BuiltKernel BuildCumsum(const Op& op, int num_threads);

}  // namespace frit::cpu::routines
