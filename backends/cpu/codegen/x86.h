#pragma once

#include <elf.h>
#include <llvm-c/Target.h>

#include <cstdint>

// All that the code generator knows of x86-64, beyond the vector sizes in `Isa`.
namespace frit::cpu {

inline constexpr char kTriple[] = "x86_64-unknown-linux-gnu";
inline constexpr char kLlvmTarget[] = "x86-64";
// The intrinsic after which other threads see the stores that bypassed the caches.
inline constexpr char kStoreFence[] = "llvm.x86.sse.sfence";
// The intrinsics that pick 32-bit lanes by a vector of positions, from two registers or from one.
inline constexpr char kPermuteTwoOf16[] = "llvm.x86.avx512.vpermi2var.d.512";
inline constexpr char kPermuteOneOf8[] = "llvm.x86.avx2.permd";
// The only relocation in a kernel: the 32-bit distance from an instruction to its constant.
inline constexpr uint32_t kRelativeRelocation = R_X86_64_PC32;

inline void InitializeLlvmTarget() {
  LLVMInitializeX86TargetInfo();
  LLVMInitializeX86Target();
  LLVMInitializeX86TargetMC();
  LLVMInitializeX86AsmPrinter();
}

}  // namespace frit::cpu
