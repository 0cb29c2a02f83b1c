#pragma once

#include <cstdint>

#include "frit/backends/cpu/packed/routines.h"
#include "frit/backends/cpu/packed/simd/matrix.h"

// Checks that every element of a matrix lies between two bounds.
namespace frit::cpu::packed::FRIT_ISA {

static bool IsWithin(Strided<const float> matrix, int64_t rows, int64_t columns, float low,
                     float high) {
  const auto holds = [&](float x) { return x >= low && x <= high; };
  // In a causal mask this corner is the first to be unmasked, so most checks end here.
  if (!holds(*At(matrix, 0, columns - 1))) return false;
  if (matrix.row_stride == 0) rows = 1;
  if (matrix.column_stride == 0) columns = 1;
  const int64_t whole = matrix.column_stride == 1 ? columns / kLanes * kLanes : 0;
  IntVector differences{};
  bool is_within = true;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < whole; column += kLanes) {
      // Clamping changes the bits of an element outside the bounds. Written this way, it also
      // changes those of a NaN.
      const Vector x = Load(At(matrix, row, 0) + column);
      const Vector raised = x >= low ? x : Splat(low);
      differences |= __builtin_bit_cast(IntVector, raised <= high ? raised : Splat(high)) ^
                     __builtin_bit_cast(IntVector, x);
    }
    for (int64_t column = whole; column < columns; ++column) {
      is_within &= holds(*At(matrix, row, column));
    }
  }
  int32_t any = 0;
  FRIT_UNROLL for (int lane = 0; lane < kLanes; ++lane) any |= differences[lane];
  return is_within && any == 0;
}

}  // namespace frit::cpu::packed::FRIT_ISA
