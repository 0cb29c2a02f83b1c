#pragma once

#include <vector>

#include "frit/ir/error.h"
#include "frit/ir/primitives/primitives.h"
#include "frit/ir/reference/evaluate.h"

// Shared by the primitives' definitions.
namespace frit::primitives {

// Calls `body` with a zero of the type that `dtype` is evaluated in: f64 or i64.
template <typename Body>
auto InWideType(DType dtype, Body body) {
  return IsFloat(dtype) ? body(double{}) : body(int64_t{});
}

template <typename Wide>
std::vector<Wide> Widen(const Tensor& tensor) {
  if constexpr (std::is_same_v<Wide, double>) {
    return tensor.ToDoubles();
  } else {
    return tensor.ToInts();
  }
}

inline Tensor Narrow(const TensorType& type, const std::vector<double>& values) {
  return Tensor::FromDoubles(type, values);
}

inline Tensor Narrow(const TensorType& type, const Ints& values) {
  return Tensor::FromInts(type, values);
}

inline Tensor Broadcast(const Tensor& x, const Shape& shape) {
  return x.shape() == shape ? x : x.CopyOfView(shape, BroadcastStrides(x.shape(), shape));
}

inline Tensor Permuted(const Tensor& x, const Ints& axes) {
  if (axes == Iota(x.rank())) return x;
  return x.CopyOfView(Permute(x.shape(), axes), Permute(RowMajorStrides(x.shape()), axes));
}

// The axes below `rank` that are not in `axes`.
inline Ints OtherAxes(const Ints& axes, int64_t rank) {
  Ints others = Iota(rank);
  std::erase_if(others, [&](int64_t axis) { return Contains(axes, axis); });
  return others;
}

inline Ints Joined(Ints front, const Ints& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

// A template, so that a list in braces means the function above.
template <typename = void>
Sizes Joined(Sizes front, const Sizes& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

inline Ints Normalized(Ints axes, int64_t rank) {
  for (int64_t& axis : axes) axis = NormalizeAxis(axis, rank);
  return axes;
}

inline void CheckAxes(const Ints& axes, int64_t rank) {
  if (OtherAxes(axes, rank).size() + axes.size() != static_cast<size_t>(rank)) {
    Fail("axes ", ToString(axes), " must be distinct, and from 0 to below the rank of ", rank);
  }
}

// For an axis that may be empty while the op's result is not. Kernels and passes rely on this, so
// a call in which it is empty gets a program of its own.
inline void GuardNotEmpty(const Size& size) {
  if (MayBeEmpty(size) && size <= 0) size.Pin();
}

inline void CheckSameDType(Value a, Value b) {
  Require(a.dtype() == b.dtype(), "operands ", a, " and ", b, " differ in dtype");
}

}  // namespace frit::primitives
