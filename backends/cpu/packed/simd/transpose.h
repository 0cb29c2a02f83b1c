#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "frit/backends/cpu/packed/simd/matrix.h"

// Transposes a matrix, in squares that fit in registers.
namespace frit::cpu::packed::FRIT_ISA {

// Alternates the lanes of `a` and `b`, from lane `kFirst` of each on.
template <int kFirst, size_t... kLane>
FRIT_INLINE Vector Interleave(Vector a, Vector b, std::index_sequence<kLane...>) {
  return __builtin_shufflevector(a, b, (kFirst + kLane / 2 + kLane % 2 * kLanes)...);
}

FRIT_INLINE void TransposeInPlace(Vector (&lines)[kLanes]) {
  constexpr auto kEachLane = std::make_index_sequence<kLanes>();
  constexpr int kHalf = kLanes / 2;
  FRIT_UNROLL for (int round = 0; 1 << round < kLanes; ++round) {
    Vector next[kLanes];
    FRIT_UNROLL for (int64_t line = 0; line < kHalf; ++line) {
      next[2 * line] = Interleave<0>(lines[line], lines[line + kHalf], kEachLane);
      next[2 * line + 1] = Interleave<kHalf>(lines[line], lines[line + kHalf], kEachLane);
    }
    FRIT_UNROLL for (int line = 0; line < kLanes; ++line) lines[line] = next[line];
  }
}

static void Transpose(const float* from, int64_t from_stride, int64_t rows, int64_t columns,
                      float* to, int64_t to_stride) {
  const auto square = [&](int64_t top, int64_t left, int64_t height,
                          int64_t width) __attribute__((always_inline)) {
    Vector lines[kLanes];
    FRIT_UNROLL for (int row = 0; row < kLanes; ++row) {
      lines[row] =
          row < height ? Load(from + (top + row) * from_stride + left, 1, width) : Vector{};
    }
    TransposeInPlace(lines);
    FRIT_UNROLL for (int column = 0; column < kLanes; ++column) {
      if (column < width) Store(lines[column], to + (left + column) * to_stride + top, 1, height);
    }
  };
  for (int64_t top = 0; top < rows; top += kLanes) {
    for (int64_t left = 0; left < columns; left += kLanes) {
      const bool is_whole = top + kLanes <= rows && left + kLanes <= columns;
#if FRIT_LANES == 8
      if (is_whole) {
        TransposeWholeSquare(from + top * from_stride + left, from_stride,
                             to + left * to_stride + top, to_stride);
        continue;
      }
#endif
      is_whole ? square(top, left, kLanes, kLanes) : square(top, left, rows - top, columns - left);
    }
  }
}

}  // namespace frit::cpu::packed::FRIT_ISA
