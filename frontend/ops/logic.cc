// Comparisons, bit operations, and choices between elements.

#include "frit/frontend/ops/numbers.h"
#include "frit/frontend/ops/support.h"

namespace frit::aten {
namespace {

template <ScalarOp kOp>
Value Logical(const Op& op) {
  return Binary(kOp, Cast(op.operand(0), DType::kBool), Cast(op.operand(1), DType::kBool));
}

template <ScalarOp kComparison>
Value CompareBools(Value x, Value y) {
  Require(x.dtype() == DType::kBool, "is defined only on two bools");
  return Binary(kComparison, x, y);
}

Value IsFinite(Value x) { return Less(Abs(Cast(x, FloatType(x.dtype()))), kInfinity); }

Value IsClose(Value x, Value y, const Op& op) {
  const Value same = Flag(op, "equal_nan") ? Equal(x, y) | (IsNan(x) & IsNan(y)) : Equal(x, y);
  x = Cast(x, FloatType(x.dtype()));
  y = Cast(y, x.dtype());
  const Value error = Abs(x - y);
  return same |
         (IsFinite(error) & LessEqual(error, op["atol"].real() + op["rtol"].real() * Abs(y)));
}

Value AtLeast(Value x, Value low, const Op& op) {
  CheckWithin(op, "min", x.dtype());
  return low ? Max(x, low) : x;
}

Value AtMost(Value x, Value high, const Op& op) {
  CheckWithin(op, "max", x.dtype());
  return high ? Min(x, high) : x;
}

Value Clamp(Value x, Value low, Value high, const Op& op) {
  Require(low || high, "needs 'min' or 'max'");
  return AtMost(AtLeast(x, low, op), high, op);
}

template <ScalarOp kExtreme>
Value IgnoringNan(Value x, Value y) {
  return Select(IsNan(x), y, Select(IsNan(y), x, Binary(kExtreme, x, y)));
}

Value NanToNum(Value x, const Op& op) {
  if (!IsFloat(x.dtype())) return x;
  const double largest = LargestFinite(x.dtype());
  const auto given = [&](std::string_view name, double otherwise) {
    return op[name].is_none() ? otherwise : op[name].real();
  };
  return Select(IsNan(x), given("nan", 0),
                Select(Equal(x, kInfinity), given("posinf", largest),
                       Select(Equal(x, -kInfinity), given("neginf", -largest), x)));
}

Value Where(const Op& op) {
  const DType dtype = ResultType({op["self"], op["other"]});
  const auto branch = [&](std::string_view name) {
    return op[name].Is<Scalar>() ? FillWithin(op, name, dtype, {}) : Cast(op[name].value(), dtype);
  };
  const Value if_true = branch("self");
  return Select(Cast(op["condition"].value(), DType::kBool), if_true, branch("other"));
}

Value MaskedFill(const Op& op) {
  const Value x = op["self"].value();
  return Select(op["mask"].value(), ElementWithin(op, "value", x.dtype()), x);
}

// Keeps the elements whose column minus row compares so with `diagonal`.
template <ScalarOp kKeeps>
Value Triangle(const Op& op) {
  const Value x = op["self"].value();
  Require(x.rank() >= 2, "needs at least two axes, not ", x);
  const Value offsets = Positions(x, x.rank() - 1) - Positions(x, x.rank() - 2);
  return Select(Binary(kKeeps, offsets, op["diagonal"].size()), x, 0);
}

// `names` are as in a signature.
void ExactBinary(std::string_view names, const Formula& formula) {
  Pointwise(absl::StrCat(names, "(Operand self, Operand other)"), kExact, formula);
}

const bool kRegistered = [] {
  ExactBinary("eq.Tensor|eq.Scalar", BinaryOf<ScalarOp::kEqual>);
  ExactBinary("ne.Tensor|ne.Scalar", BinaryOf<ScalarOp::kNotEqual>);
  ExactBinary("lt.Tensor|lt.Scalar", BinaryOf<ScalarOp::kLess>);
  ExactBinary("le.Tensor|le.Scalar", BinaryOf<ScalarOp::kLessEqual>);
  ExactBinary("gt.Tensor|gt.Scalar", BinaryOf<ScalarOp::kGreater>);
  ExactBinary("ge.Tensor|ge.Scalar", BinaryOf<ScalarOp::kGreaterEqual>);
  Pointwise("__is__.default(Operand self, Operand obj)", kExact, CompareBools<ScalarOp::kEqual>);
  Pointwise("__isnot__.default(Operand self, Operand obj)", kExact,
            CompareBools<ScalarOp::kNotEqual>);
  Pointwise("isnan", kExact, IsNan);
  Pointwise("isinf", kExact,
            [](Value x) { return Equal(Abs(Cast(x, FloatType(x.dtype()))), kInfinity); });
  Pointwise("isfinite", kExact, IsFinite);
  Pointwise(
      "isclose.default(Tensor self, Tensor other, float rtol=1e-05, float atol=1e-08, "
      "bool equal_nan=False)",
      kExact, IsClose);

  Pointwise("bitwise_not", kExact, UnaryOf<ScalarOp::kNot>);
  ExactBinary(
      "bitwise_and.Tensor|bitwise_and.Scalar|bitwise_and.Scalar_Tensor|__and__.Tensor|__and__."
      "Scalar",
      BinaryOf<ScalarOp::kAnd>);
  ExactBinary(
      "bitwise_or.Tensor|bitwise_or.Scalar|bitwise_or.Scalar_Tensor|__or__.Tensor|__or__.Scalar",
      BinaryOf<ScalarOp::kOr>);
  ExactBinary(
      "bitwise_xor.Tensor|bitwise_xor.Scalar|bitwise_xor.Scalar_Tensor|__xor__.Tensor|__xor__."
      "Scalar",
      BinaryOf<ScalarOp::kXor>);
  ExactBinary(
      "bitwise_left_shift.Tensor|bitwise_left_shift.Tensor_Scalar|"
      "bitwise_left_shift.Scalar_Tensor|__lshift__.Tensor|"
      "__lshift__.Scalar",
      BinaryOf<ScalarOp::kShiftLeft>);
  ExactBinary(
      "bitwise_right_shift.Tensor|bitwise_right_shift.Tensor_Scalar|"
      "bitwise_right_shift.Scalar_Tensor|__rshift__.Tensor|"
      "__rshift__.Scalar",
      BinaryOf<ScalarOp::kShiftRight>);
  Pointwise("logical_not", kExact, [](Value x) { return ~Cast(x, DType::kBool); });
  Define("logical_and.default(Tensor self, Tensor other)", Logical<ScalarOp::kAnd>, kElementwise);
  Define("logical_or.default(Tensor self, Tensor other)", Logical<ScalarOp::kOr>, kElementwise);
  Define("logical_xor.default(Tensor self, Tensor other)", Logical<ScalarOp::kXor>, kElementwise);

  ExactBinary("maximum.default|max.other", BinaryOf<ScalarOp::kMax>);
  ExactBinary("minimum.default|min.other", BinaryOf<ScalarOp::kMin>);
  ExactBinary("fmax.default", IgnoringNan<ScalarOp::kMax>);
  ExactBinary("fmin.default", IgnoringNan<ScalarOp::kMin>);
  Pointwise("clamp.default|clamp.Tensor(Tensor self, Operand? min=None, Operand? max=None)", kExact,
            Clamp);
  Pointwise("clamp_min.default|clamp_min.Tensor(Tensor self, Operand min)", kExact, AtLeast);
  Pointwise("clamp_max.default|clamp_max.Tensor(Tensor self, Operand max)", kExact, AtMost);
  Pointwise(
      "nan_to_num.default(Tensor self, float? nan=None, float? posinf=None, float? neginf=None)",
      kExact, NanToNum);
  Define(
      "where.self|where.ScalarSelf|where.ScalarOther|where.Scalar"
      "(Tensor condition, Operand self, Operand other)",
      Where, kElementwise);
  Define("masked_fill.Scalar|masked_fill.Tensor(Tensor self, Tensor mask, Operand value)",
         MaskedFill, kElementwise);
  Define("tril.default(Tensor self, int diagonal=0)", Triangle<ScalarOp::kLessEqual>);
  Define("triu.default(Tensor self, int diagonal=0)", Triangle<ScalarOp::kGreaterEqual>);
  return true;
}();

}  // namespace
}  // namespace frit::aten
