#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "frit/ir/tensor/dtype.h"

namespace frit {

using Ints = std::vector<int64_t>;
using Shape = Ints;

inline constexpr int64_t kMaxRank = 32;
// Far above any memory, and low enough that sums of a few sizes in bytes cannot overflow.
inline constexpr int64_t kMaxElements = int64_t{1} << 48;

// Throws on a negative size, or past the limits above.
void CheckShape(const Shape& shape);
int64_t NumElements(const Shape& shape);
Ints RowMajorStrides(const Shape& shape);
// NumPy's rule. Throws on a mismatch.
Shape BroadcastShapes(const Shape& a, const Shape& b);
// The strides that read a dense tensor of shape `from` as if it were broadcast to `to`.
Ints BroadcastStrides(const Shape& from, const Shape& to);
// Maps [-rank, rank) to [0, rank). Throws outside it.
int64_t NormalizeAxis(int64_t axis, int64_t rank);
// 0, 1, ..., count - 1.
Ints Iota(int64_t count);
// values[order[0]], values[order[1]], ...
Ints Permute(const Ints& values, const Ints& order);
Ints InversePermutation(const Ints& order);
bool Contains(const Ints& values, int64_t value);
// "[2,3]"
std::string ToString(const Ints& values);

constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t RoundUp(int64_t a, int64_t multiple) { return CeilDiv(a, multiple) * multiple; }

struct TensorType {
  DType dtype = DType::kF32;
  Shape shape;

  int64_t rank() const { return static_cast<int64_t>(shape.size()); }
  int64_t num_elements() const { return NumElements(shape); }
  int64_t num_bytes() const { return num_elements() * ByteWidth(dtype); }
  bool operator==(const TensorType&) const = default;
};

// "f32[2,3]"
std::string ToString(const TensorType& type);

template <typename Sink>
void AbslStringify(Sink& sink, const TensorType& type) {
  sink.Append(ToString(type));
}

}  // namespace frit
