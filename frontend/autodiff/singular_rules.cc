// Rules for powers, norms and their relatives. The steps of their decompositions have poles, ties
// or overflows at points where PyTorch's gradient of the whole is defined.

#include <cmath>
#include <numbers>

#include "frit/frontend/autodiff/partial_rules.h"
#include "frit/frontend/autodiff/rules.h"
#include "frit/frontend/ops/support.h"

namespace frit::frontend {
namespace {

using aten::Power;
using aten::Widen;

// Registers the rule of an op with two promoted arguments. `formula` takes both arguments and the
// gradient in their `OpMath` dtype, and whether the first argument's gradient is the one wanted.
bool OfTwo(std::string_view names,
           Value (*formula)(Value x, Value y, Value g, bool first, const Op&)) {
  return RegisterGradient(names, [formula](const Op& op, Value g, int operand) {
    g = Widen(g);
    const Value x = aten::AsTensor(op.module(), op.arguments()[0], g.dtype());
    const Value y = aten::AsTensor(op.module(), op.arguments()[1], g.dtype());
    return formula(x, y, g, operand == 0 && op.arguments()[0].Is<Value>(), op);
  });
}

Value PowerOfNumber(const Op& op, Value g, int) {
  const double exponent = op["exponent"].real();
  if (exponent == 0) return ZerosLike(g);
  return Widen(g) * (exponent * Power(Widen(op.operand(0)), exponent - 1));
}

// Uses the Taylor series near 0, where the terms of the formula cancel.
Value Sinc(const Op& op, Value g, int) {
  const Value angle = Widen(op.operand(0)) * std::numbers::pi;
  const Value square = angle * angle;
  const Value series = angle * (square * (1.0 / 30 - square / 840) - 1.0 / 3);
  const Value formula =
      (Unary(ScalarOp::kCos, angle) - Unary(ScalarOp::kSin, angle) / angle) / angle;
  return Widen(g) * std::numbers::pi * Select(Less(square, 1e-3), series, formula);
}

Value XLogY(Value x, Value y, Value g, bool first, const Op&) {
  return first ? Select(Equal(x, 0) & LessEqual(y, 0), 0, aten::XLogY(g, y)) : g * x / y;
}

Value XLog1PlusY(Value x, Value y, Value g, bool first, const Op&) {
  return first ? Select(Equal(x, 0) & LessEqual(y, -1), 0, g * aten::Log1p(y)) : g * x / (y + 1);
}

// Ties share the gradient.
Value MedianOfAll(const Op& op, Value g, int) {
  const Value x = op.operand(0);
  const Value hits = Cast(Select(aten::IsNan(op.result()), aten::IsNan(x), Equal(x, op.result())),
                          Widen(g).dtype());
  return hits * (Widen(g) / aten::Sum(hits, Iota(x.rank())));
}

bool ScattersExtremesAlone(const Op& op) {
  return op["reduce"].string().starts_with("am") && !op["include_self"].boolean() &&
         op["src"].value().sizes() == op["index"].value().sizes();
}

// As in PyTorch, an element of `self` that was left out still counts in a tie.
Value ScatteredExtremes(const Op& op, Value g, int operand) {
  const Value src = op["src"].value();
  const auto along = [&](std::string_view name, Value x, const Arguments& rest) {
    Arguments arguments = {x, op["dim"], op["index"]};
    arguments.insert(arguments.end(), rest.begin(), rest.end());
    return Call(op.module(), name, std::move(arguments));
  };
  if (operand == 0) return along("aten.scatter.value", g, {0});
  g = Widen(g);
  const Value wins = Equal(src, along("aten.gather.default", op.result(), {}));
  const Value ties =
      along("aten.scatter_add.default", Cast(Equal(op.operand(0), op.result()), g.dtype()),
            {Cast(wins, g.dtype())});
  return Select(wins, along("aten.gather.default", g / ties, {}), 0);
}

// In a tie the first operand gets the whole gradient.
template <ScalarOp kWins>
Value ExtremeIgnoringNan(Value x, Value y, Value g, bool first, const Op&) {
  const Value first_wins = Binary(kWins, x, y) | aten::IsNan(y);
  return first ? Select(first_wins, g, 0) : Select(first_wins, 0, g);
}

// The derivative of a norm with respect to each element. It is 0 at a zero element, and at a zero
// norm. In an infinity norm, each element that ties for the extreme gets the whole derivative.
// `order` must not be 0: that norm is a count, which passes on no gradient, not even a NaN.
Value NormSlopes(Value x, double order, const Ints& axes) {
  const Value sign = Cast(Greater(x, 0), x.dtype()) - Cast(Less(x, 0), x.dtype());
  if (order == 1) return sign;
  const Value norm = aten::VectorNorm(x, order, axes, kKeepDims);
  if (std::isinf(order)) return Select(Equal(Abs(x), norm) | aten::IsNan(x), sign, 0);
  if (order == 2) return Select(Equal(norm, 0), 0, x / norm);
  return Select(Equal(x, 0) | Equal(norm, 0), 0, sign * Power(Abs(x) / norm, order - 1));
}

Value Norm(const Op& op, Value g, int) {
  g = Widen(g);
  const Value x = Cast(op.operand(0), g.dtype());
  const Ints axes = aten::ReducedAxes(x, aten::Optional(op, "dim"));
  const double order = op.arguments()[1].is_none() ? 2 : op.arguments()[1].real();
  if (order == 0) return ZerosLike(x);
  Sizes kept = x.sizes();
  for (int64_t axis : axes) kept[axis] = 1;
  g = Reshape(g, kept);
  const Value slopes = NormSlopes(x, order, axes);
  // Here ties share the gradient, though in a distance they do not.
  if (std::isinf(order)) g = g / Max(aten::Sum(Abs(slopes), axes, kKeepDims), 1);
  return g * slopes;
}

bool IsByProductsInPyTorch(const Op& distances) {
  constexpr int64_t kManyRows = 26;
  const Argument& mode = distances["compute_mode"];
  const bool has_many = KnownAtMost(kManyRows, distances.operand(0).dim(-2)) ||
                        KnownAtMost(kManyRows, distances.operand(1).dim(-2));
  return distances.Is("aten.cdist.default") && distances["p"].real() == 2 &&
         (mode.is_none() ? has_many : mode.integer() == 1);
}

Value Distances(const Op& op, Value g, int operand) {
  if (op["p"].real() == 0) return ZerosLike(op.operand(operand));
  const Value x = Widen(op.operand(0));
  const Value y = Widen(op.operand(1));
  // Products lose a distance that is tiny beside the coordinates, and in f32 a small one too.
  if (IsByProductsInPyTorch(op) && x.dtype() == DType::kF32) {
    const Value weights =
        Select(Equal(op.result(), 0), 0, Cast(g, DType::kF64) / Cast(op.result(), DType::kF64));
    const int64_t last = weights.rank() - 1;
    const Value totals = aten::Sum(weights, {last - operand});
    return Cast(operand == 0 ? x : y, DType::kF64) * aten::Unsqueeze(totals, last) -
           Matmul(weights, Cast(operand == 0 ? y : x, DType::kF64), /*transpose_x=*/operand == 1);
  }
  const Value differences = aten::Unsqueeze(x, x.rank() - 1) - aten::Unsqueeze(y, y.rank() - 2);
  const int64_t last = differences.rank() - 1;
  const Value terms =
      aten::Unsqueeze(Widen(g), last) * NormSlopes(differences, op["p"].real(), {last});
  return operand == 0 ? aten::Sum(terms, {last - 1}) : -aten::Sum(terms, {last - 2});
}

const bool kRegistered[] = {
    RegisterGradientWhere(
        "aten.pow.Tensor_Scalar", [](const Op& op) { return op["exponent"].Is<Scalar>(); },
        PowerOfNumber),
    RegisterGradient("aten.sinc.default", Sinc),
    OfTwo("aten.xlogy.Tensor|aten.xlogy.Scalar_Self|aten.xlogy.Scalar_Other|aten.xlogy.default|"
          "aten.xlogy.self_scalar|aten.xlogy.other_scalar",
          XLogY),
    OfTwo("aten.special_xlog1py.default|aten.special_xlog1py.self_scalar|aten.special_xlog1py."
          "other_scalar",
          XLog1PlusY),
    OfTwo("aten.nextafter.default",
          [](Value x, Value y, Value g, bool first, const Op&) {
            return first ? Select(Equal(x, y), 0, g) : ZerosLike(g);
          }),
    RegisterGradient("aten.median.default|aten.nanmedian.default", MedianOfAll),
    RegisterGradientWhere(
        "aten.div.Tensor_mode|aten.div.Scalar_mode",
        [](const Op& op) { return !op["rounding_mode"].is_none(); },
        [](const Op&, Value g, int) { return ZerosLike(g); }),
    RegisterGradientWhere("aten.scatter_reduce.two", ScattersExtremesAlone, ScatteredExtremes),
    OfTwo("aten.hypot.default",
          [](Value x, Value y, Value g, bool first, const Op& op) {
            return g * ((first ? x : y) / Widen(op.result()));
          }),
    OfTwo("aten.fmax.default", ExtremeIgnoringNan<ScalarOp::kGreaterEqual>),
    OfTwo("aten.fmin.default", ExtremeIgnoringNan<ScalarOp::kLessEqual>),
    RegisterGradient("aten.linalg_vector_norm.default|aten.norm.Scalar|aten.norm.ScalarOpt_dim",
                     Norm),
    RegisterGradient("aten.cdist.default|aten._cdist_forward.default", Distances),
};

}  // namespace
}  // namespace frit::frontend
