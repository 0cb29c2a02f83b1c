#pragma once

#include <string>
#include <vector>

#include "frit/backends/cpu/generated/generated_kernel.h"
#include "frit/backends/cpu/isa.h"
#include "frit/hlir/kernel/generic_form.h"
#include "frit/runtime/machine.h"

namespace frit::cpu {

// Schedules the form and compiles it with LLVM. `streams` says, for each buffer, whether to write
// it past the caches. If `listing` is given it gets the assembly. Safe on many threads at once.
KernelCode GenerateKernel(const hlir::GenericForm& form, const std::vector<bool>& streams,
                          const Isa& isa, const runtime::Machine& host,
                          std::string* listing = nullptr);

}  // namespace frit::cpu
