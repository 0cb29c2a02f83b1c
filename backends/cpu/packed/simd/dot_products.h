#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "frit/backends/cpu/packed/routines.h"
#include "frit/backends/cpu/packed/simd/epilogue.h"
#include "frit/backends/cpu/packed/simd/matrix.h"
#include "frit/backends/cpu/packed/simd/transpose.h"

// Multiplies a few rows by columns that are read in place. The depth lies along the vectors.
namespace frit::cpu::packed::FRIT_ISA {

constexpr int kDotColumns = 4;
// Their sums take three quarters of the registers.
constexpr int kDotRows = 3 * kLanes / 8;

// The lanes of `a` and `b` alternate, and the two halves of that are added.
FRIT_INLINE Vector FoldTogether(Vector a, Vector b) {
  constexpr auto kEachLane = std::make_index_sequence<kLanes>();
  return Interleave<0>(a, b, kEachLane) + Interleave<kLanes / 2>(a, b, kEachLane);
}

template <int kBy, size_t... kLane>
FRIT_INLINE Vector Rotated(Vector x, std::index_sequence<kLane...>) {
  return __builtin_shufflevector(x, x, ((kLane + kBy) % kLanes)...);
}

// Writes the sum of each vector's lanes.
FRIT_INLINE void StoreTotals(const Vector (&sums)[kDotColumns], float* to) {
  constexpr auto kEachLane = std::make_index_sequence<kLanes>();
  Vector totals = FoldTogether(FoldTogether(sums[0], sums[2]), FoldTogether(sums[1], sums[3]));
  if constexpr (kLanes == 16) totals += Rotated<8>(totals, kEachLane);
  totals += Rotated<4>(totals, kEachLane);
  FRIT_UNROLL for (int i = 0; i < kDotColumns; ++i) to[i] = totals[i];
}

// Prefetches `ahead` floats beyond what it reads of each column.
template <int kRows>
[[gnu::noinline]] static void MultiplyDotTile(const PanelProduct& product, const float* x,
                                              const float* const* given_columns, int64_t ahead,
                                              float* out) {
  const int64_t row_stride = product.x.row_stride;
  const float* columns[kDotColumns];
  FRIT_UNROLL for (int i = 0; i < kDotColumns; ++i) columns[i] = given_columns[i];
  Vector sums[kRows][kDotColumns] = {};
  const auto step = [&](int64_t start, auto load) __attribute__((always_inline)) {
    Vector factors[kRows];
    FRIT_UNROLL for (int row = 0; row < kRows; ++row) {
      factors[row] = load(x + row * row_stride + start);
    }
    FRIT_UNROLL for (int i = 0; i < kDotColumns; ++i) {
      const Vector weights = load(columns[i] + start);
      __builtin_prefetch(columns[i] + start + ahead);
      FRIT_UNROLL for (int row = 0; row < kRows; ++row) sums[row][i] += factors[row] * weights;
    }
  };
  const int64_t whole = product.depth / kLanes * kLanes;
  const auto rest = static_cast<int>(product.depth - whole);
  if (rest > 0) step(whole, [&](const float* from) { return LoadFirst(from, rest); });
  for (int64_t start = 0; start < whole; start += kLanes) {
    step(start, [](const float* from) { return Load(from); });
  }
  FRIT_UNROLL for (int row = 0; row < kRows; ++row) StoreTotals(sums[row], out + row * kPanelWidth);
}

template <int kRows = kDotRows>
static decltype(&MultiplyDotTile<1>) DotTileFor(int64_t rows) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return DotTileFor<kRows - 1>(rows);
  }
  return MultiplyDotTile<kRows>;
}

static void MultiplyColumns(const PanelProduct& product, int64_t column_stride) {
  const int64_t tiles = (product.rows + kDotRows - 1) / kDotRows;
  const int64_t tile_rows = (product.rows + tiles - 1) / tiles;
  for (int64_t first = 0; first < product.columns; first += kDotColumns) {
    // Past the last column, that one is multiplied again.
    const float* columns[kDotColumns];
    FRIT_UNROLL for (int i = 0; i < kDotColumns; ++i) {
      columns[i] = reinterpret_cast<const float*>(product.panel) +
                   Least(first + i, product.columns - 1) * column_stride;
    }
    for (int64_t row = 0; row < product.rows; row += tile_rows) {
      DotTileFor(Least(tile_rows, product.rows - row))(product, At(product.x, row, 0), columns,
                                                       kDotColumns * column_stride,
                                                       product.sums + row * kPanelWidth + first);
    }
  }
  Finish(*product.epilogue, product.sums, 0, product.rows, product.columns);
}

}  // namespace frit::cpu::packed::FRIT_ISA
