// Elementwise arithmetic on two or three operands.

#include "frit/frontend/ops/numbers.h"
#include "frit/frontend/ops/support.h"

namespace frit::aten {
namespace {

// Whether a truncating division left a remainder that a flooring one would not.
Value SignsDiffer(Value remainder, Value divisor) {
  return (Less(remainder, 0) & Greater(divisor, 0)) | (Greater(remainder, 0) & Less(divisor, 0));
}

Value Remainder(Value x, Value y) {
  const Value remainder = x % y;
  return Select(SignsDiffer(remainder, y), remainder + y, remainder);
}

Value FloorDivide(Value x, Value y) {
  const Value remainder = x % y;
  const Value borrow = Cast(SignsDiffer(remainder, y), x.dtype());
  const Value quotient = x / y;
  if (!IsFloat(x.dtype())) return quotient - borrow;
  // floor(x / y) would be one too large where the quotient rounds up to a whole number.
  const Value whole = Unary(ScalarOp::kRound, (x - remainder) / y - borrow);
  return Select(Equal(y, 0), quotient, Select(Equal(whole, 0), quotient * 0, whole));
}

Value DivideRounding(Value x, Value y, const Op& op) {
  const std::string& mode = op["rounding_mode"].string();
  if (mode == "floor") return FloorDivide(x, y);
  Require(mode == "trunc", "'rounding_mode' must be None, trunc or floor, not '", mode, "'");
  return IsFloat(x.dtype()) ? Unary(ScalarOp::kTrunc, x / y) : x / y;
}

Value DivideByMode(const Op& op) {
  if (op["rounding_mode"].is_none())
    return ApplyPromoted(op, kFloating, BinaryOf<ScalarOp::kDivide>);
  return ApplyPromoted(op, kArithmetic, DivideRounding);
}

Value RaiseToPower(Value x, Value y, const Op& op) {
  if (!op["exponent"].Is<Scalar>()) return Pow(x, y);
  const DType dtype = ResultType({op["self"], op["exponent"]});
  if (op["exponent"].is_symbolic() && (IsFloat(dtype) || op["exponent"].size() >= 0)) {
    CheckWithin(op, "exponent", dtype);
    return Pow(x, y);
  }
  return Power(x, NumberWithin(op, "exponent", dtype == DType::kF32 ? DType::kF64 : dtype));
}

Value TimesAlpha(Value x, const Op& op) {
  const DType dtype = ResultType({op["self"], op["other"]});
  const Value scaled = ScaledWithin(x, op, "alpha", dtype);
  Require(IsFloat(dtype) || !IsFloat(ResultType({op["alpha"]})), "'alpha' must be an integer for ",
          dtype);
  return scaled;
}

// Interpolates from the nearer end, so that a weight of 1 gives `end` exactly.
Value Lerp(Value start, Value end, Value weight, const Op& op) {
  CheckWithin(op, "weight", start.dtype());
  const Value span = end - start;
  return Select(Less(Abs(weight), 0.5), start + weight * span, end - span * (1 - weight));
}

Value Hypot(Value x, Value y) {
  const Value larger = Max(Abs(x), Abs(y));
  const Value ratio = Min(Abs(x), Abs(y)) / larger;
  const Value length = Select(Equal(larger, 0), 0, larger * Sqrt(1 + ratio * ratio));
  return Select(Equal(Abs(x), kInfinity) | Equal(Abs(y), kInfinity), kInfinity, length);
}

Value LogAddExp(Value x, Value y) {
  // Subtracting equal infinities would give NaN.
  return Max(x, y) + Log1p(Exp(Select(Equal(x, y), 0, -Abs(x - y))));
}

// Division tells -0.0 from 0.0.
Value SignBit(Value x) { return IsFloat(x.dtype()) ? Less(x, 0) | Less(1 / x, 0) : Less(x, 0); }

const bool kRegistered = [] {
  Pointwise("add.Tensor|add.Scalar(Operand self, Operand other, Scalar alpha=1)", kArithmetic,
            [](Value x, Value y, const Op& op) { return x + TimesAlpha(y, op); });
  Pointwise("sub.Tensor|sub.Scalar(Operand self, Operand other, Scalar alpha=1)", kArithmetic,
            [](Value x, Value y, const Op& op) { return x - TimesAlpha(y, op); });
  Pointwise("rsub.Tensor|rsub.Scalar(Operand self, Operand other, Scalar alpha=1)", kArithmetic,
            [](Value x, Value y, const Op& op) { return y - TimesAlpha(x, op); });
  Pointwise("mul.Tensor|mul.Scalar(Operand self, Operand other)", kArithmetic,
            BinaryOf<ScalarOp::kMultiply>);
  Pointwise("div.Tensor|div.Scalar(Operand self, Operand other)", kFloating,
            BinaryOf<ScalarOp::kDivide>);
  Define("div.Tensor_mode|div.Scalar_mode(Operand self, Operand other, str? rounding_mode)",
         DivideByMode, kElementwise);
  Pointwise("floor_divide.default|floor_divide.Scalar(Operand self, Operand other)", kArithmetic,
            FloorDivide);
  Pointwise(
      "remainder.Tensor|remainder.Scalar|remainder.Scalar_Tensor(Operand self, Operand other)",
      kArithmetic, Remainder);
  Pointwise("fmod.Tensor|fmod.Scalar(Operand self, Operand other)", kArithmetic,
            BinaryOf<ScalarOp::kMod>);
  Pointwise("pow.Tensor_Tensor|pow.Tensor_Scalar|pow.Scalar(Operand self, Operand exponent)",
            kArithmetic, RaiseToPower, kPrefersF32);
  Pointwise("atan2.default(Tensor self, Tensor other)", kFloating, BinaryOf<ScalarOp::kAtan2>,
            kPrefersF32);
  Pointwise("hypot.default(Tensor self, Tensor other)", kFloating, Hypot, kPrefersF32);
  Pointwise("logaddexp.default(Tensor self, Tensor other)", kFloating, LogAddExp, kPrefersF32);
  // The last three are the overloads of the alias special_xlogy.
  Pointwise(
      "xlogy.Tensor|xlogy.Scalar_Self|xlogy.Scalar_Other|"
      "xlogy.default|xlogy.self_scalar|xlogy.other_scalar(Operand self, Operand other)",
      kFloating, XLogY, kPrefersF32);
  Pointwise("signbit", kExact, SignBit);
  Pointwise("copysign.Tensor|copysign.Scalar(Tensor self, Operand other)", kFloating,
            [](Value x, Value y) { return Select(SignBit(y), -Abs(x), Abs(x)); });
  Pointwise("lerp.Tensor|lerp.Scalar(Tensor self, Tensor end, Operand weight)", kFloating, Lerp);
  Pointwise("addcmul.default(Tensor self, Tensor tensor1, Tensor tensor2, Scalar value=1)",
            kArithmetic, [](Value x, Value y, Value z, const Op& op) {
              return x + ScaledWithin(y, op, "value", y.dtype()) * z;
            });
  Pointwise("addcdiv.default(Tensor self, Tensor tensor1, Tensor tensor2, Scalar value=1)",
            kFloating, [](Value x, Value y, Value z, const Op& op) {
              return x + ScaledWithin(y, op, "value", y.dtype()) / z;
            });
  return true;
}();

}  // namespace
}  // namespace frit::aten
