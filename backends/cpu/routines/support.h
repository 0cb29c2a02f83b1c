#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>

#include "frit/ir/core/module.h"
#include "frit/ir/core/op.h"
#include "frit/ir/sizes/symbols.h"
#include "frit/runtime/kernel.h"

// What the routines have in common.
namespace frit::cpu::routines {

// How many elements or offsets a routine keeps on the stack.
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

// Calls body(task, item) for each item.
template <typename Body>
void ShareOut(const runtime::Launch& launch, int num_tasks, int64_t num_items, Body body) {
  constexpr int64_t kPiecesForEachTask = 4;
  launch.pool.ShareOut(num_tasks, num_items,
                       CeilDiv(num_items, kPiecesForEachTask * std::max(num_tasks, 1)),
                       [&](int task, int64_t first, int64_t end) {
                         for (int64_t item = first; item < end; ++item) body(task, item);
                       });
}

inline SizeValues HintsOf(const Op& op) {
  const Module& module = op.module();
  return SizeValues(module.has_symbols() ? module.symbols().hints() : Ints());
}

}  // namespace frit::cpu::routines
