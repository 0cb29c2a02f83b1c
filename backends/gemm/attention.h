#pragma once

#include <array>

#include "frit/backends/gemm/ops.h"

namespace frit::gemm {

inline constexpr std::string_view kTiledAttention = "tiled_attention";

// transpose(softmax(scores)·value, out_axes). A score is `fill` where that is not 0, and else
// scale·query·keyᵀ; `bias` is then added.
struct Attention {
  // The query, the key and the value. They have the same batch axes, and none is transposed.
  std::array<Gemm::Factor, 3> factors;
  // Each may be null, and broadcasts to the transposed scores: [batch..., keys, queries].
  Value fill;
  Value bias;
  // In place of `fill`: -Inf wherever the key's position is past the query's.
  bool is_causal = false;
  double scale = 1;
  // As in `softmax`.
  bool masked_rows_give_zeros = false;
  // Whether a row of weights that would be NaN, for any reason, is 0.
  bool nan_rows_give_zeros = false;
  // Empty means no transpose.
  Ints out_axes;
};

Attention AttentionOf(const Op& op);
Op& Create(const Attention& attention);

}  // namespace frit::gemm
