#pragma once

#include <optional>

#include "absl/container/flat_hash_map.h"
#include "frit/ir/core/op.h"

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
  // fail, such as a gather, has none.
  std::optional<Range> Learn(const Op& op);

 private:
  std::optional<Range> Compute(const Op& op) const;

  absl::flat_hash_map<Value, Range> ranges_;
};

}  // namespace frit::passes
