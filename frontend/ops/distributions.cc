// Random draws beyond the uniform and the normal, most by inverting a distribution function.

#include <cmath>
#include <numbers>

#include "frit/frontend/ops/support.h"

namespace frit::aten {
namespace {

// In f64, and strictly between 0 and 1.
Value OpenDraws(const Op& op, const Sizes& shape) {
  return Cast(UniformRandom(op.module(), shape, op["stream"]), DType::kF64) + 0x1p-25;
}

// Draws with the type of `self`, from uniform ones.
template <Value (*kInverse)(Value, const Op&)>
Value Inverted(const Op& op) {
  const Value like = op["self"].value();
  return Cast(kInverse(OpenDraws(op, like.sizes()), op), like.dtype());
}

Value Exponential(Value u, const Op& op) {
  Require(op["lambd"].real() > 0, "'lambd' must be positive");
  RequireFloat(op.operand(0));
  return -Log(u) / op["lambd"].real();
}

Value Cauchy(Value u, const Op& op) {
  Require(op["sigma"].real() > 0, "'sigma' must be positive");
  RequireFloat(op.operand(0));
  return op["median"].real() +
         op["sigma"].real() * Unary(ScalarOp::kTan, std::numbers::pi * (u - 0.5));
}

Value Geometric(Value u, const Op& op) {
  Require(op["p"].real() > 0 && op["p"].real() < 1, "'p' must be between 0 and 1");
  return Unary(ScalarOp::kCeil, Log(u) / std::log1p(-op["p"].real()));
}

Value Poisson(Value u, const Op& op) {
  Assert(GreaterEqual(op.operand(0), 0), "poisson: a rate is negative");
  return Special("poisson_quantile", {u, Detached(op.operand(0))});
}

// As in PyTorch, never 0.
Value Gamma(Value u, const Op& op) {
  const Value shape = RequireFloat(op.operand(0));
  return Max(Special("gamma_quantile", {u, shape}),
             shape.dtype() == DType::kF64 ? 0x1p-1022 : 0x1p-126);
}

Value Dirichlet(Value u, const Op& op) {
  const Value gammas = Gamma(u, op);
  return gammas / Sum(gammas, {NormalizeAxis(-1, u.rank())}, kKeepDims);
}

Value StandardNormal(const Op& op, const Sizes& shape, DType dtype) {
  return Call(op.module(), "aten.randn.default", {shape, OpMath(dtype), {}, {}, {}, op["stream"]});
}

// As in PyTorch, neither the mean nor the deviation gets a gradient.
Value NormalAround(const Op& op) {
  const DType dtype = RequireFloat(op.operand(0)).dtype();
  const Value mean = Detached(AsTensor(op.module(), op["mean"], OpMath(dtype)));
  const Value deviation = Detached(AsTensor(op.module(), op["std"], OpMath(dtype)));
  Assert(GreaterEqual(deviation, 0), "normal: a deviation is negative");
  const Value draws = StandardNormal(op, BroadcastShapes(mean.sizes(), deviation.sizes()), dtype);
  return Cast(mean + deviation * draws, dtype);
}

Value LogNormal(const Op& op) {
  const Value like = RequireFloat(op["self"].value());
  Require(op["std"].real() > 0, "'std' must be positive");
  return Cast(
      Exp(StandardNormal(op, like.sizes(), like.dtype()) * op["std"].real() + op["mean"].real()),
      like.dtype());
}

Value Multinomial(const Op& op) {
  const Value weights = Cast(RequireFloat(op["self"].value()), DType::kF64);
  const Size count = op["num_samples"].size();
  Require((weights.rank() == 1 || weights.rank() == 2) && weights.dim(-1) > 0 && count > 0,
          "cannot draw ", count, " from ", weights);
  const int64_t last = weights.rank() - 1;
  Assert(GreaterEqual(weights, 0) & Less(weights, kInfinity) &
             Greater(Sum(weights, {last}, kKeepDims), 0),
         "multinomial: a weight is negative or not finite, or all are 0");
  // In a race of exponential times, each has its chance to come first.
  if (!Flag(op, "replacement"))
    return AtenResults("topk.default", {weights / -Log(OpenDraws(op, weights.sizes())), count})[1];
  const Value sums = Cumsum(weights, last);
  const Value draws = OpenDraws(op, Spliced(weights.sizes(), last, last + 1, {count}));
  return Aten("searchsorted.Tensor", {sums, draws * Narrow(sums, last, sums.dim(last) - 1, 1)});
}

// The second result has the slopes.
Values RandomRelu(const Op& op) {
  const Value x = RequireFloat(op["self"].value());
  const double lower = op["lower"].real();
  const double upper = op["upper"].real();
  Require(lower <= upper, "'lower' must be at most 'upper'");
  if (!Flag(op, "training"))
    return {Aten("leaky_relu.default", {x, (lower + upper) / 2}), Optional(op, "noise").value()};
  const Value slopes = Select(
      LessEqual(x, 0), Cast(lower + (upper - lower) * OpenDraws(op, x.sizes()), x.dtype()), 1);
  return {x * slopes, slopes};
}

// It keeps the mean and the variance of what follows a SELU.
template <bool kDropsChannels>
Value AlphaDropout(const Op& op) {
  constexpr double kSaturation = 1.7580993408473766;
  const Value x = op["input"].value();
  const double p = op["p"].real();
  Require(p >= 0 && p <= 1, "the probability must be from 0 to 1, not ", p);
  if (!Flag(op, "train") || p == 0) return x;
  const double scale = p == 1 ? 0 : 1 / std::sqrt((kSaturation * kSaturation * p + 1) * (1 - p));
  const Sizes shape =
      kDropsChannels ? Joined({x.dim(0), x.dim(1)}, Sizes(x.rank() - 2, 1)) : x.sizes();
  const Value kept = Select(DropoutMask(op, shape, p), Widen(RequireFloat(x)), -kSaturation);
  return Cast((kept + kSaturation * p) * scale, x.dtype());
}

const bool kRegistered = [] {
  const auto define = [](std::string_view start, const Decomposition& decomposition,
                         uint32_t traits = 0) {
    Define(absl::StrCat(start, ", Any generator=None, int? stream=None)"), decomposition,
           kRandom | traits);
  };
  define("exponential.default(Tensor self, float lambd=1.0", Inverted<Exponential>);
  define("cauchy.default(Tensor self, float median=0.0, float sigma=1.0", Inverted<Cauchy>);
  define("geometric.default(Tensor self, float p", Inverted<Geometric>);
  define("poisson.default(Tensor self", Inverted<Poisson>, kHasEffects);
  define("_standard_gamma.default(Tensor self", Inverted<Gamma>);
  define("_sample_dirichlet.default(Tensor self", Inverted<Dirichlet>);
  define("log_normal.default(Tensor self, float mean=1.0, float std=2.0", LogNormal);
  define("normal.Tensor_Tensor|normal.float_Tensor(Operand mean, Tensor std", NormalAround,
         kHasEffects);
  define("normal.Tensor_float(Tensor mean, float std=1.0", NormalAround, kHasEffects);
  define("multinomial.default(Tensor self, int num_samples, bool replacement=False", Multinomial,
         kHasEffects);
  constexpr std::string_view kOfRelu =
      "Scalar lower=0.125, Scalar upper=0.3333333333333333, bool training=False";
  define(absl::StrCat("rrelu.default(Tensor self, ", kOfRelu),
         [](const Op& op) { return RandomRelu(op)[0]; });
  define(absl::StrCat("rrelu_with_noise_functional.default(Tensor self, Tensor noise, ", kOfRelu),
         RandomRelu);
  constexpr std::string_view kOfDropout =
      ".default(Tensor input, float p, bool train, int? stream=None)";
  Define(absl::StrCat("alpha_dropout", kOfDropout), AlphaDropout<false>, kRandom);
  Define(absl::StrCat("feature_alpha_dropout", kOfDropout), AlphaDropout<true>, kRandom);
  return true;
}();

}  // namespace
}  // namespace frit::aten
