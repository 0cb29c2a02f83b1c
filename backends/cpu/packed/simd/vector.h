#pragma once

#include <cstdint>

// A vector of floats in the compiler's own notation, which belongs to no instruction set.
//
// The headers in this folder are compiled once for each instruction set, into a namespace of that
// name. They must call no inline function from outside it: the linker keeps one copy of such a
// function, and might keep the one that uses AVX-512.
namespace frit::cpu::packed::FRIT_ISA {

static constexpr int64_t kLanes = FRIT_LANES;
// Clang lowers the alignment only if that follows the name.
using Vector __attribute__((aligned(4))) = float __attribute__((vector_size(4 * kLanes)));
using IntVector = int32_t __attribute__((vector_size(4 * kLanes)));

#define FRIT_INLINE [[gnu::always_inline]] static inline
#define FRIT_UNROLL _Pragma("GCC unroll 16")

FRIT_INLINE int64_t Least(int64_t a, int64_t b) { return a < b ? a : b; }
FRIT_INLINE int64_t Most(int64_t a, int64_t b) { return a < b ? b : a; }
FRIT_INLINE Vector Splat(float x) { return x - Vector{}; }
FRIT_INLINE Vector Load(const float* from) { return *reinterpret_cast<const Vector*>(from); }
FRIT_INLINE void Store(Vector x, float* to) { *reinterpret_cast<Vector*>(to) = x; }

// A NaN stays NaN.
FRIT_INLINE Vector Clamp(Vector x, Vector low, Vector high) {
  x = low > x ? low : x;
  return high < x ? high : x;
}

}  // namespace frit::cpu::packed::FRIT_ISA
