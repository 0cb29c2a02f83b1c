#pragma once

#include <cstddef>
#include <cstdint>

#include "frit/ir/tensor/dtype.h"

namespace frit::frontend {

// Finds which elements of a line have some ranks, in the order of `argsort`: stable, and with NaN
// the largest. It sorts no more of the line than those ranks need.
class LineOrder {
 public:
  LineOrder(DType dtype, int64_t length, bool descending)
      : dtype_(dtype), length_(length), descending_(descending) {}

  int64_t scratch_bytes() const { return 4 * length_ * (HasNarrowKeys() ? 4 : 8); }

  // Both the line and `positions` have their elements `stride` apart.
  void Find(const std::byte* line, int64_t first_rank, int64_t count, int64_t* positions,
            int64_t stride, std::byte* scratch) const;

 private:
  bool HasNarrowKeys() const { return ByteWidth(dtype_) <= 4 && length_ <= INT32_MAX; }

  DType dtype_;
  int64_t length_;
  bool descending_;
};

}  // namespace frit::frontend
