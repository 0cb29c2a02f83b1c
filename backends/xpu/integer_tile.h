#pragma once

#include <cstddef>
#include <cstdint>

// The simulator's inner loops, in AVX2.
namespace frit::xpu {

inline constexpr int64_t kTilePixels = 16;
inline constexpr int64_t kTileChannels = 3;

// The place in a panel of step `k` of a pixel. Pairs of steps are adjacent, as the multiplier takes
// them, and an odd depth is padded with a zero.
constexpr int64_t PanelIndex(int64_t k, int64_t pixel) {
  return (k / 2 * kTilePixels + pixel) * 2 + k % 2;
}

// Exact sums of the panel times each of `channels` rows of `depth` weights, of `bits` bits each.
void MultiplyTile(const int16_t* panel, const std::byte* weights, int bits, int64_t depth,
                  int64_t channels, int64_t (&sums)[kTileChannels][kTilePixels]);

// round-half-even(x·range / max), within ±range. Zeros if the max is 0 or not finite.
void Quantise(const float* x, int64_t count, double max, double range, int16_t* steps);

// The bits of the largest absolute value. They order as the numbers do, with NaN above all.
uint32_t LargestBits(const float* x, int64_t count);

}  // namespace frit::xpu
