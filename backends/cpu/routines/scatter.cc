#include "frit/backends/cpu/routines/scatter.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "frit/backends/cpu/routines/support.h"
#include "frit/ir/primitives/views.h"
#include "frit/ir/tensor/elements.h"

namespace frit::cpu::routines {
namespace {

// One thread applies all the updates, so that those to one element combine in order.
template <typename Wide>
class ScatterKernel : public runtime::Kernel {
 public:
  ScatterKernel(const Op& op, const SizeValues& value_of, int num_threads)
      : type_(value_of(op.result().symbolic_type())),
        copy_tasks_(TasksFor(type_.num_elements(), num_threads)),
        combine_(CombinerOf(op)),
        num_picks_(NumElements(value_of(op.operand(1).sizes()))) {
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

  void Run(const runtime::Launch& launch) const override {
    if (!AreIndicesInRange(launch)) {
      launch.state->error = launch.first_error;
      return;
    }
    const int64_t width = ByteWidth(type_.dtype);
    const std::byte* update = launch.buffers[1 + sizes_.size()];
    std::byte* result = launch.buffers[2 + sizes_.size()];
    if (result != launch.buffers[0]) CopyOperand(launch, result);
    for (int64_t pick = 0; pick < num_picks_; ++pick) {
      int64_t offset = 0;
      for (size_t k = 0; k < sizes_.size(); ++k) offset += Indices(launch, k)[pick] * strides_[k];
      for (int64_t start : run_starts_) {
        Combine(update, result + (offset + start) * width, width);
        update += run_ * width;
      }
    }
  }

 private:
  static const int64_t* Indices(const runtime::Launch& launch, size_t k) {
    return reinterpret_cast<const int64_t*>(launch.buffers[1 + k]);
  }

  bool AreIndicesInRange(const runtime::Launch& launch) const {
    for (size_t k = 0; k < sizes_.size(); ++k) {
      const auto is_outside = [&](int64_t index) { return index < 0 || index >= sizes_[k]; };
      if (std::any_of(Indices(launch, k), Indices(launch, k) + num_picks_, is_outside))
        return false;
    }
    return true;
  }

  void CopyOperand(const runtime::Launch& launch, std::byte* result) const {
    const int64_t bytes = type_.num_bytes();
    launch.pool.ParallelFor(copy_tasks_, [&](int task) {
      const int64_t start = bytes * task / copy_tasks_;
      std::copy_n(launch.buffers[0] + start, bytes * (task + 1) / copy_tasks_ - start,
                  result + start);
    });
  }

  void Combine(const std::byte* update, std::byte* target, int64_t width) const {
    if (combine_ == ScalarOp::kNone) {
      std::copy_n(update, run_ * width, target);
      return;
    }
    // A fast path for an embedding's gradient. One f32 addition gives the same result as through
    // f64.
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
  // The sizes and strides of the indexed axes.
  Ints sizes_;
  Ints strides_;
  // One pick updates runs of this many elements, at these offsets.
  int64_t run_ = 0;
  Ints run_starts_ = {0};
};

}  // namespace

hlir::BuiltKernel BuildScatter(const Op& op, const SizeValues& value_of, int num_threads) {
  return {.kernel = ForDType<ScatterKernel>(op, value_of, num_threads),
          .reads = op.operands(),
          .writes = op.results(),
          .checks = {absl::StrCat(op.Describe(), ": an index is out of range for ",
                                  value_of(op.result().symbolic_type()))},
          .overwrites = {{.read = 0, .write = 0}},
          .checks_before_writing = true};
}

}  // namespace frit::cpu::routines
