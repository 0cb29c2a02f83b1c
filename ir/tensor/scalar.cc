#include "frit/ir/tensor/scalar.h"

#include <bit>
#include <limits>

#include "frit/ir/tensor/elements.h"

namespace frit {

Scalar Scalar::Lowest(DType dtype) {
  if (IsFloat(dtype)) return -std::numeric_limits<double>::infinity();
  return Scalar(IsSigned(dtype) ? -Highest(dtype).AsInt() - 1 : 0).CastTo(dtype);
}

Scalar Scalar::Highest(DType dtype) {
  if (IsFloat(dtype)) return std::numeric_limits<double>::infinity();
  const int64_t digits = 8 * ByteWidth(dtype) - (IsSigned(dtype) ? 1 : 0);
  return Scalar(static_cast<int64_t>((uint64_t{1} << digits) - 1)).CastTo(dtype);
}

int64_t Scalar::AsInt() const { return is_float() ? CastTo(DType::kI64).int_ : int_; }

Scalar Scalar::CastTo(DType dtype) const {
  uint64_t element = 0;
  StoreScalar(*this, dtype, &element);
  return LoadScalar(dtype, &element);
}

uint64_t Scalar::bits() const { return is_float() ? std::bit_cast<uint64_t>(float_) : int_; }

}  // namespace frit
