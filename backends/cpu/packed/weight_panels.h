#pragma once

#include <cstddef>
#include <cstdint>

#include "frit/backends/cpu/packed/routines.h"
#include "frit/hlir/backend.h"

namespace frit::cpu::packed {

// How the whole right-hand factor of a product is stored as panels, one group's after another's.
// It depends on none of the other operands' sizes, so calls of any shape share one copy.
struct WeightPanels {
  // Of a convolution's weight, with a column for each of a group's outputs.
  static WeightPanels OfFilters(Value weight, int64_t groups, const Routines& routines);

  int64_t panels() const { return CeilDiv(columns, routines->panel_width); }
  int64_t panel_bytes() const { return depth * routines->panel_width * element_bytes; }
  int64_t bytes() const { return groups * panels() * panel_bytes(); }

  void Pack(const std::byte* weight, std::byte* to, runtime::ThreadPool& pool) const;
  // For a constant.
  Tensor Prepack(Value weight, const hlir::BuildOptions& options) const;

  const Routines* routines = nullptr;
  // Whether the weight is a constant that is packed once, and not as each run starts.
  bool is_prepacked = false;
  int64_t groups = 1;
  int64_t columns = 0;
  int64_t depth = 0;
  // A filter has the taps of a channel together, and its panel the channels of a tap.
  int64_t taps = 1;
  int64_t element_bytes = 4;
  // Of the weight, in elements. A filter's row stride is 1.
  int64_t offset = 0;
  int64_t row_stride = 1;
  int64_t column_stride = 0;
};

}  // namespace frit::cpu::packed
