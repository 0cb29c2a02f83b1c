#include "frit/backends/cpu/packed/experts.h"

#include <algorithm>
#include <optional>

#include "frit/backends/cpu/constant_weights.h"
#include "frit/backends/cpu/packed/pack_panel.h"
#include "frit/backends/cpu/packed/partition.h"
#include "frit/backends/cpu/packed/weight_panels.h"
#include "frit/frontend/host_ops/host_ops.h"
#include "frit/ir/process/interruption.h"

namespace frit::cpu::packed {
namespace {

// By this many rows, fetching a panel costs next to nothing beside the arithmetic.
constexpr int64_t kBlockRows = 24 * kTileRows;
// A worker keeps unfinished sums for this many panels, so that it reads a block of x once for all.
constexpr int64_t kSpanPanels = 8;

// Each worker takes the same columns of every expert, so the work is even however the rows fall.
class ExpertsKernel : public runtime::Kernel {
 public:
  ExpertsKernel(const Op& op, const Routines& routines, int num_threads,
                const std::optional<WeightPanels>& panels)
      : routines_(routines),
        panels_(panels),
        is_gradient_(op.def().name() == frontend::kExpertMatmulGradient),
        y_dtype_(op.operand(1).dtype()),
        rows_(op.operand(0).size(0)),
        experts_(op.operand(2).size(0)),
        outputs_(op.result().size(1)),
        inputs_(op.operand(1).size(-1)),
        columns_(is_gradient_ ? inputs_ : outputs_),
        num_panels_(CeilDiv(columns_, routines.panel_width)),
        workers_(static_cast<int>(std::min<int64_t>(
            num_panels_,
            WorkersFor(1.0 * std::max(rows_, kTileRows) * outputs_ * inputs_, num_threads)))) {}

  int64_t scratch_bytes() const override { return workers_ * worker_floats() * 4; }

  // The buffers are the left factor, the ends, the right factor and the result.
  void Run(const runtime::Launch& launch) const override {
    const auto* x = reinterpret_cast<const float*>(launch.buffers[0]);
    const auto* ends = reinterpret_cast<const int64_t*>(launch.buffers[1]);
    const std::byte* y = launch.buffers[2];
    auto* out = reinterpret_cast<float*>(launch.buffers[3]);
    launch.pool.ParallelFor(workers_, [&](int worker) {
      float* scratch = reinterpret_cast<float*>(launch.scratch) + worker * worker_floats();
      int64_t start = 0;
      for (int64_t expert = 0; expert < experts_ && !IsInterrupted(); ++expert) {
        const int64_t count = std::clamp(ends[expert], start, rows_) - start;
        const int64_t weight = expert * outputs_ * inputs_;
        const int64_t width = ByteWidth(y_dtype_);
        const std::byte* own =
            y + (panels_ ? expert * num_panels_ * panels_->panel_bytes() : weight * width);
        Multiply(is_gradient_ ? Factors{{x + start * outputs_, 1, outputs_},
                                        {y + start * inputs_ * 4, 4, inputs_, 1},
                                        outputs_,
                                        count,
                                        out + weight}
                              : Factors{{x + start * inputs_, inputs_, 1},
                                        {own, width, 1, inputs_},
                                        count,
                                        inputs_,
                                        out + start * outputs_},
                 worker, scratch);
        start += count;
      }
      if (worker == 0 && !is_gradient_)
        std::fill(out + start * outputs_, out + rows_ * outputs_, 0);
    });
  }

 private:
  struct Factors {
    Strided<const float> x;
    // Only its address counts if it is packed already.
    MatrixBytes y;
    int64_t rows;
    int64_t depth;
    float* out;
  };

  int64_t sums_floats() const { return kBlockRows * kSpanPanels * routines_.panel_width; }
  int64_t worker_floats() const {
    return sums_floats() + routines_.depth_block * routines_.panel_width;
  }

  void Multiply(const Factors& factors, int worker, float* scratch) const {
    if (factors.depth == 0 && worker == 0) std::fill_n(factors.out, factors.rows * columns_, 0);
    const int64_t end_panel = num_panels_ * (worker + 1) / workers_;
    for (int64_t panel = num_panels_ * worker / workers_; panel < end_panel; panel += kSpanPanels) {
      for (int64_t row = 0; row < factors.rows; row += kBlockRows)
        MultiplySpan(factors, row, panel, std::min(panel + kSpanPanels, end_panel), scratch);
    }
  }

  void MultiplySpan(const Factors& factors, int64_t row, int64_t first_panel, int64_t end_panel,
                    float* scratch) const {
    const auto& [x, y, all_rows, depth, out] = factors;
    const int64_t width = routines_.panel_width;
    const int64_t rows = std::min(kBlockRows, all_rows - row);
    // With a few rows no weight is read twice, so each panel is read from end to end.
    const int64_t depth_block = panels_ && rows <= kTileRows ? depth : routines_.depth_block;
    const auto packed = [&](int64_t panel, int64_t start) {
      return factors.y.data + (panel * factors.depth + start) * width * factors.y.element_bytes;
    };
    for (int64_t start = 0; start < depth; start += depth_block) {
      const int64_t end = std::min(start + depth_block, depth);
      for (int64_t panel = first_panel; panel < end_panel; ++panel) {
        const Epilogue epilogue{.out = {out + row * columns_ + panel * width, columns_, 1}};
        PanelProduct product{.x = {x.data + row * x.row_stride + start * x.column_stride,
                                   x.row_stride, x.column_stride},
                             .panel_dtype = y_dtype_,
                             .rows = rows,
                             .columns = std::min(width, columns_ - panel * width),
                             .depth = end - start,
                             .sums = scratch + (panel - first_panel) * rows * width,
                             .accumulate = start > 0,
                             .epilogue = end == depth ? &epilogue : nullptr};
        if (panels_) {
          product.panel = packed(panel, start);
          product.next_panel = panel + 1 < end_panel ? packed(panel + 1, start)
                               : end < depth         ? packed(first_panel, end)
                                                     : nullptr;
        } else {
          auto* own = reinterpret_cast<std::byte*>(scratch + sums_floats());
          PackPanel(y.From(start, panel * width), product.depth, product.columns, width, own,
                    routines_);
          product.panel = own;
        }
        routines_.multiply(product);
      }
    }
  }

  const Routines& routines_;
  std::optional<WeightPanels> panels_;
  bool is_gradient_;
  DType y_dtype_;
  int64_t rows_;
  int64_t experts_;
  int64_t outputs_;
  int64_t inputs_;
  // Of the result.
  int64_t columns_;
  int64_t num_panels_;
  int workers_;
};

}  // namespace

bool CanMultiplyExperts(const Op& op) {
  const std::string& name = op.def().name();
  return (name == frontend::kExpertMatmul || name == frontend::kExpertMatmulGradient) &&
         HasRoutines() && op.result().dtype() == DType::kF32 &&
         op.operand(1).dtype() != DType::kF64 && !op.operand(1).is_empty();
}

hlir::BuiltKernel BuildExperts(const Op& op, const Routines& routines,
                               const hlir::BuildOptions& options) {
  const Value y = op.operand(1);
  hlir::BuiltKernel built{.reads = {op.operand(0), op.operand(2)},
                          .writes = op.results(),
                          .takes_empty_operands = true};
  std::optional<WeightPanels> panels;
  if (op.def().name() == frontend::kExpertMatmul && ConstantOf(y) != nullptr) {
    panels = {.routines = &routines,
              .is_prepacked = true,
              .groups = y.size(0),
              .columns = y.size(1),
              .depth = y.size(2),
              .element_bytes = ByteWidth(y.dtype()),
              .column_stride = y.size(2)};
    built.constants = {panels->Prepack(y, options)};
  } else {
    built.reads.push_back(y);
  }
  built.kernel = std::make_shared<ExpertsKernel>(op, routines, options.pool->num_threads(), panels);
  return built;
}

}  // namespace frit::cpu::packed
