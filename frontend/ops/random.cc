// Random draws and dropout.

#include <algorithm>
#include <numbers>

#include "frit/frontend/ops/support.h"

namespace frit::aten {
namespace {

Value Draw(const Op& op, const Sizes& shape) {
  return UniformRandom(op.module(), shape, op["stream"]);
}

Value Stretched(Value x, double scale, double shift) {
  return shift == 0 ? Scaled(x, scale) : Scaled(x, scale) + shift;
}

Value Uniform(const Op& op) {
  const auto [dtype, shape] = RequestedType(op);
  const double from = RealOr(op, "from", 0);
  const double to = RealOr(op, "to", 1);
  Require(from <= to && std::max({-from, to, to - from}) <= LargestFinite(dtype), "cannot draw ",
          dtype, " from ", from, " to ", to);
  const Value draws = RequireFloat(Cast(Stretched(Draw(op, shape), to - from, from), dtype));
  // Rounding must not reach the upper end.
  return Select(Less(draws, to), draws, from);
}

// Three draws of 21 bits each make the remainder nearly uniform over any range.
Value UniformInteger(const Op& op) {
  const auto [dtype, shape] = RequestedType(op, DType::kI64);
  const Size low = Optional(op, "low").is_none() ? 0 : op["low"].size();
  const Size high = op["high"].size();
  Require(static_cast<__int128>(high.hint()) - low.hint() <= INT64_MAX && low < high,
          "'high' must be above 'low', by less than 2^63");
  Require(IsFloat(dtype) || dtype == DType::kI64 ||
              (low >= Scalar::Lowest(dtype).AsInt() && high - 1 <= Scalar::Highest(dtype).AsInt()),
          "the range from 'low' to 'high' overflows ", dtype);
  const Value digits = Cast(Draw(op, Joined({3}, shape)) * 0x1p21, DType::kI64);
  const Value shifts = Along(Steps(op.module(), 3, 0, 21), 0, digits.rank());
  return Cast(Sum(Binary(ScalarOp::kShiftLeft, digits, shifts), {0}) % (high - low) + low, dtype);
}

// By the Box-Muller transform.
Value Normal(const Op& op) {
  const auto [dtype, shape] = RequestedType(op);
  Require(RealOr(op, "std", 1) >= 0, "'std' must not be negative");
  const Value draws = Draw(op, Joined({2}, shape));
  const Value radius = Sqrt(-2 * Log(1 - Narrow(draws, 0, 0, 1)));
  const Value cosine = Unary(ScalarOp::kCos, 2 * std::numbers::pi * Narrow(draws, 0, 1, 1));
  return RequireFloat(
      Cast(Reshape(Stretched(radius * cosine, RealOr(op, "std", 1), RealOr(op, "mean", 0)), shape),
           dtype));
}

Value Bernoulli(const Op& op) {
  const Value x = op["self"].value();
  const Argument& p = Optional(op, "p").is_none() ? op["self"] : op["p"];
  const Value chance = AsTensor(op.module(), p, DType::kF32);
  if (p.Is<Scalar>()) {
    Require(p.real() >= 0 && p.real() <= 1, "the probability must be from 0 to 1, not ", p.real());
  } else {
    Assert(GreaterEqual(chance, 0) & LessEqual(chance, 1),
           "bernoulli: a probability is not from 0 to 1");
  }
  return Cast(Less(Draw(op, x.sizes()), chance), x.dtype());
}

// Ties among keys of 63 bits are too rare to matter.
Value Permutation(const Op& op) {
  const Value keys = Call(
      op.module(), "aten.randint.default",
      {Scalar::Highest(DType::kI64), Sizes{op["n"].size()}, DType::kI64, {}, {}, {}, op["stream"]});
  return Cast(Argsort(keys, 0, /*descending=*/false), DTypeOr(op, DType::kI64));
}

// A mask of `shape` is drawn only in training.
Value Dropout(const Op& op, const Sizes& shape) {
  const Value x = op["input"].value();
  const double p = op["p"].real();
  return Flag(op, "train") && p != 0 ? ApplyDropout(x, DropoutMask(op, shape, p), p) : x;
}

Value ChannelDropout(const Op& op) {
  const Value x = op["input"].value();
  return Dropout(op, Joined({x.dim(0), x.dim(1)}, Sizes(x.rank() - 2, 1)));
}

Values DropoutWithMask(const Op& op) {
  const Value x = op["input"].value();
  if (op["train"] == Argument(false)) return {x, Fill(op.module(), x.sizes(), true, DType::kBool)};
  const Value mask = DropoutMask(op, x.sizes(), op["p"].real());
  return {ApplyDropout(x, mask, op["p"].real()), mask};
}

const bool kRegistered = [] {
  const auto define_random = [](std::string_view start, const Decomposition& decomposition) {
    Define(absl::StrCat(start, ", int? stream=None)"), decomposition, kRandom);
  };
  define_random("rand.default(int[] size, " FRIT_TENSOR_OPTIONS, Uniform);
  define_random("randn.default(int[] size, " FRIT_TENSOR_OPTIONS, Normal);
  define_random("rand_like.default(Tensor self, " FRIT_TENSOR_OPTIONS ", Any memory_format=None",
                Uniform);
  define_random("randn_like.default(Tensor self, " FRIT_TENSOR_OPTIONS ", Any memory_format=None",
                Normal);
  define_random("bernoulli.default(Tensor self, Any generator=None", Bernoulli);
  define_random("bernoulli.p(Tensor self, float p=0.5, Any generator=None", Bernoulli);
  define_random("dropout.default(Tensor input, float p, bool train",
                [](const Op& op) { return Dropout(op, op["input"].value().sizes()); });
  define_random("feature_dropout.default(Tensor input, float p, bool train", ChannelDropout);
  define_random("native_dropout.default(Tensor input, float p, bool? train", DropoutWithMask);
  define_random("uniform.default(Tensor self, float from=0.0, float to=1.0, Any generator=None",
                Uniform);
  define_random(
      "normal_functional.default(Tensor self, float mean=0.0, float std=1.0, Any generator=None",
      Normal);
  define_random("randint.default(int high, int[] size, " FRIT_TENSOR_OPTIONS, UniformInteger);
  define_random("randint.low(int low, int high, int[] size, " FRIT_TENSOR_OPTIONS, UniformInteger);
  constexpr std::string_view kOfLike = FRIT_TENSOR_OPTIONS ", Any memory_format=None";
  define_random(absl::StrCat("randint_like.default(Tensor self, int high, ", kOfLike),
                UniformInteger);
  define_random(absl::StrCat("randint_like.low_dtype(Tensor self, int low, int high, ", kOfLike),
                UniformInteger);
  define_random(
      "normal.float_float(float mean, float std, int[] size, Any "
      "generator=None, " FRIT_TENSOR_OPTIONS,
      Normal);
  define_random("randperm.default(int n, " FRIT_TENSOR_OPTIONS, Permutation);
  return true;
}();

}  // namespace
}  // namespace frit::aten
