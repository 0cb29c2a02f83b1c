#include "frit/frontend/import/pt2/layout.h"

#include <algorithm>

namespace frit::pt2 {
namespace {

// A damaged file's strides may overflow the product. No storage reaches this far.
Size Span(const Size& stride, const Size& count) {
  constexpr int64_t kFar = int64_t{1} << 56;
  return static_cast<__int128>(stride.hint()) * count.hint() < kFar ? stride * count : kFar;
}

// Whether the axis's stride is `wanted`, or does not matter. It guards the size only if it must.
bool HasStride(const Size& size, const Size& stride, const Size& wanted) {
  return Same(stride, wanted) || size == 1 || stride == wanted;
}

// From the outermost in memory. The hints may tie where an axis has one element, and the strides of
// larger calls then break the tie.
Ints AxesByStride(const Sizes& strides) {
  Ints order = Iota(std::ssize(strides));
  std::ranges::stable_sort(order, std::greater(), [&](int64_t axis) {
    return std::pair(strides[axis].hint(), strides[axis].estimate());
  });
  return order;
}

}  // namespace

bool HaveSameStrides(const Sizes& shape, const Sizes& first, const Sizes& second) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (!HasStride(shape[axis], first[axis], second[axis])) return false;
  }
  return true;
}

bool IsRowMajor(const Sizes& shape, const Sizes& strides) {
  return NumElements(shape) == 0 || HaveSameStrides(shape, strides, RowMajorStrides(shape));
}

std::optional<Ints> StorageOrder(const Sizes& shape, const Sizes& strides) {
  Ints order = AxesByStride(strides);
  if (!IsRowMajor(Permute(shape, order), Permute(strides, order))) return std::nullopt;
  return order;
}

bool MayRepeatElements(const Sizes& shape, const Sizes& strides) {
  Ints order = AxesByStride(strides);
  std::ranges::reverse(order);
  Size reach = 0;
  for (const int64_t axis : order) {
    if (!KnownAtMost(reach + 1, strides[axis])) {
      if (shape[axis] <= 1) continue;
      if (strides[axis] <= reach) return true;
    }
    reach += Span(strides[axis], Max(shape[axis] - 1, 0));
  }
  return false;
}

bool CanReshapeInPlace(const Sizes& from, const Sizes& strides, const Sizes& to) {
  // Each break between evenly spaced runs of elements must fall between two of the new axes.
  const Sizes boundaries = RowMajorStrides(to);
  Size elements_inside = 1;
  Size next_stride = 0;
  for (int64_t axis = std::ssize(from) - 1; axis >= 0; --axis) {
    if (Same(from[axis], 1)) continue;
    const auto is_here = [&](const Size& boundary) { return Same(boundary, elements_inside); };
    if (!Same(strides[axis], next_stride) && !std::ranges::any_of(boundaries, is_here)) {
      if (from[axis] == 1) continue;
      const bool is_break = elements_inside > 1 && strides[axis] != next_stride;
      if (is_break && std::ranges::find(boundaries, elements_inside) == boundaries.end()) {
        return false;
      }
    }
    elements_inside *= from[axis];
    next_stride = Span(strides[axis], from[axis]);
  }
  return true;
}

}  // namespace frit::pt2
