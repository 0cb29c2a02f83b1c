#pragma once

#include <string>
#include <vector>

#include "frit/backends/cpu/generated/generated_kernel.h"
#include "frit/backends/cpu/isa.h"
#include "frit/hlir/kernel/generic_form.h"
#include "frit/runtime/machine.h"

namespace frit::cpu {

// The backend's only way to LLVM, which a binary that just loads `.fritx` files leaves out.
struct CodeGenerator {
  // Differs between any two builds that may generate different code.
  std::string fingerprint;
  // As `GenerateKernel`.
  KernelCode (*generate)(const hlir::GenericForm&, const std::vector<bool>& streams, const Isa&,
                         const runtime::Machine&, std::string* listing) = nullptr;
};

CodeGenerator& TheCodeGenerator();

}  // namespace frit::cpu
