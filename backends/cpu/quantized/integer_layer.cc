#include <algorithm>
#include <memory>

#include "frit/backends/cpu/constant_weights.h"
#include "frit/backends/cpu/packed/partition.h"
#include "frit/backends/cpu/quantized/integer_depthwise.h"
#include "frit/backends/cpu/quantized/integer_operands.h"
#include "frit/backends/cpu/quantized/kernels.h"
#include "frit/backends/cpu/quantized/strips.h"
#include "frit/ir/error.h"
#include "frit/runtime/machine.h"

namespace frit::cpu::quantized {
namespace {

using packed::kTileRows;

// A worker keeps unfinished sums for at most this many columns.
constexpr int64_t kMaxSpanColumns = 256;

// Blocked as `packed::Product` is: a block of patches meets each panel of a span in turn.
class IntegerProductKernel : public runtime::Kernel {
 public:
  IntegerProductKernel(const IntegerLayer& layer, Value result, const Routines& routines,
                       const hlir::BuildOptions& options, hlir::BuiltKernel& built)
      : routines_(routines),
        width_(routines.floats->panel_width),
        operands_(layer, result, built),
        strips_(layer.weight, layer.groups),
        depth_(strips_.row_bytes),
        block_depth_(RoundUp(CeilDiv(depth_, CeilDiv(depth_, routines.block_depth)), 16)) {
    built.constants = {strips_.Pack(layer.weight, /*with_sums=*/true, options)};
    const int64_t panels = CeilDiv(strips_.columns, width_);
    const bool keeps_sums = block_depth_ < depth_;
    span_panels_ = keeps_sums ? kMaxSpanColumns / width_ : panels;
    // The block and its sums take half of the L2 cache.
    const int64_t tile_bytes = kTileRows * (routines.block_stride + 4 * kMaxSpanColumns);
    const int64_t rows =
        kTileRows * std::clamp<int64_t>(options.machine->caches.l2 / 2 / tile_bytes, 8, 36);
    const double work =
        1.0 * layer.groups * std::max(operands_.rows(), kTileRows) * panels * width_ * depth_;
    partition_ = packed::Partition(layer.groups, operands_.rows(), panels, rows,
                                   packed::WorkersFor(work, options.pool->num_threads()));
    block_bytes_ = partition_.max_rows() * routines.block_stride;
    sums_bytes_ = partition_.max_rows() * (keeps_sums ? kMaxSpanColumns : width_) * 4;
    worker_bytes_ =
        RoundUp(kPanelScratchBytes + block_bytes_ + sums_bytes_ + partition_.max_rows() * 4, 256);
  }

  int64_t scratch_bytes() const override { return partition_.workers() * worker_bytes_; }

  void Run(const runtime::Launch& launch) const override {
    partition_.Run(launch.pool, span_panels_, span_panels_,
                   [&](int worker, const packed::Partition::Span& span) {
                     RunSpan(span, launch.buffers, launch.scratch + worker * worker_bytes_);
                   });
  }

 private:
  void RunSpan(const packed::Partition::Span& span, std::byte* const* buffers,
               std::byte* scratch) const {
    std::byte* const block = scratch + kPanelScratchBytes;
    auto* const sums = reinterpret_cast<int32_t*>(block + block_bytes_);
    const ByteImages images = operands_.ImagesIn(buffers);
    int32_t* const row_sums = operands_.has_weight_zero() ? sums + sums_bytes_ / 4 : nullptr;
    if (row_sums != nullptr) std::fill_n(row_sums, span.rows, 0);
    const std::byte* const weight = operands_.WeightIn(buffers);
    const auto first_strip = [&](int64_t panel) {
      return span.matrix * strips_.strips + panel * width_ / kStripColumns;
    };
    const auto lines = [&](int64_t panel, int64_t start) {
      return weight + first_strip(panel) * strips_.strip_bytes + start / 4 * kLineBytes;
    };
    for (int64_t start = 0; start < depth_; start += block_depth_) {
      const int64_t end = std::min(start + block_depth_, depth_);
      const BlockForm form =
          routines_.fill_block(images, {span.matrix, span.first_row, span.rows, start, end, block,
                                        row_sums, span.end_panel - span.first_panel});
      IntegerProduct product{.form = form,
                             .rows = span.rows,
                             .depth = end - start,
                             .strip_bytes = strips_.strip_bytes,
                             .sums = sums,
                             .accumulate = start > 0,
                             .scratch = scratch};
      for (int64_t panel = span.first_panel; panel < span.end_panel; ++panel) {
        const int64_t column = panel * width_;
        product.lines = lines(panel, start);
        product.columns = std::min(width_, strips_.columns - column);
        product.next_lines = panel + 1 < span.end_panel          ? lines(panel + 1, start)
                             : end < depth_                      ? lines(span.first_panel, end)
                             : column + width_ < strips_.columns ? lines(panel + 1, 0)
                                                                 : product.lines;
        IntegerEpilogue epilogue =
            operands_.EpilogueIn(buffers, span.first_row, span.matrix * strips_.columns + column);
        epilogue.x_zero = images.zero - form.subtracted;
        epilogue.column_sums = reinterpret_cast<const int32_t*>(weight + strips_.bytes()) +
                               first_strip(panel) * kStripColumns;
        epilogue.row_sums = row_sums;
        product.epilogue = end == depth_ ? &epilogue : nullptr;
        routines_.multiply_integers(product);
        if (block_depth_ < depth_) product.sums += span.rows * width_;
      }
    }
  }

  const Routines& routines_;
  const int64_t width_;
  const IntegerOperands operands_;
  const Strips strips_;
  const int64_t depth_;
  const int64_t block_depth_;
  int64_t span_panels_;
  packed::Partition partition_;
  int64_t block_bytes_;
  int64_t sums_bytes_;
  int64_t worker_bytes_;
};

}  // namespace

bool CanRunIntegerLayer(const Op& op) {
  const Value weight = op.operand(1);
  return packed::HasRoutines() && ConstantOf(weight) != nullptr && weight.is_static() &&
         !op.operand(0).is_empty() && !op.result().is_empty();
}

hlir::BuiltKernel BuildIntegerLayer(const Op& op, const Routines& routines,
                                    const hlir::BuildOptions& options) {
  Require(CanRunIntegerLayer(op), "takes only a constant weight, and operands that are not empty");
  const IntegerLayer layer = IntegerLayerOf(op);
  if (IsDepthwise(layer)) return BuildDepthwise(layer, op.result(), routines, options);
  hlir::BuiltKernel built;
  built.kernel =
      std::make_shared<IntegerProductKernel>(layer, op.result(), routines, options, built);
  return built;
}

}  // namespace frit::cpu::quantized
