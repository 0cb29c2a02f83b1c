#pragma once

#include <optional>

#include "absl/container/flat_hash_map.h"
#include "frit/ir/core/op.h"
#include "frit/ir/strided/view.h"

namespace frit::passes {

// Bounds on the elements of integer and bool tensors that are made from constants, positions and
// sizes. They hold in every call, and finding them records no guard.
class IntegerRanges {
 public:
  struct Range {
    Size least;
    Size most;
  };

  // The range of the op's one result, from what has been learnt of its operands. An op that may
  // fail has none.
  std::optional<Range> Learn(const Op& op);

 private:
  std::optional<Range> Compute(const Op& op) const;
  std::optional<SymbolicView> ComputeProgression(const Op& op) const;

  absl::flat_hash_map<Value, Range> ranges_;
  // The i64 tensors whose element i is offset + i·strides. Differences of these may be constant,
  // which their ranges do not show.
  absl::flat_hash_map<Value, SymbolicView> progressions_;
};

}  // namespace frit::passes
