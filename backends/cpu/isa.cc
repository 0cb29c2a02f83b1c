#include "frit/backends/cpu/isa.h"

#include <algorithm>

#include "frit/ir/error.h"
#include "frit/runtime/machine.h"

namespace frit::cpu {

bool CanRun(const Isa& isa) {
  return std::ranges::count(runtime::ThisMachine().instruction_sets, isa.name) > 0;
}

Isa IsaOf(const Target& target) {
  const std::string_view name = !target.arch.empty() ? std::string_view(target.arch)
                                : CanRun(kAvx512)    ? kAvx512.name
                                                     : kAvx2.name;
  Require(name == kAvx2.name || name == kAvx512.name, "unknown arch '", name,
          "' for the CPU; it takes avx2 or avx512");
  const Isa isa = name == kAvx512.name ? kAvx512 : kAvx2;
  if (!CanRun(isa)) Unsupported("this processor lacks ", name);
  return isa;
}

}  // namespace frit::cpu
