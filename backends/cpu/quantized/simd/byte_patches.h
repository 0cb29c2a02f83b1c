#pragma once

#include <cstddef>
#include <cstdint>

#include "frit/backends/cpu/quantized/simd/formats.h"

// Copies patches of an image of bytes into the rows of a block.
namespace frit::cpu::quantized::FRIT_ISA {

using Signed = Bytes<true>;

// As deep as leaves a part of a panel in the L1 cache.
constexpr int64_t kBlockDepth = kLanes == 8 ? 512 : 384;
static_assert(kBlockDepth / 4 * Signed::kStepsPerLine * kStepBytes <= kPanelScratchBytes);
// A row has room to be widened. The further line keeps the rows out of each other's cache sets.
constexpr int64_t kBlockStride = kBlockDepth * Signed::kBytesPerX + 64;

// These two may write up to 15 more bytes.
FRIT_INLINE void CopyRun(const uint8_t* from, const uint8_t* limit, int64_t count, uint8_t flip,
                         std::byte* to) {
  const auto put = [&](const uint8_t* sixteen, int64_t at) {
    const __m128i bytes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(sixteen));
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to + at),
                     bytes ^ _mm_set1_epi8(static_cast<char>(flip)));
  };
  int64_t at = 0;
  for (const int64_t safe = Least(count, limit - from - 15); at < safe; at += 16)
    put(from + at, at);
  if (at >= count) [[likely]]
    return;
  uint8_t last[16] = {};
  __builtin_memcpy(last, from + at, Least(count - at, 16));
  put(last, at);
}

FRIT_INLINE void FillRun(uint8_t byte, int64_t count, std::byte* to) {
  const __m128i bytes = _mm_set1_epi8(static_cast<char>(byte));
  for (int64_t at = 0; at < count; at += 16) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to + at), Settled(bytes));
  }
}

// The zero point must follow the run.
FRIT_INLINE int32_t SumLessZero(const std::byte* run, int64_t count, uint8_t zero) {
  __m128i sums = _mm_setzero_si128();
  int32_t at = 0;
  for (; at < count; at += 16) {
    sums += _mm_sad_epu8(_mm_loadu_si128(reinterpret_cast<const __m128i*>(run + at)),
                         _mm_setzero_si128());
  }
  return static_cast<int32_t>(sums[0] + sums[1]) - at * zero;
}

// Whether each patch is one pixel, and they follow one another as the pixels do.
FRIT_INLINE bool IsPointwise(const packed::Patches& patches) {
  const auto is_pointwise = [](const packed::Slide& slide) {
    return slide.taps == 1 && slide.stride == 1 && slide.result == slide.image;
  };
  return is_pointwise(patches.down) && is_pointwise(patches.across);
}

FRIT_INLINE const uint8_t* FirstPointwiseRun(const ByteImages& images,
                                             const BytePatchBlock& block) {
  return images.data + block.first_row * images.patches.channels +
         block.group * images.patches.group_channels + block.start;
}

// Each row is followed by 32 bytes of the zero point.
static void CopyBytePatches(const ByteImages& given, const BytePatchBlock& given_block) {
  const auto [patches, images, flip, zero] = given;
  const auto [down, across, channels, group_channels, num_elements] = patches;
  const BytePatchBlock block = given_block;
  // The taps across are one run of the image, unless there are gaps between them.
  const int64_t run_taps = across.dilation == 1 && group_channels == channels ? across.taps : 1;
  const int64_t run = run_taps * group_channels;
  const int64_t first_tap = block.start / run * run_taps;
  const int64_t first_skip = block.start % run;
  const int64_t first_tap_down = first_tap / across.taps;
  const int64_t first_tap_across = first_tap % across.taps;
  const int64_t depth = block.end - block.start;
  const auto end_row = [&](int64_t row) {
    std::byte* const to = block.to + row * kBlockStride;
    FillRun(zero, 32, to + depth);
    if (block.row_sums) block.row_sums[row] += SumLessZero(to, depth, zero);
  };
  if (IsPointwise(patches)) {
    const uint8_t* from = FirstPointwiseRun(given, block);
    for (int64_t row = 0; row < block.rows; ++row, from += channels) {
      CopyRun(from, images + num_elements, depth, flip, block.to + row * kBlockStride);
      end_row(row);
    }
    return;
  }
  const int64_t span_down = (down.taps - 1) * down.dilation + 1;
  const bool is_whole_window = run_taps == across.taps && depth == run * down.taps;
  int64_t x = block.first_row % across.result;
  int64_t y = block.first_row / across.result % down.result;
  int64_t image = block.first_row / across.result / down.result;
  for (int64_t row = 0; row < block.rows; ++row) {
    std::byte* const to = block.to + row * kBlockStride;
    int64_t tap_down = first_tap_down;
    int64_t tap_across = first_tap_across;
    const int64_t corner_y = y * down.stride - down.pad_before;
    const int64_t corner_x = x * across.stride - across.pad_before;
    int64_t done = 0;
    // With few channels the runs are so short that working out their bounds would take longest.
    if (is_whole_window && corner_y >= 0 && corner_y + span_down <= down.image && corner_x >= 0 &&
        corner_x + across.taps <= across.image) {
      const uint8_t* from = images +
                            ((image * down.image + corner_y) * across.image + corner_x) * channels +
                            block.group * group_channels;
      for (; done < depth; done += run, from += down.dilation * across.image * channels) {
        CopyRun(from, images + num_elements, run, flip, to + done);
      }
    }
    for (int64_t skip = first_skip; done < depth; skip = 0) {
      const int64_t top = corner_y + tap_down * down.dilation;
      const int64_t left = corner_x + tap_across * across.dilation;
      const int64_t end = Least(run, skip + depth - done);
      // The part of the run that lies in the image.
      const int64_t from =
          top >= 0 && top < down.image ? Least(end, Most(skip, -left * group_channels)) : end;
      const int64_t until = Most(from, Least(end, (across.image - left) * group_channels));
      const auto place = [&](int64_t at) { return to + (done + at - skip); };
      FillRun(zero, from - skip, place(skip));
      if (from < until) {
        const int64_t pixel = (image * down.image + top) * across.image + left;
        CopyRun(images + (pixel * channels + block.group * group_channels + from),
                images + num_elements, until - from, flip, place(from));
      }
      FillRun(zero, end - until, place(until));
      done += end - skip;
      tap_across += run_taps;
      if (tap_across < across.taps) continue;
      tap_across = 0;
      ++tap_down;
    }
    end_row(row);
    if (++x < across.result) continue;
    x = 0;
    if (++y < down.result) continue;
    y = 0;
    ++image;
  }
}

}  // namespace frit::cpu::quantized::FRIT_ISA
