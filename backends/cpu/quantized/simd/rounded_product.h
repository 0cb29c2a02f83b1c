#pragma once

#include <cstddef>
#include <cstdint>

#include "frit/backends/cpu/quantized/simd/grouped_weight.h"
#include "frit/backends/cpu/quantized/simd/records.h"

// Multiplies rounded rows by a `GroupedWeight`. Each block's products are summed exactly, and the
// blocks are added in order. So no result depends on the tiles, the rows beside it or the threads.
namespace frit::cpu::quantized::FRIT_ISA {

// What one block's sums are multiplied by, and what its rows' totals are.
struct BlockFactors {
  Vector scales[kPanelVectors];
  Vector shifts[kPanelVectors];
};

template <typename Format>
constexpr int kBlockLines = kBlockSize * Format::kBits / 32;

template <typename Format>
FRIT_INLINE void LoadFactors(const GroupedWeight& weight, int64_t panel, int64_t group, int vectors,
                             BlockFactors& to) {
  FRIT_UNROLL for (int i = 0; i < kPanelVectors; ++i) {
    if (i == vectors) break;
    to.scales[i] = LoadCoefficients(weight.scales, weight.groups, panel, i, group);
    if (weight.zeros.data == nullptr) continue;
    constexpr float kMiddle = 1 << (Format::kBits - 1);
    to.shifts[i] =
        to.scales[i] * (kMiddle - LoadCoefficients(weight.zeros, weight.groups, panel, i, group));
  }
}

// `add_line(sums, line, x)` does the steps of one of the block's lines.
template <typename Format, int kRows, int kVectors, typename AddOneLine>
FRIT_INLINE void AddBlock(const Record<Format>* records, const BlockFactors& factors,
                          bool has_shifts, float* totals, AddOneLine add_line) {
  IntVector sums[kRows][kVectors];
  FRIT_UNROLL for (int row = 0; row < kRows; ++row) {
    FRIT_UNROLL for (int i = 0; i < kVectors; ++i) sums[row][i] = SplatWord(records[row].start);
  }
  FRIT_UNROLL for (int line = 0; line < kBlockLines<Format>; ++line) {
    add_line(sums, line, records->codes + line * Format::kStepsPerLine * 4);
  }
  FRIT_UNROLL for (int row = 0; row < kRows; ++row) {
    const Vector row_scale = Splat(records[row].scale);
    FRIT_UNROLL for (int i = 0; i < kVectors; ++i) {
      float* const total = totals + row * kPanelWidth + i * kLanes;
      Store(ToFloats(Format::Total(sums[row][i])) * (factors.scales[i] * row_scale) + Load(total),
            total);
    }
  }
  if (!has_shifts) return;
  FRIT_UNROLL for (int row = 0; row < kRows; ++row) {
    FRIT_UNROLL for (int i = 0; i < kVectors; ++i) {
      float* const total = totals + row * kPanelWidth + i * kLanes;
      Store(factors.shifts[i] * records[row].total + Load(total), total);
    }
  }
}

FRIT_INLINE void Clear(float* totals, int64_t rows) {
  for (int64_t at = 0; at < rows * kPanelWidth; at += kLanes) Store(Settled(Vector{}), totals + at);
}

// With few rows the time goes to reading the weights, and one core reads memory fastest in several
// streams. So this takes `count` panels that are `apart` at once.
constexpr int kStreams = kPanelStrips == 1 ? 4 : 1;

template <typename Format, int kRows, int kVectors>
[[gnu::noinline]] static void StreamPanels(const GroupedProduct& product, int64_t first,
                                           int64_t apart, int count) {
  const GroupedWeight weight = product.weight;
  const auto* records = reinterpret_cast<const Record<Format>*>(product.records);
  alignas(64) float totals[kStreams][kRows * kPanelWidth] = {};
  const int64_t group_blocks = weight.group_size / kBlockSize;
  for (int64_t block = 0, group = 0, left = group_blocks; block < weight.depth / kBlockSize;
       ++block) {
    for (int stream = 0; stream < count; ++stream) {
      const int64_t panel = first + stream * apart;
      const std::byte* lines = CodesOf(weight, panel) + block * kBlockLines<Format> * kLineBytes;
      BlockFactors factors{};
      LoadFactors<Format>(weight, panel, group, kVectors, factors);
      AddBlock<Format, kRows, kVectors>(
          records + block * kTileRows, factors, weight.zeros.data != nullptr, totals[stream],
          [&](auto& sums, int line, const std::byte* x) __attribute__((always_inline)) {
            PrefetchLine(lines + line * kLineBytes, weight.strip_bytes);
            AddLine<Format>(sums, lines + line * kLineBytes, weight.strip_bytes, x,
                            sizeof(Record<Format>));
          });
    }
    if (--left > 0) continue;
    ++group;
    left = group_blocks;
  }
  for (int stream = 0; stream < count; ++stream) {
    const int64_t panel = first + stream * apart;
    Finish(EpilogueOfPanel(product.epilogue, panel), totals[stream], 0, kRows,
           ColumnsOf(weight, panel));
  }
}

template <typename Format>
static void MultiplyFewRows(const GroupedProduct& product) {
  const auto streamer = [&](int64_t panel) {
    return ForTileSize<kFewRows>(
        product.rows, VectorsFor(ColumnsOf(product.weight, panel)),
        []<int kRows, int kVectors>() { return &StreamPanels<Format, kRows, kVectors>; });
  };
  const int64_t first = product.first_panel;
  const int64_t end = Least(product.end_panel, product.weight.columns / kPanelWidth);
  const int64_t apart = (end - first + kStreams - 1) / kStreams;
  for (int64_t panel = first; panel < first + apart; ++panel) {
    streamer(panel)(product, panel, apart, static_cast<int>((end - panel + apart - 1) / apart));
  }
  if (end < product.end_panel) streamer(end)(product, end, 0, 1);
}

template <typename Format>
struct ExpandedBlock {
  std::byte operands[kBlockLines<Format> * Format::kStepsPerLine * kStepBytes];
  BlockFactors factors;
};

template <typename Format, int kRows, int kVectors>
[[gnu::noinline]] static void MultiplyTile(const ExpandedBlock<Format>* block, int64_t blocks,
                                           const Record<Format>* records, bool has_shifts,
                                           float* totals) {
  for (; blocks > 0; --blocks, ++block, records += kTileRows) {
    AddBlock<Format, kRows, kVectors>(
        records, block->factors, has_shifts, totals,
        [&](auto& sums, int line, const std::byte* x) __attribute__((always_inline)) {
          AddExpandedLine<Format>(sums, block->operands + line * Format::kStepsPerLine * kStepBytes,
                                  x, sizeof(Record<Format>));
        });
  }
}

// A part of the panel is expanded into the L1 cache, and then meets all the rows.
template <typename Format>
static void MultiplyManyRows(const GroupedProduct& product, int64_t panel) {
  constexpr int64_t kMostBlocks = kPanelScratchBytes / sizeof(ExpandedBlock<Format>);
  const GroupedWeight weight = product.weight;
  auto* const expanded = reinterpret_cast<ExpandedBlock<Format>*>(product.scratch);
  auto* const totals = reinterpret_cast<float*>(product.scratch + kPanelScratchBytes);
  const auto* records = reinterpret_cast<const Record<Format>*>(product.records);
  const packed::Epilogue epilogue = EpilogueOfPanel(product.epilogue, panel);
  const int64_t columns = ColumnsOf(weight, panel);
  const int vectors = VectorsFor(columns);
  const auto tile_for = [&](int64_t rows) {
    return ForTileSize<kTileRows>(rows, vectors, []<int kRows, int kVectors>() {
      return &MultiplyTile<Format, kRows, kVectors>;
    });
  };
  const auto whole_tile = tile_for(kTileRows);
  const int64_t blocks = weight.depth / kBlockSize;
  const int64_t parts = (blocks + kMostBlocks - 1) / kMostBlocks;
  const int64_t group_blocks = weight.group_size / kBlockSize;
  for (int64_t part = 0; part < parts; ++part) {
    const int64_t first = blocks * part / parts;
    const int64_t count = blocks * (part + 1) / parts - first;
    for (int64_t block = 0; block < count; ++block) {
      const std::byte* lines =
          CodesOf(weight, panel) + (first + block) * kBlockLines<Format> * kLineBytes;
      FRIT_UNROLL for (int line = 0; line < kBlockLines<Format>; ++line) {
        PrefetchLine(lines + line * kLineBytes, weight.strip_bytes);
        ExpandLine<Format>(lines + line * kLineBytes, weight.strip_bytes, vectors,
                           expanded[block].operands + line * Format::kStepsPerLine * kStepBytes);
      }
      const int64_t group = group_blocks == 1 ? first + block : (first + block) / group_blocks;
      LoadFactors<Format>(weight, panel, group, vectors, expanded[block].factors);
    }
    for (int64_t row = 0; row < product.rows; row += kTileRows) {
      const int64_t rows = Least(kTileRows, product.rows - row);
      float* const own = totals + (parts == 1 ? 0 : row * kPanelWidth);
      if (part == 0) Clear(own, rows);
      if (part == parts - 1) {
        PrefetchRows(epilogue.out, row, rows);
        PrefetchRows(epilogue.bias, row, rows);
        PrefetchRows(epilogue.residual, row, rows);
      }
      (rows == kTileRows ? whole_tile : tile_for(rows))(expanded, count,
                                                        records + row * blocks + first * kTileRows,
                                                        weight.zeros.data != nullptr, own);
      if (part == parts - 1) Finish(epilogue, own, row, rows, columns);
    }
  }
}

template <typename Format>
static void MultiplyRounded(const GroupedProduct& product) {
  if (product.rows <= kFewRows) return MultiplyFewRows<Format>(product);
  for (int64_t panel = product.first_panel; panel < product.end_panel; ++panel) {
    MultiplyManyRows<Format>(product, panel);
  }
}

}  // namespace frit::cpu::quantized::FRIT_ISA
