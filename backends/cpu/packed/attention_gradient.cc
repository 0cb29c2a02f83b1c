// Attention's backward pass, on one block of queries at a time.
//
// A block's scores are computed again for all of its keys, so its memory is linear in their number,
// and its softmax owes nothing to the forward pass's rounding. The keys lie along the vectors.

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>

#include "frit/backends/cpu/packed/attention.h"
#include "frit/backends/cpu/packed/attention_layout.h"
#include "frit/backends/cpu/packed/pack_panel.h"
#include "frit/backends/cpu/packed/partition.h"
#include "frit/frontend/attention/attention.h"
#include "frit/ir/error.h"
#include "frit/ir/process/interruption.h"

namespace frit::cpu::packed {
namespace {

using enum AttentionLayout::Operand;
using Matrix = Strided<const float>;
using Matrices = AttentionLayout::Matrices;

// A block is the depth of two of the five products. A small one wastes less on a causal diagonal.
constexpr int64_t kBlockQueries = 16 * kTileRows;
constexpr int64_t kLeastBlocks = 4;
// With few heads, a head's blocks are dealt into parts, each with its own sums for the keys and the
// values. Their number sets the order of those sums, so it does not depend on the threads.
constexpr int64_t kWantedUnits = 32;
constexpr int64_t kMostParts = 8;
constexpr int64_t kLeastBlocksInAPart = 4;

Matrix Transposed(Matrix x) { return {x.data, x.column_stride, x.row_stride}; }
Matrix FromColumn(Matrix x, int64_t column) { return Transposed(FromRow(Transposed(x), column)); }
Strided<float> Writable(Matrix x) {
  return {const_cast<float*>(x.data), x.row_stride, x.column_stride};
}
const std::byte* Bytes(const float* floats) { return reinterpret_cast<const std::byte*>(floats); }

class GradientKernel : public runtime::Kernel {
 public:
  GradientKernel(AttentionLayout layout, const Routines& routines, int threads)
      : routines_(routines),
        width_(routines.panel_width),
        layout_(std::move(layout)),
        padded_keys_(RoundUp(layout_.keys, width_)),
        padded_depth_(RoundUp(layout_.depth, width_)),
        // An odd number of cache lines keeps the rows out of each other's cache sets.
        strip_stride_(padded_keys_ | 16),
        heads_(layout_.matrices / layout_.sharers) {
    blocks_ = std::max(CeilDiv(layout_.queries, kBlockQueries),
                       layout_.is_causal ? std::min(kLeastBlocks, layout_.queries / 32) : 1);
    block_queries_ = CeilDiv(layout_.queries, blocks_);
    parts_ = static_cast<int64_t>(std::bit_floor<uint64_t>(std::clamp<int64_t>(
        std::min(CeilDiv(kWantedUnits, heads_), layout_.sharers * blocks_ / kLeastBlocksInAPart), 1,
        kMostParts)));
    const double work = 1.0 * layout_.matrices * layout_.queries * layout_.keys * layout_.depth;
    workers_ = static_cast<int>(std::min<int64_t>(WorkersFor(5 * work, threads), heads_ * parts_));
    heads_at_once_ = CeilDiv(workers_, parts_);
  }

  int64_t scratch_bytes() const override {
    return (heads_at_once_ * head_floats() + workers_ * worker_floats()) * 4;
  }

  void Run(const runtime::Launch& launch) const override {
    auto* const scratch = reinterpret_cast<float*>(launch.scratch);
    const auto share_out = [&](int64_t units, const auto& run) {
      std::atomic<int64_t> next = workers_;
      launch.pool.ParallelFor(workers_, [&](int worker) {
        for (int64_t unit = worker; unit < units && !IsInterrupted(); unit = next++)
          run(unit, worker);
      });
    };
    const auto head_at = [&](int64_t number, int64_t place) {
      return Head{number, launch.buffers, scratch + place * head_floats()};
    };
    const auto own = [&](int worker) {
      return scratch + heads_at_once_ * head_floats() + worker * worker_floats();
    };
    if (parts_ == 1) {
      return share_out(heads_, [&](int64_t number, int worker) {
        const Head head = head_at(number, worker);
        Pack(head, 0, 1);
        RunPart(head, 0, own(worker));
        Finish(head, 0, 1);
      });
    }
    for (int64_t first = 0; first < heads_; first += heads_at_once_) {
      const auto in_parts = [&](const auto& run) {
        share_out(std::min(heads_at_once_, heads_ - first) * parts_, [&](int64_t unit, int worker) {
          run(head_at(first + unit / parts_, unit / parts_), unit % parts_, worker);
        });
      };
      in_parts([&](const Head& head, int64_t part, int) { Pack(head, part, parts_); });
      in_parts(
          [&](const Head& head, int64_t part, int worker) { RunPart(head, part, own(worker)); });
      in_parts([&](const Head& head, int64_t part, int) { Finish(head, part, parts_); });
    }
  }

 private:
  // One head of the keys and the values. Its memory has the transposes of both as panels, the keys
  // themselves as panels, and for each part the transposes of both gradients as panels.
  struct Head {
    int64_t number;
    std::byte* const* buffers;
    float* memory;
  };

  // A worker's memory, for one block.
  struct Block {
    int64_t first_query;
    int64_t queries;
    // These two strips have a row for each query and a column for each key.
    float* scores;
    float* gradients;
    // Dense copies.
    float* query_rows;
    float* grad_rows;
    float* sums;
  };

  struct KeyRange {
    int64_t first;
    int64_t end;
  };

  int64_t pair_floats() const { return padded_keys_ * (layout_.depth + layout_.value_size); }
  int64_t head_floats() const {
    return (1 + parts_) * pair_floats() + padded_keys_ * padded_depth_;
  }
  int64_t worker_floats() const {
    return RoundUp(
        block_queries_ * (2 * strip_stride_ + padded_depth_ + layout_.depth + layout_.value_size),
        16);
  }

  // The panel of `role`'s transpose that starts at `key`.
  float* PanelIn(float* pair, int role, int64_t key) const {
    return pair + key * (layout_.depth + layout_.value_size) +
           (role == kValue ? layout_.depth * width_ : 0);
  }
  int64_t SizeOf(int role) const { return role == kKey ? layout_.depth : layout_.value_size; }
  float* SumsOf(const Head& head, int64_t part) const {
    return head.memory + (1 + part) * pair_floats();
  }
  float* KeyRows(const Head& head, int64_t key, int64_t column) const {
    return SumsOf(head, parts_) + column * padded_keys_ + key * width_;
  }
  Matrices MatricesOf(const Head& head, int64_t sharer = 0, int64_t first_query = 0) const {
    return layout_.MatricesOf(head.number * layout_.sharers + sharer, first_query, head.buffers);
  }
  KeyRange ShareOfKeys(int64_t share, int64_t shares) const {
    const int64_t panels = padded_keys_ / width_;
    return {panels * share / shares * width_, panels * (share + 1) / shares * width_};
  }

  void Copy(Matrix from, int64_t rows, int64_t columns, int64_t width, float* to) const {
    PackPanel({Bytes(from.data), 4, from.row_stride, from.column_stride}, rows, columns, width,
              reinterpret_cast<std::byte*>(to), routines_);
  }

  void Pack(const Head& head, int64_t share, int64_t shares) const {
    const Matrices of = MatricesOf(head);
    const auto [first, end] = ShareOfKeys(share, shares);
    for (int64_t key = first; key < std::min(end, of.keys); key += width_) {
      const int64_t count = std::min(width_, of.keys - key);
      for (const auto role : {kKey, kValue}) {
        Copy(Transposed(FromRow(of[role], key)), SizeOf(role), count, width_,
             PanelIn(head.memory, role, key));
      }
      for (int64_t column = 0; column < layout_.depth; column += width_) {
        Copy(FromColumn(FromRow(of[kKey], key), column), count,
             std::min(width_, layout_.depth - column), width_, KeyRows(head, key, column));
      }
    }
  }

  void Finish(const Head& head, int64_t share, int64_t shares) const {
    const Matrices of = MatricesOf(head);
    const auto [first, end] = ShareOfKeys(share, shares);
    for (int64_t key = first; key < end; key += width_) {
      float* const total = PanelIn(SumsOf(head, 0), kKey, key);
      const int64_t count = (layout_.depth + layout_.value_size) * width_;
      for (int64_t part = 1; part < parts_; ++part)
        std::transform(total, total + count, total + part * pair_floats(), total, std::plus());
      for (const auto& [role, result] : {std::pair(kKey, kOfKey), {kValue, kOfValue}}) {
        const Strided<float> to = Writable(FromRow(of[result], key));
        routines_.transpose(PanelIn(SumsOf(head, 0), role, key), width_, SizeOf(role),
                            std::min(width_, layout_.keys - key), to.data, to.row_stride);
      }
    }
  }

  bool IsModerate(Matrix x, int64_t rows, int64_t columns) const {
    return rows == 0 || routines_.is_within(x, rows, columns, -kModerate, kModerate);
  }

  void RunPart(const Head& head, int64_t part, float* memory) const {
    std::fill_n(SumsOf(head, part), pair_floats(), 0.f);
    const Matrices shared = MatricesOf(head);
    // A weight of 0 turns an infinity into NaN, so only moderate operands allow skipping.
    const bool may_skip = (layout_.is_causal || shared[kBias].data) &&
                          std::abs(layout_.scale) <= kModerate &&
                          IsModerate(shared[kKey], shared.keys, layout_.depth) &&
                          IsModerate(shared[kValue], shared.keys, layout_.value_size);
    Block block{.scores = memory, .gradients = memory + block_queries_ * strip_stride_};
    block.sums = block.gradients + block_queries_ * strip_stride_;
    block.query_rows = block.sums + block_queries_ * padded_depth_;
    block.grad_rows = block.query_rows + block_queries_ * layout_.depth;
    for (int64_t item = 0; item < layout_.sharers * blocks_ && !IsInterrupted(); ++item) {
      // Dealt back and forth, so that the parts are equal under a causal mask.
      const int64_t turn = item % (2 * parts_);
      if (std::min(turn, 2 * parts_ - 1 - turn) != part) continue;
      block.first_query = layout_.queries * (item % blocks_) / blocks_;
      block.queries = layout_.queries * (item % blocks_ + 1) / blocks_ - block.first_query;
      const Matrices of = MatricesOf(head, item / blocks_, block.first_query);
      Copy(of[kQuery], block.queries, layout_.depth, layout_.depth, block.query_rows);
      Copy(of[kOut], block.queries, layout_.value_size, layout_.value_size, block.grad_rows);
      KeyRange range = may_skip ? UnmaskedKeys(of, block) : KeyRange{0, of.keys};
      // A query that is masked everywhere may still weigh its keys, as a finite mask makes it do.
      if (!Weigh(head, of, block, range) && range.end - range.first < of.keys)
        Weigh(head, of, block, range = {0, of.keys});
      AddToSums(SumsOf(head, part), block, range);
      WriteQueries(head, of, block, range);
    }
  }

  // Leaves out the panels at either end that are masked for every query of the block.
  KeyRange UnmaskedKeys(const Matrices& of, const Block& block) const {
    KeyRange range{0, of.keys};
    if (!IsModerate({block.query_rows, 0, 1}, 1, block.queries * layout_.depth) ||
        !IsModerate({block.grad_rows, 0, 1}, 1, block.queries * layout_.value_size)) {
      return range;
    }
    const auto is_masked = [&](int64_t key) {
      const bool is_future = layout_.is_causal && key >= block.first_query + block.queries;
      if (of[kBias].data == nullptr) return is_future;
      return routines_.is_within(Transposed(FromRow(of[kBias], key)), block.queries,
                                 std::min(width_, of.keys - key), -INFINITY,
                                 is_future ? kModerate : kMasked);
    };
    while (range.end > 0 && is_masked(RoundUp(range.end, width_) - width_))
      range.end = RoundUp(range.end, width_) - width_;
    while (range.first < range.end && is_masked(range.first)) range.first += width_;
    return range;
  }

  // Fills the strips. Returns whether every query has a score that no mask hides.
  bool Weigh(const Head& head, const Matrices& of, const Block& block, KeyRange range) const {
    for (const auto role : {kKey, kValue}) {
      float* const strip = role == kKey ? block.scores : block.gradients;
      for (int64_t key = range.first; key < range.end; key += width_) {
        const Epilogue epilogue{.out = {strip + key, strip_stride_, 1}};
        routines_.multiply(
            {.x = {role == kKey ? block.query_rows : block.grad_rows, SizeOf(role), 1},
             .panel = Bytes(PanelIn(head.memory, role, key)),
             .rows = block.queries,
             .columns = std::min(width_, RoundUp(range.end - key, routines_.lanes)),
             .depth = SizeOf(role),
             .sums = block.sums,
             .next_panel = Bytes(PanelIn(head.memory, role, key + width_)),
             .epilogue = &epilogue});
      }
    }
    bool are_live = true;
    for (int64_t query = 0; query < block.queries; ++query) {
      const int64_t seen = layout_.is_causal ? block.first_query + query + 1 : range.end;
      const float largest = routines_.differentiate_softmax(
          {.scores = block.scores + query * strip_stride_ + range.first,
           .gradients = block.gradients + query * strip_stride_ + range.first,
           .first_key = range.first,
           .keys = range.end - range.first,
           .visible_keys = std::min(seen, range.end) - range.first,
           .scale = layout_.scale,
           .bias = FromRow(Transposed(FromRow(of[kBias], range.first)), query),
           .least_sum = layout_.least_sum,
           .dropout = layout_.dropout,
           .dropout_word = layout_.DropoutWord(of, query)});
      are_live &= largest >= kLiveScore;
    }
    return are_live;
  }

  void AddToSums(float* sums, const Block& block, KeyRange range) const {
    for (const auto role : {kKey, kValue}) {
      const float* const strip = role == kKey ? block.gradients : block.scores;
      for (int64_t key = range.first; key < range.end; key += width_) {
        routines_.multiply(
            {.x = {role == kKey ? block.query_rows : block.grad_rows, 1, SizeOf(role)},
             .panel = Bytes(strip + key),
             .panel_stride = strip_stride_,
             .rows = SizeOf(role),
             .columns = std::min(width_, RoundUp(range.end - key, routines_.lanes)),
             .depth = block.queries,
             .sums = PanelIn(sums, role, key),
             .accumulate = true,
             .next_source = {Bytes(strip + key + width_), block.queries, strip_stride_ * 4,
                             width_ * 4}});
      }
    }
  }

  void WriteQueries(const Head& head, const Matrices& of, const Block& block,
                    KeyRange range) const {
    for (int64_t query = 0; range.first >= range.end && query < block.queries; ++query)
      std::fill_n(Writable(FromRow(of[kOfQuery], query)).data, layout_.depth, 0.f);
    for (int64_t key = range.first; key < range.end; key += routines_.depth_block) {
      const int64_t count = std::min(routines_.depth_block, range.end - key);
      for (int64_t column = 0; column < layout_.depth; column += width_) {
        const Epilogue epilogue{.out = Writable(FromColumn(of[kOfQuery], column))};
        routines_.multiply({.x = {block.gradients + key, strip_stride_, 1},
                            .panel = Bytes(KeyRows(head, key, column)),
                            .rows = block.queries,
                            .columns = std::min(width_, layout_.depth - column),
                            .depth = count,
                            .sums = block.sums + column * block.queries,
                            .accumulate = key > range.first,
                            .epilogue = key + count == range.end ? &epilogue : nullptr});
      }
    }
  }

  const Routines& routines_;
  const int64_t width_;
  const AttentionLayout layout_;
  const int64_t padded_keys_;
  const int64_t padded_depth_;
  const int64_t strip_stride_;
  const int64_t heads_;
  int64_t blocks_;
  int64_t block_queries_;
  int64_t parts_;
  int64_t heads_at_once_;
  int workers_;
};

}  // namespace

bool CanDifferentiateAttention(const Op& op) {
  using frontend::Attention;
  const Attention attention = frontend::AttentionOf(op);
  const Sizes key = attention.SizesOf(Attention::kKey);
  const Sizes value = attention.SizesOf(Attention::kValue);
  const Ints& axes = attention.out_axes;
  return CanAttend(op) && !attention.HasNarrowKeys() && !frontend::UsesGradientOfScores(op) &&
         NumElements(value.hints()) > 0 &&
         (key.size() == 2 || Same(key.end()[-3], value.end()[-3])) &&
         (axes.empty() || axes.back() + 1 == std::ssize(axes));
}

hlir::BuiltKernel BuildAttentionGradient(const Op& op, const Routines& routines, int threads) {
  Require(
      CanDifferentiateAttention(op),
      "takes only small f32 heads that stay the last axis, and gives no gradient of the scores");
  hlir::BuiltKernel built;
  built.kernel = std::make_shared<GradientKernel>(AttentionLayout(op, built), routines, threads);
  return built;
}

}  // namespace frit::cpu::packed
