#pragma once

#include <optional>

#include "frit/ir/tensor/tensor.h"
#include "frit/runtime/thread_pool.h"

// Chooses the codes and the scales for a matrix of weights.
namespace frit::passes {

struct RoundingScheme {
  int64_t bits = 8;
  // Whether the codes are in Hadamard's basis, as `Groups::is_rotated` says.
  bool is_rotated = false;
  // Whether each column is first divided by its own size, so that a few large columns do not take
  // the range of their blocks from the others.
  bool equalises_columns = false;

  auto operator<=>(const RoundingScheme&) const = default;
};

// The operands of a `dequantize_groups` with groups of one block, and with no zeros.
struct RoundedWeight {
  Tensor codes;
  Tensor scales;
  // What the columns were divided by, if they were.
  Tensor factors;
};

// `weight` is [rows, depth] floats, and is padded with zeros to whole blocks. Nothing if one of
// them is not finite. The result does not depend on the pool.
std::optional<RoundedWeight> RoundWeight(const Tensor& weight, const RoundingScheme& scheme,
                                         runtime::ThreadPool& pool);

}  // namespace frit::passes
