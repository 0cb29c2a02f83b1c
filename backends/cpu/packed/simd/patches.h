#pragma once

#include <cstdint>

#include "frit/backends/cpu/packed/routines.h"
#include "frit/backends/cpu/packed/simd/matrix.h"

// Writes out a block of a convolution's patches, as rows of a matrix.
namespace frit::cpu::packed::FRIT_ISA {

// These two write whole vectors, so what follows must be written after them.
FRIT_INLINE void ZeroRun(float* to, int64_t count) {
  for (int64_t done = 0; done < count; done += kLanes) {
    Store(Vector{}, to + done);
    // Keeps the compiler from calling memset, which is slow for a few vectors.
    asm volatile("");
  }
}

FRIT_INLINE void CopyRun(const float* from, int64_t readable, float* to, int64_t count) {
  for (int64_t done = 0; done < count; done += kLanes) {
    Store(Load(from + done, 1, readable - done), to + done);
  }
}

static void CopyPatches(const Patches& given, const float* images, const PatchBlock& given_block) {
  const auto [down, across, channels, group_channels, num_elements] = given;
  const PatchBlock block = given_block;
  // A run is the taps that are next to each other in the image: a row of the window, or one tap.
  const int64_t run_taps = across.dilation == 1 && group_channels == channels ? across.taps : 1;
  const int64_t run_length = run_taps * group_channels;
  const int64_t first_line = block.first_row / across.result;
  const int64_t first_column = block.first_row % across.result;
  for (int64_t start = block.start, count; start < block.end; start += count) {
    const int64_t tap = start / run_length * run_taps;
    const int64_t skipped = start % run_length;
    const int64_t top = tap / across.taps * down.dilation - down.pad_before;
    const int64_t left = tap % across.taps * across.dilation - across.pad_before;
    count = Least(block.end - start, run_length - skipped);
    float* to = block.to + (start - block.start);
    int64_t column = first_column;
    for (int64_t line = first_line, rows = block.rows; rows > 0; ++line, column = 0) {
      const int64_t y = top + line % down.result * down.stride;
      const int64_t line_start = (line / down.result * down.image + y) * across.image * channels +
                                 block.group * group_channels + skipped;
      const bool is_padding = y < 0 || y >= down.image;
      const int64_t end_column = Least(across.result, column + rows);
      rows -= end_column - column;
      for (; column < end_column; ++column, to += block.to_stride) {
        const int64_t x = left + column * across.stride;
        const int64_t from = line_start + x * channels;
        if (!is_padding && x >= 0 && x + run_taps <= across.image) {
          CopyRun(images + from, num_elements - from, to, count);
          continue;
        }
        const int64_t low = Least(Most(-x * group_channels - skipped, 0), count);
        const int64_t high = Least((across.image - x) * group_channels - skipped, count);
        if (is_padding || high <= low) {
          ZeroRun(to, count);
          continue;
        }
        ZeroRun(to, low);
        CopyRun(images + from + low, num_elements - from - low, to + low, high - low);
        ZeroRun(to + high, count - high);
      }
    }
  }
}

}  // namespace frit::cpu::packed::FRIT_ISA
