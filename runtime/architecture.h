#pragma once

#include <string>
#include <vector>

// All that the runtime knows of x86-64. Another architecture would define these functions.
namespace frit::runtime {

// For `Machine::instruction_sets`. Each name stands for one of x86-64's levels of features.
inline std::vector<std::string> SupportedInstructionSets() {
  // A static initialiser may get here before the C++ runtime has read the features.
  __builtin_cpu_init();
  std::vector<std::string> names;
  if (__builtin_cpu_supports("x86-64-v3")) names.emplace_back("avx2");
  if (__builtin_cpu_supports("x86-64-v4")) names.emplace_back("avx512");
  return names;
}

// Whether one instruction sums the products of bytes, in vectors of 256 and of 512 bits.
inline bool HasNarrowByteDots() {
  __builtin_cpu_init();
  return __builtin_cpu_supports("avxvnni");
}
inline bool HasWideByteDots() {
  __builtin_cpu_init();
  return __builtin_cpu_supports("avx512vnni");
}

// Tells the processor that this thread is waiting in a loop.
inline void PauseWhileSpinning() { __builtin_ia32_pause(); }

}  // namespace frit::runtime
