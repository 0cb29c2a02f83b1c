#pragma once

#include <cstddef>
#include <cstdint>

#include "frit/backends/cpu/quantized/simd/byte_patches.h"
#include "frit/backends/cpu/quantized/simd/integer_epilogue.h"
#if !FRIT_HAS_DOTS
#include "frit/backends/cpu/quantized/simd/small_product.h"
#endif

// Multiplies a block of unsigned bytes by strips of signed ones.
namespace frit::cpu::quantized::FRIT_ISA {

// `panel` is expanded, or else is the strips themselves.
template <int kRows, int kVectors, bool kIsExpanded>
[[gnu::noinline]] static void MultiplyIntegerTile(const IntegerProduct& product,
                                                  const std::byte* panel, const std::byte* x,
                                                  int32_t* out) {
  IntVector sums[kRows][kVectors];
  FRIT_UNROLL for (int row = 0; row < kRows; ++row) {
    FRIT_UNROLL for (int i = 0; i < kVectors; ++i) {
      sums[row][i] =
          product.accumulate ? LoadLanes(out + row * kPanelWidth + i * kLanes) : IntVector{};
    }
  }
  const int64_t strip_bytes = product.strip_bytes;
  const int64_t row_stride = kHasDots ? product.form.row_stride : kBlockStride;
  for (int64_t left = product.depth; left > 0; left -= 4, x += 4 * Signed::kBytesPerX) {
    if constexpr (kIsExpanded) {
      AddExpandedLine<Signed>(sums, panel, x, row_stride);
      panel += Signed::kStepsPerLine * kStepBytes;
    } else {
      AddLine<Signed>(sums, panel, strip_bytes, x, row_stride);
      panel += kLineBytes;
    }
  }
  FRIT_UNROLL for (int row = 0; row < kRows; ++row) {
    FRIT_UNROLL for (int i = 0; i < kVectors; ++i)
        StoreLanes(sums[row][i], out + row * kPanelWidth + i * kLanes);
  }
}

static BlockForm FillBlock(const ByteImages& images, const BytePatchBlock& block) {
  // The products read whole words, and none may lie past the images.
  if (kHasDots && IsPointwise(images.patches) && images.flip == 0 && block.row_sums == nullptr &&
      images.patches.group_channels % 4 == 0) {
    return {reinterpret_cast<const std::byte*>(FirstPointwiseRun(images, block)),
            images.patches.channels};
  }
  CopyBytePatches(images, block);
  BlockForm form;
#if !FRIT_HAS_DOTS
  form = PrepareBlock(block, images.zero);
#endif
  form.rows = block.to;
  form.row_stride = kBlockStride;
  return form;
}

static void MultiplyIntegers(const IntegerProduct& product) {
  // Enough to cover the cost of starting an epilogue, and few enough to stay in the L1 cache.
  constexpr int64_t kTilesPerFinish = 16;
  const int vectors = VectorsFor(product.columns);
  const int64_t lines = (product.depth + 3) / 4;
  const bool expands = !kHasDots && product.form.chain == 0 && product.rows > kFewRows;
  const std::byte* panel = expands ? product.scratch : product.lines;
#if !FRIT_HAS_DOTS
  if (product.form.chain != 0) panel = LinesForSmallTiles(product);
#endif
  for (int64_t line = 0; expands && line < lines; ++line) {
    ExpandLine<Signed>(product.lines + line * kLineBytes, product.strip_bytes, vectors,
                       product.scratch + line * Signed::kStepsPerLine * kStepBytes);
  }
  const auto tile_for = [&](int64_t rows) {
#if !FRIT_HAS_DOTS
    if (product.form.chain != 0) return SmallTileFor(product.form, rows);
#endif
    if (expands) {
      return ForTileSize<kTileRows>(rows, vectors, []<int kRows, int kVectors>() {
        return &MultiplyIntegerTile<kRows, kVectors, !kHasDots>;
      });
    }
    return ForTileSize<(kHasDots ? kTileRows : kFewRows)>(
        rows, vectors,
        []<int kRows, int kVectors>() { return &MultiplyIntegerTile<kRows, kVectors, false>; });
  };
  // The tiles are nearly equal, because a short last one would run far below the peak.
  const int64_t tiles = (product.rows + kTileRows - 1) / kTileRows;
  const int64_t short_rows = product.rows / tiles;
  const int64_t long_tiles = product.rows % tiles;
  const auto short_tile = tile_for(short_rows);
  const auto long_tile = tile_for(short_rows + 1);
  const int64_t lines_per_tile = (lines + tiles - 1) / tiles;
  const bool keeps_sums = product.accumulate || product.epilogue == nullptr;
  for (int64_t tile = 0, row = 0, fetched = 0; tile < tiles;) {
    const int64_t first_row = row;
    int32_t* const sums = product.sums + (keeps_sums ? row * kPanelWidth : 0);
    for (const int64_t end = Least(tile + kTilesPerFinish, tiles); tile < end; ++tile) {
      for (const int64_t stop = Least(fetched + lines_per_tile, lines); fetched < stop; ++fetched) {
        FRIT_UNROLL for (int strip = 0; strip < kPanelStrips; ++strip) {
          __builtin_prefetch(
              product.next_lines + strip * product.strip_bytes + fetched * kLineBytes, 0, 2);
        }
      }
      (tile < long_tiles ? long_tile : short_tile)(
          product, panel, product.form.rows + row * product.form.row_stride,
          sums + (row - first_row) * kPanelWidth);
      row += short_rows + (tile < long_tiles ? 1 : 0);
    }
    if (product.epilogue)
      FinishIntegers(*product.epilogue, sums, first_row, row - first_row, product.columns);
  }
}

}  // namespace frit::cpu::quantized::FRIT_ISA
