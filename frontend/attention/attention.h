#pragma once

#include <array>
#include <string_view>

#include "frit/ir/strided/view.h"

// The one attention op and its gradient. ATen's and ONNX's attention become these, and every
// target's attention kernel is bound to them.
namespace frit::frontend {

inline constexpr std::string_view kAttention = "attention";
inline constexpr std::string_view kAttentionBackward = "attention_backward";
// Nothing makes these two any more, but stored graphs hold them. They have only the first result.
inline constexpr std::string_view kTiledAttention = "tiled_attention";
inline constexpr std::string_view kFusedAttention = "fused_attention";

// The first result is softmax(scores)·value. The second is the log of each softmax's denominator,
// as [batch..., queries]. Halves are computed in f32, which is then the second result's dtype.
//
// The scores are [batch..., queries, keys]. They start as scale·query·keyᵀ, and then `fill`,
// `is_causal`, `bias` and `key_length` apply, in that order.
struct Attention {
  enum Role : uint8_t { kQuery, kKey, kValue };

  // By role: [batch..., queries, depth], [batch..., keys, depth] and [batch..., keys, width]. The
  // last batch axis counts heads. The key and the value may have fewer heads than the query, and
  // then each of theirs serves a run of its heads. Beside an f32 query they may be halves.
  std::array<ViewedOperand, 3> operands;
  // Null, or added to the scores.
  Value bias;
  // Null, or takes the place of the score wherever it is not 0.
  Value fill;
  // Null, or i64 counts that broadcast to the batch axes of the key and of the value. The keys and
  // values from there on take no part, whatever they hold.
  Value key_length;
  double scale = 1;
  // A score is -Inf wherever the key's position is past the query's. It excludes `fill`.
  bool is_causal = false;
  // Whether a query whose scores are all -Inf gives zeros, and not NaN.
  bool masked_rows_give_zeros = false;
  // Whether a row of weights that would be NaN, for any reason, is zeros.
  bool nan_rows_give_zeros = false;
  // Whether `bias` and `fill` broadcast to [batch..., keys, queries], and not to the scores.
  bool transposed_masks = false;
  // Transposes the first result, unless it is empty. In an `attention_backward` it transposes the
  // gradients of the three operands, and `grad` and `result` come so transposed.
  Ints out_axes;
  // The share of the weights that become 0, while the others grow to make up for them. `seed` is
  // one i64, and decides which. A target's kernels may decide otherwise than the decomposition, so
  // an op and its gradient must either both have a kernel or both lack one.
  double dropout = 0;
  Value seed;

  bool operator==(const Attention&) const = default;

  Sizes SizesOf(Role role) const {
    return operands[role].view ? operands[role].view->shape : operands[role].value.sizes();
  }
  bool HasNarrowKeys() const {
    return operands[kKey].value.dtype() != operands[kQuery].value.dtype();
  }
  // Pins.
  Shape ShapeOf(Role role) const { return SizesOf(role).Pin(); }
  // Whether it uses none of the fields that only fit it to a kernel or to an exporter's graph. Only
  // such an attention is differentiated.
  bool IsPlain() const;
  bool IsAllHalves() const;
  // Adds casts of its halves to f32.
  Attention Widened() const;
};

// What `cinn_custom_call_deny_ops` calls attention with dropout.
inline constexpr std::string_view kAttentionDropout = "attention_dropout";

inline bool IsAttentionOrGradient(const Op& op) {
  return op.Is(kAttention) || op.Is(kAttentionBackward);
}

// Of an op with the trait kAttends. For an `attention_backward`, it is the forward attention.
Attention AttentionOf(const Op& op);
Op& Create(const Attention& attention);
// Null unless the op has that result and something uses it.
Value UsedLogSumExp(const Op& op);

// What `attention_backward` reads besides the forward attention's own operands. Its results are the
// gradients of the query, the key, the value and the scores.
struct AttentionBackward {
  // Of the forward op's first result.
  Value grad;
  // The forward op's two results, from which a kernel can work out the weights again.
  Value result;
  Value log_sum_exp;
};

AttentionBackward AttentionBackwardOf(const Op& op);
// Whether the op is an `attention_backward`, or a call of one, whose last result has a use.
bool UsesGradientOfScores(const Op& op);
Op& Create(const Attention& attention, const AttentionBackward& backward);

}  // namespace frit::frontend
