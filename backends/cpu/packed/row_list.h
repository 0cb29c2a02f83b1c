#pragma once

#include <cstdint>
#include <span>

#include "frit/backends/cpu/packed/routines.h"
#include "frit/runtime/thread_pool.h"

// The gradient of padding is whole rows of zeros, which a product can leave out. Which rows those
// are is known only as it runs.
namespace frit::cpu::packed {

using RowList = std::span<const int64_t>;

// Calls visit(offset, row, count) for each stretch of consecutive rows among the list's `count`
// entries from `first` on. An empty list stands for every row.
template <typename Visit>
void ForEachStretch(RowList list, int64_t first, int64_t count, Visit visit) {
  if (list.empty()) return visit(0, first, count);
  for (int64_t start = 0, end = 1; start < count; start = end++) {
    while (end < count && list[first + end] == list[first + end - 1] + 1) ++end;
    visit(start, list[first + start], end - start);
  }
}

// Rows that are dense.
struct Rows {
  const float* data = nullptr;
  int64_t stride = 0;
  int64_t length = 0;

  bool IsWithin(int64_t row, float bound, const Routines& routines) const {
    return routines.is_within({data + row * stride, 0, 1}, 1, length, -bound, bound);
  }
};

struct SortedRows {
  RowList kept;
  RowList left_out;
};

// Leaves out the rows that are zero in `x` or in `y`, and finite in the other. `y` may be absent.
// One such row is kept, so that `kept` is not empty. Both lists are empty if too few rows would go
// to repay it. They live in `memory`, which has room for two numbers for each row.
SortedRows SortOutZeroRows(Rows x, Rows y, int64_t count, int64_t* memory, const Routines& routines,
                           runtime::ThreadPool& pool);

}  // namespace frit::cpu::packed
