#pragma once

#include <cstdint>

#include "frit/backends/cpu/packed/routines.h"
#include "frit/backends/cpu/packed/simd/epilogue.h"
#include "frit/backends/cpu/packed/simd/matrix.h"

// A convolution whose groups are single channels, or so small that a vector holds whole groups. The
// channels lie along the vectors.
namespace frit::cpu::packed::FRIT_ISA {

// The sums of this many pixels wait in the L1 cache for their epilogue.
constexpr int64_t kStripPixels = 24;

// The taps that meet the image, and not its padding.
struct TapRange {
  int64_t first;
  int64_t end;
};

FRIT_INLINE TapRange TapsAt(const Slide& slide, int64_t position) {
  const int64_t start = position * slide.stride - slide.pad_before;
  TapRange taps{0, slide.taps};
  while (taps.first < taps.end && start + taps.first * slide.dilation < 0) ++taps.first;
  while (taps.first < taps.end && start + (taps.end - 1) * slide.dilation >= slide.image) {
    --taps.end;
  }
  return taps;
}

// One panel of channels, for some pixels of one line of the result.
struct Strip {
  // Where the window of the line's first pixel starts, which may be before `images`.
  const float* images;
  int64_t origin;
  TapRange rows;
  int64_t first_column;
  int64_t end_column;
  const float* weights;
  int64_t channels;
  float* sums;
  // Null unless it is light.
  const Epilogue* epilogue;
  // The epilogue's row for the line's first pixel.
  int64_t first_pixel;
};

enum class Filters : uint8_t {
  kOfOneChannel,
  kOfSmallGroups,
  // Either. The other two read whole vectors, which may go on into the next pixel.
  kAtTheEnd,
};

template <int kPixels, int kVectors>
FRIT_INLINE void FinishPixels(const Strip& strip, Vector (&sums)[kPixels][kVectors],
                              int64_t column) {
  if (strip.epilogue) {
    return FinishInRegisters(*strip.epilogue, sums, strip.first_pixel + column, strip.channels);
  }
  float* const to = strip.sums + (column - strip.first_column) * kPanelWidth;
  FRIT_UNROLL for (int pixel = 0; pixel < kPixels; ++pixel) {
    FRIT_UNROLL for (int i = 0; i < kVectors; ++i) {
      Store(sums[pixel][i], to + pixel * kPanelWidth + i * kLanes);
    }
  }
}

// For windows of three neighbouring pixels, the commonest kind. It loads each pixel once for all
// the windows that have it, since loads are what limits `ConvolvePixels`.
template <int kPixels, int kVectors, int kStride>
FRIT_INLINE void ConvolveTriples(const Patches& patches, const Strip& strip, int64_t column) {
  const int64_t step = patches.channels;
  const int64_t row_step = patches.down.dilation * patches.across.image * step;
  const float* x =
      strip.images + (strip.origin + strip.rows.first * row_step + column * kStride * step);
  const float* weights = strip.weights + strip.rows.first * 3 * kPanelWidth;
  Vector sums[kPixels][kVectors] = {};
  for (int64_t rows = strip.rows.end - strip.rows.first; rows > 0; --rows) {
    FRIT_UNROLL for (int i = 0; i < kVectors; ++i) {
      Vector taps[3];
      FRIT_UNROLL for (int tap = 0; tap < 3; ++tap) taps[tap] =
          Load(weights + tap * kPanelWidth + i * kLanes);
      FRIT_UNROLL for (int source = 0; source < (kPixels - 1) * kStride + 3; ++source) {
        Vector channels = Load(x + source * step + i * kLanes);
        KeepInRegister(channels);
        FRIT_UNROLL for (int pixel = 0; pixel < kPixels; ++pixel) {
          const int tap = source - pixel * kStride;
          if (tap >= 0 && tap < 3) sums[pixel][i] += taps[tap] * channels;
        }
      }
    }
    x += row_step;
    weights += 3 * kPanelWidth;
  }
  FinishPixels(strip, sums, column);
}

template <int kPixels, int kVectors, Filters kFilters>
FRIT_INLINE void ConvolvePixels(const Patches& patches, const Strip& strip, int64_t column,
                                TapRange taps) {
  constexpr bool kHasGroups = kFilters != Filters::kOfOneChannel;
  const int64_t inputs = kHasGroups ? patches.group_channels : 1;
  IntVector first_of_group;
  FRIT_UNROLL for (int lane = 0; lane < kLanes; ++lane) first_of_group[lane] = lane;
  first_of_group &= static_cast<int32_t>(-inputs);
  const int64_t pixel_step = patches.across.stride * patches.channels;
  const int64_t tap_step = patches.across.dilation * patches.channels;
  const int64_t row_step = patches.down.dilation * patches.across.image * patches.channels;
  Vector sums[kPixels][kVectors] = {};
  for (int64_t row = strip.rows.first; row < strip.rows.end; ++row) {
    const int64_t origin = strip.origin + row * row_step + column * pixel_step;
    for (int64_t tap = taps.first; tap < taps.end; ++tap) {
      const float* x = strip.images + (origin + tap * tap_step);
      const float* weights =
          strip.weights + (row * patches.across.taps + tap) * inputs * kPanelWidth;
      for (int input = 0; input < inputs; ++input, weights += kPanelWidth) {
        FRIT_UNROLL for (int i = 0; i < kVectors; ++i) {
          const Vector weight = Load(weights + i * kLanes);
          const int64_t count =
              kFilters == Filters::kAtTheEnd ? strip.channels - i * kLanes : kLanes;
          FRIT_UNROLL for (int pixel = 0; pixel < kPixels; ++pixel) {
            const Vector channels = Load(x + pixel * pixel_step + i * kLanes, 1, count);
            sums[pixel][i] +=
                weight * (kHasGroups ? Pick(channels, first_of_group + input) : channels);
          }
        }
      }
    }
  }
  FinishPixels(strip, sums, column);
}

template <int kVectors, Filters kFilters>
[[gnu::noinline]] static void ConvolveStrip(const Patches& given, const Strip& given_strip) {
  constexpr int kPixels = kFilters == Filters::kAtTheEnd ? 1 : 4;
  const Patches patches = given;
  const Strip strip = given_strip;
  const Slide& across = patches.across;
  const int64_t reach = (kPixels - 1) * across.stride + (across.taps - 1) * across.dilation;
  const bool has_triples =
      kFilters == Filters::kOfOneChannel && across.taps == 3 && across.dilation == 1;
  for (int64_t column = strip.first_column; column < strip.end_column;) {
    const int64_t left = column * across.stride - across.pad_before;
    if (column + kPixels <= strip.end_column && left >= 0 && left + reach < across.image) {
      if (has_triples && across.stride == 1) {
        ConvolveTriples<kPixels, kVectors, 1>(patches, strip, column);
      } else if (has_triples && across.stride == 2) {
        ConvolveTriples<kPixels, kVectors, 2>(patches, strip, column);
      } else {
        ConvolvePixels<kPixels, kVectors, kFilters>(patches, strip, column, {0, across.taps});
      }
      column += kPixels;
    } else {
      ConvolvePixels<1, kVectors, kFilters>(patches, strip, column, TapsAt(across, column));
      ++column;
    }
  }
}

template <int kVectors = kPanelVectors>
FRIT_INLINE void ConvolveStripOfAnyWidth(const Patches& patches, const Strip& strip,
                                         bool is_exact) {
  if constexpr (kVectors > 1) {
    if (strip.channels <= (kVectors - 1) * kLanes) {
      return ConvolveStripOfAnyWidth<kVectors - 1>(patches, strip, is_exact);
    }
  }
  if (is_exact) return ConvolveStrip<kVectors, Filters::kAtTheEnd>(patches, strip);
  if (patches.group_channels > 1)
    return ConvolveStrip<kVectors, Filters::kOfSmallGroups>(patches, strip);
  ConvolveStrip<kVectors, Filters::kOfOneChannel>(patches, strip);
}

static void ConvolveDepthwise(const Patches& patches, const float* images, const float* panels,
                              int64_t first, int64_t end, const Epilogue& epilogue) {
  const auto& [down, across, channels, group_channels, num_elements] = patches;
  alignas(kCacheLine) float sums[kStripPixels * kPanelWidth];
  for (int64_t pixels; first < end; first += pixels) {
    const int64_t line = first / across.result;
    const int64_t column = first % across.result;
    pixels = Least(Least(kStripPixels, end - first), across.result - column);
    const int64_t top =
        line / down.result * down.image + line % down.result * down.stride - down.pad_before;
    const TapRange rows = TapsAt(down, line % down.result);
    const int64_t origin = (top * across.image - across.pad_before) * channels;
    const int64_t last_pixel = (rows.end - 1) * down.dilation * across.image +
                               (column + pixels - 1) * across.stride +
                               (across.taps - 1) * across.dilation;
    const bool is_near_end = origin + (last_pixel + 1) * channels + kLanes > num_elements;
    for (int64_t channel = 0; channel < channels; channel += kPanelWidth) {
      Epilogue own = epilogue;
      if (own.bias.data) own.bias.data += channel;
      if (own.residual.data) own.residual.data += channel;
      own.out.data += channel;
      const int64_t own_channels = Least(kPanelWidth, channels - channel);
      const Strip strip{.images = images,
                        .origin = origin + channel,
                        .rows = rows,
                        .first_column = column,
                        .end_column = column + pixels,
                        .weights = panels + channel * down.taps * across.taps * group_channels,
                        .channels = own_channels,
                        .sums = sums,
                        .epilogue = IsLight(own, own_channels) ? &own : nullptr,
                        .first_pixel = first - column};
      ConvolveStripOfAnyWidth(patches, strip, is_near_end && own_channels % kLanes != 0);
      if (!strip.epilogue) Finish(own, sums, first, pixels, own_channels);
    }
  }
}

}  // namespace frit::cpu::packed::FRIT_ISA
