#pragma once

#include <immintrin.h>

#include <cstdint>

#include "frit/backends/cpu/packed/simd/vector.h"

// The loads, stores and shuffles that need x86's intrinsics. Another architecture would replace
// this file.
namespace frit::cpu::packed::FRIT_ISA {

// Converts from f16.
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

enum class Bf16 : uint16_t {};

FRIT_INLINE Vector Load(const Bf16* from) {
#if FRIT_LANES == 16 && defined(__AVX512F__)
  const __m512i bits = _mm512_maskz_cvtepu16_epi32(
      0xFFFF, _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from)));
#else
  struct {
    __m256i parts[kLanes / 8];
  } bits;
  FRIT_UNROLL for (int part = 0; part < kLanes / 8; ++part) {
    bits.parts[part] =
        _mm256_cvtepu16_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from) + part));
  }
#endif
  return __builtin_bit_cast(Vector, __builtin_bit_cast(IntVector, bits) << 16);
}

// Keeps the compiler from loading a value again for each use.
FRIT_INLINE void KeepInRegister([[maybe_unused]] Vector& x) {
#if FRIT_LANES == 8 || defined(__AVX512F__)
  asm("" : "+v"(x));
#endif
}

#if FRIT_LANES == 8
// Transposes a square. Its loads put each half where it belongs, since shuffles across the halves
// of a vector are slow.
FRIT_INLINE void TransposeWholeSquare(const float* from, int64_t from_stride, float* to,
                                      int64_t to_stride) {
  FRIT_UNROLL for (int left = 0; left < 8; left += 4) {
    __m256 rows[4];
    FRIT_UNROLL for (int row = 0; row < 4; ++row) {
      const float* upper = from + row * from_stride + left;
      rows[row] = _mm256_loadu2_m128(upper + 4 * from_stride, upper);
    }
    const __m256 pairs[] = {
        _mm256_unpacklo_ps(rows[0], rows[1]), _mm256_unpacklo_ps(rows[2], rows[3]),
        _mm256_unpackhi_ps(rows[0], rows[1]), _mm256_unpackhi_ps(rows[2], rows[3])};
    FRIT_UNROLL for (int pair = 0; pair < 4; pair += 2) {
      float* line = to + (left + pair) * to_stride;
      _mm256_storeu_ps(line, _mm256_shuffle_ps(pairs[pair], pairs[pair + 1], 0x44));
      _mm256_storeu_ps(line + to_stride, _mm256_shuffle_ps(pairs[pair], pairs[pair + 1], 0xEE));
    }
  }
}
#endif

// Lane i is `x[lanes[i]]`.
FRIT_INLINE Vector Pick(Vector x, IntVector lanes) {
#if FRIT_LANES == 8
  return _mm256_permutevar8x32_ps(x, __builtin_bit_cast(__m256i, lanes));
#elif defined(__AVX512F__)
  return _mm512_maskz_permutexvar_ps(0xFFFF, __builtin_bit_cast(__m512i, lanes), x);
#else
  Vector picked;
  for (int lane = 0; lane < kLanes; ++lane) picked[lane] = x[lanes[lane]];
  return picked;
#endif
}

// These two move the first `count` lanes, which are fewer than all, and touch no other memory.
// With masks they cost no more than whole vectors do, and `count` may be all.
#if defined(__AVX512F__)
constexpr bool kHasMasks = true;
FRIT_INLINE Vector LoadFirst(const float* from, int count) {
  return _mm512_maskz_loadu_ps((1 << count) - 1, from);
}
FRIT_INLINE void StoreFirst(Vector x, float* to, int count) {
  _mm512_mask_storeu_ps(to, (1 << count) - 1, x);
}
#else
// AVX2's masked stores are slow on AMD's processors.
constexpr bool kHasMasks = false;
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

}  // namespace frit::cpu::packed::FRIT_ISA
