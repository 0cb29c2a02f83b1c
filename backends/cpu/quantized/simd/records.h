#pragma once

#include <cstddef>
#include <cstdint>

#include "frit/backends/cpu/quantized/simd/formats.h"
#include "frit/frontend/quantized/blocks.h"

// Rounds rows of x in blocks. A block of bytes is 256 bits long, so this uses AVX2 on every
// instruction set.
namespace frit::cpu::quantized::FRIT_ISA {

using frontend::kBlockSize;

// One block of one row. The records of a tile's rows lie together, block after block.
template <typename Format>
struct alignas(16) Record {
  std::byte codes[kBlockSize * Format::kBytesPerX];
  float scale;
  // What a lane's sums start from, which takes the weights' middle code out of them.
  std::byte start[4];
  // The sum of the rounded numbers, for weights that have zero points.
  float total;
};

// In the order of `round_blocks`, so that the bits are the same.
FRIT_INLINE void Rotate(__m256 (&block)[4]) {
  FRIT_UNROLL for (__m256& x : block) {
    x = _mm256_fmadd_ps(x, _mm256_setr_ps(1, -1, 1, -1, 1, -1, 1, -1),
                        _mm256_shuffle_ps(x, x, 0xB1));
    x = _mm256_fmadd_ps(x, _mm256_setr_ps(1, 1, -1, -1, 1, 1, -1, -1),
                        _mm256_shuffle_ps(x, x, 0x4E));
    x = _mm256_fmadd_ps(x, _mm256_setr_ps(1, 1, 1, 1, -1, -1, -1, -1),
                        _mm256_permute2f128_ps(x, x, 1));
  }
  const __m256 pairs[] = {block[0] + block[1], block[0] - block[1], block[2] + block[3],
                          block[2] - block[3]};
  FRIT_UNROLL for (int i = 0; i < 2; ++i) {
    block[i] = pairs[i] + pairs[2 + i];
    block[2 + i] = pairs[i] - pairs[2 + i];
  }
}

// Compares bits, among which a NaN is the largest.
FRIT_INLINE float LargestMagnitude(const __m256 (&block)[4]) {
  __m256i largest = _mm256_castps_si256(_mm256_set1_ps(frontend::kLeastBlockMagnitude));
  FRIT_UNROLL for (const __m256 x : block) {
    largest = _mm256_max_epi32(
        largest, _mm256_and_si256(_mm256_castps_si256(x), _mm256_set1_epi32(INT32_MAX)));
  }
  __m128i half =
      _mm_max_epi32(_mm256_castsi256_si128(largest), _mm256_extracti128_si256(largest, 1));
  half = _mm_max_epi32(half, _mm_shuffle_epi32(half, 0x4E));
  return _mm_cvtss_f32(_mm_castsi128_ps(_mm_max_epi32(half, _mm_shuffle_epi32(half, 0xB1))));
}

template <typename Format>
FRIT_INLINE void RoundBlock(const __m256 (&block)[4], Record<Format>& record) {
  const float largest = LargestMagnitude(block);
  const float scale = largest / 127 + 0 * largest;
  const __m256 inverse = _mm256_set1_ps(127 / largest);
  const auto pair = [&](int i) {
    return _mm256_packs_epi32(_mm256_cvtps_epi32(block[i] * inverse),
                              _mm256_cvtps_epi32(block[i + 1] * inverse));
  };
  __m256i codes = _mm256_permutevar8x32_epi32(_mm256_packs_epi16(pair(0), pair(2)),
                                              _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
  auto* const to = reinterpret_cast<__m256i*>(record.codes);
  if constexpr (Format::kBits == 4) {
    // The low halves of a line are the even positions of eight.
    const __m128i order = _mm_setr_epi8(0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15);
    codes = _mm256_shuffle_epi8(codes, _mm256_broadcastsi128_si256(order));
  }
  if constexpr (Format::kBytesPerX == 1) {
    _mm256_storeu_si256(to, codes);
  } else {
    _mm256_storeu_si256(to, _mm256_cvtepi8_epi16(_mm256_castsi256_si128(codes)));
    _mm256_storeu_si256(to + 1, _mm256_cvtepi8_epi16(_mm256_extracti128_si256(codes, 1)));
  }
  // The sums of the codes that meet the low and the high half of a lane.
  const __m256i pairs = _mm256_maddubs_epi16(_mm256_set1_epi8(1), codes);
  __m128i sums = _mm_add_epi16(_mm256_castsi256_si128(pairs), _mm256_extracti128_si256(pairs, 1));
  sums = _mm_add_epi16(sums, _mm_shuffle_epi32(sums, 0x4E));
  sums = _mm_add_epi16(sums, _mm_shuffle_epi32(sums, 0xB1));
  const int32_t sum = _mm_cvtsi128_si32(_mm_madd_epi16(sums, _mm_set1_epi16(1)));
  constexpr int kMiddle = 1 << (Format::kBits - 1);
  const int32_t start = Format::kBits == 4 && !kHasDots
                            ? _mm_cvtsi128_si32(_mm_mullo_epi16(sums, _mm_set1_epi16(-kMiddle)))
                            : sum * -kMiddle;
  __builtin_memcpy(record.start, &start, sizeof start);
  record.scale = scale;
  record.total = scale * static_cast<float>(sum);
}

template <typename Format>
static void RoundRowsFor(const RowsToRound& given) {
  const auto [x, factors, rows, depth, bits, is_rotated, records] = given;
  const int64_t blocks = depth / kBlockSize;
  for (int64_t row = 0; row < rows; ++row) {
    auto* record = reinterpret_cast<Record<Format>*>(records) +
                   row / kTileRows * blocks * kTileRows + row % kTileRows;
    for (int64_t start = 0; start < depth; start += kBlockSize, record += kTileRows) {
      __m256 block[4];
      FRIT_UNROLL for (int i = 0; i < 4; ++i) {
        block[i] = _mm256_loadu_ps(x + row * depth + start + 8 * i);
        if (factors != nullptr) block[i] *= _mm256_loadu_ps(factors + start + 8 * i);
      }
      if (is_rotated) Rotate(block);
      RoundBlock(block, *record);
    }
  }
}

static void RoundRows(const RowsToRound& rows) {
  rows.bits == 4 ? RoundRowsFor<Nibbles>(rows) : RoundRowsFor<Bytes<false>>(rows);
}

}  // namespace frit::cpu::quantized::FRIT_ISA
