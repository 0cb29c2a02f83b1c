// Attention on one panel of queries at a time, with a running softmax over blocks of keys.
//
// The queries lie along the vectors. So keys and values are read in place, the softmax needs no
// sum across lanes, and a block of its weights is already a panel of the second product.

#include "frit/backends/cpu/packed/attention.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <limits>

#include "frit/backends/cpu/packed/pack_panel.h"
#include "frit/backends/cpu/packed/partition.h"
#include "frit/frontend/attention/attention.h"
#include "frit/ir/error.h"
#include "frit/ir/process/interruption.h"

namespace frit::cpu::packed {
namespace {

using frontend::Attention;

constexpr int64_t kMaxHeadSize = 256;
// Keys are skipped in chunks. A block's scores stay in the L1 cache.
constexpr int64_t kChunkKeys = 16;
constexpr int64_t kBlockKeys = 6 * kChunkKeys;

// With factors, masks and the scale within `kModerate`, a masked score stays far below any score
// over `kLiveScore`, so its weight is exactly 0.
constexpr float kModerate = 1e8f;
constexpr float kMasked = -1e30f;
constexpr float kLiveScore = -1e29f;

// The kernel's buffers. The first three are in the order of `Attention::Role`.
enum Operand : uint8_t {
  kQuery,
  kKey,
  kValue,
  kFill,
  kBias,
  kLength,
  kOut,
  kLogSumExp,
  kNumOperands
};

using Views = std::array<View, kNumOperands>;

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
  views[kOut] = DenseView(op.result().shape());
  if (!attention.out_axes.empty()) {
    views[kOut] = Transposed(views[kOut], InversePermutation(attention.out_axes));
  }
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

class AttentionKernel : public runtime::Kernel {
 public:
  AttentionKernel(const Op& op, const Routines& routines, int threads, hlir::BuiltKernel& built)
      : routines_(routines), width_(routines.panel_width) {
    const Attention attention = frontend::AttentionOf(op);
    scale_ = static_cast<float>(attention.scale);
    nan_rows_give_zeros_ = attention.nan_rows_give_zeros;
    least_sum_ = attention.masked_rows_give_zeros || nan_rows_give_zeros_ ? 1 : 0;
    views_ = ViewsOf(op, attention);
    if (attention.is_causal) built.constants = {CausalMask(views_[kFill])};
    StackSharingHeads(views_);
    const auto& [query, key, value] = attention.operands;
    const Value operands[] = {query.value,    key.value,      value.value,
                              attention.fill, attention.bias, attention.key_length};
    for (int index = 0; index < kOut; ++index) {
      slots_[index] = operands[index] ? static_cast<int>(built.reads.size()) : -1;
      if (operands[index]) built.reads.push_back(operands[index]);
    }
    if (attention.is_causal) slots_[kFill] = static_cast<int>(built.reads.size());
    slots_[kOut] = static_cast<int>(built.reads.size() + built.constants.size());
    built.writes = {op.result()};
    slots_[kLogSumExp] = -1;
    if (const Value log_sum_exp = frontend::UsedLogSumExp(op)) {
      slots_[kLogSumExp] = slots_[kOut] + 1;
      built.writes.push_back(log_sum_exp);
    }

    const Shape& shape = views_[kQuery].shape;
    batch_.assign(shape.begin(), shape.end() - 2);
    queries_ = shape.end()[-2];
    depth_ = shape.back();
    keys_ = views_[kKey].shape.end()[-2];
    value_size_ = views_[kValue].shape.back();
    panels_ = CeilDiv(queries_, width_);
    units_ = NumElements(batch_) * panels_;
    const double work = 1.0 * units_ * keys_ * (depth_ + value_size_) * routines.lanes;
    workers_ = static_cast<int>(std::min<int64_t>(WorkersFor(work, threads), units_));
  }

  int64_t scratch_bytes() const override { return workers_ * worker_floats() * 4; }

  void Run(const runtime::Launch& launch) const override {
    // Masks make the units unequal, so after its first each worker takes the next that is free.
    std::atomic<int64_t> next = workers_;
    launch.pool.ParallelFor(workers_, [&](int worker) {
      float* scratch = reinterpret_cast<float*>(launch.scratch) + worker * worker_floats();
      for (int64_t unit = worker; unit < units_ && !IsInterrupted(); unit = next++) {
        RunUnit(unit, launch.buffers, scratch);
      }
    });
  }

 private:
  using Matrix = Strided<const float>;
  // What one unit of work reads and writes: one matrix of the batch, from its first query on.
  struct Matrices {
    std::array<Matrix, kNumOperands> of;
    // Those that take part.
    int64_t keys;
    const Matrix& operator[](Operand operand) const { return of[operand]; }
  };

  int64_t worker_floats() const { return (depth_ + kBlockKeys + value_size_ + 2) * width_; }

  Matrices MatricesOf(int64_t matrix, int64_t first_query, std::byte* const* buffers) const {
    Matrices matrices{.keys = keys_};
    for (int index = 0; index < kNumOperands; ++index) {
      if (slots_[index] < 0) continue;
      const Ints& strides = views_[index].strides;
      int64_t offset = views_[index].offset;
      int64_t rest = matrix;
      for (size_t axis = batch_.size(); axis-- > 0; rest /= batch_[axis]) {
        offset += rest % batch_[axis] * strides[axis];
      }
      const std::byte* buffer = buffers[slots_[index]];
      if (index == kLength) {
        matrices.keys =
            std::clamp<int64_t>(reinterpret_cast<const int64_t*>(buffer)[offset], 0, keys_);
        continue;
      }
      if (index == kQuery || index >= kOut) offset += first_query * strides.end()[-2];
      if (index == kFill || index == kBias) offset += first_query * strides.back();
      matrices.of[index] = {reinterpret_cast<const float*>(buffer) + offset, strides.end()[-2],
                            strides.back()};
    }
    return matrices;
  }

  static Matrix FromRow(Matrix matrix, int64_t row) {
    if (matrix.data != nullptr) matrix.data += row * matrix.row_stride;
    return matrix;
  }

  // Whether a chunk of keys is masked for every query, and holds nothing that a weight of 0 would
  // turn into NaN.
  bool IsMasked(const Matrices& of, int64_t first_key, int64_t queries) const {
    const auto within = [&](Operand operand, int64_t columns, float low, float high) {
      return routines_.is_within(FromRow(of[operand], first_key),
                                 std::min(kChunkKeys, of.keys - first_key), columns, low, high);
    };
    const auto masks = [&](Operand mask, Operand other) {
      return of[mask].data && within(mask, queries, -INFINITY, kMasked) &&
             (!of[other].data || within(other, queries, -INFINITY, kModerate));
    };
    return (masks(kFill, kBias) || masks(kBias, kFill)) &&
           within(kKey, depth_, -kModerate, kModerate) &&
           within(kValue, value_size_, -kModerate, kModerate);
  }

  // Returns whether it skipped any key.
  bool Accumulate(const Matrices& of, const float* query_panel, bool may_skip,
                  SoftmaxBlock block) const {
    std::fill_n(block.largest, width_, -std::numeric_limits<float>::max());
    std::fill_n(block.sum, width_, 0.f);
    bool has_skipped = false;
    for (int64_t start = 0, end = 0; end < of.keys; start = end) {
      while (end < std::min(start + kBlockKeys, of.keys) &&
             !(may_skip && IsMasked(of, end, block.queries))) {
        end = std::min(end + kChunkKeys, of.keys);
      }
      if (end == start) {
        end += kChunkKeys;
        has_skipped = true;
        continue;
      }
      block.keys = end - start;
      block.fill = FromRow(of[kFill], start);
      block.bias = FromRow(of[kBias], start);
      routines_.multiply({.x = FromRow(of[kKey], start),
                          .panel = reinterpret_cast<const std::byte*>(query_panel),
                          .rows = block.keys,
                          .columns = block.queries,
                          .depth = depth_,
                          .sums = block.scores});
      routines_.add_to_softmax(block);
      const Matrix values = FromRow(of[kValue], start);
      routines_.multiply({.x = {values.data, values.column_stride, values.row_stride},
                          .panel = reinterpret_cast<const std::byte*>(block.scores),
                          .rows = value_size_,
                          .columns = block.queries,
                          .depth = block.keys,
                          .sums = block.results,
                          .accumulate = block.result_rows > 0});
      block.result_rows = value_size_;
    }
    return has_skipped;
  }

  // The result of a query whose weights are all 0, which is NaN wherever a value is not finite.
  void WeighByZero(const Matrices& of, float* result) const {
    const Matrix& values = of[kValue];
    for (int64_t column = 0; column < value_size_; ++column, result += width_) {
      *result = 0;
      for (int64_t key = 0; key < of.keys; ++key) {
        *result += 0 * values.data[key * values.row_stride + column * values.column_stride];
      }
    }
  }

  void RunUnit(int64_t unit, std::byte* const* buffers, float* scratch) const {
    // The panels are nearly equal, and a causal mask's longest comes first.
    const int64_t panel = panels_ - 1 - unit % panels_;
    const int64_t vectors = CeilDiv(queries_, routines_.lanes);
    const auto start_of = [&](int64_t index) {
      return std::min(queries_, vectors * index / panels_ * routines_.lanes);
    };
    const int64_t queries = start_of(panel + 1) - start_of(panel);
    const Matrices of = MatricesOf(unit / panels_, start_of(panel), buffers);
    float* const query_panel = scratch;
    float* const scores = query_panel + depth_ * width_;
    float* const results = scores + kBlockKeys * width_;
    const SoftmaxBlock block{.scores = scores,
                             .queries = queries,
                             .scale = scale_,
                             .largest = results + value_size_ * width_,
                             .sum = results + (value_size_ + 1) * width_,
                             .results = results};
    PackPanel({reinterpret_cast<const std::byte*>(of[kQuery].data), 4, of[kQuery].column_stride,
               of[kQuery].row_stride},
              depth_, queries, width_, reinterpret_cast<std::byte*>(query_panel), routines_);

    const bool may_skip =
        (of[kFill].data || of[kBias].data) && std::abs(scale_) <= kModerate &&
        routines_.is_within({query_panel, width_, 1}, depth_, queries, -kModerate, kModerate);
    // A query that is masked everywhere may still weigh its keys, as a finite mask makes it do.
    if (Accumulate(of, query_panel, may_skip, block) &&
        !routines_.is_within({block.largest, 0, 1}, 1, queries, kLiveScore, INFINITY)) {
      Accumulate(of, query_panel, /*may_skip=*/false, block);
    }
    if (of.keys == 0) std::fill_n(results, value_size_ * width_, 0.f);
    routines_.finish_softmax(block, value_size_, least_sum_);
    for (int64_t query = 0; of[kLogSumExp].data && query < queries; ++query) {
      const_cast<float*>(of[kLogSumExp].data)[query * of[kLogSumExp].row_stride] =
          block.largest[query] + std::log(block.sum[query]);
    }
    for (int64_t query = 0; nan_rows_give_zeros_ && query < queries; ++query) {
      if (std::isnan(block.sum[query])) WeighByZero(of, results + query);
    }
    routines_.transpose(results, width_, value_size_, queries, const_cast<float*>(of[kOut].data),
                        of[kOut].row_stride);
  }

  const Routines& routines_;
  const int64_t width_;
  float scale_;
  float least_sum_;
  bool nan_rows_give_zeros_;
  Views views_;
  std::array<int, kNumOperands> slots_;
  Shape batch_;
  int64_t queries_;
  int64_t keys_;
  int64_t depth_;
  int64_t value_size_;
  int64_t panels_;
  int64_t units_;
  int workers_;
};

}  // namespace

bool CanAttend(const Op& op) {
  const Attention attention = frontend::AttentionOf(op);
  const auto is_f32 = [](Value value) { return !value || value.dtype() == DType::kF32; };
  if (!HasRoutines() || !is_f32(op.result()) || !is_f32(attention.bias) ||
      !is_f32(attention.fill) || attention.dropout != 0 || op.result().is_empty()) {
    return false;
  }
  const Sizes key = attention.SizesOf(Attention::kKey);
  const Sizes value = attention.SizesOf(Attention::kValue);
  if (key.size() > 2) {
    // `SplitHeads` makes one cut for both.
    const Size heads = attention.SizesOf(Attention::kQuery).end()[-3];
    const auto needs_cut = [&](const Size& own) { return !Same(own, 1) && !Same(own, heads); };
    if (needs_cut(key.end()[-3]) && needs_cut(value.end()[-3]) &&
        !Same(key.end()[-3], value.end()[-3])) {
      return false;
    }
  }
  SymbolicView out = DenseView(op.result().sizes());
  if (!attention.out_axes.empty()) out = Transposed(out, InversePermutation(attention.out_axes));
  return std::abs(attention.scale) <= std::numeric_limits<float>::max() &&
         NumElements(key.hints()) > 0 && KnownAtMost(key.back(), kMaxHeadSize) &&
         KnownAtMost(value.back(), kMaxHeadSize) &&
         (Same(out.strides.back(), 1) || Same(value.back(), 1));
}

hlir::BuiltKernel BuildAttention(const Op& op, const Routines& routines, int threads) {
  Require(CanAttend(op), "takes only f32 heads of at most ", kMaxHeadSize,
          " elements, which stay the last axis");
  hlir::BuiltKernel built;
  built.kernel = std::make_shared<AttentionKernel>(op, routines, threads, built);
  return built;
}

}  // namespace frit::cpu::packed
