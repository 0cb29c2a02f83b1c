#include "frit/frontend/ops/numbers.h"

#include <cmath>

#include "frit/frontend/ops/support.h"

namespace frit::aten {
namespace {

struct Limits {
  Scalar lowest;
  Scalar highest;
};

// The finite numbers that convert. A negative integer may wrap once into an unsigned dtype.
Limits LimitsOf(DType dtype, bool from_float) {
  if (IsFloat(dtype)) return {-LargestFinite(dtype), LargestFinite(dtype)};
  const Scalar highest = Scalar::Highest(dtype);
  return {IsSigned(dtype) || from_float ? Scalar::Lowest(dtype) : -highest.AsInt(), highest};
}

bool Fits(Scalar number, DType dtype) {
  const double value = number.AsDouble();
  if (dtype == DType::kBool || (IsFloat(dtype) && !std::isfinite(value))) return true;
  const auto [lowest, highest] = LimitsOf(dtype, number.is_float());
  return value >= lowest.AsDouble() && value <= highest.AsDouble();
}

}  // namespace

Scalar NumberWithin(const Op& op, std::string_view parameter, DType dtype) {
  const Scalar number = op[parameter].scalar();
  Require(Fits(number, dtype), "'", parameter, "' is ", number.AsDouble(), ", which overflows ",
          dtype);
  return number;
}

Scalar FillWithin(const Op& op, std::string_view parameter, DType dtype, const Shape& shape) {
  CheckShape(shape);
  const bool is_lone_half = IsHalf(dtype) && NumElements(shape) == 1;
  return NumberWithin(op, parameter, is_lone_half ? DType::kF64 : dtype);
}

Value ElementWithin(const Op& op, std::string_view parameter, DType dtype) {
  if (op[parameter].Is<Scalar>()) {
    return Fill(op.module(), {}, NumberWithin(op, parameter, dtype), dtype);
  }
  const Value given = op[parameter].value();
  Require(given.rank() == 0, "'", parameter, "' must have no axes, not be ", given.type());
  if (dtype != DType::kBool && !HoldsEveryValueOf(dtype, given.dtype())) {
    const auto [lowest, highest] = LimitsOf(dtype, IsFloat(given.dtype()));
    const Value value = Cast(given, DType::kF64);
    Value fits = GreaterEqual(value, lowest) & LessEqual(value, highest);
    if (IsFloat(dtype)) fits = fits | ~Less(Abs(value), kInfinity);
    Assert(fits, absl::StrCat(op.name(), ": '", parameter, "' overflows ", dtype));
  }
  return Cast(given, dtype);
}

}  // namespace frit::aten
