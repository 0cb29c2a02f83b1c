#include "frit/backends/cpu/routines/scatter.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "frit/backends/cpu/routines/scatter_ops.h"
#include "frit/backends/cpu/routines/support.h"
#include "frit/backends/cpu/routines/updates.h"
#include "frit/ir/primitives/views.h"

namespace frit::cpu::routines {
namespace {

bool AreBelow(const std::byte* buffer, int64_t count, int64_t limit) {
  const auto* indices = reinterpret_cast<const uint64_t*>(buffer);
  uint64_t signs = 0;
  for (int64_t i = 0; i < count; ++i) signs |= indices[i] | (limit - 1 - indices[i]);
  return signs >> 63 == 0;
}

// Each task goes through all the picks, and takes those whose rows it owns.
class ScatterKernel : public runtime::Kernel {
 public:
  ScatterKernel(const Op& op, const SizeValues& value_of, int num_threads)
      : type_(value_of(op.result().symbolic_type())),
        copy_tasks_(TasksFor(type_.num_elements(), num_threads)),
        apply_(ApplierFor(CombinerNamed(op["combine"].string()), type_.dtype,
                          op.operand(1 + static_cast<int>(AxesOf(op).size())).dtype())),
        num_picks_(NumElements(value_of(op.operand(1).sizes()))),
        num_operands_(op.num_operands()) {
    const Ints& axes = AxesOf(op);
    const Ints strides = RowMajorStrides(type_.shape);
    sizes_ = Permute(type_.shape, axes);
    strides_ = Permute(strides, axes);
    const int64_t last = *std::ranges::max_element(axes);
    run_ = strides[last];
    for (int64_t axis = 0; axis < last; ++axis) {
      if (Contains(axes, axis)) continue;
      Ints starts;
      for (int64_t start : run_starts_) {
        for (int64_t i = 0; i < type_.shape[axis]; ++i) starts.push_back(start + i * strides[axis]);
      }
      run_starts_ = std::move(starts);
    }
    if (run_ == 0 || run_starts_.empty()) num_picks_ = 0;
    if (op.def().name() == kScatterGathered) table_rows_ = value_of(op["table"].value().dim(0));
    // Looking at a pick costs about as much as updating this many elements.
    constexpr int64_t kCostOfAPick = 4;
    const int64_t pick_size = run_ * std::ssize(run_starts_);
    num_tasks_ = static_cast<int>(std::bit_floor<uint64_t>(std::clamp<int64_t>(
        pick_size / kCostOfAPick, 1, TasksFor(num_picks_ * pick_size, num_threads))));
  }

  void Run(const runtime::Launch& launch) const override {
    if (!AreIndicesInRange(launch)) {
      launch.state->error = launch.first_error;
      return;
    }
    std::byte* result = launch.buffers[num_operands_];
    if (result != launch.buffers[0]) CopyOperand(launch, result);
    if (num_picks_ > 0)
      launch.pool.ParallelFor(num_tasks_, [&](int task) { Update(launch, task); });
  }

 private:
  static const int64_t* Indices(const runtime::Launch& launch, size_t k) {
    return reinterpret_cast<const int64_t*>(launch.buffers[1 + k]);
  }

  bool AreIndicesInRange(const runtime::Launch& launch) const {
    for (size_t k = 0; k < sizes_.size(); ++k) {
      if (!AreBelow(launch.buffers[1 + k], num_picks_, sizes_[k])) return false;
    }
    return !table_rows_ || AreBelow(launch.buffers[num_operands_ - 1], num_picks_, *table_rows_);
  }

  void CopyOperand(const runtime::Launch& launch, std::byte* result) const {
    const int64_t bytes = type_.num_bytes();
    launch.pool.ParallelFor(copy_tasks_, [&](int task) {
      const int64_t start = bytes * task / copy_tasks_;
      std::copy_n(launch.buffers[0] + start, bytes * (task + 1) / copy_tasks_ - start,
                  result + start);
    });
  }

  void Update(const runtime::Launch& launch, int task) const {
    // Tasks own the result in turns, by blocks that are large enough to share few cache lines.
    const int block_bits = std::bit_width<uint64_t>(std::max<int64_t>(run_ - 1, 255));
    const int64_t* rows = table_rows_ ? Indices(launch, num_operands_ - 2) : nullptr;
    const int64_t num_runs = std::ssize(run_starts_);
    int64_t offsets[kChunk];
    int64_t targets[kChunk];
    int64_t sources[kChunk];
    for (int64_t first = 0; first < num_picks_; first += kChunk) {
      const int64_t count = std::min(kChunk, num_picks_ - first);
      std::fill_n(offsets, count, 0);
      for (size_t k = 0; k < sizes_.size(); ++k) {
        const int64_t* indices = Indices(launch, k) + first;
        for (int64_t i = 0, stride = strides_[k]; i < count; ++i) offsets[i] += indices[i] * stride;
      }
      for (int64_t number = 0; number < num_runs; ++number) {
        int64_t kept = 0;
        for (int64_t i = 0, run = run_, mask = num_tasks_ - 1, start = run_starts_[number];
             i < count; ++i) {
          targets[kept] = offsets[i] + start;
          sources[kept] =
              ((rows != nullptr ? rows[first + i] : first + i) * num_runs + number) * run;
          kept += ((offsets[i] + start) >> block_bits & mask) == task ? 1 : 0;
        }
        apply_({.dtype = type_.dtype,
                .result = launch.buffers[num_operands_],
                .values = launch.buffers[1 + sizes_.size()],
                .run = run_,
                .count = kept,
                .targets = targets,
                .sources = sources});
      }
    }
  }

  TensorType type_;
  int copy_tasks_;
  ApplyUpdates apply_;
  int64_t num_picks_;
  int num_operands_;
  int num_tasks_;
  // The sizes and strides of the indexed axes.
  Ints sizes_;
  Ints strides_;
  // One pick updates runs of this many elements, at these offsets.
  int64_t run_ = 0;
  Ints run_starts_ = {0};
  // Set if the updates are gathered.
  std::optional<int64_t> table_rows_;
};

// Lines along the axis share no element, so tasks take whole lines, or strips of them.
class ScatterAlongKernel : public runtime::Kernel {
 public:
  ScatterAlongKernel(const Op& op, const SizeValues& value_of, int num_threads)
      : result_(value_of(op.result().symbolic_type()), AxisOf(op)),
        apply_(ApplierFor(CombinerNamed(op["combine"].string()), result_.dtype, result_.dtype)),
        repeats_x_(value_of(op["x"].value().numel()) == 1),
        update_step_(value_of(op["updates"].value().numel()) == 1 ? 0 : 1) {
    const int64_t axis = AxisOf(op);
    const Shape shape = value_of(UpdatedSizes(op));
    const Shape of_index = value_of(op["index"].value().sizes());
    picks_ = shape[axis];
    index_columns_ = RowMajorStrides(of_index)[axis];
    // With one index for all lines, none needs its place worked out.
    if (NumElements(of_index) > picks_ * index_columns_)
      outer_sizes_.assign(shape.begin(), shape.begin() + axis);
    index_strides_ = BroadcastStrides(of_index, shape);
    num_tasks_ =
        TasksFor(result_.outer * (result_.length + 4 * picks_) * result_.inner, num_threads);
    const int64_t strips = CeilDiv(num_tasks_, std::max<int64_t>(result_.outer, 1));
    strip_ = std::clamp<int64_t>(RoundUp(CeilDiv(result_.inner, strips), 16), 16, kChunk);
    // A block of the result stays in the L1 cache from its start to its updates.
    constexpr int64_t kBlockElements = 2048;
    lines_at_once_ = CeilDiv(
        kBlockElements, std::max<int64_t>(std::max(result_.length, picks_) * result_.inner, 1));
  }

  void Run(const runtime::Launch& launch) const override {
    const int64_t strips = CeilDiv(result_.inner, strip_);
    ShareOut(
        launch, num_tasks_, CeilDiv(result_.outer, lines_at_once_) * strips,
        [&](int, int64_t item) {
          const int64_t first = item / strips * lines_at_once_;
          const int64_t column = item % strips * strip_;
          const Block block{first, std::min(first + lines_at_once_, result_.outer), column,
                            std::min(strip_, result_.inner - column)};
          Start(launch, block);
          if (Update(launch, block)) return;
          std::atomic_ref(launch.state->error).store(launch.first_error, std::memory_order_relaxed);
        });
  }

 private:
  struct Block {
    int64_t first_line;
    int64_t end_line;
    int64_t column;
    int64_t columns;
  };

  void Start(const runtime::Launch& launch, const Block& block) const {
    const auto& [dtype, width, outer, length, inner] = result_;
    const int64_t all_rows = (block.end_line - block.first_line) * length;
    const int64_t rows = block.columns == inner ? 1 : all_rows;
    const int64_t bytes = (block.columns == inner ? all_rows : 1) * block.columns * width;
    for (int64_t row = 0; row < rows && bytes > 0; ++row) {
      const int64_t start = ((block.first_line * length + row) * inner + block.column) * width;
      std::byte* to = launch.buffers[3] + start;
      std::copy_n(launch.buffers[0] + (repeats_x_ ? 0 : start), repeats_x_ ? width : bytes, to);
      for (int64_t done = width; repeats_x_ && done < bytes; done *= 2)
        std::copy_n(to, std::min(done, bytes - done), to + done);
    }
  }

  const int64_t* IndexOf(const runtime::Launch& launch, int64_t line) const {
    const auto* index = reinterpret_cast<const int64_t*>(launch.buffers[1]);
    for (int64_t axis = std::ssize(outer_sizes_); axis-- > 0; line /= outer_sizes_[axis])
      index += line % outer_sizes_[axis] * index_strides_[axis];
    return index;
  }

  // Returns whether the indices are in range.
  bool Update(const runtime::Launch& launch, const Block& block) const {
    const auto& [dtype, width, outer, length, inner] = result_;
    const auto are_in_range = [&, length = length](const int64_t* index, int64_t count) {
      return AreBelow(reinterpret_cast<const std::byte*>(index), count, length);
    };
    const int64_t* checked = nullptr;
    for (int64_t line = block.first_line; line < block.end_line; ++line) {
      const int64_t* index = IndexOf(launch, line);
      Updates updates{.dtype = dtype,
                      .result = launch.buffers[3] + (line * length * inner + block.column) * width,
                      .values = launch.buffers[2] +
                                (line * picks_ * inner + block.column) * update_step_ * width,
                      .target_step = inner};
      if (index_columns_ == 1) {
        if (std::exchange(checked, index) != index && !are_in_range(index, picks_)) return false;
        updates.count = picks_;
        updates.targets = index;
        updates.source_step = inner * update_step_;
        // One element stands for all the updates of a row only by a call for each column.
        updates.run = update_step_ == 0 ? 1 : block.columns;
        for (int64_t done = 0; done < block.columns; done += updates.run, updates.result += width)
          apply_(updates);
        continue;
      }
      updates.count = block.columns;
      updates.target_drift = 1;
      updates.source_step = update_step_;
      for (int64_t pick = 0; pick < picks_;
           ++pick, updates.values += inner * update_step_ * width) {
        updates.targets = index + pick * inner + block.column;
        if (!are_in_range(updates.targets, block.columns)) return false;
        apply_(updates);
      }
    }
    return true;
  }

  AroundAxis result_;
  ApplyUpdates apply_;
  bool repeats_x_;
  int64_t update_step_;
  int64_t picks_;
  // 1 if the index is the same across the axes after the indexed one.
  int64_t index_columns_;
  Ints outer_sizes_;
  Ints index_strides_;
  int num_tasks_;
  int64_t strip_;
  int64_t lines_at_once_;
};

Strings ChecksOf(const Op& op, const SizeValues& value_of) {
  const std::string table =
      op.def().name() == kScatterGathered
          ? absl::StrCat(value_of(op["table"].value().symbolic_type()), " or ")
          : "";
  return {absl::StrCat(op.Describe(), ": an index is out of range for ", table,
                       value_of(op.result().symbolic_type()))};
}

}  // namespace

hlir::BuiltKernel BuildScatter(const Op& op, const SizeValues& value_of, int num_threads) {
  return {.kernel = std::make_shared<ScatterKernel>(op, value_of, num_threads),
          .reads = op.operands(),
          .writes = op.results(),
          .checks = ChecksOf(op, value_of),
          .overwrites = {{.read = 0, .write = 0}},
          .checks_before_writing = true};
}

hlir::BuiltKernel BuildScatterAlong(const Op& op, const SizeValues& value_of, int num_threads) {
  return {.kernel = std::make_shared<ScatterAlongKernel>(op, value_of, num_threads),
          .reads = op.operands(),
          .writes = op.results(),
          .checks = ChecksOf(op, value_of)};
}

}  // namespace frit::cpu::routines
