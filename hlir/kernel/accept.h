#pragma once

#include "frit/hlir/graph.h"
#include "frit/hlir/kernel/costs.h"

namespace frit::hlir {

// `Backend::Accepts` for a target that generates code from the kernel form.
bool MakesAGoodKernel(const Group& group, const KernelCosts& costs);

}  // namespace frit::hlir
