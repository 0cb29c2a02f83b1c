#pragma once

#include <cstddef>
#include <cstdint>

#include "frit/backends/cpu/quantized/simd/formats.h"
#include "frit/backends/cpu/quantized/simd/integer_epilogue.h"

// A depthwise convolution of bytes. It sums in f32, which holds such short sums exactly, and needs
// one instruction for each tap where integers need two.
namespace frit::cpu::quantized::FRIT_ISA {

// One vector of channels of the padded pixels under the band, less the zero point. After a ReLU
// there is usually none.
template <bool kIsWhole, bool kHasZero>
[[gnu::noinline]] static void WidenBand(const ByteImages& images, const DepthwiseBand& band,
                                        int64_t channel, int64_t height, int64_t width) {
  const auto [down, across, channels, group_channels, num_elements] = images.patches;
  const int64_t count = kIsWhole ? kLanes : channels - channel;
  const IntVector flip = IntVector{} + (kHasZero ? images.flip : 0);
  const Vector zero = Splat(images.zero);
  const int64_t before = Least(across.pad_before, width);
  const int64_t inside = Least(across.image, width - before);
  float* to = band.scratch;
  const auto pad = [&](int64_t pixels) {
    for (const float* end = to + pixels * kLanes; to < end; to += kLanes)
      Store(Settled(Vector{}), to);
  };
  for (int64_t row = 0; row < height; ++row) {
    const int64_t y = band.first_row * down.stride - down.pad_before + row;
    if (y < 0 || y >= down.image) {
      pad(width);
      continue;
    }
    pad(before);
    const uint8_t* from =
        images.data + (band.image * down.image + y) * across.image * channels + channel;
#pragma GCC unroll 4
    for (int64_t x = 0; x < inside; ++x, from += channels, to += kLanes) {
      const Vector bytes = ToFloats(LoadSome(from, count) ^ flip);
      Store(kHasZero ? bytes - zero : bytes, to);
    }
    pad(width - before - inside);
  }
}

// `kPixels` neighbours in a row of the result. `kTaps` is 0 unless the window is that square.
template <int kPixels, int kTaps, int kStride>
FRIT_INLINE void ConvolvePixels(const packed::Slide& down, const packed::Slide& across,
                                const float* corner, int64_t width, const float* taps,
                                int32_t* out) {
  Vector sums[kPixels] = {};
  if constexpr (kTaps == 0) {
    for (int64_t y = 0; y < down.taps; ++y) {
      for (int64_t x = 0; x < across.taps; ++x, taps += kLanes) {
        const float* pixel = corner + (y * down.dilation * width + x * across.dilation) * kLanes;
        const Vector weights = Load(taps);
        FRIT_UNROLL for (int each = 0; each < kPixels; ++each) sums[each] +=
            weights * Load(pixel + each * across.stride * kLanes);
      }
    }
  } else {
    // Each pixel is loaded once, for all the windows that hold it.
    FRIT_UNROLL for (int y = 0; y < kTaps; ++y) {
      Vector weights[kTaps];
      FRIT_UNROLL for (int x = 0; x < kTaps; ++x) weights[x] =
          Settled(Load(taps + (y * kTaps + x) * kLanes));
      FRIT_UNROLL for (int at = 0; at < (kPixels - 1) * kStride + kTaps; ++at) {
        const Vector pixel = Settled(Load(corner + (y * width + at) * kLanes));
        FRIT_UNROLL for (int each = 0; each < kPixels; ++each) {
          const int x = at - each * kStride;
          if (x >= 0 && x < kTaps) sums[each] += weights[x] * pixel;
        }
      }
    }
  }
  FRIT_UNROLL for (int each = 0; each < kPixels; ++each)
      StoreLanes(ToIntegers(sums[each]), out + each * kPanelWidth);
}

// `kStride` is 0 unless the window is `kTaps` square, with that stride across and no dilation.
template <int kTaps, int kStride>
[[gnu::noinline]] static void ConvolveBand(const packed::Patches& patches,
                                           const DepthwiseBand& band, int64_t width,
                                           const float* taps, int32_t* sums) {
  const packed::Slide down = patches.down;
  const packed::Slide across = patches.across;
  const auto convolve = [&]<int kPixels>() {
    for (int64_t row = 0; row < band.rows; ++row, sums += across.result * kPanelWidth) {
      for (int64_t x = 0; x < across.result; x += kPixels) {
        // The last few overlap those before them.
        const int64_t at = Least(x, across.result - kPixels);
        ConvolvePixels<kPixels, kTaps, kStride>(
            down, across, band.scratch + (row * down.stride * width + at * across.stride) * kLanes,
            width, taps, sums + at * kPanelWidth);
      }
    }
  };
  across.result >= 8   ? convolve.template operator()<8>()
  : across.result >= 4 ? convolve.template operator()<4>()
                       : convolve.template operator()<1>();
}

static void ConvolveDepthwise(const ByteImages& images, const DepthwiseBand& band,
                              IntegerEpilogue epilogue) {
  const auto [down, across, channels, group_channels, num_elements] = images.patches;
  const int64_t height = (band.rows - 1) * down.stride + (down.taps - 1) * down.dilation + 1;
  const int64_t width =
      (across.result - 1) * across.stride + (across.taps - 1) * across.dilation + 1;
  const int64_t columns = Least(kPanelWidth, channels - band.first_channel);
  float* const taps = band.scratch + height * width * kLanes;
  auto* const sums = reinterpret_cast<int32_t*>(taps + down.taps * across.taps * kLanes);
  // Nearly every network has this window, whose offsets are then constants.
  const bool is_usual =
      down.taps == 3 && across.taps == 3 && down.dilation == 1 && across.dilation == 1;
  const auto convolve = is_usual && across.stride == 1   ? ConvolveBand<3, 1>
                        : is_usual && across.stride == 2 ? ConvolveBand<3, 2>
                                                         : ConvolveBand<0, 0>;
  // One vector at a time keeps the widened pixels in the L1 cache.
  for (int64_t column = 0; column < columns; column += kLanes) {
    const auto widen = columns - column < kLanes              ? WidenBand<false, true>
                       : images.zero != 0 || images.flip != 0 ? WidenBand<true, true>
                                                              : WidenBand<true, false>;
    widen(images, band, band.first_channel + column, height, width);
    const auto load = [&](const int8_t* from) {
      return SignExtended(LoadSome(from + column, columns - column));
    };
    const IntVector zeros = epilogue.weight_zero ? load(epilogue.weight_zero) : IntVector{};
    for (int64_t tap = 0; tap < down.taps * across.taps; ++tap) {
      Store(ToFloats(load(band.weights + tap * channels + band.first_channel) - zeros),
            taps + tap * kLanes);
    }
    convolve(images.patches, band, width, taps, sums + column);
  }
  epilogue.weight_zero = nullptr;
  FinishIntegers(epilogue, sums, 0, band.rows * across.result, columns);
}

}  // namespace frit::cpu::quantized::FRIT_ISA
