#pragma once

#include <cstddef>
#include <cstdint>

#include "frit/backends/cpu/packed/routines.h"
#include "frit/backends/cpu/packed/simd/epilogue.h"
#include "frit/backends/cpu/packed/simd/matrix.h"

// Multiplies rows of a matrix by one panel, a register tile at a time.
namespace frit::cpu::packed::FRIT_ISA {

// An epilogue runs after this many tiles: enough to cover the cost of starting it, and few enough
// that their sums are still in the L1 cache.
constexpr int64_t kTilesPerFinish = 4;
// A tile with few rows waits on memory, so it prefetches this many bytes ahead in its own panel.
constexpr int64_t kStreamingDistance = 2048;

// Sums for `kRows` rows of x, in registers. Prefetches every `ahead_step` bytes from `ahead` on.
// With `finishes`, it does the epilogue, and `out` has only what is to be added.
//
// With few sums, each addition would wait for the one before it. So a small tile keeps `kChains`
// partial sums, which take turns along the depth.
template <typename Element, int kRows, int kVectors, int kChains>
[[gnu::noinline]] static void MultiplyTile(const PanelProduct& product, int64_t first_row,
                                           float* out, const std::byte* ahead, int64_t ahead_step,
                                           bool finishes) {
  // With f32 weights the processor's own prefetching does better.
  constexpr bool kStreams = kRows <= 3 && sizeof(Element) == 2;
  Vector sums[kChains][kRows][kVectors] = {};
  const float* x = At(product.x, first_row, 0);
  const int64_t panel_stride = product.panel_stride == 0 ? kPanelWidth : product.panel_stride;
  const int64_t row_stride = product.x.row_stride;
  const int64_t depth_stride = product.x.column_stride;
  const auto* panel = reinterpret_cast<const Element*>(product.panel);
  const auto step = [&](int chain) __attribute__((always_inline)) {
    Vector weights[kVectors];
    FRIT_UNROLL for (int i = 0; i < kVectors; ++i) weights[i] = Load(panel + i * kLanes);
    FRIT_UNROLL for (int row = 0; row < kRows; ++row) {
      const Vector factor = Splat(x[row * row_stride]);
      FRIT_UNROLL for (int i = 0; i < kVectors; ++i) sums[chain][row][i] += factor * weights[i];
    }
    x += depth_stride;
    panel += panel_stride;
  };
  for (int64_t left = product.depth / 4; left > 0; --left) {
    FRIT_UNROLL for (int turn = 0; turn < 4; ++turn) {
      if constexpr (kStreams) {
        constexpr int64_t kRowBytes = kPanelWidth * sizeof(Element);
        FRIT_UNROLL for (int64_t byte = turn * kRowBytes % kCacheLine; byte < kRowBytes;
                         byte += kCacheLine) {
          __builtin_prefetch(reinterpret_cast<const char*>(panel) + kStreamingDistance + byte);
        }
      }
      step(turn % kChains);
      if (kStreams || turn >= kPanelVectors) continue;
      __builtin_prefetch(ahead, 0, 2);
      ahead += ahead_step;
    }
  }
  for (int64_t left = product.depth % 4; left > 0; --left) step(0);

  const bool accumulate = product.accumulate;
  FRIT_UNROLL for (int row = 0; row < kRows; ++row) {
    FRIT_UNROLL for (int i = 0; i < kVectors; ++i) {
      Vector& sum = sums[0][row][i];
      FRIT_UNROLL for (int chain = 1; chain < kChains; ++chain) sum += sums[chain][row][i];
      if (accumulate) sum += Load(out + row * kPanelWidth + i * kLanes);
    }
  }
  if (finishes) return FinishInRegisters(*product.epilogue, sums[0], first_row, product.columns);
  FRIT_UNROLL for (int row = 0; row < kRows; ++row) {
    FRIT_UNROLL for (int i = 0; i < kVectors; ++i) {
      Store(sums[0][row][i], out + row * kPanelWidth + i * kLanes);
    }
  }
}

using TileFunction = decltype(&MultiplyTile<float, 1, 1, 1>);

template <typename Element, int kRows = kTileRows, int kVectors = kPanelVectors>
static TileFunction TileFor(int64_t rows, const PanelProduct& product) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return TileFor<Element, kRows - 1, kVectors>(rows, product);
  }
  if constexpr (kVectors > 1) {
    if (product.columns <= (kVectors - 1) * kLanes)
      return TileFor<Element, kRows, kVectors - 1>(rows, product);
  }
  constexpr int kChains = kRows * kVectors <= 2 ? 4 : kRows * kVectors <= 4 ? 2 : 1;
  return product.sums_in_order ? MultiplyTile<Element, kRows, kVectors, 1>
                               : MultiplyTile<Element, kRows, kVectors, kChains>;
}

// One of `shares` equal parts.
FRIT_INLINE void PrefetchShare(const Pieces& pieces, int64_t share, int64_t shares) {
  const int64_t lines = (pieces.bytes + kCacheLine - 1) / kCacheLine;
  const int64_t each = (pieces.count * lines + shares - 1) / shares;
  int64_t piece = share * each / lines;
  for (int64_t left = each, line = share * each % lines; left > 0 && piece < pieces.count; --left) {
    __builtin_prefetch(pieces.first + piece * pieces.stride + line * kCacheLine, 0, 2);
    if (++line < lines) continue;
    line = 0;
    ++piece;
  }
}

template <typename Element>
static void MultiplyPanel(const PanelProduct& product) {
  // The tiles are nearly equal, because a short last one would run far below the peak.
  const int64_t tiles = (product.rows + kTileRows - 1) / kTileRows;
  const int64_t short_rows = product.rows / tiles;
  const int64_t long_tiles = product.rows % tiles;
  // Each tile fetches its share of the next panel.
  const int64_t share = 4 * kLanes * static_cast<int64_t>(sizeof(Element));
  const bool prefetches = product.next_panel != nullptr && tiles > 1;
  const int64_t ahead_step = prefetches ? Least(kCacheLine, (share + tiles - 1) / tiles) : 0;
  const std::byte* ahead = prefetches ? product.next_panel : product.panel;
  const TileFunction short_tile = TileFor<Element>(short_rows, product);
  const TileFunction long_tile = TileFor<Element>(short_rows + 1, product);
  const Epilogue* epilogue = product.epilogue;
  const bool keeps_sums = product.accumulate || epilogue == nullptr;
  const bool tiles_finish = epilogue != nullptr && IsLight(*epilogue, product.columns);
  for (int64_t tile = 0, row = 0; tile < tiles;) {
    const int64_t first_row = row;
    float* const sums = product.sums + (keeps_sums ? row * kPanelWidth : 0);
    for (const int64_t end = Least(tile + kTilesPerFinish, tiles); tile < end; ++tile) {
      const int64_t rows = short_rows + (tile < long_tiles ? 1 : 0);
      if (product.next_source.count > 0) PrefetchShare(product.next_source, tile, tiles);
      if (epilogue) {
        PrefetchRows(epilogue->out, row, rows);
        PrefetchRows(epilogue->residual, row, rows);
      }
      (tile < long_tiles ? long_tile : short_tile)(
          product, row, sums + (row - first_row) * kPanelWidth, ahead, ahead_step, tiles_finish);
      ahead += product.depth / 4 * kPanelVectors * ahead_step;
      row += rows;
    }
    if (epilogue && !tiles_finish)
      Finish(*epilogue, sums, first_row, row - first_row, product.columns);
  }
}

static void Multiply(const PanelProduct& product) {
  if (product.panel_dtype == DType::kF32) return MultiplyPanel<float>(product);
  product.panel_dtype == DType::kF16 ? MultiplyPanel<uint16_t>(product)
                                     : MultiplyPanel<Bf16>(product);
}

}  // namespace frit::cpu::packed::FRIT_ISA
