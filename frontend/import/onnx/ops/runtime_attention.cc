// ONNX Runtime's own ops for attention.

#include <cmath>

#include "frit/frontend/attention/attention.h"
#include "frit/frontend/import/onnx/node.h"

namespace frit::onnx_import {
namespace {

using aten::Along;
using aten::Join;
using aten::kInfinity;
using aten::Narrow;

void RefuseInputs(const Node& node, std::initializer_list<std::pair<size_t, const char*>> inputs) {
  for (const auto& [input, name] : inputs) {
    if (node.optional(input)) Unsupported("its input ", name, " is not supported");
  }
}

void RefuseFlags(const Node& node, std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (node[name].real() > 0) Unsupported("'", name, "' is not supported");
  }
}

double ScaleOf(const Node& node, Value query) {
  return node["scale"].real() == 0 ? 1 / std::sqrt(query.size(3)) : node["scale"].real();
}

// `x` is [batch, heads, length, size], and `positions` broadcasts to [batch, length]. The tables
// are the inputs from `first_table` on, and the elements that they do not reach stay as they are.
Value Rotated(const Node& node, Value x, Value positions, size_t first_table, Size pairs,
              bool is_interleaved) {
  const auto table = [&](size_t input) {
    Require(node.in(input).rank() == 2 && positions.rank() == 2, "cannot look ", positions,
            " up in ", node.in(input));
    return aten::Widen(
        aten::Unsqueeze(Narrow(Gather(node.in(input), {positions}, {0}), 2, 0, pairs), 1));
  };
  const Value cosine = table(first_table);
  const Value sine = table(first_table + 1);
  const Value wide = aten::Widen(x);
  const Value first = Narrow(wide, 3, 0, pairs, is_interleaved ? 2 : 1);
  const Value second =
      is_interleaved ? Narrow(wide, 3, 1, pairs, 2) : Narrow(wide, 3, pairs, pairs);
  const Values halves = {first * cosine - second * sine, second * cosine + first * sine};
  const Value turned = is_interleaved ? Reshape(node.Call("stack.default", {halves, 4}),
                                                aten::Spliced(x.sizes(), 3, 4, {2 * pairs}))
                                      : Join(halves, 3);
  return Cast(Join({turned, Narrow(wide, 3, 2 * pairs, x.dim(3) - 2 * pairs)}, 3), x.dtype());
}

Value RotaryEmbedding(const Node& node) {
  RefuseFlags(node, {"is_packed_batching"});
  if (node["scale"].real() != 1) Unsupported("'scale' is not supported");
  const Value x = node.in(0);
  const int64_t width = node["rotary_embedding_dim"].integer();
  const Size pairs = width > 0 ? width / 2 : node.in(2).dim(-1);
  const int64_t heads = node["num_heads"].integer();
  Require(x.rank() >= 3 && pairs > 0, "cannot rotate ", x);
  const Value by_head =
      x.rank() == 4 ? x : SplitHeads(x, heads > 0 ? heads : x.dim(2) / (2 * pairs));
  Value positions = Cast(node.in(1), DType::kI64);
  // One number is the first position.
  if (positions.rank() < 2)
    positions = Reshape(positions, {1, 1}) + Arange(node.module, by_head.dim(2));
  const Value y = Rotated(node, by_head, positions, 2, pairs, node["interleaved"].boolean());
  return x.rank() == 4 ? y : JoinHeads(y);
}

// Which keys the mask shows, as [batch, 1, queries or 1, keys].
Value ShownBy(Value mask, Size batch, Size keys) {
  Require(mask.rank() >= 1 && mask.rank() <= 3, "the mask ", mask, " is not supported");
  if (mask.rank() > 1)
    return Reshape(Greater(mask, 0),
                   {mask.dim(0), 1, mask.rank() == 3 ? mask.dim(1) : 1, mask.dim(-1)});
  // Each row's end, and then perhaps each row's start.
  const Value key = Arange(mask.module(), keys);
  const auto bound = [&](int64_t which) {
    return Along(Cast(Narrow(mask, 0, which * batch, batch), DType::kI64), 0, 4);
  };
  if (mask.dim(0) == batch) return Less(key, bound(0));
  if (mask.dim(0) != 2 * batch) Unsupported("the mask ", mask, " is not supported");
  return Less(key, bound(0)) & GreaterEqual(key, bound(1));
}

// Attention and MultiHeadAttention, once the operands are by head and the past is among the keys.
Value Attend(const Node& node, const Values& operands, Size past, Value mask, Value bias) {
  const Value query = operands[0];
  const Size keys = operands[1].dim(2);
  const Value zero = Fill(node.module, {}, 0, aten::OpMath(query.dtype()));
  if (bias) bias = Cast(bias, zero.dtype());
  const auto add = [&](Value shown, double otherwise) {
    const Value more = Select(shown, zero, otherwise);
    bias = bias ? bias + more : more;
  };
  if (mask) add(ShownBy(mask, query.dim(0), keys), node["mask_filter_value"].real());
  if (node["unidirectional"].boolean()) {
    const Value position = Along(aten::Steps(node.module, query.dim(2), past), 0, 2);
    // A single query sees every key.
    add(LessEqual(Arange(node.module, keys), position) |
            Equal(SizeValue(node.module, query.dim(2)), 1),
        -kInfinity);
  }
  return JoinHeads(
      node.Call("scaled_dot_product_attention.default",
                {query, operands[1], operands[2], bias, 0.0, false, ScaleOf(node, query), false}));
}

Items AttendWithProjection(const Node& node) {
  RefuseFlags(node, {"do_rotary", "past_present_share_buffer"});
  Value all = node.Call("matmul.default", {node.in(0), node.in(1)});
  if (node.optional(2)) all = all + node.in(2);
  const Ints widths = node.IntsOr("qkv_hidden_sizes", Ints(3, all.size(-1) / 3));
  Require(all.rank() == 3 && widths.size() == 3,
          "it needs [batch, length, width], and three widths");
  CheckShape(widths);
  Values operands;
  int64_t start = 0;
  for (const int64_t width : widths) {
    operands.push_back(SplitHeads(Narrow(all, 2, start, width), node["num_heads"].integer()));
    start += width;
  }
  const Value past = node.optional(4);
  for (int64_t role = 1; past && role < 3; ++role) {
    operands[role] = Join({node.Call("select.int", {past, 0, role - 1}), operands[role]}, 2);
  }
  return {
      Attend(node, operands, past ? past.dim(3) : 0, node.optional(3), node.optional(5)),
      node.Wants(1) ? node.Call("stack.default", {Values{operands[1], operands[2]}, 0}) : Value()};
}

Items MultiHeadAttention(const Node& node) {
  RefuseInputs(node, {{8, "past_sequence_length"}, {9, "cache_indirection"}});
  if (!node.optional(1) || !node.optional(2))
    Unsupported("packed queries, keys and values are not supported");
  Values operands;
  Size start = 0;
  for (size_t role = 0; role < 3; ++role) {
    Value x = node.in(role);
    // What comes by head has had its bias.
    if (x.rank() != 4) {
      if (node.optional(3)) x = x + Narrow(node.in(3), 0, start, x.dim(-1));
      start += x.dim(-1);
      x = SplitHeads(x, node["num_heads"].integer());
    }
    operands.push_back(role > 0 && node.optional(6) ? Join({node.in(5 + role), x}, 2) : x);
  }
  const Size past = node.optional(6) ? node.in(6).dim(2) : 0;
  return {Attend(node, operands, past, node.optional(4), node.optional(5)), operands[1],
          operands[2]};
}

// The past with the new rows at `positions`. It grows to `length`, unless it has room already.
Value Cached(Value past, Value rows, Value positions, Size length) {
  Module& module = rows.module();
  if (!past) past = Fill(module, aten::Spliced(rows.sizes(), 2, 3, {0}), 0, rows.dtype());
  Require(past.rank() == 4, "the past must have four axes, not ", past);
  if (past.dim(2) < length) past = Pad(past, Sizes(4, 0), {0, 0, length - past.dim(2), 0}, 0);
  return Scatter(past, {Along(Arange(module, rows.dim(0)), 0, 2), positions}, {0, 2},
                 SwapAxes(rows, 1, 2), "assign");
}

Items GroupQueryAttention(const Node& node) {
  RefuseInputs(node, {{11, "head_sink"}, {12, "k_scale"}, {13, "v_scale"}, {16, "query_seqlens"}});
  RefuseFlags(node, {"softcap", "smooth_softmax", "sliding_window_cache", "qk_output",
                     "kv_cache_bit_width"});
  const int64_t heads[] = {node["num_heads"].integer(), node["kv_num_heads"].integer(),
                           node["kv_num_heads"].integer()};
  CheckShape({heads[0], heads[1]});
  Values operands;
  for (int64_t role = 0, first = 0; role < 3; first += heads[role++]) {
    operands.push_back(node.optional(1) ? SplitHeads(node.in(role), heads[role])
                                        : Narrow(SplitHeads(node.in(0), heads[0] + 2 * heads[1]), 1,
                                                 first, heads[role]));
  }
  const Size queries = operands[0].dim(2);
  const Value lengths = Reshape(Cast(node.in(5), DType::kI64), {operands[0].dim(0), 1}) + 1;
  // A first prompt that is shorter than its batch is padded on the right.
  const Value positions = Max(lengths - queries, 0) + Arange(node.module, queries);
  for (size_t role = 0; role < 2; ++role) {
    Value& x = operands[role];
    if (node.optional(14 + role)) {
      const Argument& own = node[role == 0 ? "q_norm_epsilon" : "k_norm_epsilon"];
      x = node.Call("rms_norm.default", {x, Sizes{x.dim(3)}, node.in(14 + role),
                                         own.is_none() ? node["qk_norm_epsilon"] : own});
    }
    if (!node["do_rotary"].boolean()) continue;
    x = Rotated(node, x, node.optional(9) ? Cast(node.in(9), DType::kI64) : positions, 7,
                node.in(7).dim(-1), node["rotary_interleaved"].boolean());
  }
  const Size total = node.SizeIn(6);
  const Value keys = Cached(node.optional(3), operands[1], positions, total);
  const Value values = Cached(node.optional(4), operands[2], positions, total);

  const Value zero = Fill(node.module, {}, 0, aten::OpMath(keys.dtype()));
  Value bias = node.optional(10) ? Cast(node.in(10), zero.dtype()) : Value();
  if (bias) bias = aten::PadOrCrop(bias, {0}, {keys.dim(2) - bias.dim(-1)});
  if (node["causal"].boolean()) {
    const Value behind =
        Reshape(positions, {positions.dim(0), 1, queries, 1}) - Arange(node.module, keys.dim(2));
    const int64_t window = node["local_window_size"].integer();
    const Value is_past = GreaterEqual(behind, 0);
    bias = Select(window < 0 ? is_past : is_past & Less(behind, window), bias ? bias : zero,
                  -kInfinity);
  }
  const double scale = ScaleOf(node, operands[0]);
  const frontend::Attention attention{.operands = {{{operands[0]}, {keys}, {values}}},
                                      .bias = bias,
                                      .key_length = lengths,
                                      .scale = scale,
                                      .masked_rows_give_zeros = true};
  return {JoinHeads(Create(attention).result()), keys, values};
}

const bool kRegistered = [] {
  DefineMany("com.microsoft.Attention", AttendWithProjection);
  DefineMany("com.microsoft.MultiHeadAttention", MultiHeadAttention);
  DefineMany("com.microsoft.GroupQueryAttention", GroupQueryAttention);
  Define("com.microsoft.RotaryEmbedding", RotaryEmbedding);
  return true;
}();

}  // namespace
}  // namespace frit::onnx_import
