// Elementwise functions of one operand, activations among them.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "frit/frontend/ops/numbers.h"
#include "frit/frontend/ops/support.h"

namespace frit::aten {
namespace {

void Transcendental(std::string_view signature, const Formula& formula) {
  Pointwise(signature, kFloating, formula, kPrefersF32);
}

// The number `parameter`, which must fit the dtype of `like`.
double RealWithin(const Op& op, std::string_view parameter, Value like) {
  return NumberWithin(op, parameter, like.dtype()).AsDouble();
}

template <ScalarOp kRounding>
Value Rounded(Value x) {
  return IsFloat(x.dtype()) ? Unary(kRounding, x) : x;
}

Value RoundToDecimals(Value x, const Op& op) {
  const double decimals = op["decimals"].real();
  if (decimals == 0) return Rounded<ScalarOp::kRound>(x);
  const double scale = std::pow(10, std::abs(decimals));
  return decimals > 0 ? Unary(ScalarOp::kRound, RequireFloat(x) * scale) / scale
                      : Unary(ScalarOp::kRound, RequireFloat(x) / scale) * scale;
}

Value Sign(Value x) { return Cast(Greater(x, 0), x.dtype()) - Cast(Less(x, 0), x.dtype()); }

Value Logit(Value x, const Op& op) {
  if (!op["eps"].is_none() && op["eps"].real() >= 0) {
    const double eps = NumberWithin(op, "eps", FloatType(op.operand(0).dtype())).AsDouble();
    x = Select(Less(x, eps), eps, Select(Greater(x, 1 - eps), 1 - eps, x));
  }
  return Log(x / (1 - x));
}

Value Sinc(Value x) {
  const Value angle = x * std::numbers::pi;
  return Select(Equal(x, 0), 1, Unary(ScalarOp::kSin, angle) / angle);
}

Value Gelu(Value x, const Op& op) {
  const std::string& approximate = op["approximate"].string();
  if (approximate == "none") return x * 0.5 * (1 + Erf(x * std::sqrt(0.5)));
  Require(approximate == "tanh", "'approximate' must be none or tanh, not '", approximate, "'");
  return x * 0.5 * (1 + Tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * (x * x * x))));
}

Value Elu(Value x, double alpha, double scale, double input_scale) {
  const Value negative = Unary(ScalarOp::kExpm1, Scaled(x, input_scale));
  return Select(Greater(x, 0), Scaled(x, scale), Scaled(negative, alpha * scale));
}

Value Softplus(Value x, const Op& op) {
  const double beta = RealWithin(op, "beta", x);
  const Value scaled = Scaled(x, beta);
  return Select(Greater(scaled, RealWithin(op, "threshold", x)), x,
                Scaled(Log1p(Exp(scaled)), 1 / beta));
}

Value Relu6(Value x) { return Min(Max(x, 0), 6); }

Value LeakyRelu(Value x, Value slope, const Op& op) {
  NumberWithin(op, "negative_slope", x.dtype());
  return Select(Greater(x, 0), x, x * slope);
}

Value Hardtanh(Value x, const Op& op) {
  const Scalar low = NumberWithin(op, "min_val", x.dtype());
  const Scalar high = NumberWithin(op, "max_val", x.dtype());
  Require(IsSigned(x.dtype()) || std::min(low.AsInt(), high.AsInt()) >= 0,
          "the bounds must not be negative for ", x.dtype());
  return Min(Max(x, low), high);
}

Value Threshold(Value x, const Op& op) {
  return Select(LessEqual(x, NumberWithin(op, "threshold", x.dtype())),
                NumberWithin(op, "value", op.operand(0).dtype()), x);
}

Value Hardshrink(Value x, const Op& op) {
  return Select(LessEqual(Abs(RequireFloat(x)), RealWithin(op, "lambd", x)), 0, x);
}

Value Softshrink(Value x, const Op& op) {
  const double limit = RealWithin(op, "lambd", RequireFloat(op.operand(0)));
  Require(limit >= 0, "'lambd' must not be negative");
  return x - Min(Max(x, -limit), limit);
}

Value Prelu(const Op& op) {
  const Value x = RequireFloat(op["self"].value());
  const Value weight = op["weight"].value();
  Require((x.rank() >= 2 && Same(weight.numel(), x.dim(1))) || weight.numel() == 1 ||
              (x.rank() >= 2 && weight.numel() == x.dim(1)),
          "weight ", weight, " does not fit the channels of ", x);
  const Value slope = x.rank() >= 2 ? Along(weight, 1, x.rank()) : Reshape(weight, {});
  return x * Select(Greater(x, 0), 1, slope);
}

Value Glu(const Op& op) {
  const Value x = Widen(RequireFloat(op["self"].value()));
  const int64_t axis = NormalizeAxis(op["dim"].integer(), x.rank());
  Require(x.dim(axis) % 2 == 0, "axis ", axis, " of ", x, " must be even");
  const Size half = x.dim(axis) / 2;
  return Cast(Narrow(x, axis, 0, half) * Sigmoid(Narrow(x, axis, half, half)),
              op["self"].value().dtype());
}

// A whole power of the base has a whole logarithm. Computing in f64 gives narrower floats that, and
// f64 itself takes a whole number that is within rounding.
Value LogToBase(Value x, double log_of_e) {
  const Value log = Log(Cast(x, DType::kF64)) * log_of_e;
  if (x.dtype() != DType::kF64) return log;
  const Value error = Unary(ScalarOp::kRound, log) - log;
  return log + Detached(Select(Less(Abs(error), Abs(log) * 0x1.1p-52), error, 0));
}

void DefineFunctions() {
  Pointwise("neg", kExact, UnaryOf<ScalarOp::kNegate>);
  Pointwise("abs", kExact, Abs);
  Pointwise("floor", kExact, Rounded<ScalarOp::kFloor>);
  Pointwise("ceil", kExact, Rounded<ScalarOp::kCeil>);
  Pointwise("trunc", kExact, Rounded<ScalarOp::kTrunc>);
  // The alias special_round gives the default overload its `decimals`.
  Pointwise("round.default|round.decimals(Tensor self, int decimals=0)", kArithmetic,
            RoundToDecimals);
  Pointwise("frac", kExact, [](Value x) { return x - Unary(ScalarOp::kTrunc, x); });
  Pointwise("sign.default|sgn.default(Tensor self)", kArithmetic, Sign);
  Pointwise("square", kExact,
            [](Value x) { return Power(x.dtype() == DType::kBool ? Widen(x) : x, 2); });
  Pointwise("reciprocal", kFloating, [](Value x) { return 1 / x; });
  Transcendental("sqrt", Sqrt);
  Transcendental("rsqrt", Rsqrt);
  Transcendental("exp", Exp);
  Transcendental("exp2", [](Value x) { return Pow(2, x); });
  Transcendental("expm1", UnaryOf<ScalarOp::kExpm1>);
  Transcendental("log", Log);
  Transcendental("log2", [](Value x) { return LogToBase(x, std::numbers::log2e); });
  Transcendental("log10", [](Value x) { return LogToBase(x, std::numbers::log10e); });
  Transcendental("log1p", Log1p);
  Transcendental("erf", Erf);
  Transcendental("erfc", UnaryOf<ScalarOp::kErfc>);
  Transcendental("lgamma", UnaryOf<ScalarOp::kLgamma>);
  Transcendental("sin", UnaryOf<ScalarOp::kSin>);
  Transcendental("cos", UnaryOf<ScalarOp::kCos>);
  Transcendental("tan", UnaryOf<ScalarOp::kTan>);
  Transcendental("asin", UnaryOf<ScalarOp::kAsin>);
  Transcendental("acos", UnaryOf<ScalarOp::kAcos>);
  Transcendental("atan", UnaryOf<ScalarOp::kAtan>);
  Transcendental("sinh", UnaryOf<ScalarOp::kSinh>);
  Transcendental("cosh", UnaryOf<ScalarOp::kCosh>);
  Transcendental("tanh", Tanh);
  Transcendental("asinh", UnaryOf<ScalarOp::kAsinh>);
  Transcendental("acosh", UnaryOf<ScalarOp::kAcosh>);
  Transcendental("atanh", UnaryOf<ScalarOp::kAtanh>);
  Transcendental("sinc", Sinc);
  Transcendental("logit.default(Tensor self, float? eps=None)", Logit);
}

void DefineActivations() {
  Pointwise("relu", kExact, [](Value x) { return Max(x, 0); });
  Pointwise("relu6", kExact, Relu6);
  Pointwise("hardtanh.default(Tensor self, Scalar min_val=-1, Scalar max_val=1)", kExact, Hardtanh);
  Pointwise("hardsigmoid", kFloating, [](Value x) { return Relu6(x + 3) / 6; });
  Pointwise("hardswish", kFloating, [](Value x) { return x * Relu6(x + 3) / 6; });
  Pointwise("leaky_relu.default(Tensor self, Scalar negative_slope=0.01)", kFloating, LeakyRelu);
  Define("prelu.default(Tensor self, Tensor weight)", Prelu);
  Pointwise("threshold.default(Tensor self, Scalar threshold, Scalar value)", kArithmetic,
            Threshold);
  Pointwise("hardshrink.default(Tensor self, Scalar lambd=0.5)", kExact, Hardshrink);
  Pointwise("softshrink.default(Tensor self, Scalar lambd=0.5)", kFloating, Softshrink);
  Transcendental("sigmoid", Sigmoid);
  Transcendental("log_sigmoid", LogSigmoid);
  Transcendental("silu", [](Value x) { return x / (1 + Exp(-x)); });
  Transcendental("mish", [](Value x) { return x * Tanh(Log1p(Exp(x))); });
  Transcendental("gelu.default(Tensor self, str approximate='none')", Gelu);
  Transcendental("softplus.default(Tensor self, Scalar beta=1, Scalar threshold=20)", Softplus);
  Transcendental("elu.default(Tensor self, Scalar alpha=1, Scalar scale=1, Scalar input_scale=1)",
                 [](Value x, const Op& op) {
                   return Elu(x, RealWithin(op, "alpha", x), RealWithin(op, "scale", x),
                              RealWithin(op, "input_scale", x));
                 });
  Transcendental("celu.default(Tensor self, Scalar alpha=1.0)", [](Value x, const Op& op) {
    const double alpha = RealWithin(op, "alpha", x);
    Require(alpha != 0, "'alpha' must not be 0");
    return Elu(x, alpha, 1, 1 / alpha);
  });
  Transcendental("selu", [](Value x) { return Elu(x, 1.6732632423543772, 1.0507009873554805, 1); });
  Define("glu.default(Tensor self, int dim=-1)", Glu, kPrefersF32);
}

const bool kRegistered = (DefineFunctions(), DefineActivations(), true);

}  // namespace
}  // namespace frit::aten
