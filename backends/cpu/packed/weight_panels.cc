#include "frit/backends/cpu/packed/weight_panels.h"

#include <algorithm>
#include <cstring>

#include "frit/backends/cpu/constant_weights.h"
#include "frit/backends/cpu/packed/pack_panel.h"
#include "frit/hlir/artifacts.h"

namespace frit::cpu::packed {
namespace {

// Transposes a few rows at a time, and then sends each to its tap's part of the panel.
void PackFilters(const WeightPanels& panels, const MatrixBytes& from, int64_t columns,
                 std::byte* to) {
  constexpr int64_t kChunkBytes = 16 << 10;
  alignas(64) std::byte chunk[kChunkBytes];
  const int64_t width = panels.routines->panel_width;
  const int64_t row_bytes = width * panels.element_bytes;
  const int64_t channels = panels.depth / panels.taps;
  int64_t channel = 0;
  int64_t tap = 0;
  for (int64_t start = 0; start < panels.depth; start += kChunkBytes / row_bytes) {
    const int64_t rows = std::min(kChunkBytes / row_bytes, panels.depth - start);
    PackPanel(from.From(start, 0), rows, columns, width, chunk, *panels.routines);
    for (int64_t row = 0; row < rows; ++row) {
      std::memcpy(to + (tap * channels + channel) * row_bytes, chunk + row * row_bytes, row_bytes);
      if (++tap < panels.taps) continue;
      tap = 0;
      ++channel;
    }
  }
}

}  // namespace

WeightPanels WeightPanels::OfFilters(Value weight, int64_t groups, const Routines& routines) {
  const int64_t depth = weight.num_elements() / weight.size(0);
  return {.routines = &routines,
          .groups = groups,
          .columns = weight.size(0) / groups,
          .depth = depth,
          .taps = weight.size(2) * weight.size(3),
          .column_stride = depth};
}

void WeightPanels::Pack(const std::byte* weight, std::byte* to, runtime::ThreadPool& pool) const {
  constexpr int64_t kBytesPerTask = 32 << 10;
  const int64_t width = routines->panel_width;
  const int64_t count = groups * panels();
  const MatrixBytes matrix{weight + offset * element_bytes, element_bytes, row_stride,
                           column_stride};
  const auto tasks =
      static_cast<int>(std::clamp<int64_t>(bytes() / kBytesPerTask, 1, pool.num_threads()));
  pool.ParallelFor(tasks, [&](int task) {
    for (int64_t panel = count * task / tasks; panel < count * (task + 1) / tasks; ++panel) {
      const int64_t column = panel % panels() * width;
      const MatrixBytes from = matrix.From(0, panel / panels() * columns + column);
      const int64_t own_columns = std::min(width, columns - column);
      if (taps == 1 || taps == depth) {
        PackPanel(from, depth, own_columns, width, to + panel * panel_bytes(), *routines);
      } else {
        PackFilters(*this, from, own_columns, to + panel * panel_bytes());
      }
    }
  });
}

Tensor WeightPanels::Prepack(Value weight, const hlir::BuildOptions& options) const {
  const int64_t width = routines->panel_width;
  const int64_t channels = depth / taps;
  hlir::Packing packing{.bytes = bytes(),
                        .source_offset = offset,
                        .axes = {{columns, column_stride, {{width, 1}, {panels(), depth * width}}},
                                 {channels, taps * row_stride, {{channels, width}}},
                                 {taps, row_stride, {{taps, channels * width}}}}};
  if (groups > 1) {
    packing.axes.push_back({groups, columns * column_stride, {{groups, panels() * depth * width}}});
  }
  return PackOnce(weight, packing, options,
                  [&](const Tensor& from, std::byte* to) { Pack(from.data(), to, *options.pool); });
}

}  // namespace frit::cpu::packed
