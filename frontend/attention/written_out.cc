#include "frit/frontend/attention/written_out.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "frit/frontend/attention/dropout.h"
#include "frit/ir/error.h"
#include "frit/ir/primitives/support.h"

namespace frit::frontend {
namespace {

using primitives::Joined;

Value Widened(Value x) { return IsHalf(x.dtype()) ? Cast(x, DType::kF32) : x; }

Sizes BatchOf(Value x) { return Sizes(x.sizes().begin(), x.sizes().end() - 2); }

Size HeadsOf(Value x) { return x.rank() > 2 ? x.dim(-3) : 1; }

// The same rows, cut into this many heads. Query heads that share a key head are stacked like this,
// so that the key is not repeated.
Value WithHeads(Value x, const Size& heads, const Size& rows) {
  if (Same(heads, HeadsOf(x))) return x;
  Sizes shape = x.sizes();
  shape.end()[-3] = heads;
  shape.end()[-2] = rows;
  return Reshape(x, shape);
}

Value StackedFor(Value x, Value shared) {
  if (Same(HeadsOf(x), HeadsOf(shared))) return x;
  return WithHeads(x, HeadsOf(shared), HeadsOf(x) / HeadsOf(shared) * x.dim(-2));
}

// x·y for each of x's heads, where y is the key or the value.
Value MatmulByHead(Value x, Value y, bool transpose_y, double scale = 1) {
  return WithHeads(Matmul(StackedFor(x, y), y, false, transpose_y, scale), HeadsOf(x), x.dim(-2));
}

// xᵀ·y, summed over the heads that share one of `shared`.
Value GradientOfShared(Value shared, Value x, Value y, double scale = 1) {
  return Matmul(StackedFor(x, shared), StackedFor(y, shared), true, false, scale);
}

void CheckOperands(Value query, Value key, Value value) {
  Require(IsFloat(query.dtype()), "is not defined on ", query.dtype());
  for (Value shared : {key, value}) {
    if (query.dtype() != DType::kF32 || !IsHalf(key.dtype())) {
      primitives::CheckSameDType(query, shared);
    }
    primitives::CheckSameDType(key, shared);
    Require(query.rank() >= 2 && shared.rank() == query.rank() &&
                std::equal(query.sizes().begin(),
                           query.sizes().end() - std::min<int64_t>(3, query.rank()),
                           shared.sizes().begin()),
            "the query, the key and the value need the same batch axes, unlike ", query, " and ",
            shared);
    const Size heads = HeadsOf(shared);
    Require(Same(heads, 1) || heads == HeadsOf(query) || (heads > 0 && HeadsOf(query) % heads == 0),
            HeadsOf(query), " query heads cannot share ", heads, " heads");
  }
}

void CheckBroadcasts(std::string_view name, Value x, const Sizes& shape) {
  if (BroadcastShapes(x.sizes(), shape) != shape) {
    Fail("'", name, "' is ", x, ", which does not broadcast to ", ToString(shape));
  }
}

// Zeros in place of the rows from `length` on, so that a NaN there reaches no sum.
Value CutAt(Value length, Value x) {
  CheckBroadcasts("key_length", length, BatchOf(x));
  const Value position = Reshape(Arange(x.module(), x.dim(-2)), {x.dim(-2), 1});
  return Select(Less(position, Reshape(length, Joined(length.sizes(), {1, 1}))), x, 0);
}

// `length` has one count for each key head, or one for all.
Value ForEachQueryHead(Value length, const Size& heads) {
  if (length.rank() == 0 || Same(length.dim(-1), 1) || Same(length.dim(-1), heads)) return length;
  const Value repeated = BroadcastTo(Reshape(length, Joined(length.sizes(), {1})),
                                     Joined(length.sizes(), {heads / length.dim(-1)}));
  Sizes shape = length.sizes();
  shape.back() = heads;
  return Reshape(repeated, shape);
}

Value ShiftedRight(Value bits, int64_t amount) {
  const int64_t kept = 8 * ByteWidth(bits.dtype()) - amount;
  return Binary(ScalarOp::kShiftRight, bits, amount) & ((int64_t{1} << kept) - 1);
}

Value DropoutFactors(const Attention& attention, Value weights) {
  const Value seed = attention.seed;
  const double share = attention.dropout;
  Require(share > 0 && share <= 1, "'dropout' must be from 0 to 1, not ", share);
  Require(seed && seed.dtype() == DType::kI64 && seed.rank() == 0,
          "dropout needs one i64 as its 'seed'");
  Module& module = weights.module();
  Sizes rows = weights.sizes();
  rows.back() = 1;
  Value key = seed + Reshape(Arange(module, NumElements(rows)), rows) *
                         static_cast<int64_t>(kRandomIncrement);
  key = (key ^ ShiftedRight(key, 30)) * static_cast<int64_t>(kRandomMultipliers[0]);
  key = (key ^ ShiftedRight(key, 27)) * static_cast<int64_t>(kRandomMultipliers[1]);
  const auto word = [](uint32_t bits) { return int64_t{static_cast<int32_t>(bits)}; };
  Value bits = Cast(Binary(ScalarOp::kShiftRight, key, 32), DType::kI32) +
               Cast(Arange(module, weights.dim(-1)), DType::kI32) * word(dropout::kKeyStep);
  for (const int round : {0, 1})
    bits =
        (bits ^ ShiftedRight(bits, dropout::kShifts[round])) * word(dropout::kMultipliers[round]);
  const Value is_kept =
      GreaterEqual(ShiftedRight(bits, dropout::kUnusedBits), dropout::Threshold(share));
  return Select(is_kept, ScalarLike(weights, dropout::Factor(share)), 0);
}

}  // namespace

WrittenOutAttention::WrittenOutAttention(Attention attention) : attention_(std::move(attention)) {
  const auto& [query, key, value] = attention_.operands;
  query_ = query.Dense();
  key_ = key.Dense();
  value_ = value.Dense();
  CheckOperands(query_, key_, value_);
  for (Value* operand : {&query_, &key_, &value_}) *operand = Widened(*operand);
  Module& module = query_.module();
  const Value length = attention_.key_length;
  if (length) {
    Require(length.dtype() == DType::kI64, "'key_length' must be i64, not ", length.dtype());
    key_ = CutAt(length, key_);
    value_ = CutAt(length, value_);
  }

  scores_ = MatmulByHead(query_, key_, true, attention_.scale);
  const Size queries = scores_.dim(-2);
  const Size keys = scores_.dim(-1);
  const auto mask = [&](std::string_view name, Value given) {
    Require(IsFloat(given.dtype()), "'", name, "' must be floats, not ", given.dtype());
    given = Cast(given, scores_.dtype());
    if (attention_.transposed_masks) {
      const Sizes by_key = Joined(BatchOf(scores_), {keys, queries});
      CheckBroadcasts(name, given, by_key);
      return SwapAxes(BroadcastTo(given, by_key), -2, -1);
    }
    CheckBroadcasts(name, given, scores_.sizes());
    return given;
  };
  if (attention_.fill) {
    Require(!attention_.is_causal, "takes `fill` or `is_causal`, not both");
    const Value fill = mask("fill", attention_.fill);
    scores_ = Select(Equal(fill, 0), scores_, fill);
  }
  if (attention_.is_causal) {
    const Value position = Reshape(Arange(module, queries), {queries, 1});
    is_past_ = LessEqual(Arange(module, keys), position);
    scores_ = Select(is_past_, scores_, -INFINITY);
  }
  if (attention_.bias) scores_ = scores_ + mask("bias", attention_.bias);
  if (length) {
    const Value by_head = ForEachQueryHead(length, HeadsOf(query_));
    is_within_length_ =
        Less(Arange(module, keys), Reshape(by_head, Joined(by_head.sizes(), {1, 1})));
    scores_ = Select(is_within_length_, scores_, -INFINITY);
  }
  weights_ = Call(module, "softmax",
                  {scores_, Ints{scores_.rank() - 1}, attention_.masked_rows_give_zeros});
  if (attention_.nan_rows_give_zeros) weights_ = Select(Equal(weights_, weights_), weights_, 0);
  if (attention_.dropout != 0) dropout_factors_ = DropoutFactors(attention_, weights_);
}

Value WrittenOutAttention::Result() const {
  return InOutputOrder(
      Cast(MatmulByHead(Dropped(weights_), value_, false), attention_.operands[0].value.dtype()));
}

Value WrittenOutAttention::Dropped(Value x) const {
  return dropout_factors_ ? x * dropout_factors_ : x;
}

Value WrittenOutAttention::InOutputOrder(Value x) const {
  for (int64_t axis : attention_.out_axes) Require(axis >= 0, "out_axes cannot be negative");
  return attention_.out_axes.empty() ? x : Transpose(x, attention_.out_axes);
}

Value WrittenOutAttention::LogSumExp() const {
  // With a finite shift, a row of -Inf gives -Inf and not NaN.
  const double lowest = scores_.dtype() == DType::kF64 ? std::numeric_limits<double>::lowest()
                                                       : std::numeric_limits<float>::lowest();
  const Value shift = Max(ReduceMax(scores_, {-1}, kKeepDims), lowest);
  const Value sum = ReduceSum(Exp(scores_ - shift), {-1});
  return Reshape(shift, sum.sizes()) + Log(sum);
}

Values WrittenOutAttention::Gradients(Value grad) const {
  const DType dtype = attention_.operands[0].value.dtype();
  const Sizes by_head = Joined(BatchOf(query_), {query_.dim(-2), value_.dim(-1)});
  const Ints& axes = attention_.out_axes;
  Require(axes.empty() || std::ranges::is_permutation(axes, Iota(query_.rank())),
          "out_axes must name each axis once");
  const SymbolicType result{dtype, axes.empty() ? by_head : Permute(by_head, axes)};
  Require(grad.symbolic_type() == result, "'grad' must be ", result, ", not ", grad);
  const Value g = Widened(axes.empty() ? grad : Transpose(grad, InversePermutation(axes)));
  const Value of_weights = Dropped(MatmulByHead(g, value_, true));
  const Value of_value = GradientOfShared(value_, Dropped(weights_), g);
  Value of_scores = weights_ * (of_weights - ReduceSum(of_weights * weights_, {-1}, kKeepDims));
  for (Value is_kept : {is_within_length_, is_past_}) {
    if (is_kept) of_scores = Select(is_kept, of_scores, 0);
  }
  const Value of_query = MatmulByHead(of_scores, key_, false, attention_.scale);
  const Value of_key = GradientOfShared(key_, of_scores, query_, attention_.scale);
  const auto rounded = [&](Value of_shared) {
    return InOutputOrder(
        Cast(attention_.key_length ? CutAt(attention_.key_length, of_shared) : of_shared, dtype));
  };
  return {InOutputOrder(Cast(of_query, dtype)), rounded(of_key), rounded(of_value), of_scores};
}

}  // namespace frit::frontend
