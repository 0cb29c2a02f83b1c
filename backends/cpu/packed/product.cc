#include "frit/backends/cpu/packed/product.h"

#include <algorithm>
#include <cfloat>
#include <memory>
#include <utility>

#include "frit/backends/cpu/packed/pack_panel.h"
#include "frit/ir/process/interruption.h"
#include "frit/runtime/machine.h"

namespace frit::cpu::packed {
namespace {

using gemm::Problem;

// A worker keeps unfinished sums for at most this many columns.
constexpr int64_t kMaxSpanColumns = 256;
// A product with at most this many rows is bound by reading a y that is not packed yet.
constexpr int64_t kFewRows = 4 * kTileRows;

// How many rows of x to multiply by each panel in turn. The block of x and its unfinished sums must
// fit in the L2 cache.
int64_t MaxBlockRows(const Routines& routines, const runtime::Machine& machine) {
  // By this many tiles, fetching the panel costs next to nothing beside the arithmetic.
  constexpr int64_t kEnoughTiles = 36;
  const int64_t tile_bytes = kTileRows * (routines.depth_block + kMaxSpanColumns) * 4;
  return kTileRows * std::min(kEnoughTiles, CeilDiv(machine.caches.l2, tile_bytes));
}

// Whether adding up the lanes of each sum costs less than transposing y, or than leaving most of
// each vector empty.
bool SuitsDotProducts(const Problem& problem, const Routines& routines) {
  return problem.y.value.dtype() == DType::kF32 && problem.y.row_stride == 1 &&
         problem.x.column_stride == 1 && problem.depth >= 4 * routines.lanes &&
         (problem.rows <= kFewRows || problem.columns <= routines.lanes / 2);
}

// Whether a packed copy of y would be read too seldom, or would be much the same as y.
bool SuitsRowsInPlace(const Problem& problem, const Routines& routines) {
  return problem.y.column_stride == 1 && problem.y.row_stride != 0 &&
         (problem.rows <= 2 * kFewRows || problem.y.row_stride <= routines.panel_width);
}

// The memory of a corner of a matrix. Nothing if neither its rows nor its columns are dense.
Pieces PiecesOf(const MatrixBytes& matrix, int64_t rows, int64_t columns) {
  const auto& [data, width, row_stride, column_stride] = matrix;
  if (rows == 0 || (row_stride != 1 && column_stride != 1)) return {};
  return column_stride == 1 ? Pieces{data, rows, row_stride * width, columns * width}
                            : Pieces{data, columns, column_stride * width, rows * width};
}

// The part of them that goes with `count` of `all` rows, from `first` on.
Pieces ShareOf(Pieces pieces, int64_t first, int64_t count, int64_t all) {
  const int64_t start = pieces.count * first / all;
  return {pieces.first + start * pieces.stride, pieces.count * (first + count) / all - start,
          pieces.stride, pieces.bytes};
}

}  // namespace

int AddRead(Value value, hlir::BuiltKernel& built) {
  if (value) built.reads.push_back(value);
  return value ? static_cast<int>(built.reads.size()) - 1 : -1;
}

class Product::Kernel : public runtime::Kernel {
 public:
  explicit Kernel(std::vector<Product> products) : products_(std::move(products)) {
    for (const Product& product : products_) {
      workers_ = std::max(workers_, product.partition_.workers());
      worker_bytes_ = std::max(worker_bytes_, RoundUp(product.worker_bytes(), 256));
      panel_bytes_ += PanelBytesOf(product);
      list_bytes_ = std::max(list_bytes_, 2 * product.skippable() * 8);
    }
  }

  int64_t scratch_bytes() const override {
    return workers_ * worker_bytes_ + panel_bytes_ + list_bytes_;
  }

  void Run(const runtime::Launch& launch) const override {
    ForEachProduct(launch, [&](const Product& product, std::byte* y) {
      if (product.y_reading_ != Reading::kPackedForEachRun) return;
      product.panels_->Pack(launch.buffers[product.slots_.y], y, launch.pool);
    });
    if (list_bytes_ > 0) return RunSkipping(launch);
    launch.pool.ParallelFor(workers_, [&](int worker) {
      ForEachProduct(launch, [&](const Product& product, const std::byte* y) {
        product.Run(worker, {launch.buffers, y}, launch.scratch + worker * worker_bytes_);
      });
    });
  }

 private:
  void RunSkipping(const runtime::Launch& launch) const {
    auto* const lists = reinterpret_cast<int64_t*>(launch.scratch + scratch_bytes() - list_bytes_);
    ForEachProduct(launch, [&](const Product& product, const std::byte* y) {
      const auto run = [&](const Work& work) {
        launch.pool.ParallelFor(workers_, [&](int worker) {
          product.Run(worker, work, launch.scratch + worker * worker_bytes_);
        });
      };
      const Work work{launch.buffers, y, product.SortRows(launch.buffers, lists, launch.pool)};
      run(work);
      if (!product.HasSkippedRightly(work)) run({launch.buffers, y});
    });
  }

  static int64_t PanelBytesOf(const Product& product) {
    return product.y_reading_ == Reading::kPackedForEachRun ? product.panels_->bytes() : 0;
  }

  // Calls visit(product, where its workers read y).
  template <typename Visit>
  void ForEachProduct(const runtime::Launch& launch, Visit visit) const {
    std::byte* panels = launch.scratch + workers_ * worker_bytes_;
    for (const Product& product : products_) {
      const int64_t bytes = PanelBytesOf(product);
      visit(product, bytes > 0 ? panels : launch.buffers[product.slots_.y]);
      panels += bytes;
    }
  }

  std::vector<Product> products_;
  int workers_ = 0;
  int64_t worker_bytes_ = 0;
  int64_t panel_bytes_ = 0;
  int64_t list_bytes_ = 0;
};

Product::Product(Problem problem, const Routines& routines, const hlir::BuildOptions& options,
                 std::optional<WeightPanels> panels, std::optional<Patches> patches)
    : problem_(std::move(problem)),
      panels_(panels),
      patches_(patches),
      routines_(&routines),
      width_(routines.panel_width),
      y_dtype_(problem_.y.value.dtype()),
      y_bytes_(ByteWidth(y_dtype_)),
      span_columns_(kMaxSpanColumns) {
  const Problem& p = problem_;
  const int64_t matrices = NumElements(p.batch);
  const int64_t num_panels = CeilDiv(p.columns, width_);
  const double work = 1.0 * matrices * std::max(p.rows, kTileRows) * num_panels * width_ * p.depth;
  const int threads = options.pool->num_threads();
  partition_ = Partition(matrices, p.rows, num_panels, MaxBlockRows(routines, *options.machine),
                         WorkersFor(work, threads));
  if (panels_) {
    y_reading_ = panels_->is_prepacked ? Reading::kPrepacked : Reading::kPackedForEachRun;
  } else if (!patches_ && SuitsDotProducts(p, routines)) {
    y_reading_ = Reading::kColumnsInPlace;
  } else {
    y_reading_ = SuitsRowsInPlace(p, routines) ? Reading::kRowsInPlace : Reading::kPackedInBlocks;
  }

  int64_t most_depth = routines.depth_block;
  if (y_reading_ == Reading::kColumnsInPlace || (panels_ && p.rows <= kTileRows)) {
    // No weight is read twice from afar, so blocking the depth would gain nothing.
    most_depth = p.depth;
  } else if (y_reading_ == Reading::kRowsInPlace && num_panels > 2) {
    // Long pieces of a few of y's rows at a time, which the processor can fetch ahead.
    constexpr int64_t kStreamedRows = 64;
    constexpr int64_t kStreamedColumns = 2048;
    most_depth = kStreamedRows;
    span_columns_ = kStreamedColumns;
  }
  depth_block_ = RoundUp(CeilDiv(p.depth, CeilDiv(p.depth, most_depth)), 4);
  sums_floats_ = partition_.max_rows() * span_columns_;
  // Read in place, a transposed x would take a new cache line at each step of every panel.
  const bool copies_x = patches_ || (p.x.column_stride > 1 && num_panels > 2);
  x_block_floats_ = copies_x ? partition_.max_rows() * x_block_stride() : 0;
}

void Product::SkipZeroRows() {
  // With less to do for each row, looking at the rows would cost about as much.
  constexpr int64_t kLeastWorkInARow = 1 << 14;
  const Problem& p = problem_;
  if (patches_ || NumElements(p.batch) != 1 || p.out.column_stride != 1 ||
      p.activation.kind != gemm::Activation::kNone) {
    return;
  }
  if (y_reading_ == Reading::kPackedInBlocks && y_dtype_ == DType::kF32 && x_block_floats_ > 0 &&
      p.x.row_stride == 1 && p.y.column_stride == 1) {
    if (p.depth > kFewRows && p.rows * p.columns >= kLeastWorkInARow) skipping_ = Skipping::kDepth;
  } else if (p.x.column_stride == 1 && y_reading_ != Reading::kColumnsInPlace) {
    if (p.rows > kFewRows && p.depth * p.columns >= kLeastWorkInARow) skipping_ = Skipping::kRows;
  }
}

int64_t Product::skippable() const {
  return skipping_ == Skipping::kNone   ? 0
         : skipping_ == Skipping::kRows ? problem_.rows
                                        : problem_.depth;
}

SortedRows Product::SortRows(std::byte* const* buffers, int64_t* memory,
                             runtime::ThreadPool& pool) const {
  const Problem& p = problem_;
  const auto floats = [&](int slot) { return reinterpret_cast<const float*>(buffers[slot]); };
  const float* x = floats(slots_.x) + p.x.offset;
  if (skipping_ == Skipping::kNone) return {};
  if (skipping_ == Skipping::kRows)
    return SortOutZeroRows({x, p.x.row_stride, p.depth}, {}, p.rows, memory, *routines_, pool);
  return SortOutZeroRows({x, p.x.column_stride, p.rows},
                         {floats(slots_.y) + p.y.offset, p.y.row_stride, p.columns}, p.depth,
                         memory, *routines_, pool);
}

bool Product::HasSkippedRightly(const Work& work) const {
  if (skipping_ != Skipping::kRows || work.sorted.kept.empty()) return true;
  const float* result = EpilogueAt(work.buffers, 0, work.sorted.kept[0], 0).out.data;
  return Rows{result, 0, problem_.columns}.IsWithin(0, FLT_MAX, *routines_);
}

hlir::BuiltKernel Product::Assemble(std::vector<Product> products,
                                    const hlir::BuildOptions& options) {
  hlir::BuiltKernel built;
  const auto read = [&](Value value) { return AddRead(value, built); };
  for (Product& product : products) {
    const Problem& problem = product.problem_;
    product.slots_ = {.x = read(problem.x.value),
                      .y = product.y_reading_ == Reading::kPrepacked ? -1 : read(problem.y.value),
                      .bias = read(problem.bias.value),
                      .residual = read(problem.residual.value)};
    built.writes.push_back(problem.out.value);
  }
  auto slot = static_cast<int>(built.reads.size());
  for (Product& product : products) {
    if (product.y_reading_ != Reading::kPrepacked) continue;
    built.constants.push_back(product.panels_->Prepack(product.problem_.y.value, options));
    product.slots_.y = slot++;
  }
  for (Product& product : products) product.slots_.out = slot++;
  built.kernel = std::make_shared<Kernel>(std::move(products));
  return built;
}

// One more cache line keeps the rows out of each other's cache sets, and is the room that
// `copy_patches` needs.
int64_t Product::x_block_stride() const { return RoundUp(depth_block_, 16) + 16; }

int64_t Product::worker_bytes() const {
  const bool packs = !panels_ && y_reading_ != Reading::kColumnsInPlace;
  return (sums_floats_ + x_block_floats_) * 4 + (packs ? depth_block_ * width_ * y_bytes_ : 0);
}

int64_t Product::OffsetOf(const Problem::Matrices& matrices, int64_t matrix) const {
  int64_t offset = matrices.offset;
  for (size_t axis = problem_.batch.size(); axis-- > 0; matrix /= problem_.batch[axis]) {
    offset += matrix % problem_.batch[axis] * matrices.batch_strides[axis];
  }
  return offset;
}

Epilogue Product::EpilogueAt(std::byte* const* buffers, int64_t matrix, int64_t row,
                             int64_t column) const {
  const Problem& p = problem_;
  const auto corner = [&]<typename T = const float>(const Problem::Matrices& of, int slot) {
    if (slot < 0) return Strided<T>();
    return Strided<T>{reinterpret_cast<T*>(buffers[slot]) + OffsetOf(of, matrix) +
                          row * of.row_stride + column * of.column_stride,
                      of.row_stride, of.column_stride};
  };
  return {.alpha = static_cast<float>(p.alpha),
          .beta = static_cast<float>(p.beta),
          .bias = corner(p.bias, slots_.bias),
          .residual = corner(p.residual, slots_.residual),
          .activation = p.activation,
          .out = corner.operator()<float>(p.out, slots_.out)};
}

void Product::Run(int worker, const Work& work, std::byte* scratch) const {
  if (worker >= partition_.workers()) return;
  Partition partition = partition_;
  if (skipping_ == Skipping::kRows && !work.sorted.kept.empty()) {
    FinishRowsLeftOut(worker, work, scratch);
    partition = Partition(1, std::ssize(work.sorted.kept), CeilDiv(problem_.columns, width_),
                          partition_.max_rows(), partition_.workers());
    if (worker >= partition.workers()) return;
  }
  partition.ForEachSpan(worker, span_columns_ / width_, [&](const Partition::Span& span) {
    if (!IsInterrupted()) RunSpan(span, work, scratch);
  });
}

// They are products with no depth.
void Product::FinishRowsLeftOut(int worker, const Work& work, std::byte* scratch) const {
  const int64_t all = std::ssize(work.sorted.left_out);
  const int64_t end = all * (worker + 1) / partition_.workers();
  const int64_t most = std::min(kTileRows, partition_.max_rows());
  for (int64_t first = all * worker / partition_.workers(); first < end; first += most) {
    const auto finish = [&](int64_t, int64_t row, int64_t rows) {
      for (int64_t column = 0; column < problem_.columns; column += width_) {
        const Epilogue epilogue = EpilogueAt(work.buffers, 0, row, column);
        routines_->multiply({.rows = rows,
                             .columns = std::min(width_, problem_.columns - column),
                             .sums = reinterpret_cast<float*>(scratch),
                             .epilogue = &epilogue});
      }
    };
    ForEachStretch(work.sorted.left_out, first, std::min(most, end - first), finish);
  }
}

void Product::RunSpan(const Partition::Span& span, const Work& work, std::byte* scratch) const {
  const Problem& p = problem_;
  std::byte* const* const buffers = work.buffers;
  const RowList rows = skipping_ == Skipping::kRows ? work.sorted.kept : RowList();
  const RowList depths = skipping_ == Skipping::kDepth ? work.sorted.kept : RowList();
  const int64_t depth = depths.empty() ? p.depth : std::ssize(depths);
  const int64_t depth_block =
      depths.empty() ? depth_block_ : CeilDiv(depth, CeilDiv(depth, depth_block_));
  const auto x_at = [&](int64_t row, int64_t column) {
    return reinterpret_cast<const float*>(buffers[slots_.x]) + OffsetOf(p.x, span.matrix) +
           row * p.x.row_stride + column * p.x.column_stride;
  };
  const std::byte* y = work.y;
  if (!panels_) {
    y += OffsetOf(p.y, span.matrix) * y_bytes_;
  } else if (panels_->groups > 1) {
    y += span.matrix * panels_->panels() * panels_->panel_bytes();
  }
  const MatrixBytes unpacked{y, y_bytes_, p.y.row_stride, p.y.column_stride};
  const auto packed = [&](int64_t panel, int64_t start) {
    return y + (panel * p.depth + start) * width_ * y_bytes_;
  };
  std::byte* const own_panel = scratch + (sums_floats_ + x_block_floats_) * 4;
  for (int64_t start = 0; start < depth; start += depth_block) {
    const int64_t end = std::min(start + depth_block, depth);
    PanelProduct product{.panel_dtype = y_dtype_,
                         .rows = span.rows,
                         .depth = end - start,
                         .sums = reinterpret_cast<float*>(scratch),
                         .accumulate = start > 0};
    float* const block = product.sums + sums_floats_;
    if (patches_) {
      routines_->copy_patches(
          *patches_, reinterpret_cast<const float*>(buffers[slots_.x]),
          {span.matrix, span.first_row, span.rows, start, end, block, x_block_stride()});
    } else if (!depths.empty()) {
      ForEachStretch(depths, start, product.depth,
                     [&](int64_t offset, int64_t from, int64_t count) {
                       routines_->transpose(x_at(span.first_row, from), p.x.column_stride, count,
                                            span.rows, block + offset, x_block_stride());
                     });
    } else if (x_block_floats_ > 0) {
      PackPanel({reinterpret_cast<const std::byte*>(x_at(span.first_row, start)), 4, p.x.row_stride,
                 p.x.column_stride},
                span.rows, product.depth, x_block_stride(), reinterpret_cast<std::byte*>(block),
                *routines_);
    }
    for (int64_t panel = span.first_panel; panel < span.end_panel; ++panel) {
      const int64_t column = panel * width_;
      product.columns = std::min(width_, p.columns - column);
      if (y_reading_ == Reading::kColumnsInPlace) {
        product.panel = unpacked.From(0, column).data;
      } else if (panels_) {
        product.panel = packed(panel, start);
        product.next_panel = panel + 1 < span.end_panel    ? packed(panel + 1, start)
                             : end < p.depth               ? packed(span.first_panel, end)
                             : column + width_ < p.columns ? packed(panel + 1, 0)
                                                           : nullptr;
      } else if (y_reading_ == Reading::kRowsInPlace && product.columns % routines_->lanes == 0) {
        product.panel = unpacked.From(start, column).data;
        product.panel_stride = p.y.row_stride;
      } else {
        product.panel = own_panel;
        product.panel_stride = 0;
        ForEachStretch(depths, start, product.depth,
                       [&](int64_t offset, int64_t from, int64_t count) {
                         PackPanel(unpacked.From(from, column), count, product.columns, width_,
                                   own_panel + offset * width_ * y_bytes_, *routines_);
                       });
        const bool is_last = panel + 1 == span.end_panel;
        const int64_t next_start = is_last ? end : start;
        const int64_t next_column = is_last ? span.first_panel * width_ : column + width_;
        if (depths.empty()) {
          product.next_source = PiecesOf(unpacked.From(next_start, next_column),
                                         std::min(depth_block, depth - next_start),
                                         std::min(width_, p.columns - next_column));
        }
      }
      ForEachStretch(
          rows, span.first_row, span.rows, [&](int64_t offset, int64_t row, int64_t count) {
            PanelProduct part = product;
            part.x = x_block_floats_ > 0
                         ? Strided<const float>{block, x_block_stride(), 1}
                         : Strided{x_at(row, start), p.x.row_stride, p.x.column_stride};
            part.rows = count;
            part.sums += offset * width_;
            if (count < span.rows)
              part.next_source = ShareOf(product.next_source, offset, count, span.rows);
            Epilogue epilogue;
            if (end == depth)
              part.epilogue = &(epilogue = EpilogueAt(buffers, span.matrix, row, column));
            y_reading_ == Reading::kColumnsInPlace
                ? routines_->multiply_columns(part, p.y.column_stride)
                : routines_->multiply(part);
          });
      if (depth_block < depth) product.sums += span.rows * width_;
    }
  }
}

}  // namespace frit::cpu::packed
