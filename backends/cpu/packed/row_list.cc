#include "frit/backends/cpu/packed/row_list.h"

#include <algorithm>
#include <cfloat>

namespace frit::cpu::packed {

SortedRows SortOutZeroRows(Rows x, Rows y, int64_t count, int64_t* memory, const Routines& routines,
                           runtime::ThreadPool& pool) {
  constexpr int64_t kLeastShare = 16;
  const auto may_be_zero = [](const Rows& of, int64_t row) {
    return of.data != nullptr && of.data[row * of.stride] == 0 &&
           of.data[row * of.stride + of.length - 1] == 0;
  };
  // A glance at the ends of each row settles it for most gradients.
  int64_t* const is_zero = memory + count;
  for (int64_t row = 0; row < count; ++row)
    is_zero[row] = may_be_zero(x, row) || may_be_zero(y, row);
  const auto are_few = [&] {
    return kLeastShare * std::count(is_zero, is_zero + count, 1) < count;
  };
  if (are_few()) return {};

  const auto cancels = [&](const Rows& zeros, const Rows& other, int64_t row) {
    return may_be_zero(zeros, row) && zeros.IsWithin(row, 0, routines) &&
           (other.data == nullptr || other.IsWithin(row, FLT_MAX, routines));
  };
  const int workers = pool.num_threads();
  pool.ParallelFor(workers, [&](int worker) {
    for (int64_t row = count * worker / workers; row < count * (worker + 1) / workers; ++row)
      is_zero[row] = is_zero[row] != 0 && (cancels(x, y, row) || cancels(y, x, row));
  });
  if (are_few()) return {};
  *std::find(is_zero, is_zero + count, 1) = 0;
  int64_t* end = memory;
  const auto list = [&](int64_t wanted) {
    int64_t* const start = end;
    for (int64_t row = 0; row < count; ++row) {
      if (is_zero[row] == wanted) *end++ = row;
    }
    return RowList(start, end);
  };
  const RowList kept = list(0);
  return {kept, list(1)};
}

}  // namespace frit::cpu::packed
