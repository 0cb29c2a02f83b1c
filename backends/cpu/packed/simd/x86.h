#pragma once

#include <immintrin.h>

#include <cstdint>

#include "frit/backends/cpu/packed/simd/vector.h"

// The loads and stores that need x86's intrinsics. Another architecture would replace this file.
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

}  // namespace frit::cpu::packed::FRIT_ISA
