#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>

#include "frit/ir/core/op.h"
#include "frit/ir/sizes/symbols.h"
#include "frit/runtime/kernel.h"

// What the routines have in common.
namespace frit::cpu::routines {

// How many elements a routine converts to f64 or i64 at a time.
inline constexpr int64_t kChunk = 256;

// A dense tensor as [outer, length, inner], around one axis.
struct AroundAxis {
  AroundAxis(const TensorType& type, int64_t axis)
      : dtype(type.dtype),
        width(ByteWidth(dtype)),
        outer(NumElements(Shape(type.shape.begin(), type.shape.begin() + axis))),
        length(type.shape[axis]),
        inner(RowMajorStrides(type.shape)[axis]) {}

  int64_t num_elements() const { return outer * length * inner; }

  DType dtype;
  int64_t width;
  int64_t outer;
  int64_t length;
  int64_t inner;
};

inline int TasksFor(int64_t num_elements, int num_threads) {
  constexpr int64_t kElementsPerTask = 16 << 10;
  return static_cast<int>(std::clamp<int64_t>(num_elements / kElementsPerTask, 1, num_threads));
}

// Calls body(task, item) for each item, with each task taking a run of them.
template <typename Body>
void ShareOut(const runtime::Launch& launch, int num_tasks, int64_t num_items, Body body) {
  launch.pool.ParallelFor(num_tasks, [&](int task) {
    const int64_t end = num_items * (task + 1) / num_tasks;
    for (int64_t item = num_items * task / num_tasks; item < end; ++item) body(task, item);
  });
}

// A Kernel<double> for an op on floats, and a Kernel<int64_t> for any other.
template <template <typename> class Kernel>
std::shared_ptr<const runtime::Kernel> ForDType(const Op& op, const SizeValues& value_of,
                                                int num_threads) {
  if (IsFloat(op.operand(0).dtype()))
    return std::make_shared<Kernel<double>>(op, value_of, num_threads);
  return std::make_shared<Kernel<int64_t>>(op, value_of, num_threads);
}

}  // namespace frit::cpu::routines
