// Attention, and the layers that take its place in recurrent language models.

#include <cmath>

#include "frit/frontend/import/onnx/node.h"

namespace frit::onnx_import {
namespace {

using aten::kInfinity;
using aten::Unsqueeze;
using aten::Widen;

// Neighbouring heads share one of x's.
Value WithHeads(Value x, Size heads) {
  Require(x.dim(1) > 0 && heads % x.dim(1) == 0, heads, " heads cannot share ", x.dim(1));
  return aten::RepeatEach(x, 1, heads / x.dim(1));
}

Value ByHead(const Node& node, size_t input, const char* heads) {
  const Value x = node.in(input);
  if (x.rank() == 4) return x;
  Require(!node[heads].is_none(), x, " needs '", heads, "'");
  return SplitHeads(x, node[heads].integer());
}

// Which keys each query sees, by their positions alone. Null if it sees all.
Value VisibleKeys(const Node& node, Size num_queries, Size num_keys, bool is_causal) {
  const Value keys = Arange(node.module, num_keys);
  Value queries = aten::Along(Arange(node.module, num_queries), 0, 2);
  Value visible;
  const auto require = [&](Value holds) { visible = visible ? visible & holds : holds; };
  if (node.optional(4)) queries = queries + node.in(4).dim(2);
  if (node.optional(6)) {
    Require(!node.optional(4), "it cannot have both past_key and nonpad_kv_seqlen");
    const Value lengths = aten::Along(node.in(6), 0, 4);
    queries = queries + (lengths - num_queries);
    require(Less(keys, lengths));
  }
  if (is_causal) require(LessEqual(keys, queries));
  const int64_t left = node["left_window_size"].integer();
  const int64_t right = node["right_window_size"].integer();
  Require(left >= -1 && right >= -1, "a window's size must be -1 or more");
  if (left >= 0) require(LessEqual(queries - keys, left));
  if (right >= 0) require(LessEqual(keys - queries, right));
  return visible;
}

// What is added to the scores. Null for nothing.
Value BiasOf(const Node& node, Value query, Size num_keys, bool is_causal) {
  const Value zero = Fill(node.module, {}, 0, aten::OpMath(query.dtype()));
  Value bias = node.optional(3);
  if (bias) {
    bias = aten::AtLeast1d(bias.dtype() == DType::kBool ? Select(bias, zero, -kInfinity)
                                                        : Cast(bias, zero.dtype()));
    // From opset 24 on, the keys that a mask does not reach are hidden.
    if (bias.dim(-1) < num_keys && (node.opset >= 24 || bias.dim(-1) != 1)) {
      bias = aten::PadOrCrop(bias, {0}, {num_keys - bias.dim(-1)}, -kInfinity);
    }
  }
  const Value visible = VisibleKeys(node, query.dim(2), num_keys, is_causal);
  return visible ? Select(visible, bias ? bias : zero, -kInfinity) : bias;
}

// The result, and the stage of the scores that `qk_matmul_output_mode` picks.
Values AttendInStages(const Node& node, Value query, Value key, Value value, double scale) {
  const Size heads = query.dim(1);
  const double cap = node["softcap"].real();
  const Value bias = BiasOf(node, query, key.dim(2), node["is_causal"].boolean());
  const Value scores = Matmul(Widen(query), Widen(WithHeads(key, heads)), false, true, scale);
  const Value capped = cap == 0 ? scores : Tanh(scores / cap) * cap;
  const Value biased = bias ? capped + bias : capped;
  const Argument& code = node["softmax_precision"];
  const DType precision = code.is_none() ? biased.dtype() : DTypeOfCode(code.integer());
  const Value weights =
      Cast(node.Call("_safe_softmax.default", {Cast(biased, precision), -1}), biased.dtype());
  const int64_t stage = node["qk_matmul_output_mode"].integer();
  Require(stage >= 0 && stage <= 3, "unknown qk_matmul_output_mode ", stage);
  return {Matmul(weights, Cast(WithHeads(value, heads), weights.dtype())),
          Values{scores, capped, biased, weights}[stage]};
}

Items Attention(const Node& node) {
  const Value query = ByHead(node, 0, "q_num_heads");
  Value key = ByHead(node, 1, "kv_num_heads");
  Value value = ByHead(node, 2, "kv_num_heads");
  if (node.optional(4) || node.optional(5)) {
    key = aten::Join({node.in(4), key}, 2);
    value = aten::Join({node.in(5), value}, 2);
  }
  const double scale =
      node["scale"].is_none() ? 1 / std::sqrt(query.size(3)) : node["scale"].real();
  const Argument& precision = node["softmax_precision"];
  const bool is_plain =
      node["softcap"].real() == 0 && !node.Wants(3) && value.dtype() == query.dtype() &&
      (precision.is_none() || DTypeOfCode(precision.integer()) == aten::OpMath(query.dtype()));
  Value y;
  Value scores;
  if (is_plain) {
    // ATen's flag counts from the first key, and lets a kernel skip the hidden ones.
    const bool is_causal = node["is_causal"].boolean();
    const bool has_offset = node.optional(4) || node.optional(6);
    y = node.Call("scaled_dot_product_attention.default",
                  {query, key, value, BiasOf(node, query, key.dim(2), is_causal && has_offset), 0.0,
                   is_causal && !has_offset, scale, key.dim(1) != query.dim(1)});
  } else {
    const Values results = AttendInStages(node, query, key, value, scale);
    y = Cast(results[0], query.dtype());
    scores = Cast(results[1], query.dtype());
  }
  return {node.in(0).rank() == 3 ? JoinHeads(y) : y, key, value, scores};
}

Items LinearAttention(const Node& node) {
  const std::string& rule = node["update_rule"].string();
  const bool decays = rule == "gated" || rule == "gated_delta";
  const bool corrects = rule == "delta" || rule == "gated_delta";
  Require(decays || corrects || rule == "linear", "unknown update_rule '", rule, "'");
  Require(decays == static_cast<bool>(node.optional(4)) &&
              corrects == static_cast<bool>(node.optional(5)),
          "its decay and beta do not fit the update_rule '", rule, "'");
  const auto by_head = [&](size_t input, Size heads) {
    return SplitHeads(Cast(node.in(input), DType::kF32), heads);
  };
  const int64_t key_heads = node["kv_num_heads"].integer();
  const int64_t heads = node["v_num_heads"].boolean() ? node["v_num_heads"].integer() : key_heads;
  const int64_t out_heads = std::max(heads, node["q_num_heads"].integer());
  const Value query = WithHeads(by_head(0, node["q_num_heads"].integer()), out_heads);
  const Value key = WithHeads(by_head(1, key_heads), heads);
  const Value value = by_head(2, heads);
  const Value decay = decays ? Exp(by_head(4, heads)) : Value();
  const Value rate = corrects ? by_head(5, node.in(5).dim(-1)) : Value();
  const int64_t length = query.size(2);
  if (length > kMaxUnrolledSteps) Unsupported("it has more than ", kMaxUnrolledSteps, " steps");

  const Sizes shape = {key.dim(0), heads, key.dim(3), value.dim(3)};
  Value state =
      node.optional(3) ? Cast(node.in(3), DType::kF32) : Fill(node.module, shape, 0, DType::kF32);
  Require(state.sizes() == shape, "its state must be ", ToString(shape), ", not ", state);
  Values rows = {Fill(node.module, {shape[0], out_heads, 0, shape[3]}, 0, DType::kF32)};
  Values states = {Fill(node.module, aten::Spliced(shape, 1, 1, {0}), 0, DType::kF32)};
  for (int64_t step = 0; step < length; ++step) {
    const auto row = [&](Value x) { return aten::Narrow(x, 2, step, 1); };
    if (decays) state = state * SwapAxes(row(decay), 2, 3);
    const Value update = corrects ? row(rate) * (row(value) - Matmul(row(key), state)) : row(value);
    state = state + SwapAxes(row(key), 2, 3) * update;
    rows.push_back(Matmul(row(query), WithHeads(state, out_heads)));
    states.push_back(Unsqueeze(state, 1));
  }
  const double scale =
      node["scale"].real() == 0 ? 1 / std::sqrt(key.size(3)) : node["scale"].real();
  const DType kept = node.in(node.optional(3) ? 3 : 0).dtype();
  return {Cast(JoinHeads(aten::Join(rows, 2)) * scale, node.in(0).dtype()), Cast(state, kept),
          node.Wants(2) ? Cast(aten::Join(states, 1), kept) : Value()};
}

Items CausalConvolution(const Node& node) {
  const Value x = node.in(0);
  const Value weight = node.in(1);
  const int64_t dilation = node["dilation"].integer();
  Require(x.rank() == 3 && weight.rank() == 3 && weight.dim(2) >= 1, "weight ", weight,
          " does not fit ", x);
  Require(dilation >= 1 && dilation <= kMaxElements / weight.size(2), "'dilation' is out of range");
  const Sizes shape = {x.dim(0), x.dim(1), (weight.dim(2) - 1) * dilation};
  const Value past = node.optional(3) ? node.in(3) : Fill(node.module, shape, 0, x.dtype());
  Require(past.sizes() == shape, "its state must be ", ToString(shape), ", not ", past);
  if (x.dim(2) == 0) return {x, past};
  const Value all = aten::Join({past, x}, 2);
  Value y = node.Call("convolution.default",
                      {Widen(all), Widen(weight), node.optional(2) ? Widen(node.in(2)) : Value(),
                       Ints{1}, Ints{0}, Ints{dilation}, false, Ints{0}, x.dim(1)});
  if (const std::string& activation = node["activation"].string(); activation != "none") {
    Require(activation == "silu" || activation == "swish", "unknown activation '", activation, "'");
    y = node.Call("silu.default", {y});
  }
  return {Cast(y, x.dtype()), aten::Narrow(all, 2, x.dim(2), shape[2])};
}

const bool kRegistered = [] {
  DefineMany("Attention", Attention);
  DefineMany("LinearAttention", LinearAttention);
  DefineMany("CausalConvWithState", CausalConvolution);
  return true;
}();

}  // namespace

Value SplitHeads(Value x, Size heads) {
  Require(x.rank() == 3 && heads > 0 && x.dim(2) % heads == 0, "cannot take ", heads,
          " heads from ", x);
  return SwapAxes(Reshape(x, {x.dim(0), x.dim(1), heads, x.dim(2) / heads}), 1, 2);
}

Value JoinHeads(Value x) {
  return Reshape(SwapAxes(x, 1, 2), {x.dim(0), x.dim(2), x.dim(1) * x.dim(3)});
}

}  // namespace frit::onnx_import
