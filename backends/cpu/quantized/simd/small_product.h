#pragma once

#include <cstddef>
#include <cstdint>

#include "frit/backends/cpu/quantized/simd/byte_patches.h"

// Exact products of bytes in AVX2, at up to 1.5 times the speed of widening them.
//
// AVX2 sums two products of bytes in 16 bits, which overflow only if x is large. Most activations
// lie close to their zero point, so the few words that do not are taken out of a block, and are
// multiplied in widened form. A chain is the words whose products share those 16 bits.
namespace frit::cpu::quantized::FRIT_ISA {

// A row of a block, once its large words are taken out.
struct SmallRow {
  // Less the zero point. Unless that is 0 they are signed, so the weights are made unsigned.
  std::byte small[kBlockDepth];
  // As they were, in the places of `large_words`.
  uint8_t large[kBlockDepth];
  uint64_t large_words[kBlockDepth / 4 / 64];
  // Takes out what making the weights unsigned adds.
  int32_t first_sum;
};
static_assert(sizeof(SmallRow) <= kBlockStride);

FRIT_INLINE __m256i Load256(const void* from) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(from));
}
FRIT_INLINE void Store256(__m256i x, void* to) {
  _mm256_storeu_si256(static_cast<__m256i*>(to), x);
}
FRIT_INLINE unsigned BitOfEachWord(__m256i mask) {
  return _mm256_movemask_ps(_mm256_castsi256_ps(mask));
}

// All ones in each word that no weights can make overflow.
template <int kChain, bool kIsSigned>
FRIT_INLINE __m256i SmallWords(__m256i bytes, __m256i zeros) {
  const auto chained = [](__m256i distances) {
    __m256i sums = _mm256_maddubs_epi16(distances, _mm256_set1_epi8(1));
    if (kChain >= 2) sums = _mm256_add_epi16(sums, _mm256_shuffle_epi32(sums, 0xB1));
    return kChain == 4 ? _mm256_add_epi16(sums, _mm256_shuffle_epi32(sums, 0x4E)) : sums;
  };
  // 255·127 and -128·256 are within 16 bits.
  const __m256i excess =
      kIsSigned ? _mm256_subs_epu16(_mm256_max_epi16(chained(_mm256_subs_epu8(bytes, zeros)),
                                                     chained(_mm256_subs_epu8(zeros, bytes))),
                                    _mm256_set1_epi16(127))
                : _mm256_subs_epu16(chained(bytes), _mm256_set1_epi16(256));
  return _mm256_cmpeq_epi32(excess, _mm256_setzero_si256());
}

// The chain that costs least, by a sample of the rows, or 0 for widening every word.
template <bool kIsSigned>
static int ChooseChain(const BytePatchBlock& block, uint8_t zero) {
  constexpr int64_t kRowsPerSample = 11;
  const __m256i zeros = _mm256_set1_epi8(static_cast<char>(zero));
  int64_t words = 0;
  int64_t large[3] = {};
  for (int64_t row = block.rows / 2 % kRowsPerSample; row < block.rows; row += kRowsPerSample) {
    for (int64_t at = 0; at < block.end - block.start; at += 32) {
      const __m256i bytes = Load256(block.to + row * kBlockStride + at);
      large[0] += 8 - __builtin_popcount(BitOfEachWord(SmallWords<1, kIsSigned>(bytes, zeros)));
      large[1] += 8 - __builtin_popcount(BitOfEachWord(SmallWords<2, kIsSigned>(bytes, zeros)));
      large[2] += 8 - __builtin_popcount(BitOfEachWord(SmallWords<4, kIsSigned>(bytes, zeros)));
    }
    words += (block.end - block.start + 3) / 4;
  }
  // In instructions for a panel. Sorting a word costs two more than widening it, once.
  constexpr int64_t kLargeWord = 30;
  int best = 0;
  int64_t least = 8 * words - 2 * words / block.panels;
  for (int index = 0; index < 3; ++index) {
    const int64_t cost = 4 * words + (2 * words >> index) + kLargeWord * large[index];
    if (cost < least) best = 1 << index;
    least = Least(least, cost);
  }
  return best;
}

// Calls body.operator()<kChain, kIsSigned>() for the form.
template <typename Body>
FRIT_INLINE auto ForForm(BlockForm form, Body body) {
  const auto with = [&]<int kChain>() {
    return form.subtracted == 0 ? body.template operator()<kChain, false>()
                                : body.template operator()<kChain, true>();
  };
  return form.chain == 1   ? with.template operator()<1>()
         : form.chain == 2 ? with.template operator()<2>()
                           : with.template operator()<4>();
}

template <int kChain, bool kIsSigned>
static void TakeOutLargeWords(const BytePatchBlock& block, uint8_t zero) {
  const __m256i zeros = _mm256_set1_epi8(static_cast<char>(zero));
  const int64_t depth = block.end - block.start;
  for (int64_t index = 0; index < block.rows; ++index) {
    auto& row = *reinterpret_cast<SmallRow*>(block.to + index * kBlockStride);
    for (uint64_t& bits : row.large_words) bits = 0;
    // At most 16 pairs of 127 each.
    __m256i sums = _mm256_setzero_si256();
    for (int64_t at = 0; at < depth; at += 32) {
      const __m256i bytes = Load256(row.small + at);
      const __m256i is_small = SmallWords<kChain, kIsSigned>(bytes, zeros);
      const __m256i small = (kIsSigned ? _mm256_sub_epi8(bytes, zeros) : bytes) & is_small;
      Store256(small, row.small + at);
      Store256(bytes, row.large + at);
      reinterpret_cast<uint8_t*>(row.large_words)[at / 32] = ~BitOfEachWord(is_small);
      if (kIsSigned)
        sums = _mm256_add_epi16(sums, _mm256_maddubs_epi16(_mm256_set1_epi8(1), small));
    }
    row.first_sum = 0;
    if (!kIsSigned) continue;
    const auto totals = FRIT_AS(IntVector, _mm256_madd_epi16(sums, _mm256_set1_epi16(-128)));
    FRIT_UNROLL for (int lane = 0; lane < kLanes; ++lane) row.first_sum += totals[lane];
  }
}

// In place, and less the zero point.
static void WidenRows(const BytePatchBlock& block, uint8_t zero) {
  const int64_t last = (block.end - block.start - 1) / 16 * 16;
  for (std::byte *row = block.to, *end = row + block.rows * kBlockStride; row < end;
       row += kBlockStride) {
    for (int64_t at = last; at >= 0; at -= 16) {
      const __m128i bytes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(row + at));
      Store256(_mm256_sub_epi16(_mm256_cvtepu8_epi16(bytes), _mm256_set1_epi16(zero)),
               row + 2 * at);
    }
  }
}

static BlockForm PrepareBlock(const BytePatchBlock& block, uint8_t zero) {
  const int chain = zero == 0 ? ChooseChain<false>(block, zero) : ChooseChain<true>(block, zero);
  const BlockForm form{.chain = chain, .subtracted = zero};
  (chain == 0 ? WidenRows : ForForm(form, []<int kChain, bool kIsSigned>() {
    return &TakeOutLargeWords<kChain, kIsSigned>;
  }))(block, zero);
  return form;
}

[[gnu::noinline]] static void AddLargeWords(const IntegerProduct& product, const SmallRow& row,
                                            int32_t* out) {
  IntVector sums[1][kPanelVectors];
  FRIT_UNROLL for (int i = 0; i < kPanelVectors; ++i) sums[0][i] = LoadLanes(out + i * kLanes);
  const auto zeros = FRIT_AS(Halves, _mm256_set1_epi16(product.form.subtracted));
  for (int64_t part = 0; part < kBlockDepth / 4 / 64; ++part) {
    for (uint64_t bits = row.large_words[part]; bits != 0; bits &= bits - 1) {
      const int64_t word = 64 * part + __builtin_ctzll(bits);
      const IntVector bytes = SplatWord(reinterpret_cast<const std::byte*>(row.large) + 4 * word);
      const auto first = FRIT_AS(IntVector, FRIT_AS(Halves, (WidenPair<false, 0>(bytes))) - zeros);
      const auto second = FRIT_AS(IntVector, FRIT_AS(Halves, (WidenPair<false, 1>(bytes))) - zeros);
      FRIT_UNROLL for (int i = 0; i < kPanelVectors; ++i) {
        const IntVector line = LoadLanes(product.lines + word * kLineBytes + i * kVectorBytes);
        sums[0][i] += PairProducts(WidenPair<true, 0>(line), first) +
                      PairProducts(WidenPair<true, 1>(line), second);
      }
    }
  }
  FRIT_UNROLL for (int i = 0; i < kPanelVectors; ++i) StoreLanes(sums[0][i], out + i * kLanes);
}

// The sums of this many rows, in 16 bits and in 32, fill the registers.
constexpr int kSmallTileRows = 3;

template <int kRows, int kChain, bool kIsSigned>
FRIT_INLINE void MultiplySmallRows(const IntegerProduct& product, const std::byte* lines,
                                   const std::byte* x, int32_t* out) {
  const auto row_at = [x](int row) -> const SmallRow& {
    return *reinterpret_cast<const SmallRow*>(x + row * kBlockStride);
  };
  IntVector sums[kRows][kPanelVectors];
  FRIT_UNROLL for (int row = 0; row < kRows; ++row) {
    FRIT_UNROLL for (int i = 0; i < kPanelVectors; ++i) {
      sums[row][i] = IntVector{} + (kIsSigned ? row_at(row).first_sum : 0);
      if (product.accumulate) sums[row][i] += LoadLanes(out + row * kPanelWidth + i * kLanes);
    }
  }
  for (const std::byte *word = x, *end = x + product.depth; word < end;) {
    Halves chained[kRows][kPanelVectors] = {};
    FRIT_UNROLL for (int link = 0; link < kChain; ++link, word += 4, lines += kLineBytes) {
      IntVector weights[kPanelVectors];
      FRIT_UNROLL for (int i = 0; i < kPanelVectors; ++i) weights[i] =
          Settled(LoadLanes(lines + i * kVectorBytes));
      FRIT_UNROLL for (int row = 0; row < kRows; ++row) {
        const IntVector bytes = SplatWord(word + row * kBlockStride);
        FRIT_UNROLL for (int i = 0; i < kPanelVectors; ++i) {
          const IntVector pairs =
              kIsSigned ? BytePairProducts(weights[i], bytes) : BytePairProducts(bytes, weights[i]);
          chained[row][i] = Settled(chained[row][i] + FRIT_AS(Halves, pairs));
          if (link + 1 < kChain) continue;
          sums[row][i] = Settled(sums[row][i] + PairProducts(FRIT_AS(IntVector, chained[row][i]),
                                                             IntVector{} + 0x00010001));
        }
      }
    }
  }
  FRIT_UNROLL for (int row = 0; row < kRows; ++row) {
    FRIT_UNROLL for (int i = 0; i < kPanelVectors; ++i)
        StoreLanes(sums[row][i], out + row * kPanelWidth + i * kLanes);
  }
  FRIT_UNROLL for (int row = 0; row < kRows; ++row) {
    uint64_t any = 0;
    for (const uint64_t bits : row_at(row).large_words) any |= bits;
    if (any != 0) AddLargeWords(product, row_at(row), out + row * kPanelWidth);
  }
}

// A last chain may reach past the strip, where x's padding is 0.
template <int kRows, int kChain, bool kIsSigned>
[[gnu::noinline]] static void MultiplySmallTile(const IntegerProduct& product,
                                                const std::byte* lines, const std::byte* x,
                                                int32_t* out) {
  constexpr int kFirst = kRows > kSmallTileRows ? (kRows + 1) / 2 : kRows;
  MultiplySmallRows<kFirst, kChain, kIsSigned>(product, lines, x, out);
  if constexpr (kRows > kFirst) {
    MultiplySmallRows<kRows - kFirst, kChain, kIsSigned>(product, lines, x + kFirst * kBlockStride,
                                                         out + kFirst * kPanelWidth);
  }
}

static auto SmallTileFor(BlockForm form, int64_t rows) {
  static_assert(kPanelStrips == 1 && kTileRows <= 2 * kSmallTileRows);
  return ForTileSize<kTileRows>(rows, kPanelVectors, [form]<int kRows, int kVectors>() {
    return ForForm(form, []<int kChain, bool kIsSigned>() {
      return &MultiplySmallTile<kRows, kChain, kIsSigned>;
    });
  });
}

// The weights in the form that a `MultiplySmallTile` takes.
static const std::byte* LinesForSmallTiles(const IntegerProduct& product) {
  if (product.form.subtracted == 0) return product.lines;
  for (int64_t at = 0; at < (product.depth + 15) / 16 * 4 * kLineBytes; at += kVectorBytes) {
    Store256(Load256(product.lines + at) ^ _mm256_set1_epi8(-128), product.scratch + at);
  }
  return product.scratch;
}

}  // namespace frit::cpu::quantized::FRIT_ISA
