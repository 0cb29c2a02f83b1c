// Attention on one panel of queries at a time, with a running softmax over blocks of keys.
//
// The queries lie along the vectors. So keys and values are read in place, the softmax needs no
// sum across lanes, and a block of its weights is already a panel of the second product.

#include "frit/backends/cpu/packed/attention.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <memory>
#include <optional>
#include <tuple>

#include "frit/backends/cpu/packed/few_queries.h"
#include "frit/backends/cpu/packed/pack_panel.h"
#include "frit/backends/cpu/packed/partition.h"
#include "frit/frontend/attention/attention.h"
#include "frit/ir/error.h"
#include "frit/ir/process/interruption.h"

namespace frit::cpu::packed {
namespace {

using frontend::Attention;
using enum AttentionLayout::Operand;

constexpr int64_t kMaxHeadSize = 256;
// Keys are skipped in chunks. A block's scores stay in the L1 cache.
constexpr int64_t kChunkKeys = 16;
constexpr int64_t kBlockKeys = 6 * kChunkKeys;
// Rows that lie far apart share cache sets, and take a page each.
constexpr int64_t kQueriesThatRepayACopy = 256;

class AttentionKernel : public runtime::Kernel {
 public:
  AttentionKernel(AttentionLayout layout, const Routines& routines, int threads)
      : routines_(routines), width_(routines.panel_width), layout_(std::move(layout)) {
    panels_ = CeilDiv(layout_.queries, width_);
    units_ = layout_.matrices * panels_;
    copies_keys_ = layout_.has_f16_keys || layout_.queries >= kQueriesThatRepayACopy;
    const double work =
        1.0 * units_ * layout_.keys * (layout_.depth + layout_.value_size) * routines.lanes;
    workers_ = static_cast<int>(std::min<int64_t>(WorkersFor(work, threads), units_));
  }

  int64_t scratch_bytes() const override {
    return workers_ * (worker_floats() * 4 + int64_t{sizeof(Keys)});
  }

  void Run(const runtime::Launch& launch) const override {
    auto* const last_keys = reinterpret_cast<Keys*>(launch.scratch);
    auto* const floats = reinterpret_cast<float*>(last_keys + workers_);
    std::uninitialized_fill_n(last_keys, workers_, Keys());
    // Masks make the units unequal, so they go one at a time.
    launch.pool.ShareOut(workers_, units_, 1, [&](int worker, int64_t first, int64_t end) {
      for (int64_t unit = first; unit < end && !IsInterrupted(); ++unit)
        RunUnit(unit, launch.buffers, floats + worker * worker_floats(), last_keys[worker]);
    });
  }

 private:
  using Matrix = Strided<const float>;
  using Matrices = AttentionLayout::Matrices;
  using Operand = AttentionLayout::Operand;

  // What a worker knows of the keys and the values of its last unit.
  struct alignas(64) Keys {
    std::tuple<const float*, const float*, int64_t> source;
    // Unknown until a mask hides some. If not, a weight of 0 would turn them into NaN.
    std::optional<bool> are_moderate;
  };

  int64_t panel_floats() const {
    return (layout_.depth + kBlockKeys + layout_.value_size + 3) * width_;
  }
  int64_t worker_floats() const {
    const int64_t copied = copies_keys_ ? layout_.keys * (layout_.depth + layout_.value_size) : 0;
    return panel_floats() + RoundUp(copied, 16);
  }

  // Makes any dense f32 copy, unless the worker's last unit has left it there.
  void TakeKeys(Matrices& of, Keys& last, float* to) const {
    const Keys wanted{{of[kKey].data, of[kValue].data, of.keys}};
    const bool is_new = last.source != wanted.source;
    if (is_new) last = wanted;
    if (!copies_keys_) return;
    for (const auto& [operand, columns] :
         {std::pair(kKey, layout_.depth), {kValue, layout_.value_size}}) {
      const auto [data, row_stride, column_stride] = of[operand];
      if (is_new && layout_.has_f16_keys) {
        routines_.widen_f16({reinterpret_cast<const uint16_t*>(data), row_stride, column_stride},
                            of.keys, columns, to);
      } else if (is_new) {
        PackPanel({reinterpret_cast<const std::byte*>(data), 4, row_stride, column_stride}, of.keys,
                  columns, columns, reinterpret_cast<std::byte*>(to), routines_);
      }
      of.of[operand] = {to, columns, 1};
      to += of.keys * columns;
    }
  }

  // Whether a chunk of keys is masked for every query, and can be skipped.
  bool IsMasked(const Matrices& of, Keys& keys, int64_t first_key, int64_t queries) const {
    const auto within = [&](Operand mask, float high) {
      if (mask == kFill && layout_.is_causal)
        return high > 0 || first_key >= of.first_query + queries;
      return routines_.is_within(FromRow(of[mask], first_key),
                                 std::min(kChunkKeys, of.keys - first_key), queries, -INFINITY,
                                 high);
    };
    const auto masks = [&](Operand mask, Operand other) {
      return of[mask].data && within(mask, kMasked) &&
             (!of[other].data || within(other, kModerate));
    };
    if (!masks(kFill, kBias) && !masks(kBias, kFill)) return false;
    if (!keys.are_moderate) {
      keys.are_moderate =
          routines_.is_within(of[kKey], of.keys, layout_.depth, -kModerate, kModerate) &&
          routines_.is_within(of[kValue], of.keys, layout_.value_size, -kModerate, kModerate);
    }
    return *keys.are_moderate;
  }

  // Returns whether it skipped any key.
  bool Accumulate(const Matrices& of, Keys& keys, const float* query_panel, bool may_skip,
                  SoftmaxBlock block) const {
    std::fill_n(block.largest, width_, -std::numeric_limits<float>::max());
    std::fill_n(block.sum, width_, 0.f);
    bool has_skipped = false;
    for (int64_t start = 0, end = 0; end < of.keys; start = end) {
      while (end < std::min(start + kBlockKeys, of.keys) &&
             !(may_skip && IsMasked(of, keys, end, block.queries))) {
        end = std::min(end + kChunkKeys, of.keys);
      }
      if (end == start) {
        end += kChunkKeys;
        has_skipped = true;
        continue;
      }
      block.first_key = start;
      block.keys = end - start;
      const bool is_past = layout_.is_causal && end <= of.first_query + 1;
      block.fill = is_past ? Matrix() : FromRow(of[kFill], start);
      block.bias = FromRow(of[kBias], start);
      routines_.multiply({.x = FromRow(of[kKey], start),
                          .panel = reinterpret_cast<const std::byte*>(query_panel),
                          .rows = block.keys,
                          .columns = block.queries,
                          .depth = layout_.depth,
                          .sums = block.scores});
      routines_.add_to_softmax(block);
      const Matrix values = FromRow(of[kValue], start);
      routines_.multiply({.x = {values.data, values.column_stride, values.row_stride},
                          .panel = reinterpret_cast<const std::byte*>(block.scores),
                          .rows = layout_.value_size,
                          .columns = block.queries,
                          .depth = block.keys,
                          .sums = block.results,
                          .accumulate = block.result_rows > 0});
      block.result_rows = layout_.value_size;
    }
    return has_skipped;
  }

  // The result of a query whose weights are all 0, which is NaN wherever a value is not finite.
  void WeighByZero(const Matrices& of, float* result) const {
    const Matrix& values = of[kValue];
    for (int64_t column = 0; column < layout_.value_size; ++column, result += width_) {
      *result = 0;
      for (int64_t key = 0; key < of.keys; ++key) {
        *result += 0 * values.data[key * values.row_stride + column * values.column_stride];
      }
    }
  }

  void RunUnit(int64_t unit, std::byte* const* buffers, float* scratch, Keys& keys) const {
    // The panels are nearly equal, and a causal mask's longest comes first.
    const int64_t panel = panels_ - 1 - unit % panels_;
    const int64_t vectors = CeilDiv(layout_.queries, routines_.lanes);
    const auto start_of = [&](int64_t index) {
      return std::min(layout_.queries, vectors * index / panels_ * routines_.lanes);
    };
    const int64_t queries = start_of(panel + 1) - start_of(panel);
    Matrices of = layout_.MatricesOf(unit / panels_, start_of(panel), buffers);
    TakeKeys(of, keys, scratch + panel_floats());
    float* const query_panel = scratch;
    float* const scores = query_panel + layout_.depth * width_;
    float* const results = scores + kBlockKeys * width_;
    auto* const words = reinterpret_cast<uint32_t*>(results + (layout_.value_size + 2) * width_);
    for (int64_t query = 0; layout_.dropout.threshold != 0 && query < queries; ++query)
      words[query] = layout_.DropoutWord(of, query);
    const SoftmaxBlock block{.scores = scores,
                             .queries = queries,
                             .scale = layout_.scale,
                             .largest = results + layout_.value_size * width_,
                             .sum = results + (layout_.value_size + 1) * width_,
                             .results = results,
                             .dropout = layout_.dropout,
                             .dropout_words = words};
    PackPanel({reinterpret_cast<const std::byte*>(of[kQuery].data), 4, of[kQuery].column_stride,
               of[kQuery].row_stride},
              layout_.depth, queries, width_, reinterpret_cast<std::byte*>(query_panel), routines_);

    const bool may_skip = (of[kFill].data || of[kBias].data) &&
                          std::abs(layout_.scale) <= kModerate &&
                          routines_.is_within({query_panel, width_, 1}, layout_.depth, queries,
                                              -kModerate, kModerate);
    // A query that is masked everywhere may still weigh its keys, as a finite mask makes it do.
    if (Accumulate(of, keys, query_panel, may_skip, block) &&
        !routines_.is_within({block.largest, 0, 1}, 1, queries, kLiveScore, INFINITY)) {
      Accumulate(of, keys, query_panel, /*may_skip=*/false, block);
    }
    if (of.keys == 0) std::fill_n(results, layout_.value_size * width_, 0.f);
    routines_.finish_softmax(block, layout_.value_size, layout_.least_sum);
    for (int64_t query = 0; of[kLogSumExp].data && query < queries; ++query) {
      const_cast<float*>(of[kLogSumExp].data)[query * of[kLogSumExp].row_stride] =
          block.largest[query] + std::log(block.sum[query]);
    }
    for (int64_t query = 0; layout_.nan_rows_give_zeros && query < queries; ++query) {
      if (std::isnan(block.sum[query])) WeighByZero(of, results + query);
    }
    routines_.transpose(results, width_, layout_.value_size, queries,
                        const_cast<float*>(of[kOut].data), of[kOut].row_stride);
  }

  const Routines& routines_;
  const int64_t width_;
  const AttentionLayout layout_;
  int64_t panels_;
  int64_t units_;
  int workers_;
  bool copies_keys_;
};

}  // namespace

bool CanAttend(const Op& op) {
  const Attention attention = frontend::AttentionOf(op);
  const auto is_f32 = [](Value value) { return !value || value.dtype() == DType::kF32; };
  if (!HasRoutines() || !is_f32(op.result()) || !is_f32(attention.bias) ||
      !is_f32(attention.fill) || op.result().is_empty() ||
      attention.operands[Attention::kKey].value.dtype() == DType::kBF16) {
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
  const AttentionLayout layout(op, built);
  built.kernel = HasFewQueries(layout, routines)
                     ? FewQueriesKernel(layout, routines, threads)
                     : std::make_shared<AttentionKernel>(layout, routines, threads);
  return built;
}

}  // namespace frit::cpu::packed
