#pragma once

#include <immintrin.h>

#include <utility>

#include "frit/backends/cpu/packed/routines.h"

// For simd_routines.cc alone. Everything is static and calls no inline function of another header,
// because the linker would be free to keep a copy that was compiled for AVX-512.
namespace frit::cpu::packed {

static constexpr int64_t kLanes = FRIT_LANES;
using Vector = float __attribute__((vector_size(4 * kLanes), aligned(4)));
using IntVector = int32_t __attribute__((vector_size(4 * kLanes)));

#define FRIT_INLINE [[gnu::always_inline]] static inline
#define FRIT_UNROLL _Pragma("GCC unroll 16")

FRIT_INLINE int64_t Least(int64_t a, int64_t b) { return a < b ? a : b; }
FRIT_INLINE Vector Splat(float x) { return x - Vector{}; }
FRIT_INLINE Vector Load(const float* from) { return *reinterpret_cast<const Vector*>(from); }
FRIT_INLINE void Store(Vector x, float* to) { *reinterpret_cast<Vector*>(to) = x; }

// From f16.
FRIT_INLINE Vector Load(const uint16_t* from) {
#if FRIT_LANES == 16 && defined(__AVX512F__)
  return _mm512_maskz_cvtph_ps(0xFFFF, _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from)));
#else
  Vector x;
  for (int part = 0; part < kLanes / 8; ++part) {
    const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from) + part);
    _mm256_storeu_ps(reinterpret_cast<float*>(&x) + 8 * part, _mm256_cvtph_ps(halves));
  }
  return x;
#endif
}

// These two move the first `count` lanes, which are fewer than all, and touch no other memory.
#if defined(__AVX512F__)
FRIT_INLINE Vector LoadFirst(const float* from, int count) {
  return _mm512_maskz_loadu_ps((1 << count) - 1, from);
}
FRIT_INLINE void StoreFirst(Vector x, float* to, int count) {
  _mm512_mask_storeu_ps(to, (1 << count) - 1, x);
}
#else
// AVX2's masked stores are slow on AMD's processors.
FRIT_INLINE void CopyFirst(const float* from, float* to, int count) {
  FRIT_UNROLL for (int piece = kLanes / 2; piece > 0; piece /= 2) {
    if ((count & piece) == 0) continue;
    __builtin_memcpy(to, from, piece * sizeof(float));
    from += piece;
    to += piece;
  }
}
FRIT_INLINE Vector LoadFirst(const float* from, int count) {
  float lanes[kLanes] = {};
  CopyFirst(from, lanes, count);
  return Load(lanes);
}
FRIT_INLINE void StoreFirst(Vector x, float* to, int count) {
  float lanes[kLanes];
  Store(x, lanes);
  CopyFirst(lanes, to, count);
}
#endif

[[gnu::noinline]] static Vector Gather(const float* from, int64_t stride, int count) {
  if (stride == 1) return LoadFirst(from, count);
  Vector x{};
  for (int lane = 0; lane < count; ++lane) x[lane] = from[lane * stride];
  return x;
}

[[gnu::noinline]] static void Scatter(Vector x, float* to, int64_t stride, int count) {
  if (stride == 1) return StoreFirst(x, to, count);
  for (int lane = 0; lane < count; ++lane) to[lane * stride] = x[lane];
}

// These two move the first `count` lanes, or all if there are fewer.
FRIT_INLINE Vector Load(const float* from, int64_t stride, int64_t count) {
  if (stride == 1 && count >= kLanes) return Load(from);
  return stride == 0 ? Splat(*from) : Gather(from, stride, Least(count, kLanes));
}

FRIT_INLINE void Store(Vector x, float* to, int64_t stride, int64_t count) {
  stride == 1 && count >= kLanes ? Store(x, to) : Scatter(x, to, stride, Least(count, kLanes));
}

// Alternates the lanes of `a` and `b`, from lane `kFirst` of each on.
template <int kFirst, size_t... kLane>
FRIT_INLINE Vector Interleave(Vector a, Vector b, std::index_sequence<kLane...>) {
  return __builtin_shufflevector(a, b, (kFirst + kLane / 2 + kLane % 2 * kLanes)...);
}

FRIT_INLINE void TransposeInPlace(Vector (&lines)[kLanes]) {
  constexpr auto kEachLane = std::make_index_sequence<kLanes>();
  constexpr int kHalf = kLanes / 2;
  FRIT_UNROLL for (int round = 0; 1 << round < kLanes; ++round) {
    Vector next[kLanes];
    FRIT_UNROLL for (int64_t line = 0; line < kHalf; ++line) {
      next[2 * line] = Interleave<0>(lines[line], lines[line + kHalf], kEachLane);
      next[2 * line + 1] = Interleave<kHalf>(lines[line], lines[line + kHalf], kEachLane);
    }
    FRIT_UNROLL for (int line = 0; line < kLanes; ++line) lines[line] = next[line];
  }
}

// Keeps NaN.
FRIT_INLINE Vector Clamp(Vector x, Vector low, Vector high) {
  x = low > x ? low : x;
  return high < x ? high : x;
}

template <typename... Higher>
FRIT_INLINE Vector Polynomial(Vector x, float constant, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return Splat(constant);
  } else {
    return Polynomial(x, higher...) * x + constant;
  }
}

// For x <= 0, and 0 where the result is not a normal number.
FRIT_INLINE Vector Exp(Vector x) {
  // Adding this leaves the nearest integer, plus the exponent's bias, in the low bits.
  constexpr float kRounder = 0x1.8p23f + 127;
  const Vector shifted = x * 1.44269504f + kRounder;
  const Vector whole = shifted - kRounder;
  const Vector rest = x - whole * 0.693359375f + whole * 2.12194440e-4f;
  const Vector power = __builtin_bit_cast(Vector, __builtin_bit_cast(IntVector, shifted) << 23);
  const Vector series =
      Polynomial(rest, 1.f, 1.f, 1 / 2.f, 1 / 6.f, 1 / 24.f, 1 / 120.f, 1 / 720.f);
  return x < -87.f ? Vector{} : series * power;
}

FRIT_INLINE Vector Abs(Vector x) {
  return __builtin_bit_cast(Vector, __builtin_bit_cast(IntVector, x) & INT32_MAX);
}

FRIT_INLINE Vector Sigmoid(Vector x) {
  const Vector small = Exp(-Abs(x));
  return (x < 0.f ? small : Splat(1)) / (1.f + small);
}

// By Abramowitz and Stegun's 7.1.26 for erfc, whose error is below 1.5e-7.
FRIT_INLINE Vector NormalCdf(Vector x) {
  const Vector t = 1.f / (1.f + Abs(x) * (0.3275911f * 0.70710678f));
  const Vector tail =
      0.5f * t * Exp(-0.5f * x * x) *
      Polynomial(t, 0.254829592f, -0.284496736f, 1.421413741f, -1.453152027f, 1.061405429f);
  return x < 0.f ? tail : 1.f - tail;
}

}  // namespace frit::cpu::packed
