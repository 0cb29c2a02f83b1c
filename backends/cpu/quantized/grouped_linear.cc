#include <algorithm>
#include <memory>
#include <vector>

#include "frit/backends/cpu/packed/product.h"
#include "frit/backends/cpu/quantized/kernels.h"
#include "frit/backends/cpu/quantized/ops.h"
#include "frit/backends/cpu/quantized/strips.h"
#include "frit/ir/error.h"
#include "frit/runtime/machine.h"

namespace frit::cpu::quantized {
namespace {

using packed::kTileRows;

// The members' panels are shared out as those of one matrix. Each worker rounds the rows that it
// multiplies, so that the threads meet only once and the records stay in its own cache.
class GroupedLinearKernel : public runtime::Kernel {
 public:
  GroupedLinearKernel(const Op& op, const Routines& routines, const hlir::BuildOptions& options,
                      hlir::BuiltKernel& built)
      : routines_(routines), width_(routines.floats->panel_width) {
    const GroupedLinear linear = GroupedLinearOf(op);
    const frontend::Groups& format = linear.members[0].weight;
    rounding_ = {.depth = linear.x.size(1),
                 .bits = static_cast<int>(format.bits),
                 .is_rotated = format.is_rotated};
    rounds_x_ = linear.rounds_x;
    alpha_ = static_cast<float>(linear.alpha);
    activation_ = linear.activation;
    const int64_t rows = linear.x.size(0);
    built.reads = {linear.x};
    built.writes = op.results();
    int64_t panels = 0;
    for (const auto& [weight, factors, bias, residual] : linear.members) {
      const int64_t columns = weight.codes.size(0);
      const auto addend = [&](Value value) {
        return value ? Addend{packed::AddRead(value, built),
                              BroadcastStrides(value.shape(), {rows, columns})}
                     : Addend();
      };
      members_.push_back({PackedGroups(weight, options, built.constants),
                          packed::AddRead(factors, built), addend(bias), addend(residual), panels,
                          panels + CeilDiv(columns, width_)});
      panels = members_.back().end_panel;
    }
    first_constant_ = std::ssize(built.reads);
    first_result_ = first_constant_ + std::ssize(built.constants);

    const int64_t row_bytes =
        rounds_x_ ? rounding_.depth / frontend::kBlockSize * routines.record_bytes[format.bits == 8]
                  : rounding_.depth * 4;
    // A block of rows stays in the L2 cache, unless so few would not repay expanding each panel.
    constexpr int64_t kLeastTiles = 12;
    constexpr int64_t kEnoughTiles = 48;
    const int64_t tiles = std::clamp(options.machine->caches.l2 / 2 / (kTileRows * row_bytes),
                                     kLeastTiles, kEnoughTiles);
    const double work = 1.0 * rows * panels * width_ * rounding_.depth;
    partition_ = packed::Partition(1, rows, panels, tiles * kTileRows,
                                   packed::WorkersFor(work, options.pool->num_threads()));
    const int64_t block_rows = RoundUp(partition_.max_rows(), kTileRows);
    sums_bytes_ = block_rows * width_ * 4;
    worker_bytes_ =
        RoundUp(kPanelScratchBytes + sums_bytes_ + (rounds_x_ ? block_rows * row_bytes : 0), 256);
  }

  int64_t scratch_bytes() const override { return partition_.workers() * worker_bytes_; }

  void Run(const runtime::Launch& launch) const override {
    const int64_t panels = members_.back().end_panel;
    // Each span rounds its rows again.
    constexpr int64_t kLeastPanels = 16;
    partition_.Run(launch.pool, kLeastPanels, panels,
                   [&](int worker, const packed::Partition::Span& span) {
                     RunSpan(span, launch.buffers, launch.scratch + worker * worker_bytes_);
                   });
  }

 private:
  struct Addend {
    int slot = -1;
    Ints strides;
  };
  struct Member {
    PackedGroups weight;
    int factors_slot;
    Addend bias;
    Addend residual;
    int64_t first_panel;
    int64_t end_panel;
  };

  void RunSpan(const packed::Partition::Span& span, std::byte* const* buffers,
               std::byte* scratch) const {
    const auto floats = [&](int64_t slot) {
      return slot < 0 ? nullptr : reinterpret_cast<float*>(buffers[slot]);
    };
    const auto rows_of = [&](const Addend& addend) -> packed::Strided<const float> {
      if (addend.slot < 0) return {};
      return {floats(addend.slot) + span.first_row * addend.strides[0], addend.strides[0],
              addend.strides[1]};
    };
    const float* x = floats(0) + span.first_row * rounding_.depth;
    RowsToRound rounded = rounding_;
    for (const Member& member : members_) {
      const int64_t first = std::max(span.first_panel, member.first_panel);
      const int64_t end = std::min(span.end_panel, member.end_panel);
      if (first >= end) continue;
      if (rounds_x_ && (rounded.x == nullptr || rounded.factors != floats(member.factors_slot))) {
        rounded.x = x;
        rounded.factors = floats(member.factors_slot);
        rounded.rows = span.rows;
        rounded.records = scratch + kPanelScratchBytes + sums_bytes_;
        routines_.round_rows(rounded);
      }
      const int64_t index = &member - members_.data();
      const int64_t columns = member.weight.sizes().columns;
      routines_.multiply_groups(
          {.weight = member.weight.In(buffers + first_constant_),
           .records = rounded.records,
           .x = rounds_x_ ? nullptr : x,
           .rows = span.rows,
           .first_panel = first - member.first_panel,
           .end_panel = end - member.first_panel,
           .epilogue = {.alpha = alpha_,
                        .bias = rows_of(member.bias),
                        .residual = rows_of(member.residual),
                        .activation = index == 0 ? activation_ : gemm::Activation(),
                        .out = {floats(first_result_ + index) + span.first_row * columns, columns,
                                1}},
           .scratch = scratch});
    }
  }

  const Routines& routines_;
  const int64_t width_;
  std::vector<Member> members_;
  // With no rows.
  RowsToRound rounding_;
  bool rounds_x_;
  float alpha_;
  gemm::Activation activation_;
  int64_t first_constant_;
  int64_t first_result_;
  packed::Partition partition_;
  int64_t sums_bytes_;
  int64_t worker_bytes_;
};

}  // namespace

bool CanRunGroupedLinear(const Op& op) {
  const GroupedLinear linear = GroupedLinearOf(op);
  const frontend::Groups& format = linear.members[0].weight;
  return packed::HasRoutines() && !linear.x.is_empty() &&
         (linear.rounds_x ? format.size % frontend::kBlockSize == 0 : !format.is_rotated) &&
         std::ranges::all_of(linear.members, PackedGroups::CanPack, &GroupedLinear::Member::weight);
}

hlir::BuiltKernel BuildGroupedLinear(const Op& op, const Routines& routines,
                                     const hlir::BuildOptions& options) {
  Require(CanRunGroupedLinear(op), "takes only constant weights, whose groups are whole lines");
  hlir::BuiltKernel built;
  built.kernel = std::make_shared<GroupedLinearKernel>(op, routines, options, built);
  return built;
}

}  // namespace frit::cpu::quantized
