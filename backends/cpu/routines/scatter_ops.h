#pragma once

#include <string_view>

#include "frit/ir/core/op.h"

// Two special cases of `scatter` that the CPU has routines for. `combine` is as there.
namespace frit::cpu::routines {

// scatter_along(x, index, updates, axis, shape, combine) is torch.scatter into x broadcast to
// `shape`. The index has that rank, and broadcasts along every other axis, but along all of those
// after `axis` or none. x and the updates are each whole or of one element.
inline constexpr std::string_view kScatterAlong = "scatter_along";
// scatter_gathered(x, indices, table, sources, axes, combine) has as its updates the rows of
// `table` that `sources` picks.
inline constexpr std::string_view kScatterGathered = "scatter_gathered";

// Those of a `scatter_along`'s updates.
Sizes UpdatedSizes(const Op& scatter_along);
// Only then may a `scatter_gathered`'s table have another dtype than its result.
bool AddsHalves(const Op& scatter, DType of_table);
// As `CombinerOf` a `scatter`.
ScalarOp CombinerNamed(std::string_view combine);

}  // namespace frit::cpu::routines
