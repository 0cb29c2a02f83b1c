#include "frit/backends/cpu/packed/product.h"

#include <algorithm>
#include <cfloat>
#include <functional>
#include <memory>
#include <utility>

#include "frit/backends/cpu/packed/countdowns.h"
#include "frit/backends/cpu/packed/pack_panel.h"
#include "frit/runtime/machine.h"

namespace frit::cpu::packed {
namespace {

using gemm::Problem;

// A worker keeps unfinished sums for at most this many columns.
constexpr int64_t kMaxSpanColumns = 256;
// A product with at most this many rows is bound by reading a y that is not packed yet.
constexpr int64_t kFewRows = 4 * kTileRows;

constexpr int64_t kMostDepthParts = 16;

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

// The units of all its products are one list, so that they take one job.
class Product::Kernel : public runtime::Kernel {
 public:
  Kernel(std::vector<Product> products, int threads) : products_(std::move(products)) {
    for (const Product& product : products_) {
      workers_ += product.workers_;
      worker_bytes_ = std::max(worker_bytes_, RoundUp(product.worker_bytes(), 256));
      shared_bytes_ += product.shared_bytes();
      list_bytes_ = std::max(list_bytes_, 2 * product.skippable() * 8);
      units_ += product.units();
      grain_ = std::max(grain_, product.grain());
    }
    workers_ = std::min(workers_, threads);
  }

  int64_t scratch_bytes() const override {
    return workers_ * worker_bytes_ + shared_bytes_ + list_bytes_;
  }

  void Run(const runtime::Launch& launch) const override {
    ForEachProduct(launch, [&](const Product& product, const Work& work) {
      product.Prepare(work, launch.pool);
    });
    if (list_bytes_ > 0) return RunSkipping(launch);
    launch.pool.ShareOut(workers_, units_, grain_, [&](int worker, int64_t first, int64_t end) {
      ForEachProduct(launch, [&](const Product& product, const Work& work) {
        const int64_t units = product.units();
        product.Run(std::max<int64_t>(first, 0), std::min(end, units), work,
                    ScratchOf(launch, worker));
        first -= units;
        end -= units;
      });
    });
  }

 private:
  std::byte* ScratchOf(const runtime::Launch& launch, int worker) const {
    return launch.scratch + worker * worker_bytes_;
  }

  void RunSkipping(const runtime::Launch& launch) const {
    auto* const lists = reinterpret_cast<int64_t*>(launch.scratch + scratch_bytes() - list_bytes_);
    ForEachProduct(launch, [&](const Product& product, const Work& all) {
      Work some = all;
      some.sorted = product.SortRows(launch.buffers, lists, launch.pool);
      const auto run = [&](const Work& work) {
        const Partition partition = product.PartitionOf(work);
        const int64_t left_out = product.SkipsRows(work) ? std::ssize(work.sorted.left_out) : 0;
        launch.pool.ShareOut(
            workers_, left_out, left_out, [&](int worker, int64_t first, int64_t end) {
              product.FinishRowsLeftOut(first, end, work, ScratchOf(launch, worker));
            });
        launch.pool.ShareOut(workers_, partition.units() * product.depth_parts_,
                             partition.GrainFor(product.least_panels()),
                             [&](int worker, int64_t first, int64_t end) {
                               product.Run(first, end, work, ScratchOf(launch, worker));
                             });
      };
      run(some);
      if (!product.HasSkippedRightly(some)) run(all);
    });
  }

  template <typename Visit>
  void ForEachProduct(const runtime::Launch& launch, Visit visit) const {
    std::byte* shared = ScratchOf(launch, workers_);
    for (const Product& product : products_) {
      visit(product, Work{launch.buffers, shared});
      shared += product.shared_bytes();
    }
  }

  std::vector<Product> products_;
  int workers_ = 0;
  int64_t worker_bytes_ = 0;
  int64_t shared_bytes_ = 0;
  int64_t list_bytes_ = 0;
  int64_t units_ = 0;
  int64_t grain_ = 1;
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
  workers_ = WorkersFor(work, options.pool->num_threads());
  partition_ = Partition(
      matrices, p.rows, num_panels, MaxBlockRows(routines, *options.machine), workers_,
      static_cast<double>(RoundUp(p.columns - (num_panels - 1) * width_, routines.lanes)) /
          static_cast<double>(width_));
  if (panels_) {
    y_reading_ = panels_->is_prepacked ? Reading::kPrepacked : Reading::kPackedForEachRun;
  } else if (!patches_ && SuitsDotProducts(p, routines)) {
    y_reading_ = Reading::kColumnsInPlace;
  } else {
    y_reading_ = SuitsRowsInPlace(p, routines) ? Reading::kRowsInPlace : Reading::kPackedInBlocks;
  }

  int64_t most_depth = routines.depth_block;
  const bool streams_panels = panels_ && p.rows <= kTileRows;
  if (y_reading_ == Reading::kColumnsInPlace) {
    // No weight is read twice from afar, so blocking the depth would gain nothing.
    most_depth = p.depth;
  } else if (streams_panels && !patches_) {
    // These blocks are only for workers to share, and a lone worker reads straight through a panel.
    constexpr int64_t kSharedDepth = 128;
    most_depth = std::max(kSharedDepth, CeilDiv(p.depth, kMostDepthParts));
    span_columns_ = width_;
  } else if (y_reading_ == Reading::kRowsInPlace && num_panels > 2) {
    // Long pieces of a few of y's rows at a time, which the processor can fetch ahead.
    constexpr int64_t kStreamedRows = 64;
    constexpr int64_t kStreamedColumns = 2048;
    most_depth = kStreamedRows;
    span_columns_ = kStreamedColumns;
  }
  depth_block_ = RoundUp(CeilDiv(p.depth, CeilDiv(p.depth, most_depth)), 4);
  // With few panels for each worker, some would have one more than others, or none.
  constexpr int64_t kEnoughUnitsEach = 4;
  if (streams_panels && y_reading_ == Reading::kPrepacked &&
      partition_.units() < kEnoughUnitsEach * workers_ && partition_.units() % workers_ != 0) {
    depth_parts_ = CeilDiv(p.depth, depth_block_);
  }
  workers_ = static_cast<int>(std::min<int64_t>(workers_, units()));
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
  if (!SkipsRows(work)) return true;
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
  built.kernel = std::make_shared<Kernel>(std::move(products), options.pool->num_threads());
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

int64_t Product::least_panels() const { return x_block_floats_ > 0 ? span_columns_ / width_ : 1; }

int64_t Product::grain() const {
  // Reading y in place goes by long pieces of its rows.
  return partition_.GrainFor(span_columns_ > kMaxSpanColumns ? span_columns_ / width_
                                                             : least_panels());
}

int64_t Product::shared_bytes() const {
  if (y_reading_ == Reading::kPackedForEachRun) return panels_->bytes();
  if (depth_parts_ == 1) return 0;
  return Countdowns::BytesFor(partition_.units()) + units() * problem_.rows * width_ * 4;
}

void Product::Prepare(const Work& work, runtime::ThreadPool& pool) const {
  if (y_reading_ == Reading::kPackedForEachRun)
    panels_->Pack(work.buffers[slots_.y], work.shared, pool);
  Countdowns(work.shared, depth_parts_).Start(partition_.units());
}

bool Product::SkipsRows(const Work& work) const {
  return skipping_ == Skipping::kRows && !work.sorted.kept.empty();
}

Partition Product::PartitionOf(const Work& work) const {
  if (!SkipsRows(work)) return partition_;
  return {1, std::ssize(work.sorted.kept), CeilDiv(problem_.columns, width_), partition_.max_rows(),
          workers_};
}

void Product::Run(int64_t first, int64_t end, const Work& work, std::byte* scratch) const {
  if (depth_parts_ > 1) {
    for (int64_t unit = first; unit < end; ++unit) RunPart(unit, work, scratch);
    return;
  }
  PartitionOf(work).ForEachSpan(
      first, end, span_columns_ / width_, [&](const Partition::Span& span) {
        RunSpan(span, work, scratch, reinterpret_cast<float*>(scratch), std::nullopt);
      });
}

// The parts are added in the order in which one worker would add its blocks, which gives the same
// bits.
void Product::RunPart(int64_t unit, const Work& work, std::byte* scratch) const {
  const int64_t whole = unit / depth_parts_;
  const int64_t size = problem_.rows * width_;
  float* const parts =
      reinterpret_cast<float*>(work.shared + Countdowns::BytesFor(partition_.units())) +
      whole * depth_parts_ * size;
  partition_.ForEachSpan(whole, whole + 1, 1, [&](const Partition::Span& span) {
    RunSpan(span, work, scratch, parts + unit % depth_parts_ * size, unit % depth_parts_);
    if (!Countdowns(work.shared, depth_parts_).IsLast(whole)) return;
    for (int64_t part = 1; part < depth_parts_; ++part)
      std::transform(parts, parts + size, parts + part * size, parts, std::plus());
    const int64_t column = span.first_panel * width_;
    const Epilogue epilogue = EpilogueAt(work.buffers, span.matrix, 0, column);
    routines_->multiply({.rows = span.rows,
                         .columns = std::min(width_, problem_.columns - column),
                         .sums = parts,
                         .accumulate = true,
                         .epilogue = &epilogue});
  });
}

// They are products with no depth.
void Product::FinishRowsLeftOut(int64_t first, int64_t end, const Work& work,
                                std::byte* scratch) const {
  const int64_t most = std::min(kTileRows, partition_.max_rows());
  for (; first < end; first += most) {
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

void Product::RunSpan(const Partition::Span& span, const Work& work, std::byte* scratch,
                      float* sums, std::optional<int64_t> only_block) const {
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
  const std::byte* y = y_reading_ == Reading::kPackedForEachRun ? work.shared : buffers[slots_.y];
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
  const int64_t first = only_block.value_or(0) * depth_block;
  for (int64_t start = first; start < (only_block ? first + 1 : depth); start += depth_block) {
    const int64_t end = std::min(start + depth_block, depth);
    PanelProduct product{.panel_dtype = y_dtype_,
                         .rows = span.rows,
                         .depth = end - start,
                         .sums = sums,
                         .accumulate = start > first,
                         // The rows of a tile follow the number of threads.
                         .sums_in_order = p.rows > kTileRows};
    float* const block = reinterpret_cast<float*>(scratch) + sums_floats_;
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
            if (end == depth && !only_block)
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
