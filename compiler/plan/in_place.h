#pragma once

#include "frit/compiler/plan/kernels.h"
#include "frit/runtime/plan.h"

namespace frit::compiler {

// The kernels of `body` that can fail although all before them have passed their checks.
std::vector<const GroupKernel*> KernelsThatCanFail(const Block& body, const GroupKernels& kernels);

// Has each state's next value written over its present one, where the kernel allows that and no
// later step reads the present one. The steps before `first_step` are left alone, so that a run
// which stops among them changes nothing.
void UpdateStatesInPlace(runtime::Plan& plan, size_t first_step);

}  // namespace frit::compiler
