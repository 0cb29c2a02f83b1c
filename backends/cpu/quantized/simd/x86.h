#pragma once

#include <immintrin.h>

#include <cstddef>
#include <cstdint>

#include "frit/backends/cpu/packed/simd/matrix.h"
#include "frit/backends/cpu/quantized/routines.h"

// The integer instructions that need x86's intrinsics. The rules of packed/simd/vector.h hold for
// the headers in this folder too.
namespace frit::cpu::quantized::FRIT_ISA {

using namespace packed::FRIT_ISA;

// Whether one instruction sums four products of bytes in each lane.
constexpr bool kHasDots = FRIT_HAS_DOTS;

using Lanes __attribute__((aligned(1), may_alias)) =
    int32_t __attribute__((vector_size(4 * kLanes)));
using Halves = int16_t __attribute__((vector_size(4 * kLanes)));

#define FRIT_AS(Type, x) __builtin_bit_cast(Type, x)

FRIT_INLINE IntVector LoadLanes(const void* from) { return *static_cast<const Lanes*>(from); }
FRIT_INLINE void StoreLanes(IntVector x, void* to) { *static_cast<Lanes*>(to) = x; }
FRIT_INLINE Vector ToFloats(IntVector x) { return __builtin_convertvector(x, Vector); }

// Four bytes, in every lane.
FRIT_INLINE IntVector SplatWord(const std::byte* from) {
  int32_t word;
  __builtin_memcpy(&word, from, sizeof word);
  return word + IntVector{};
}

// Keeps the compiler from fusing, reordering or reloading what makes this value.
template <typename T>
FRIT_INLINE T Settled(T x) {
#if FRIT_LANES == 8 || defined(__AVX512F__)
  asm("" : "+v"(x));
#else
  asm("" : "+m"(x));
#endif
  return x;
}

#ifdef __AVX512F__
// These use the forms with masks, because g++ warns of the others' undefined operands.
constexpr __mmask16 kAllLanes = 0xFFFF;

// One byte in each lane.
FRIT_INLINE IntVector LoadBytes(const void* from) {
  return FRIT_AS(IntVector, _mm512_maskz_cvtepu8_epi32(
                                kAllLanes, _mm_loadu_si128(static_cast<const __m128i*>(from))));
}
// The low byte of each lane.
FRIT_INLINE void StoreBytes(IntVector x, void* to) {
  _mm_storeu_si128(static_cast<__m128i*>(to),
                   _mm512_maskz_cvtepi32_epi8(kAllLanes, FRIT_AS(__m512i, x)));
}
// These two move fewer elements than there are lanes, perhaps none.
FRIT_INLINE __mmask16 FirstLanes(int64_t count) { return (1 << Most(count, 0)) - 1; }
template <typename T>
FRIT_INLINE IntVector LoadFew(const T* from, int64_t count) {
  const __mmask16 lanes = FirstLanes(count);
  return FRIT_AS(IntVector, sizeof(T) == 1 ? _mm512_maskz_cvtepu8_epi32(
                                                 kAllLanes, _mm_maskz_loadu_epi8(lanes, from))
                                           : _mm512_maskz_loadu_epi32(lanes, from));
}
template <typename T>
FRIT_INLINE void StoreFew(IntVector x, T* to, int64_t count) {
  const __mmask16 lanes = FirstLanes(count);
  sizeof(T) == 1 ? _mm512_mask_cvtepi32_storeu_epi8(to, lanes, FRIT_AS(__m512i, x))
                 : _mm512_mask_storeu_epi32(to, lanes, FRIT_AS(__m512i, x));
}
// Ties go to the even integer.
FRIT_INLINE IntVector ToNearest(Vector x) {
  return FRIT_AS(IntVector, _mm512_maskz_cvtps_epi32(kAllLanes, x));
}
// Packing four vectors into one interleaves them, four bytes at a time.
FRIT_INLINE IntVector InOrderAfterPacking(IntVector x) {
  return __builtin_shufflevector(x, x, 0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
}
// Towards zero. A NaN becomes the lowest integer.
FRIT_INLINE IntVector ToIntegers(Vector x) {
  return FRIT_AS(IntVector, _mm512_maskz_cvttps_epi32(kAllLanes, x));
}
// With one rounding.
FRIT_INLINE Vector MultiplyAdd(Vector a, Vector b, Vector c) { return _mm512_fmadd_ps(a, b, c); }
// Adds each lane's four products of bytes.
FRIT_INLINE IntVector AddDots(IntVector sums, IntVector unsigned_bytes, IntVector signed_bytes) {
  return FRIT_AS(IntVector,
                 _mm512_dpbusd_epi32(FRIT_AS(__m512i, sums), FRIT_AS(__m512i, unsigned_bytes),
                                     FRIT_AS(__m512i, signed_bytes)));
}
#else
// A vector has two parts only where AVX2 stands in for AVX-512.
struct Parts {
  __m256i each[kLanes / 8];
};
FRIT_INLINE __m256i PartOf(IntVector x, int part) { return FRIT_AS(Parts, x).each[part]; }
template <typename OnPart>
FRIT_INLINE IntVector ByParts(OnPart on_part) {
  Parts whole;
  FRIT_UNROLL for (int part = 0; part < kLanes / 8; ++part) whole.each[part] = on_part(part);
  return FRIT_AS(IntVector, whole);
}

FRIT_INLINE IntVector LoadBytes(const void* from) {
  return ByParts([=](int part) {
    return _mm256_cvtepu8_epi32(_mm_loadu_si64(static_cast<const uint64_t*>(from) + part));
  });
}
FRIT_INLINE void StoreBytes(IntVector x, void* to) {
  FRIT_UNROLL for (int part = 0; part < kLanes / 8; ++part) {
    const __m256i lows = _mm256_shuffle_epi8(PartOf(x, part), _mm256_set1_epi32(0x0C080400));
    _mm_storeu_si64(
        static_cast<uint64_t*>(to) + part,
        _mm_unpacklo_epi32(_mm256_castsi256_si128(lows), _mm256_extracti128_si256(lows, 1)));
  }
}
template <typename T>
FRIT_INLINE IntVector LoadFew(const T* from, int64_t count) {
  T padded[kLanes];
  for (int lane = 0; lane < kLanes; ++lane) padded[lane] = lane < count ? from[lane] : T{};
  return sizeof(T) == 1 ? LoadBytes(padded) : LoadLanes(padded);
}
template <typename T>
FRIT_INLINE void StoreFew(IntVector x, T* to, int64_t count) {
  for (int lane = 0; lane < count; ++lane) to[lane] = static_cast<T>(x[lane]);
}
#if FRIT_LANES == 8
FRIT_INLINE IntVector ToNearest(Vector x) { return FRIT_AS(IntVector, _mm256_cvtps_epi32(x)); }
FRIT_INLINE IntVector InOrderAfterPacking(IntVector x) {
  return __builtin_shufflevector(x, x, 0, 4, 1, 5, 2, 6, 3, 7);
}
#endif
FRIT_INLINE IntVector ToIntegers(Vector x) {
  return ByParts([=](int part) {
    return _mm256_cvttps_epi32(FRIT_AS(__m256, PartOf(FRIT_AS(IntVector, x), part)));
  });
}
FRIT_INLINE Vector MultiplyAdd(Vector a, Vector b, Vector c) {
  return FRIT_AS(Vector, ByParts([=](int part) {
                   const auto own = [part](Vector x) {
                     return FRIT_AS(__m256, PartOf(FRIT_AS(IntVector, x), part));
                   };
                   return FRIT_AS(__m256i, _mm256_fmadd_ps(own(a), own(b), own(c)));
                 }));
}

// In each lane, the two products of signed 16-bit halves, summed.
FRIT_INLINE IntVector PairProducts(IntVector a, IntVector b) {
  return ByParts([=](int part) { return _mm256_madd_epi16(PartOf(a, part), PartOf(b, part)); });
}
// In each half of a lane, the two products of bytes, summed. It saturates, so it is exact only if
// one side has at most 7 bits.
FRIT_INLINE IntVector BytePairProducts(IntVector unsigned_bytes, IntVector signed_bytes) {
  return ByParts([=](int part) {
    return _mm256_maddubs_epi16(PartOf(unsigned_bytes, part), PartOf(signed_bytes, part));
  });
}
// Bytes 2·kPair and 2·kPair + 1 of each lane, widened to its halves.
template <bool kIsSigned, int kPair>
FRIT_INLINE IntVector WidenPair(IntVector bytes) {
  // An index with its first bit set gives 0. A signed byte goes to the top, and is shifted down.
  constexpr uint32_t kByte = kIsSigned ? 0x01000100 : 0x00010001;
  constexpr uint32_t kFirst = (kIsSigned ? 0x01800080 : 0x80018000) + 2 * kPair * kByte;
  const __m256i picks = _mm256_broadcastsi128_si256(
      _mm_setr_epi32(kFirst, kFirst + 4 * kByte, kFirst + 8 * kByte, kFirst + 12 * kByte));
  return ByParts([=](int part) {
    const __m256i placed = _mm256_shuffle_epi8(PartOf(bytes, part), picks);
    return kIsSigned ? _mm256_srai_epi16(placed, 8) : placed;
  });
}

#ifdef __AVXVNNI__
FRIT_INLINE IntVector AddDots(IntVector sums, IntVector unsigned_bytes, IntVector signed_bytes) {
  return FRIT_AS(IntVector, _mm256_dpbusd_avx_epi32(PartOf(sums, 0), PartOf(unsigned_bytes, 0),
                                                    PartOf(signed_bytes, 0)));
}
#else
// Only for tests. It is out of line, or their tiles would take minutes to compile.
[[gnu::noinline, maybe_unused]] static IntVector AddDots(IntVector sums, IntVector unsigned_bytes,
                                                         IntVector signed_bytes) {
  return sums +
         PairProducts(WidenPair<false, 0>(unsigned_bytes), WidenPair<true, 0>(signed_bytes)) +
         PairProducts(WidenPair<false, 1>(unsigned_bytes), WidenPair<true, 1>(signed_bytes));
}
#endif
#endif

}  // namespace frit::cpu::quantized::FRIT_ISA
