#include "frit/backends/cpu/packed/attention_layout.h"

#include <algorithm>
#include <cmath>

#include "frit/backends/cpu/packed/product.h"
#include "frit/frontend/attention/attention.h"
#include "frit/frontend/attention/dropout.h"

namespace frit::cpu::packed {
namespace {

using frontend::Attention;
using enum AttentionLayout::Operand;
using Views = std::array<View, kNumOperands>;

bool IsGradient(const Op& op) { return op.def().name() == frontend::kAttentionBackward; }

View WithUnitAxes(View view, int count) {
  view.shape.insert(view.shape.end(), count, 1);
  view.strides.insert(view.strides.end(), count, 0);
  return view;
}

// Cuts the heads of every view into [shared heads, query heads for each], so that a shared head has
// a stride of 0 on the second.
void SplitHeads(Views& views) {
  const int64_t axis = std::ssize(views[kQuery].shape) - 3;
  if (axis < 0) return;
  const int64_t heads = views[kQuery].shape[axis];
  int64_t shared = heads;
  for (int index : {kKey, kValue}) {
    const int64_t own = views[index].shape[axis];
    if (own != 1 && own != heads) shared = own;
  }
  for (View& view : views) {
    const int64_t own = view.shape[axis];
    const int64_t stride = own == 1 ? 0 : view.strides[axis];
    view.shape[axis] = shared;
    if (shared == heads) {
      view.strides[axis] = stride;
      continue;
    }
    view.strides[axis] = own == heads ? stride * (heads / shared) : stride;
    view.shape.insert(view.shape.begin() + axis + 1, heads / shared);
    view.strides.insert(view.strides.begin() + axis + 1, own == heads ? stride : 0);
  }
}

// Each has the same batch axes and then its two own, which for a mask are [keys, queries]. An
// absent operand has strides of 0.
Views ViewsOf(const Op& op, const Attention& attention) {
  Views views;
  for (int index : {kQuery, kKey, kValue}) views[index] = attention.operands[index].view_or_whole();
  const int64_t rank = std::ssize(views[kQuery].shape);
  const int64_t queries = views[kQuery].shape[rank - 2];
  const int64_t keys = views[kKey].shape[rank - 2];
  const auto with_batch = [&](int64_t rows, int64_t columns) {
    Shape shape = views[kQuery].shape;
    shape[rank - 2] = rows;
    shape[rank - 1] = columns;
    return shape;
  };
  const auto whole = [](Value value) { return value ? DenseView(value.shape()) : View(); };
  Ints swap_last_two = Iota(rank);
  std::swap(swap_last_two[rank - 2], swap_last_two[rank - 1]);
  for (const auto& [index, mask] : {std::pair(kFill, attention.fill), {kBias, attention.bias}}) {
    views[index] =
        attention.transposed_masks
            ? Broadcast(whole(mask), with_batch(keys, queries))
            : Transposed(Broadcast(whole(mask), with_batch(queries, keys)), swap_last_two);
  }
  if (attention.is_causal) {
    views[kFill].offset = keys - 1;
    views[kFill].strides[rank - 2] = -1;
    views[kFill].strides[rank - 1] = 1;
  }
  // Its heads are those of the key or of the value, whichever has fewer.
  Shape lengths = with_batch(1, 1);
  if (rank > 2)
    lengths[rank - 3] = std::min(views[kKey].shape[rank - 3], views[kValue].shape[rank - 3]);
  views[kLength] = Broadcast(WithUnitAxes(whole(attention.key_length), 2), lengths);
  views[kSeed] = views[kOfQuery] = views[kOfKey] = views[kOfValue] =
      Broadcast(View(), with_batch(1, 1));
  const auto by_head = [&](Value value) {
    const Ints& axes = attention.out_axes;
    return axes.empty() ? whole(value) : Transposed(whole(value), InversePermutation(axes));
  };
  views[kOut] = by_head(IsGradient(op) ? frontend::AttentionBackwardOf(op).grad : op.result());
  for (int role = 0; IsGradient(op) && role <= kValue; ++role)
    views[kOfQuery + role] = by_head(op.result(role));
  views[kLogSumExp] = DenseView(with_batch(queries, 1));
  SplitHeads(views);
  return views;
}

// A causal mask depends only on how far the key is ahead of the query, so its rows overlap in this.
Tensor CausalMask(const View& mask) {
  const int64_t keys = mask.shape.end()[-2];
  Tensor diagonals = Tensor::Full({DType::kF32, {keys - 1 + mask.shape.back()}}, 0);
  std::fill_n(diagonals.data<float>(), keys - 1, -INFINITY);
  return diagonals;
}

// In decoding, the heads that share their keys and values become the queries of one matrix.
void StackSharingHeads(Views& views) {
  const int64_t heads = std::ssize(views[kQuery].shape) - 3;
  if (heads < 0 || views[kQuery].shape[heads + 1] != 1 || views[kKey].strides[heads] != 0 ||
      views[kValue].strides[heads] != 0 || views[kLength].strides[heads] != 0) {
    return;
  }
  for (int index : {kQuery, kFill, kBias, kOut, kLogSumExp}) {
    const int64_t queries = heads + (index == kFill || index == kBias ? 2 : 1);
    std::swap(views[index].shape[heads], views[index].shape[queries]);
    std::swap(views[index].strides[heads], views[index].strides[queries]);
  }
}

}  // namespace

AttentionLayout::AttentionLayout(const Op& op, hlir::BuiltKernel& built) {
  const Attention attention = frontend::AttentionOf(op);
  scale = static_cast<float>(attention.scale);
  nan_rows_give_zeros = attention.nan_rows_give_zeros;
  least_sum = attention.masked_rows_give_zeros || nan_rows_give_zeros ? 1 : 0;
  views_ = ViewsOf(op, attention);
  is_causal = attention.is_causal;
  dropout = {frontend::dropout::Threshold(attention.dropout),
             static_cast<float>(frontend::dropout::Factor(attention.dropout))};
  slots_.fill(-1);
  const auto& [query, key, value] = attention.operands;
  const Value operands[] = {query.value,
                            key.value,
                            value.value,
                            attention.fill,
                            attention.bias,
                            attention.key_length,
                            attention.dropout != 0 ? attention.seed : Value(),
                            IsGradient(op) ? frontend::AttentionBackwardOf(op).grad : Value()};
  for (int index = 0; index <= kOut; ++index) slots_[index] = AddRead(operands[index], built);
  const auto write = [&](int index, Value result) {
    slots_[index] =
        static_cast<int>(built.reads.size() + built.constants.size() + built.writes.size());
    built.writes.push_back(result);
  };
  if (IsGradient(op)) {
    for (int role = 0; role <= kValue; ++role) write(kOfQuery + role, op.result(role));
    if (views_[kQuery].shape.size() > 2) {
      sharers = attention.ShapeOf(Attention::kQuery).end()[-3] /
                attention.ShapeOf(Attention::kKey).end()[-3];
    }
  } else {
    if (is_causal) {
      slots_[kFill] = static_cast<int>(built.reads.size());
      built.constants = {CausalMask(views_[kFill])};
    }
    is_causal = is_causal && views_[kQuery].shape.end()[-2] > 1;
    StackSharingHeads(views_);
    write(kOut, op.result());
    if (const Value log_sum_exp = frontend::UsedLogSumExp(op)) write(kLogSumExp, log_sum_exp);
  }

  const Shape& shape = views_[kQuery].shape;
  batch_.assign(shape.begin(), shape.end() - 2);
  queries = shape.end()[-2];
  depth = shape.back();
  keys = views_[kKey].shape.end()[-2];
  value_size = views_[kValue].shape.back();
  matrices = NumElements(batch_);
  has_f16_keys = attention.HasNarrowKeys();
}

AttentionLayout::Matrices AttentionLayout::MatricesOf(int64_t matrix, int64_t first_query,
                                                      std::byte* const* buffers) const {
  Matrices found{.keys = keys, .first_query = first_query};
  for (int index = 0; index < kNumOperands; ++index) {
    const bool counts_rows = index == kLogSumExp && dropout.threshold != 0;
    if (slots_[index] < 0 && !counts_rows) continue;
    const Ints& strides = views_[index].strides;
    int64_t offset = views_[index].offset;
    int64_t rest = matrix;
    for (size_t axis = batch_.size(); axis-- > 0; rest /= batch_[axis]) {
      offset += rest % batch_[axis] * strides[axis];
    }
    if (index == kQuery || (index >= kOut && index <= kOfQuery))
      offset += first_query * strides.end()[-2];
    if (index == kFill || index == kBias) offset += first_query * strides.back();
    if (counts_rows) found.row = offset;
    if (slots_[index] < 0) continue;
    const std::byte* buffer = buffers[slots_[index]];
    if (index == kLength || index == kSeed) {
      const int64_t number = reinterpret_cast<const int64_t*>(buffer)[offset];
      if (index == kSeed) found.seed = number;
      if (index == kLength) found.keys = std::clamp<int64_t>(number, 0, keys);
      continue;
    }
    const int64_t width = has_f16_keys && (index == kKey || index == kValue) ? 2 : 4;
    found.of[index] = {reinterpret_cast<const float*>(buffer + offset * width), strides.end()[-2],
                       strides.back()};
  }
  return found;
}

uint32_t AttentionLayout::DropoutWord(const Matrices& of, int64_t query) const {
  return frontend::dropout::WordOfRow(of.seed,
                                      of.row + query * views_[kLogSumExp].strides.end()[-2]);
}

}  // namespace frit::cpu::packed
