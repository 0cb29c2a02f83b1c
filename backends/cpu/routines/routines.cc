#include "frit/backends/cpu/routines/routines.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "frit/ir/error.h"
#include "frit/ir/primitives/views.h"
#include "frit/ir/tensor/elements.h"

namespace frit::cpu {
namespace {

using runtime::Launch;

constexpr int64_t kChunk = 256;

// A dense tensor as [outer, length, inner], around one axis.
struct AroundAxis {
  AroundAxis(Value value, int64_t axis)
      : dtype(value.dtype()),
        width(ByteWidth(dtype)),
        outer(NumElements(Shape(value.shape().begin(), value.shape().begin() + axis))),
        length(value.size(axis)),
        inner(RowMajorStrides(value.shape())[axis]) {}

  int64_t num_elements() const { return outer * length * inner; }

  DType dtype;
  int64_t width;
  int64_t outer;
  int64_t length;
  int64_t inner;
};

int TasksFor(int64_t num_elements, int num_threads) {
  constexpr int64_t kElementsPerTask = 16 << 10;
  return static_cast<int>(std::clamp<int64_t>(num_elements / kElementsPerTask, 1, num_threads));
}

// Calls body(task, item) for each item, with each task taking a run of them.
template <typename Body>
void ShareOut(const Launch& launch, int num_tasks, int64_t num_items, Body body) {
  launch.pool.ParallelFor(num_tasks, [&](int task) {
    const int64_t end = num_items * (task + 1) / num_tasks;
    for (int64_t item = num_items * task / num_tasks; item < end; ++item) body(task, item);
  });
}

class ConcatKernel : public runtime::Kernel {
 public:
  ConcatKernel(const Op& op, int num_threads)
      : result_(op.result(), AxisOf(op)),
        num_tasks_(TasksFor(result_.num_elements(), num_threads)) {
    for (Value piece : op.operands()) {
      starts_.push_back(starts_.back() + piece.size(AxisOf(op)) * result_.inner * result_.width);
    }
  }

  void Run(const Launch& launch) const override {
    const int64_t pieces = std::ssize(starts_) - 1;
    ShareOut(launch, num_tasks_, result_.outer * pieces, [&](int, int64_t item) {
      const int64_t row = item / pieces;
      const int64_t piece = item % pieces;
      const int64_t bytes = starts_[piece + 1] - starts_[piece];
      std::copy_n(launch.buffers[piece] + row * bytes, bytes,
                  launch.buffers[pieces] + row * starts_.back() + starts_[piece]);
    });
  }

 private:
  AroundAxis result_;
  int num_tasks_;
  // Of each piece in a row of the result, in bytes.
  Ints starts_ = {0};
};

template <typename Wide>
class CumsumKernel : public runtime::Kernel {
 public:
  CumsumKernel(const Op& op, int num_threads)
      : x_(op.result(), AxisOf(op)), num_tasks_(TasksFor(x_.num_elements(), num_threads)) {}

  void Run(const Launch& launch) const override {
    // A chunk is several whole steps along the axis where those are short, else a strip of one.
    const int64_t strips = CeilDiv(x_.inner, kChunk);
    const int64_t steps_at_once = std::max<int64_t>(kChunk / x_.inner, 1);
    ShareOut(launch, num_tasks_, x_.outer * strips, [&](int, int64_t item) {
      const int64_t column = item % strips * kChunk;
      const int64_t columns = std::min(kChunk, x_.inner - column);
      // Unsigned, so that integers wrap.
      std::conditional_t<std::is_same_v<Wide, double>, double, uint64_t> sums[kChunk] = {};
      Wide values[kChunk];
      for (int64_t step = 0; step < x_.length; step += steps_at_once) {
        const int64_t count = std::min(steps_at_once, x_.length - step) * columns;
        const int64_t offset = ((item / strips * x_.length + step) * x_.inner + column) * x_.width;
        LoadElements(x_.dtype, launch.buffers[0] + offset, count, values);
        for (Wide* row = values; row < values + count; row += columns) {
          for (int64_t i = 0; i < columns; ++i) row[i] = sums[i] += row[i];
        }
        StoreElements(values, count, x_.dtype, launch.buffers[1] + offset);
      }
    });
  }

 private:
  AroundAxis x_;
  int num_tasks_;
};

template <typename Wide>
class ArgsortKernel : public runtime::Kernel {
 public:
  ArgsortKernel(const Op& op, int num_threads)
      : x_(op.operand(0), AxisOf(op)),
        descending_(IsDescending(op)),
        num_tasks_(TasksFor(16 * x_.num_elements(), num_threads)) {}

  int64_t scratch_bytes() const override { return num_tasks_ * x_.length * int64_t{sizeof(Entry)}; }

  void Run(const Launch& launch) const override {
    ShareOut(launch, num_tasks_, x_.outer * x_.inner, [&](int task, int64_t line) {
      Entry* entries = reinterpret_cast<Entry*>(launch.scratch) + task * x_.length;
      const int64_t first = line / x_.inner * x_.length * x_.inner + line % x_.inner;
      for (int64_t i = 0; i < x_.length; ++i) {
        entries[i].position = i;
        LoadElements(x_.dtype, launch.buffers[0] + (first + i * x_.inner) * x_.width, 1,
                     &entries[i].key);
      }
      // Ties go by position, because std::stable_sort would allocate.
      std::sort(entries, entries + x_.length, [&](const Entry& a, const Entry& b) {
        const auto is_less = [](Wide x, Wide y) {
          return x < y || (!std::isnan(x) && std::isnan(y));
        };
        if (is_less(a.key, b.key)) return !descending_;
        return is_less(b.key, a.key) ? descending_ : a.position < b.position;
      });
      for (int64_t i = 0; i < x_.length; ++i) {
        reinterpret_cast<int64_t*>(launch.buffers[1])[first + i * x_.inner] = entries[i].position;
      }
    });
  }

 private:
  struct Entry {
    Wide key;
    int64_t position;
  };

  AroundAxis x_;
  bool descending_;
  int num_tasks_;
};

// The updates are on one thread, so that those to one element combine in order.
template <typename Wide>
class ScatterKernel : public runtime::Kernel {
 public:
  ScatterKernel(const Op& op, int num_threads)
      : type_(op.result().type()),
        copy_tasks_(TasksFor(type_.num_elements(), num_threads)),
        combine_(CombinerOf(op)),
        num_picks_(op.operand(1).num_elements()) {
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
  }

  void Run(const Launch& launch) const override {
    const int64_t width = ByteWidth(type_.dtype);
    const std::byte* update = launch.buffers[1 + sizes_.size()];
    std::byte* result = launch.buffers[2 + sizes_.size()];
    const int64_t bytes = type_.num_bytes();
    launch.pool.ParallelFor(copy_tasks_, [&](int task) {
      const int64_t start = bytes * task / copy_tasks_;
      std::copy_n(launch.buffers[0] + start, bytes * (task + 1) / copy_tasks_ - start,
                  result + start);
    });
    for (int64_t pick = 0; pick < num_picks_; ++pick) {
      int64_t offset = 0;
      for (size_t k = 0; k < sizes_.size(); ++k) {
        const int64_t index = reinterpret_cast<const int64_t*>(launch.buffers[1 + k])[pick];
        if (index < 0 || index >= sizes_[k]) {
          launch.state->error = launch.first_error;
          return;
        }
        offset += index * strides_[k];
      }
      for (int64_t start : run_starts_) {
        Combine(update, result + (offset + start) * width, width);
        update += run_ * width;
      }
    }
  }

 private:
  void Combine(const std::byte* update, std::byte* target, int64_t width) const {
    if (combine_ == ScalarOp::kNone) {
      std::copy_n(update, run_ * width, target);
      return;
    }
    // An embedding's gradient. One f32 sum rounds as it would through f64.
    if (combine_ == ScalarOp::kAdd && type_.dtype == DType::kF32) {
      const auto* terms = reinterpret_cast<const float*>(update);
      auto* sums = reinterpret_cast<float*>(target);
      for (int64_t i = 0; i < run_; ++i) sums[i] += terms[i];
      return;
    }
    Wide present[kChunk];
    Wide values[kChunk];
    for (int64_t start = 0; start < run_; start += kChunk) {
      const int64_t count = std::min(kChunk, run_ - start);
      LoadElements(type_.dtype, target + start * width, count, present);
      LoadElements(type_.dtype, update + start * width, count, values);
      ApplyScalarOp(combine_, present, values, count, present);
      StoreElements(present, count, type_.dtype, target + start * width);
    }
  }

  TensorType type_;
  int copy_tasks_;
  ScalarOp combine_;
  int64_t num_picks_;
  // Of the indexed axes.
  Ints sizes_;
  Ints strides_;
  // One pick updates runs of this many elements, at these offsets.
  int64_t run_ = 0;
  Ints run_starts_ = {0};
};

template <template <typename> class Kernel>
std::shared_ptr<const runtime::Kernel> ForDType(const Op& op, int num_threads) {
  if (IsFloat(op.operand(0).dtype())) return std::make_shared<Kernel<double>>(op, num_threads);
  return std::make_shared<Kernel<int64_t>>(op, num_threads);
}

bool IsBetterCopied(const Op& concat) {
  constexpr int kManyPieces = 8;
  constexpr int64_t kLongRunBytes = 128;
  const AroundAxis result(concat.result(), AxisOf(concat));
  return concat.num_operands() > kManyPieces ||
         result.length * result.inner * result.width >= kLongRunBytes * concat.num_operands();
}

}  // namespace

std::optional<hlir::BuiltKernel> FindRoutine(const Op& op, int num_threads) {
  hlir::BuiltKernel built{.reads = op.operands(), .writes = op.results()};
  if (op.Is(kConcat) && IsBetterCopied(op))
    built.kernel = std::make_shared<ConcatKernel>(op, num_threads);
  if (op.Is(kCumsum)) built.kernel = ForDType<CumsumKernel>(op, num_threads);
  if (op.Is(kArgsort)) built.kernel = ForDType<ArgsortKernel>(op, num_threads);
  if (op.Is(kScatter)) {
    built.kernel = ForDType<ScatterKernel>(op, num_threads);
    built.checks = {
        absl::StrCat(op.Describe(), ": an index is out of range for ", op.result().type())};
  }
  return built.kernel != nullptr ? std::optional(std::move(built)) : std::nullopt;
}

}  // namespace frit::cpu
