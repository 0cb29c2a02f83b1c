#pragma once

#include <cstddef>
#include <cstdint>

#include "frit/backends/cpu/quantized/simd/formats.h"

// Copies patches of an image of bytes into a block, in the form that the steps of a product take.
namespace frit::cpu::quantized::FRIT_ISA {

using Signed = Bytes<true>;

// As deep as leaves a part of a panel in the L1 cache.
constexpr int64_t kBlockDepth = kLanes == 8 ? 512 : 384;
static_assert(kBlockDepth / 4 * Signed::kStepsPerLine * kStepBytes <= kPanelScratchBytes);
// The further line keeps the rows out of each other's cache sets, and is room for `CopyRun`.
constexpr int64_t kBlockStride = kBlockDepth * Signed::kBytesPerX + 64;

// These two may write up to 15 more elements.
FRIT_INLINE void CopyRun(const uint8_t* from, const uint8_t* limit, int64_t count, uint8_t flip, std::byte* to) {
  const auto put = [&](const uint8_t* sixteen, int64_t at) {
    const __m128i bytes = _mm_xor_si128(_mm_loadu_si128(reinterpret_cast<const __m128i*>(sixteen)),
                                        _mm_set1_epi8(static_cast<char>(flip)));
    if constexpr (Signed::kBytesPerX == 1) {
      _mm_storeu_si128(reinterpret_cast<__m128i*>(to + at), bytes);
    } else {
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(to + 2 * at), _mm256_cvtepu8_epi16(bytes));
    }
  };
  int64_t at = 0;
  for (const int64_t safe = Least(count, limit - from - 15); at < safe; at += 16) put(from + at, at);
  if (at >= count) [[likely]] return;
  uint8_t last[16] = {};
  __builtin_memcpy(last, from + at, Least(count - at, 16));
  put(last, at);
}

FRIT_INLINE void FillRun(uint8_t byte, int64_t count, std::byte* to) {
  const __m128i bytes = Signed::kBytesPerX == 1 ? _mm_set1_epi8(static_cast<char>(byte)) : _mm_set1_epi16(byte);
  for (int64_t at = 0; at < count * Signed::kBytesPerX; at += 16) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to + at), Settled(bytes));
  }
}

// The high byte of a widened element is 0, and so are the 16 after the run.
FRIT_INLINE int32_t SumOfRun(const std::byte* run, int64_t count) {
  __m128i sums = _mm_setzero_si128();
  for (int64_t at = 0; at < count * Signed::kBytesPerX; at += 16) {
    sums += _mm_sad_epu8(_mm_loadu_si128(reinterpret_cast<const __m128i*>(run + at)), _mm_setzero_si128());
  }
  return static_cast<int32_t>(sums[0] + sums[1]);
}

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
  int64_t x = block.first_row % across.result;
  int64_t y = block.first_row / across.result % down.result;
  int64_t image = block.first_row / across.result / down.result;
  for (int64_t row = 0; row < block.rows; ++row) {
    std::byte* const to = block.to + row * kBlockStride;
    int64_t tap_down = first_tap_down;
    int64_t tap_across = first_tap_across;
    for (int64_t done = 0, skip = first_skip; done < depth; skip = 0) {
      const int64_t top = y * down.stride - down.pad_before + tap_down * down.dilation;
      const int64_t left = x * across.stride - across.pad_before + tap_across * across.dilation;
      const int64_t end = Least(run, skip + depth - done);
      // The part of the run that lies in the image.
      const int64_t from = top >= 0 && top < down.image ? Least(end, Most(skip, -left * group_channels)) : end;
      const int64_t until = Most(from, Least(end, (across.image - left) * group_channels));
      const auto place = [&](int64_t at) { return to + (done + at - skip) * Signed::kBytesPerX; };
      FillRun(zero, from - skip, place(skip));
      if (from < until) {
        const int64_t pixel = (image * down.image + top) * across.image + left;
        CopyRun(images + (pixel * channels + block.group * group_channels + from), images + num_elements,
                until - from, flip, place(from));
      }
      FillRun(zero, end - until, place(until));
      done += end - skip;
      tap_across += run_taps;
      if (tap_across < across.taps) continue;
      tap_across = 0;
      ++tap_down;
    }
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to + depth * Signed::kBytesPerX), _mm_setzero_si128());
    if (block.row_sums) block.row_sums[row] += SumOfRun(to, depth) - static_cast<int32_t>(depth) * zero;
    if (++x < across.result) continue;
    x = 0;
    if (++y < down.result) continue;
    y = 0;
    ++image;
  }
}

}  // namespace frit::cpu::quantized::FRIT_ISA
