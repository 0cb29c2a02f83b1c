#include "frit/backends/xpu/integer_tile.h"

#include <immintrin.h>

#include <cstring>

// Nothing here calls an inline function of another header, whose AVX2 copy the linker might keep.
namespace frit::xpu {
namespace {

using Lanes [[gnu::vector_size(32)]] = int32_t;
using WrappingLanes [[gnu::vector_size(32)]] = uint32_t;

// The sum of one pair of products fills 32 bits. So two sums are kept, of its high half and of all
// of it modulo 2^32, which together give the exact sum of this many.
constexpr int64_t kPairsAtOnce = 1 << 15;

template <typename Weight>
__m256i Pair(Weight first, Weight second) {
  return _mm256_set1_epi32(static_cast<int32_t>(
      static_cast<uint16_t>(first) | static_cast<uint32_t>(static_cast<uint16_t>(second)) << 16));
}

template <typename Weight, int kChannels>
void AddPairs(const int16_t* panel, const Weight* weights, int64_t depth, int64_t begin,
              int64_t end, int64_t (&sums)[kTileChannels][kTilePixels]) {
  Lanes high[kChannels][2] = {};
  WrappingLanes wrapped[kChannels][2] = {};
  const auto add = [&](int64_t k, bool has_second) __attribute__((always_inline)) {
    const auto* pixels = reinterpret_cast<const __m256i*>(panel + k * kTilePixels);
#pragma GCC unroll 3
    for (int channel = 0; channel < kChannels; ++channel) {
      const Weight* row = weights + channel * depth + k;
      const __m256i pair = Pair<Weight>(row[0], has_second ? row[1] : 0);
#pragma GCC unroll 2
      for (int half = 0; half < 2; ++half) {
        const __m256i products = _mm256_madd_epi16(_mm256_loadu_si256(pixels + half), pair);
        high[channel][half] += reinterpret_cast<Lanes>(products) >> 16;
        wrapped[channel][half] += reinterpret_cast<WrappingLanes>(products);
      }
    }
  };
  int64_t k = begin;
  for (; k + 1 < end; k += 2) add(k, true);
  if (k < end) add(k, false);
  for (int channel = 0; channel < kChannels; ++channel) {
    int32_t highs[kTilePixels];
    uint32_t wraps[kTilePixels];
    std::memcpy(highs, high[channel], sizeof highs);
    std::memcpy(wraps, wrapped[channel], sizeof wraps);
    for (int pixel = 0; pixel < kTilePixels; ++pixel) {
      const int64_t upper = int64_t{highs[pixel]} * 65536;
      sums[channel][pixel] += upper + (wraps[pixel] - static_cast<uint32_t>(upper));
    }
  }
}

template <typename Weight>
void Multiply(const int16_t* panel, const Weight* weights, int64_t depth, int64_t channels,
              int64_t (&sums)[kTileChannels][kTilePixels]) {
  const auto add_pairs = channels == 3   ? AddPairs<Weight, 3>
                         : channels == 2 ? AddPairs<Weight, 2>
                                         : AddPairs<Weight, 1>;
  std::memset(sums, 0, sizeof sums);
  for (int64_t begin = 0; begin < depth; begin += 2 * kPairsAtOnce) {
    const int64_t end = begin + 2 * kPairsAtOnce;
    add_pairs(panel, weights, depth, begin, end < depth ? end : depth, sums);
  }
}

}  // namespace

void MultiplyTile(const int16_t* panel, const std::byte* weights, int bits, int64_t depth,
                  int64_t channels, int64_t (&sums)[kTileChannels][kTilePixels]) {
  bits == 8 ? Multiply(panel, reinterpret_cast<const int8_t*>(weights), depth, channels, sums)
            : Multiply(panel, reinterpret_cast<const int16_t*>(weights), depth, channels, sums);
}

void Quantise(const float* x, int64_t count, double max, double range, int16_t* steps) {
  if (max == 0 || !__builtin_isfinite(max)) {
    std::memset(steps, 0, count * sizeof *steps);
    return;
  }
  for (int64_t index = 0; index < count; ++index) {
    const double rounded = __builtin_rint(x[index] * range / max);
    const double above = rounded > -range ? rounded : -range;
    steps[index] = static_cast<int16_t>(above < range ? above : range);
  }
}

uint32_t LargestBits(const float* x, int64_t count) {
  uint32_t largest = 0;
  for (int64_t index = 0; index < count; ++index) {
    const uint32_t bits = __builtin_bit_cast(uint32_t, x[index]) & 0x7fffffff;
    largest = bits > largest ? bits : largest;
  }
  return largest;
}

}  // namespace frit::xpu
