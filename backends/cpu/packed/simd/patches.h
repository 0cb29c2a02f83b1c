#pragma once

#include <cstdint>

#include "frit/backends/cpu/packed/routines.h"
#include "frit/backends/cpu/packed/simd/matrix.h"

// Writes out a block of a convolution's patches, as rows of a matrix.
namespace frit::cpu::packed::FRIT_ISA {

// Keeps the compiler from turning a loop into memset or memcpy, which are slow for a few vectors.
FRIT_INLINE void PreventLibraryCall() { asm volatile(""); }

// These write whole vectors, so what follows must be written after them.
FRIT_INLINE void ZeroRun(float* to, int64_t count) {
  for (int64_t done = 0; done < count; done += kLanes) {
    Store(Vector{}, to + done);
    PreventLibraryCall();
  }
}

FRIT_INLINE void CopyRun(const float* from, int64_t readable, float* to, int64_t count) {
  for (int64_t done = 0; done < count; done += kLanes) {
    Store(Load(from + done, 1, readable - done), to + done);
  }
}

// This one also reads whole vectors.
FRIT_INLINE void CopyRuns(const float* from, int64_t from_stride, float* to, int64_t to_stride,
                          int64_t runs, int64_t count) {
  for (; runs > 0; --runs, from += from_stride, to += to_stride) {
    Store(Load(from), to);
    for (int64_t done = kLanes; done < count; done += kLanes) {
      Store(Load(from + done), to + done);
      PreventLibraryCall();
    }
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
    // Up to these a run lies inside the image, and its last vector inside the batch.
    const int64_t last_x = across.image - run_taps;
    const int64_t last_from = num_elements - count - kLanes;
    float* to = block.to + (start - block.start);
    int64_t column = first_column;
    for (int64_t line = first_line, rows = block.rows; rows > 0; ++line, column = 0) {
      const int64_t y = top + line % down.result * down.stride;
      const int64_t line_start = (line / down.result * down.image + y) * across.image * channels +
                                 block.group * group_channels + skipped;
      const bool is_padding = y < 0 || y >= down.image;
      const int64_t end_column = Least(across.result, column + rows);
      rows -= end_column - column;
      while (column < end_column) {
        const int64_t x = left + column * across.stride;
        const int64_t from = line_start + x * channels;
        if (!is_padding && x >= 0 && x <= last_x && from <= last_from) {
          const int64_t runs =
              Least(end_column - column,
                    1 + Least(last_x - x, (last_from - from) / channels) / across.stride);
          CopyRuns(images + from, across.stride * channels, to, block.to_stride, runs, count);
          column += runs;
          to += runs * block.to_stride;
          continue;
        }
        const int64_t low = Least(Most(-x * group_channels - skipped, 0), count);
        const int64_t high = Least((across.image - x) * group_channels - skipped, count);
        if (is_padding || high <= low) {
          ZeroRun(to, count);
        } else {
          ZeroRun(to, low);
          CopyRun(images + from + low, num_elements - from - low, to + low, high - low);
          ZeroRun(to + high, count - high);
        }
        ++column;
        to += block.to_stride;
      }
    }
  }
}

}  // namespace frit::cpu::packed::FRIT_ISA
