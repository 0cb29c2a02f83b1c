#pragma once

#include "frit/hlir/backend.h"

namespace frit::cpu::routines {

// For one of `frontend::HostOps` with plain sizes. It shares the op's items among the threads.
hlir::BuiltKernel BuildHostOp(const Op& op, int num_threads);

}  // namespace frit::cpu::routines
