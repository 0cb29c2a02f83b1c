#pragma once

#include <functional>
#include <string_view>

#include "frit/ir/core/module.h"

// A loop over the first axis of some tensors. Its length is known, so its gradient
// can save a value for each step.
namespace frit::aten {

// scan(carried, sequences, invariants, reverse) has one block. That takes the carried values, one
// entry of each sequence, and the invariants. It returns the next carried values, and then any
// outputs. The op's results are the last carried values, and then each output's sequence, whose
// entries lie where the entries that they came from do.
inline constexpr std::string_view kScan = "scan";

// A scan's operands, or its block's inputs.
struct ScanValues {
  Values carried;
  Values sequences;
  Values invariants;
};

// `values` has one entry for each of the scan's operands.
ScanValues SplitLikeOperands(const Op& scan, const Values& values);
bool IsReversed(const Op& scan);

// `step` fills the block and returns its results. Its ops get `location`.
Values Scan(const ScanValues& operands, bool reverse, const Location& location,
            const std::function<Values(const ScanValues&)>& step);

}  // namespace frit::aten
