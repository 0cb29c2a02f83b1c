#include "frit/backends/cpu/isa.h"

#include "frit/ir/error.h"

namespace frit::cpu {

Isa IsaOf(const Target& target) {
  const bool has_avx512 = __builtin_cpu_supports("x86-64-v4");
  const std::string_view name = !target.arch.empty() ? std::string_view(target.arch)
                                : has_avx512         ? kAvx512.name
                                                     : kAvx2.name;
  Require(name == kAvx2.name || name == kAvx512.name, "unknown arch '", name,
          "' for the CPU; it takes avx2 or avx512");
  if (name == kAvx512.name ? !has_avx512 : !__builtin_cpu_supports("x86-64-v3")) {
    Unsupported("this processor lacks ", name);
  }
  return name == kAvx512.name ? kAvx512 : kAvx2;
}

}  // namespace frit::cpu
