#pragma once

#include <cstddef>
#include <cstdint>

#include "frit/backends/cpu/quantized/simd/formats.h"
#include "frit/backends/cpu/quantized/simd/integer_epilogue.h"

// A depthwise convolution of bytes. It sums in f32, which holds such short sums exactly, and needs
// one instruction for each tap where integers need two.
namespace frit::cpu::quantized::FRIT_ISA {

// The padded pixels under the band, less the zero point. After a ReLU there is usually none.
template <bool kIsWhole, bool kHasZero>
FRIT_INLINE void WidenBand(const ByteImages& images, const DepthwiseBand& band, int64_t height,
                           int64_t width) {
  const auto [down, across, channels, group_channels, num_elements] = images.patches;
  const int64_t columns = kIsWhole ? kPanelWidth : channels - band.first_channel;
  const IntVector flip = IntVector{} + (kHasZero ? images.flip : 0);
  const Vector zero = Splat(images.zero);
  const int64_t before = Least(across.pad_before, width);
  const int64_t inside = Least(across.image, width - before);
  float* to = band.scratch;
  const auto pad = [&](int64_t pixels) {
    for (const float* end = to + pixels * kPanelWidth; to < end; to += kLanes)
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
        images.data + (band.image * down.image + y) * across.image * channels + band.first_channel;
    for (int64_t x = 0; x < inside; ++x, from += channels, to += kPanelWidth) {
      FRIT_UNROLL for (int64_t column = 0; column < kPanelWidth; column += kLanes) {
        const Vector bytes = ToFloats(LoadSome(from + column, columns - column) ^ flip);
        Store(kHasZero ? bytes - zero : bytes, to + column);
      }
    }
    pad(width - before - inside);
  }
}

// `kPixels` neighbours in a row of the result. `kTaps` is 0 unless the window is that square.
template <int kPixels, int kTaps>
FRIT_INLINE void ConvolvePixels(const packed::Slide& down, const packed::Slide& across,
                                const float* corner, int64_t width, const float* taps,
                                int32_t* out) {
  Vector sums[kPixels][kPanelVectors] = {};
  const auto add_tap = [&](int64_t y, int64_t x) __attribute__((always_inline)) {
    const float* pixel = corner + (y * down.dilation * width + x * across.dilation) * kPanelWidth;
    FRIT_UNROLL for (int i = 0; i < kPanelVectors; ++i) {
      const Vector weights = Settled(Load(taps + i * kLanes));
      FRIT_UNROLL for (int each = 0; each < kPixels; ++each) {
        sums[each][i] += weights * Load(pixel + each * across.stride * kPanelWidth + i * kLanes);
      }
    }
    taps += kPanelWidth;
  };
  for (int64_t y = 0; y < (kTaps ? kTaps : down.taps); ++y) {
    if constexpr (kTaps == 0) {
      for (int64_t x = 0; x < across.taps; ++x) add_tap(y, x);
    } else {
      FRIT_UNROLL for (int x = 0; x < kTaps; ++x) add_tap(y, x);
    }
  }
  FRIT_UNROLL for (int each = 0; each < kPixels; ++each) {
    FRIT_UNROLL for (int i = 0; i < kPanelVectors; ++i) {
      StoreLanes(ToIntegers(sums[each][i]), out + each * kPanelWidth + i * kLanes);
    }
  }
}

// `kStride` is 0 unless the window is `kTaps` square, with that stride across and no dilation.
template <int kTaps, int kStride>
[[gnu::noinline]] static void ConvolveBand(const packed::Patches& patches,
                                           const DepthwiseBand& band, int64_t width,
                                           const float* taps, int32_t* sums) {
  constexpr int kPixels = 4;
  packed::Slide down = patches.down;
  packed::Slide across = patches.across;
  if (kStride != 0) {
    across.stride = kStride;
    down.dilation = across.dilation = 1;
  }
  for (int64_t row = 0; row < band.rows; ++row, sums += across.result * kPanelWidth) {
    const auto corner = [&](int64_t x) {
      return band.scratch + (row * down.stride * width + x * across.stride) * kPanelWidth;
    };
    for (int64_t x = 0; x < across.result; x += across.result < kPixels ? 1 : kPixels) {
      // The last few overlap those before them.
      const int64_t at = Least(x, across.result - kPixels);
      at < 0
          ? ConvolvePixels<1, kTaps>(down, across, corner(x), width, taps, sums + x * kPanelWidth)
          : ConvolvePixels<kPixels, kTaps>(down, across, corner(at), width, taps,
                                           sums + at * kPanelWidth);
    }
  }
}

static void ConvolveDepthwise(const ByteImages& images, const DepthwiseBand& band,
                              IntegerEpilogue epilogue) {
  const auto [down, across, channels, group_channels, num_elements] = images.patches;
  const int64_t height = (band.rows - 1) * down.stride + (down.taps - 1) * down.dilation + 1;
  const int64_t width =
      (across.result - 1) * across.stride + (across.taps - 1) * across.dilation + 1;
  const int64_t columns = Least(kPanelWidth, channels - band.first_channel);
  if (columns < kPanelWidth) {
    WidenBand<false, true>(images, band, height, width);
  } else if (images.zero != 0 || images.flip != 0) {
    WidenBand<true, true>(images, band, height, width);
  } else {
    WidenBand<true, false>(images, band, height, width);
  }
  auto* const sums = reinterpret_cast<int32_t*>(band.scratch + height * width * kPanelWidth);
  float* const taps = band.scratch + (height * width + band.rows * across.result) * kPanelWidth;
  for (int64_t column = 0; column < kPanelWidth; column += kLanes) {
    const auto load = [&](const int8_t* from) {
      return SignExtended(LoadSome(from + column, columns - column));
    };
    const IntVector zeros = epilogue.weight_zero ? load(epilogue.weight_zero) : IntVector{};
    for (int64_t tap = 0; tap < down.taps * across.taps; ++tap) {
      Store(ToFloats(load(band.weights + tap * channels + band.first_channel) - zeros),
            taps + tap * kPanelWidth + column);
    }
  }
  epilogue.weight_zero = nullptr;
  // Nearly every network has this window, whose offsets are then constants.
  const bool is_usual =
      down.taps == 3 && across.taps == 3 && down.dilation == 1 && across.dilation == 1;
  (is_usual && across.stride == 1   ? ConvolveBand<3, 1>
   : is_usual && across.stride == 2 ? ConvolveBand<3, 2>
                                    : ConvolveBand<0, 0>)(images.patches, band, width, taps, sums);
  FinishIntegers(epilogue, sums, 0, band.rows * across.result, columns);
}

}  // namespace frit::cpu::quantized::FRIT_ISA
