#pragma once

#include <vector>

#include "frit/backends/cpu/codegen/function_builder.h"
#include "frit/backends/cpu/codegen/schedule.h"

namespace frit::cpu {

// Writes a whole kernel, which takes a `KernelCall`. `streams` says, for each of the form's
// buffers, whether to write it past the caches.
void EmitKernel(FunctionBuilder& builder, const hlir::GenericForm& form, const Schedule& schedule,
                const std::vector<bool>& streams);

}  // namespace frit::cpu
