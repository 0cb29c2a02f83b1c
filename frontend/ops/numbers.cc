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

bool Fits(Size size, DType dtype) {
  if (dtype == DType::kBool || dtype == DType::kI64) return true;
  if (IsFloat(dtype) && dtype != DType::kF16) return true;
  const auto [lowest, highest] = LimitsOf(dtype, /*from_float=*/false);
  return size >= lowest.AsInt() && size <= highest.AsInt();
}

bool Fits(const Argument& given, DType dtype) {
  if (given.is_symbolic()) return Fits(given.size(), dtype);
  const Scalar number = given.scalar();
  const double value = number.AsDouble();
  if (dtype == DType::kBool || (IsFloat(dtype) && !std::isfinite(value))) return true;
  const auto [lowest, highest] = LimitsOf(dtype, number.is_float());
  return value >= lowest.AsDouble() && value <= highest.AsDouble();
}

}  // namespace

void CheckWithin(const Op& op, std::string_view parameter, DType dtype) {
  const Argument& given = op[parameter];
  if (given.Is<Scalar>() && !Fits(given, dtype)) {
    Fail("'", parameter, "' is ", given.real(), ", which overflows ", dtype);
  }
}

Scalar NumberWithin(const Op& op, std::string_view parameter, DType dtype) {
  CheckWithin(op, parameter, dtype);
  return op[parameter].scalar();
}

Value ScaledWithin(Value x, const Op& op, std::string_view parameter, DType dtype) {
  CheckWithin(op, parameter, dtype);
  const Argument& factor = op[parameter];
  return factor.is_symbolic() && dtype != DType::kBool ? x * factor.size()
                                                       : Scaled(x, factor.scalar());
}

Value FillWithin(const Op& op, std::string_view parameter, DType dtype, const Sizes& shape) {
  CheckShape(shape.hints());
  const bool may_overflow = IsHalf(dtype) && !Fits(op[parameter], dtype) && NumElements(shape) == 1;
  if (!may_overflow) CheckWithin(op, parameter, dtype);
  return FillWith(op.module(), op[parameter], dtype, shape);
}

Value FillWith(Module& module, const Argument& number, DType dtype, const Sizes& shape) {
  return number.is_symbolic() ? BroadcastTo(AsTensor(module, number, dtype), shape)
                              : Fill(module, shape, number.scalar(), dtype);
}

Value ElementWithin(const Op& op, std::string_view parameter, DType dtype) {
  if (op[parameter].Is<Scalar>()) {
    CheckWithin(op, parameter, dtype);
    return AsTensor(op.module(), op[parameter], dtype);
  }
  const Value given = op[parameter].value();
  Require(given.rank() == 0, "'", parameter, "' must have no axes, not be ", given);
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
