#include "frit/ir/tensor/shape.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_join.h"
#include "frit/ir/error.h"

namespace frit {

void CheckShape(const Shape& shape) {
  Require(std::ssize(shape) <= kMaxRank, "rank ", shape.size(), " is past the limit of ", kMaxRank);
  // Zeros are skipped, so that the strides of an empty tensor cannot overflow either.
  int64_t count = 1;
  for (int64_t size : shape) {
    if (size < 0) Fail("shape ", ToString(shape), " has a negative size");
    if (__builtin_mul_overflow(count, std::max<int64_t>(size, 1), &count) || count > kMaxElements) {
      Fail("shape ", ToString(shape), " is past the limit of 2^48 elements");
    }
  }
}

int64_t NumElements(const Shape& shape) {
  int64_t count = 1;
  for (int64_t size : shape) count *= size;
  return count;
}

Ints RowMajorStrides(const Shape& shape) {
  Ints strides(shape.size(), 1);
  for (int64_t axis = std::ssize(shape) - 1; axis > 0; --axis) {
    strides[axis - 1] = strides[axis] * shape[axis];
  }
  return strides;
}

Shape BroadcastShapes(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  auto size = result.end() - std::ssize(shorter);
  for (int64_t other : shorter) {
    if (*size == 1) *size = other;
    if (other != 1 && other != *size) {
      Fail("shapes ", ToString(a), " and ", ToString(b), " do not broadcast");
    }
    ++size;
  }
  return result;
}

Ints BroadcastStrides(const Shape& from, const Shape& to) {
  Ints strides = RowMajorStrides(from);
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] == 1) strides[axis] = 0;
  }
  strides.insert(strides.begin(), to.size() - from.size(), 0);
  return strides;
}

int64_t NormalizeAxis(int64_t axis, int64_t rank) {
  Require(axis >= -rank && axis < rank, "axis ", axis, " is out of range for rank ", rank);
  return axis < 0 ? axis + rank : axis;
}

Ints Iota(int64_t count) {
  Ints values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

Ints Permute(const Ints& values, const Ints& order) {
  Ints result;
  result.reserve(order.size());
  for (int64_t position : order) result.push_back(values[position]);
  return result;
}

Ints InversePermutation(const Ints& order) {
  Ints inverse(order.size());
  for (int64_t position = 0; position < std::ssize(order); ++position) {
    inverse[order[position]] = position;
  }
  return inverse;
}

bool Contains(const Ints& values, int64_t value) {
  return std::find(values.begin(), values.end(), value) != values.end();
}

std::string ToString(const Ints& values) {
  return absl::StrCat("[", absl::StrJoin(values, ","), "]");
}

std::string ToString(const TensorType& type) {
  return absl::StrCat(type.dtype, ToString(type.shape));
}

}  // namespace frit
