#include "frit/backends/cpu/packed/gemm.h"

#include <algorithm>

#include "frit/backends/cpu/constant_weights.h"
#include "frit/backends/cpu/packed/pack_panel.h"
#include "frit/backends/cpu/packed/partition.h"
#include "frit/backends/cpu/packed/patches.h"
#include "frit/ir/error.h"
#include "frit/ir/process/interruption.h"
#include "frit/runtime/machine.h"

namespace frit::cpu::packed {
namespace {

using gemm::Problem;

// A worker keeps unfinished sums for at most this many columns.
constexpr int64_t kMaxSpanColumns = 256;
// Less work than this, in multiply-adds, does not repay waking a thread.
constexpr int64_t kWorkPerWorker = 1 << 16;

// How many rows of x to multiply by each panel in turn. The block of x and its unfinished sums must
// fit in the L2 cache.
int64_t MaxBlockRows(const Routines& routines, const runtime::Machine& machine) {
  // By this many tiles, fetching the panel costs next to nothing beside the arithmetic.
  constexpr int64_t kEnoughTiles = 36;
  const int64_t tile_bytes = kTileRows * (routines.depth_block + kMaxSpanColumns) * 4;
  return kTileRows * std::min(kEnoughTiles, CeilDiv(machine.caches.l2, tile_bytes));
}

// One problem of a kernel. The graph may be gone by the time it runs, so `Run` reads no Value.
class Product {
 public:
  // For a convolution, `patches` says how to gather x from the image, and y is the weight.
  Product(const Problem& problem, const Routines& routines, const hlir::BuildOptions& options,
          std::optional<Patches> patches = {})
      : problem_(problem),
        patches_(std::move(patches)),
        routines_(routines),
        width_(routines.panel_width),
        y_bytes_(ByteWidth(problem.y.value.dtype())) {
    const int64_t matrices = NumElements(problem.batch);
    const int64_t panels = CeilDiv(problem.columns, width_);
    const double work =
        1.0 * matrices * std::max(problem.rows, kTileRows) * panels * width_ * problem.depth;
    const int threads = options.pool->num_threads();
    partition_ = Partition(matrices, problem.rows, panels, MaxBlockRows(routines, *options.machine),
                           static_cast<int>(std::clamp<double>(work / kWorkPerWorker, 1, threads)));
    is_prepacked_ = ConstantOf(problem.y.value) != nullptr &&
                    std::ranges::count(problem.y.batch_strides, 0) == std::ssize(problem.batch);
    // With a single tile of rows no weight is read twice, so blocking the depth would gain nothing.
    const bool streams = is_prepacked_ && problem.rows <= kTileRows;
    const int64_t depth_blocks = streams ? 1 : CeilDiv(problem.depth, routines.depth_block);
    depth_block_ = RoundUp(CeilDiv(problem.depth, depth_blocks), 4);
    sums_floats_ = partition_.max_rows() * kMaxSpanColumns;
    // Read in place, a transposed x would take a new cache line at each step of every panel.
    const bool copies_x = patches_ || (problem.x.column_stride > 1 && panels > 2);
    x_block_floats_ = copies_x ? partition_.max_rows() * x_block_stride() : 0;
  }

  const Problem& problem() const { return problem_; }
  int workers() const { return partition_.workers(); }
  bool is_prepacked() const { return is_prepacked_; }
  int64_t worker_bytes() const {
    return (sums_floats_ + x_block_floats_) * 4 +
           (is_prepacked_ ? 0 : depth_block_ * width_ * y_bytes_);
  }

  Tensor Prepack(const hlir::BuildOptions& options) const {
    const Problem& p = problem_;
    const int64_t panels = CeilDiv(p.columns, width_);
    const int64_t panel_bytes = p.depth * width_ * y_bytes_;
    const int64_t taps = patches_ ? NumElements(patches_->window.size) : 1;
    const int64_t channels = p.depth / taps;
    const hlir::Packing packing{
        .bytes = panels * panel_bytes,
        .source_offset = p.y.offset,
        .axes = {{p.columns, p.y.column_stride, {{width_, 1}, {panels, p.depth * width_}}},
                 {channels, taps * p.y.row_stride, {{channels, width_}}},
                 {taps, p.y.row_stride, {{taps, channels * width_}}}}};
    runtime::ThreadPool& pool = *options.pool;
    return PackOnce(p.y.value, packing, options, [&](const Tensor& y, std::byte* to) {
      const MatrixBytes from = MatrixOfY(y.data(), 0);
      const int tasks = pool.num_threads();
      pool.ParallelFor(tasks, [&](int task) {
        for (int64_t panel = panels * task / tasks; panel < panels * (task + 1) / tasks; ++panel) {
          // A weight has the taps of a channel together, and a patch the channels of a tap.
          for (int64_t tap = 0; tap < taps; ++tap) {
            MatrixBytes rows = from.From(tap, panel * width_);
            rows.row_stride *= taps;
            PackPanel(rows, p.depth / taps, ColumnsOf(panel), width_,
                      to + panel * panel_bytes + tap * (panel_bytes / taps), routines_);
          }
        }
      });
    });
  }

  // Where the operands are among the launch's buffers. -1 for one that is absent.
  struct Slots {
    int x, y, bias, residual, out;
  } slots = {};

  void Run(int worker, std::byte* const* buffers, std::byte* scratch) const {
    if (worker >= workers()) return;
    partition_.ForEachSpan(worker, kMaxSpanColumns / width_, [&](const Partition::Span& span) {
      if (!IsInterrupted()) RunSpan(span, buffers, scratch);
    });
  }

 private:
  // One more cache line keeps the rows out of each other's cache sets.
  int64_t x_block_stride() const { return RoundUp(depth_block_, 16) + 16; }

  int64_t ColumnsOf(int64_t panel) const {
    return std::min(width_, problem_.columns - panel * width_);
  }

  int64_t OffsetOf(const Problem::Matrices& matrices, int64_t matrix) const {
    int64_t offset = matrices.offset;
    for (size_t axis = problem_.batch.size(); axis-- > 0; matrix /= problem_.batch[axis]) {
      offset += matrix % problem_.batch[axis] * matrices.batch_strides[axis];
    }
    return offset;
  }

  MatrixBytes MatrixOfY(const std::byte* y, int64_t matrix) const {
    return {y + OffsetOf(problem_.y, matrix) * y_bytes_, y_bytes_, problem_.y.row_stride,
            problem_.y.column_stride};
  }

  void RunSpan(const Partition::Span& span, std::byte* const* buffers, std::byte* scratch) const {
    const Problem& p = problem_;
    const auto corner = [&]<typename T = const float>(const Problem::Matrices& of, int slot,
                                                      int64_t column) {
      if (slot < 0) return Strided<T>();
      return Strided<T>{reinterpret_cast<T*>(buffers[slot]) + OffsetOf(of, span.matrix) +
                            span.first_row * of.row_stride + column * of.column_stride,
                        of.row_stride, of.column_stride};
    };
    const auto prepacked = [&](int64_t panel, int64_t start) {
      return buffers[slots.y] + (panel * p.depth + start) * width_ * y_bytes_;
    };
    std::byte* const own_panel = scratch + (sums_floats_ + x_block_floats_) * 4;
    for (int64_t start = 0; start < p.depth; start += depth_block_) {
      const int64_t end = std::min(start + depth_block_, p.depth);
      PanelProduct product{.x = corner(p.x, slots.x, start),
                           .panel = own_panel,
                           .panel_is_f16 = y_bytes_ == 2,
                           .rows = span.rows,
                           .depth = end - start,
                           .sums = reinterpret_cast<float*>(scratch),
                           .accumulate = start > 0};
      if (x_block_floats_ > 0) {
        float* block = product.sums + sums_floats_;
        if (patches_) {
          patches_->CopyBlock(reinterpret_cast<const float*>(buffers[slots.x]), span.first_row,
                              span.rows, start, end, block, x_block_stride());
        } else {
          PackPanel({reinterpret_cast<const std::byte*>(product.x.data), 4, p.x.row_stride,
                     p.x.column_stride},
                    span.rows, product.depth, x_block_stride(), reinterpret_cast<std::byte*>(block),
                    routines_);
        }
        product.x = {block, x_block_stride(), 1};
      }
      for (int64_t panel = span.first_panel; panel < span.end_panel; ++panel) {
        const int64_t column = panel * width_;
        product.columns = ColumnsOf(panel);
        if (is_prepacked_) {
          product.panel = prepacked(panel, start);
          product.next_panel = panel + 1 < span.end_panel    ? prepacked(panel + 1, start)
                               : end < p.depth               ? prepacked(span.first_panel, end)
                               : column + width_ < p.columns ? prepacked(panel + 1, 0)
                                                             : nullptr;
        } else {
          PackPanel(MatrixOfY(buffers[slots.y], span.matrix).From(start, column), product.depth,
                    product.columns, width_, own_panel, routines_);
        }
        Epilogue epilogue;
        if (end == p.depth) {
          epilogue = {.alpha = static_cast<float>(p.alpha),
                      .beta = static_cast<float>(p.beta),
                      .bias = corner(p.bias, slots.bias, column),
                      .residual = corner(p.residual, slots.residual, column),
                      .activation = p.activation,
                      .out = corner.operator()<float>(p.out, slots.out, column)};
          product.epilogue = &epilogue;
        }
        routines_.multiply(product);
        if (depth_block_ < p.depth) product.sums += span.rows * width_;
      }
    }
  }

  Problem problem_;
  std::optional<Patches> patches_;
  const Routines& routines_;
  int64_t width_;
  int64_t y_bytes_;
  Partition partition_;
  bool is_prepacked_;
  int64_t depth_block_;
  int64_t sums_floats_;
  int64_t x_block_floats_;
};

class GemmKernel : public runtime::Kernel {
 public:
  explicit GemmKernel(std::vector<Product> products) : products_(std::move(products)) {
    for (const Product& product : products_) {
      workers_ = std::max(workers_, product.workers());
      worker_bytes_ = std::max(worker_bytes_, RoundUp(product.worker_bytes(), 256));
    }
  }

  int64_t scratch_bytes() const override { return workers_ * worker_bytes_; }

  void Run(const runtime::Launch& launch) const override {
    launch.pool.ParallelFor(workers_, [&](int worker) {
      for (const Product& product : products_) {
        product.Run(worker, launch.buffers, launch.scratch + worker * worker_bytes_);
      }
    });
  }

 private:
  std::vector<Product> products_;
  int workers_ = 0;
  int64_t worker_bytes_ = 0;
};

hlir::BuiltKernel Assemble(std::vector<Product> products, const hlir::BuildOptions& options) {
  hlir::BuiltKernel built;
  const auto read = [&](Value value) {
    if (value) built.reads.push_back(value);
    return value ? static_cast<int>(built.reads.size()) - 1 : -1;
  };
  for (Product& product : products) {
    const Problem& problem = product.problem();
    product.slots = {.x = read(problem.x.value),
                     .y = product.is_prepacked() ? -1 : read(problem.y.value),
                     .bias = read(problem.bias.value),
                     .residual = read(problem.residual.value)};
    built.writes.push_back(problem.out.value);
  }
  auto slot = static_cast<int>(built.reads.size());
  for (Product& product : products) {
    if (!product.is_prepacked()) continue;
    built.constants.push_back(product.Prepack(options));
    product.slots.y = slot++;
  }
  for (Product& product : products) product.slots.out = slot++;
  built.kernel = std::make_shared<GemmKernel>(std::move(products));
  return built;
}

}  // namespace

bool CanMultiply(const Problem& problem) {
  const DType y = problem.y.value.dtype();
  return HasRoutines() && !problem.is_empty() && problem.out.value.dtype() == DType::kF32 &&
         (y == DType::kF32 || y == DType::kF16);
}

hlir::BuiltKernel BuildGemms(const std::vector<Problem>& problems, const Routines& routines,
                             const hlir::BuildOptions& options) {
  std::vector<Product> products;
  for (const Problem& problem : problems) {
    Require(CanMultiply(problem), "takes only f32 operands that are not empty");
    products.emplace_back(problem, routines, options);
  }
  return Assemble(std::move(products), options);
}

bool CanConvolve(const Op& op) {
  const gemm::Convolution convolution = gemm::ConvolutionOf(op);
  return HasRoutines() && op.result().dtype() == DType::kF32 && convolution.groups == 1 &&
         convolution.window.channels_last && ConstantOf(convolution.weight) != nullptr &&
         convolution.x.num_elements() > 0 && op.result().num_elements() > 0;
}

hlir::BuiltKernel BuildConvolution(const Op& op, const Routines& routines,
                                   const hlir::BuildOptions& options) {
  Require(CanConvolve(op), "takes only NHWC f32 images, one group and a constant weight");
  const auto [x, weight, window, groups, bias, residual, activation] = gemm::ConvolutionOf(op);
  const int64_t columns = weight.size(0);
  const int64_t depth = weight.num_elements() / columns;
  const auto matrix = [](Value value, int64_t row_stride, int64_t column_stride = 1) {
    return Problem::Matrices{
        .value = value, .row_stride = row_stride, .column_stride = column_stride};
  };
  const Problem problem{.rows = op.result().num_elements() / columns,
                        .columns = columns,
                        .depth = depth,
                        .x = matrix(x, x.size(3)),
                        .y = matrix(weight, 1, depth),
                        .bias = matrix(bias, 0),
                        .residual = matrix(residual, columns),
                        .out = matrix(op.result(), columns),
                        .activation = activation};
  std::optional<Patches> patches = Patches{x.shape(), op.result().shape(), window};
  if (patches->are_the_pixels()) patches.reset();
  return Assemble({Product(problem, routines, options, std::move(patches))}, options);
}

}  // namespace frit::cpu::packed
