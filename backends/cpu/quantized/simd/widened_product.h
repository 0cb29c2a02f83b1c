#pragma once

#include <cstddef>
#include <cstdint>

#include "frit/backends/cpu/quantized/simd/grouped_weight.h"

// Multiplies rows of f32 by a `GroupedWeight`, whose codes it widens a part of a panel at a time.
namespace frit::cpu::quantized::FRIT_ISA {

// Writes the panel's rows from `start` to `end`, and on to the end of that line.
template <int kBits>
static void WidenPanel(const GroupedWeight& given, int64_t panel, int64_t start, int64_t end,
                       float* to) {
  constexpr int kLineDepth = 32 / kBits;
  const GroupedWeight weight = given;
  const int vectors = VectorsFor(ColumnsOf(weight, panel));
  for (int64_t group = start / weight.group_size; start < end; ++group) {
    const int64_t stop = Least(end, (group + 1) * weight.group_size);
    for (int i = 0; i < vectors; ++i) {
      const Vector scale = LoadCoefficients(weight.scales, weight.groups, panel, i, group);
      const Vector zero = weight.zeros.data != nullptr
                              ? LoadCoefficients(weight.zeros, weight.groups, panel, i, group)
                              : Splat(1 << (kBits - 1));
      const std::byte* line = CodesOf(weight, panel) + PlaceOfVector(i, weight.strip_bytes) +
                              start / kLineDepth * kLineBytes;
      float* row = to + i * kLanes;
      for (int64_t depth = start; depth < stop; depth += kLineDepth, line += kLineBytes) {
        __builtin_prefetch(line + kPrefetchBytes);
        const IntVector codes = LoadLanes(line);
        FRIT_UNROLL for (int k = 0; k < kLineDepth; ++k, row += kPanelWidth) {
          Store((ToFloats((codes >> k * kBits) & ((1 << kBits) - 1)) - zero) * scale, row);
        }
      }
    }
    to += (stop - start) * kPanelWidth;
    start = stop;
  }
}

static void MultiplyWidened(const GroupedProduct& product, const packed::Routines& floats) {
  constexpr int64_t kMostDepth = kPanelScratchBytes / kStepBytes / 32 * 32;
  const GroupedWeight& weight = product.weight;
  for (int64_t panel = product.first_panel; panel < product.end_panel; ++panel) {
    const packed::Epilogue epilogue = EpilogueOfPanel(product.epilogue, panel);
    for (int64_t start = 0; start < weight.depth; start += kMostDepth) {
      const int64_t end = Least(start + kMostDepth, weight.depth);
      (weight.bits == 4 ? WidenPanel<4> : WidenPanel<8>)(weight, panel, start, end,
                                                         reinterpret_cast<float*>(product.scratch));
      floats.multiply({.x = {product.x + start, weight.depth, 1},
                       .panel = product.scratch,
                       .rows = product.rows,
                       .columns = ColumnsOf(weight, panel),
                       .depth = end - start,
                       .sums = reinterpret_cast<float*>(product.scratch + kPanelScratchBytes),
                       .accumulate = start > 0,
                       .epilogue = end == weight.depth ? &epilogue : nullptr});
    }
  }
}

}  // namespace frit::cpu::quantized::FRIT_ISA
