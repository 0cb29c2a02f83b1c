#include "frit/frontend/import/pt2/layout.h"

#include <algorithm>

namespace frit::pt2 {

bool HaveSameStrides(const Shape& shape, const Ints& first, const Ints& second) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1 && first[axis] != second[axis]) return false;
  }
  return true;
}

bool IsRowMajor(const Shape& shape, const Ints& strides) {
  return NumElements(shape) == 0 || HaveSameStrides(shape, strides, RowMajorStrides(shape));
}

std::optional<Ints> StorageOrder(const Shape& shape, const Ints& strides) {
  Ints order = Iota(std::ssize(shape));
  std::ranges::stable_sort(order, std::greater(), [&](int64_t axis) { return strides[axis]; });
  if (!IsRowMajor(Permute(shape, order), Permute(strides, order))) return std::nullopt;
  return order;
}

bool MayRepeatElements(const Shape& shape, const Ints& strides) {
  Ints order = Iota(std::ssize(shape));
  std::ranges::sort(order, {}, [&](int64_t axis) { return strides[axis]; });
  __int128 reach = 0;
  for (const int64_t axis : order) {
    if (shape[axis] <= 1) continue;
    if (strides[axis] <= reach) return true;
    reach += static_cast<__int128>(strides[axis]) * (shape[axis] - 1);
  }
  return false;
}

bool CanReshapeInPlace(const Shape& from, const Ints& strides, const Shape& to) {
  // Each break between evenly spaced runs of elements must fall between two of the new axes.
  const Ints boundaries = RowMajorStrides(to);
  int64_t elements_inside = 1;
  __int128 next_stride = 0;
  for (int64_t axis = std::ssize(from) - 1; axis >= 0; --axis) {
    if (from[axis] == 1) continue;
    const bool is_break = elements_inside > 1 && strides[axis] != next_stride;
    if (is_break && !Contains(boundaries, elements_inside)) return false;
    elements_inside *= from[axis];
    next_stride = static_cast<__int128>(strides[axis]) * from[axis];
  }
  return true;
}

}  // namespace frit::pt2
