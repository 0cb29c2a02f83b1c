#pragma once

#include <cstdint>

#include "frit/backends/cpu/packed/routines.h"
#include "frit/backends/cpu/packed/simd/vector.h"
#include "frit/backends/cpu/packed/simd/x86.h"

// How the routines address panels and strided matrices, and move parts of their rows.
namespace frit::cpu::packed::FRIT_ISA {

// With `kTileRows` rows, the sums take three quarters of the registers.
constexpr int kPanelVectors = kLanes / 4;
constexpr int64_t kPanelWidth = kPanelVectors * kLanes;
constexpr int64_t kCacheLine = 64;

template <typename T>
FRIT_INLINE T* At(const Strided<T>& matrix, int64_t row, int64_t column) {
  return matrix.data + row * matrix.row_stride + column * matrix.column_stride;
}

[[gnu::noinline]] static Vector Gather(const float* from, int64_t stride, int count) {
  if (stride == 1) return LoadFirst(from, count);
  Vector x{};
  for (int lane = 0; lane < count; ++lane) x[lane] = from[lane * stride];
  return x;
}

[[gnu::noinline]] static void Scatter(Vector x, float* to, int64_t stride, int count) {
  if (stride == 1) return StoreFirst(x, to, count);
  for (int lane = 0; lane < count; ++lane) to[lane * stride] = x[lane];
}

// These two move the first `count` lanes, or every lane if `count` is larger.
FRIT_INLINE Vector Load(const float* from, int64_t stride, int64_t count) {
  if (stride == 1 && count >= kLanes) return Load(from);
  return stride == 0 ? Splat(*from) : Gather(from, stride, Least(count, kLanes));
}

FRIT_INLINE void Store(Vector x, float* to, int64_t stride, int64_t count) {
  stride == 1 && count >= kLanes ? Store(x, to) : Scatter(x, to, stride, Least(count, kLanes));
}

[[maybe_unused]] static void WidenF16(Strided<const uint16_t> from, int64_t rows, int64_t columns,
                                      float* to) {
  for (int64_t row = 0; row < rows; ++row, to += columns) {
    int64_t column = 0;
    for (; from.column_stride == 1 && column + kLanes <= columns; column += kLanes) {
      Store(Load(At(from, row, column)), to + column);
    }
    for (; column < columns; ++column) to[column] = _cvtsh_ss(*At(from, row, column));
  }
}

}  // namespace frit::cpu::packed::FRIT_ISA
