// Attention on one panel of queries at a time, with a running softmax over blocks of keys.
//
// The queries lie along the vectors. So keys and values are read in place, the softmax needs no
// sum across lanes, and a block of its weights is already a panel of the second product.

#include "frit/backends/cpu/packed/attention.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "frit/backends/cpu/packed/weights.h"
#include "frit/backends/gemm/attention.h"
#include "frit/ir/error.h"
#include "frit/ir/process/interruption.h"

namespace frit::cpu::packed {
namespace {

using gemm::View;

constexpr int64_t kMaxHeadSize = 256;
// Keys are skipped in chunks. A block's scores stay in the L1 cache.
constexpr int64_t kChunkKeys = 16;
constexpr int64_t kBlockKeys = 6 * kChunkKeys;
constexpr int64_t kWorkPerWorker = 1 << 16;

// With factors, masks and the scale within `kModerate`, a masked score stays far below any score
// over `kLiveScore`, so its weight is exactly 0.
constexpr float kModerate = 1e8f;
constexpr float kMasked = -1e30f;
constexpr float kLiveScore = -1e29f;

enum Operand : uint8_t { kQuery, kKey, kValue, kFill, kBias, kOut, kNumOperands };

// Each has the batch axes and then its two own. An absent mask has strides of 0.
std::array<View, kNumOperands> ViewsOf(const Op& op, const gemm::Attention& attention) {
  std::array<View, kNumOperands> views;
  for (int index : {kQuery, kKey, kValue}) {
    const gemm::Gemm::Factor& factor = attention.factors[index];
    views[index] = factor.view.value_or(gemm::DenseView(factor.value.shape()));
  }
  Shape scores = views[kKey].shape;
  scores.back() = views[kQuery].shape.end()[-2];
  for (const auto& [index, mask] : {std::pair(kFill, attention.fill), {kBias, attention.bias}}) {
    views[index] = Broadcast(mask ? gemm::DenseView(mask.shape()) : View(), scores);
  }
  if (attention.is_causal) {
    views[kFill].offset = scores.end()[-2] - 1;
    views[kFill].strides.end()[-2] = -1;
    views[kFill].strides.back() = 1;
  }
  views[kOut] = gemm::DenseView(op.result().shape());
  if (!attention.out_axes.empty()) {
    views[kOut] = Transposed(views[kOut], InversePermutation(attention.out_axes));
  }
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
void StackSharingHeads(std::array<View, kNumOperands>& views) {
  const int64_t heads = std::ssize(views[kQuery].shape) - 3;
  if (heads < 0 || views[kQuery].shape[heads + 1] != 1 || views[kKey].strides[heads] != 0 ||
      views[kValue].strides[heads] != 0) {
    return;
  }
  for (int index : {kQuery, kFill, kBias, kOut}) {
    const int64_t queries = heads + (index == kFill || index == kBias ? 2 : 1);
    std::swap(views[index].shape[heads], views[index].shape[queries]);
    std::swap(views[index].strides[heads], views[index].strides[queries]);
  }
}

class AttentionKernel : public runtime::Kernel {
 public:
  AttentionKernel(const Op& op, const Routines& routines, int threads, hlir::BuiltKernel& built)
      : routines_(routines), width_(routines.panel_width) {
    const gemm::Attention attention = gemm::AttentionOf(op);
    scale_ = static_cast<float>(attention.scale);
    nan_rows_give_zeros_ = attention.nan_rows_give_zeros;
    least_sum_ = attention.masked_rows_give_zeros || nan_rows_give_zeros_ ? 1 : 0;
    views_ = ViewsOf(op, attention);
    if (attention.is_causal) built.constants = {CausalMask(views_[kFill])};
    StackSharingHeads(views_);
    const auto& [query, key, value] = attention.factors;
    const Value operands[] = {query.value, key.value, value.value, attention.fill, attention.bias};
    for (int index = 0; index < kOut; ++index) {
      slots_[index] = operands[index] ? static_cast<int>(built.reads.size()) : -1;
      if (operands[index]) built.reads.push_back(operands[index]);
    }
    if (attention.is_causal) slots_[kFill] = static_cast<int>(built.reads.size());
    slots_[kOut] = static_cast<int>(built.reads.size() + built.constants.size());
    built.writes = {op.result()};

    const Shape& shape = views_[kQuery].shape;
    batch_.assign(shape.begin(), shape.end() - 2);
    queries_ = shape.end()[-2];
    depth_ = shape.back();
    keys_ = views_[kKey].shape.end()[-2];
    value_size_ = views_[kValue].shape.back();
    panels_ = CeilDiv(queries_, width_);
    units_ = NumElements(batch_) * panels_;
    const double work = 1.0 * units_ * keys_ * (depth_ + value_size_) * routines.lanes;
    workers_ = static_cast<int>(
        std::clamp<double>(work / kWorkPerWorker, 1, std::min<double>(threads, units_)));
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
  using Matrices = std::array<Matrix, kNumOperands>;

  int64_t worker_floats() const { return (depth_ + kBlockKeys + value_size_ + 2) * width_; }

  Matrices MatricesOf(int64_t matrix, int64_t first_query, std::byte* const* buffers) const {
    Matrices matrices;
    for (int index = 0; index < kNumOperands; ++index) {
      if (slots_[index] < 0) continue;
      const Ints& strides = views_[index].strides;
      int64_t offset = views_[index].offset;
      int64_t rest = matrix;
      for (size_t axis = batch_.size(); axis-- > 0; rest /= batch_[axis]) {
        offset += rest % batch_[axis] * strides[axis];
      }
      if (index == kQuery || index == kOut) offset += first_query * strides.end()[-2];
      if (index == kFill || index == kBias) offset += first_query * strides.back();
      matrices[index] = {reinterpret_cast<const float*>(buffers[slots_[index]]) + offset,
                         strides.end()[-2], strides.back()};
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
                                 std::min(kChunkKeys, keys_ - first_key), columns, low, high);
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
    for (int64_t start = 0, end = 0; end < keys_; start = end) {
      while (end < std::min(start + kBlockKeys, keys_) &&
             !(may_skip && IsMasked(of, end, block.queries))) {
        end = std::min(end + kChunkKeys, keys_);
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

  // That is NaN where a value is not finite.
  void WeighByZero(const Matrix& values, float* result) const {
    for (int64_t column = 0; column < value_size_; ++column, result += width_) {
      *result = 0;
      for (int64_t key = 0; key < keys_; ++key) {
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
    routines_.finish_softmax(block, value_size_, least_sum_);
    for (int64_t query = 0; nan_rows_give_zeros_ && query < queries; ++query) {
      if (std::isnan(block.sum[query])) WeighByZero(of[kValue], results + query);
    }
    routines_.transpose(results, width_, value_size_, queries, const_cast<float*>(of[kOut].data),
                        of[kOut].row_stride);
  }

  const Routines& routines_;
  const int64_t width_;
  float scale_;
  float least_sum_;
  bool nan_rows_give_zeros_;
  std::array<View, kNumOperands> views_;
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
  const gemm::Attention attention = gemm::AttentionOf(op);
  const std::array<View, kNumOperands> views = ViewsOf(op, attention);
  const auto fits = [](const View& view) {
    return NumElements(view.shape) > 0 && view.shape.back() <= kMaxHeadSize;
  };
  return HasRoutines() && op.result().dtype() == DType::kF32 &&
         std::abs(attention.scale) <= std::numeric_limits<float>::max() && fits(views[kKey]) &&
         fits(views[kOut]) && (views[kOut].strides.back() == 1 || views[kOut].shape.back() == 1);
}

hlir::BuiltKernel BuildAttention(const Op& op, const Routines& routines, int threads) {
  Require(CanAttend(op), "takes only f32 heads of at most ", kMaxHeadSize,
          " elements, which stay the last axis");
  hlir::BuiltKernel built;
  built.kernel = std::make_shared<AttentionKernel>(op, routines, threads, built);
  return built;
}

}  // namespace frit::cpu::packed
