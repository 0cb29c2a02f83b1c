#pragma once

#include <cstdint>

#include "frit/backends/cpu/math/exp_and_erf.h"
#include "frit/backends/cpu/packed/simd/vector.h"

// exp, and the functions that activations are made of, on a vector.
namespace frit::cpu::packed::FRIT_ISA {

struct VectorOps {
  using Floats = Vector;
  FRIT_INLINE Vector Like(Vector, double number) { return Splat(static_cast<float>(number)); }
  // The compiler fuses the two operations.
  FRIT_INLINE Vector MultiplyAdd(Vector a, Vector b, Vector c) { return a * b + c; }
  FRIT_INLINE IntVector ToBits(Vector x) { return __builtin_bit_cast(IntVector, x); }
  FRIT_INLINE Vector FromBits(IntVector x) { return __builtin_bit_cast(Vector, x); }
  FRIT_INLINE Vector IfLess(Vector a, Vector b, Vector then, Vector otherwise) {
    return a < b ? then : otherwise;
  }
};
using Math = math::ExpAndErf<VectorOps>;

FRIT_INLINE Vector Sigmoid(Vector x) {
  const Vector magnitude = VectorOps::FromBits(VectorOps::ToBits(x) & INT32_MAX);
  const Vector small = Math::ExpOfNegative(-magnitude);
  return (x < 0.f ? small : Splat(1)) / (1.f + small);
}

FRIT_INLINE Vector NormalCdf(Vector x) { return 0.5f + 0.5f * Math::Erf(x * 0.70710678f); }

}  // namespace frit::cpu::packed::FRIT_ISA
