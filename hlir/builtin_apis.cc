#include "frit/hlir/builtin_apis.h"

#include <algorithm>

#include "frit/ir/primitives/views.h"
#include "frit/ir/tensor/elements.h"

namespace frit::hlir {

bool IsContiguous(const Shape& shape, const Ints& strides) {
  if (NumElements(shape) == 0) return true;
  const Ints dense = RowMajorStrides(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1 && strides[axis] != dense[axis]) return false;
  }
  return true;
}

std::optional<int64_t> ContiguousOffset(const Op& op) {
  if (!op.Has(kMovesElements) || op.def().is_composite()) return std::nullopt;
  const auto [strides, offset] = ViewOfOperand(op);
  return IsContiguous(op.result().shape(), strides) ? std::optional(offset) : std::nullopt;
}

std::optional<uint8_t> RepeatedByte(const Op& op) {
  if (op.def().name() != kFillConstant) return std::nullopt;
  const DType dtype = op.result().dtype();
  alignas(8) uint8_t bytes[8];
  StoreScalar(FillerOf(op), dtype, bytes);
  if (std::count(bytes, bytes + ByteWidth(dtype), bytes[0]) != ByteWidth(dtype))
    return std::nullopt;
  return bytes[0];
}

}  // namespace frit::hlir
