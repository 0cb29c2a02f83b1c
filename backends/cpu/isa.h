#pragma once

#include <string_view>

#include "frit/ir/target.h"

namespace frit::cpu {

// An instruction set that kernels are generated for.
struct Isa {
  // As `Target::arch` gives it.
  std::string_view name;
  std::string_view llvm_cpu;
  // How many 32-bit elements a vector register holds.
  int vector_lanes;
  int vector_registers;
};

inline constexpr Isa kAvx2{"avx2", "x86-64-v3", 8, 16};
inline constexpr Isa kAvx512{"avx512", "x86-64-v4", 16, 32};

// Whether this processor has the instruction set.
bool CanRun(const Isa& isa);

// Throws if the name is unknown, or if this processor cannot run it.
Isa IsaOf(const Target& target);

}  // namespace frit::cpu
