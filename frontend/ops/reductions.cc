// Reductions and scans.

#include <algorithm>

#include "frit/frontend/ops/support.h"

namespace frit::aten {
namespace {

Ints AxesToReduce(const Op& op) { return ReducedAxes(op.operand(0), Optional(op, "dim")); }

template <ScalarOp kCombine>
Value Accumulate(const Op& op) {
  const Value x = Summand(op);
  return Cast(ReduceOver(kCombine, Widen(x), AxesToReduce(op), Flag(op, "keepdim")), x.dtype());
}

Value Average(const Op& op) {
  const Value x = RequireFloat(Summand(op));
  return Cast(Mean(Widen(x), AxesToReduce(op), Flag(op, "keepdim")), x.dtype());
}

Value ExtremeOver(ScalarOp combine, Value x, const Ints& axes, bool keep_dims) {
  Require(CountOver(x, axes) > 0, "has no value over an empty axis of ", x);
  return ReduceOver(combine, x, axes, keep_dims);
}

template <ScalarOp kCombine>
Value Extreme(const Op& op) {
  return ExtremeOver(kCombine, op.operand(0), AxesToReduce(op), Flag(op, "keepdim"));
}

// The first position of the extreme, or of a NaN.
template <ScalarOp kCombine>
Value ArgExtreme(const Op& op) {
  const Value x = op["self"].value();
  const Ints axes = AxesToReduce(op);
  const Value extreme = ExtremeOver(kCombine, x, axes, kKeepDims);
  const Value matches = IsFloat(x.dtype()) ? Equal(x, extreme) | IsNan(x) : Equal(x, extreme);
  const Value positions =
      axes.size() == 1 ? Positions(x, axes[0]) : Reshape(Arange(op.module(), x.numel()), x.sizes());
  return ReduceOver(ScalarOp::kMin, Select(matches, positions, CountOver(x, axes) - 1), axes,
                    Flag(op, "keepdim"));
}

template <ScalarOp kCombine>
Values ExtremeAndPosition(const Op& op) {
  return {Extreme<kCombine>(op), ArgExtreme<kCombine>(op)};
}

template <ScalarOp kCombine>
Value Quantify(const Op& op) {
  const Value x = op["self"].value();
  // Unlike other reductions, these take an empty list to mean no axes.
  const Ints axes = Optional(op, "dim") == Argument(Ints()) ? Ints() : AxesToReduce(op);
  const Value holds = ReduceOver(kCombine, Cast(x, DType::kBool), axes, Flag(op, "keepdim"));
  return x.dtype() == DType::kU8 ? Cast(holds, DType::kU8) : holds;
}

Value CountNonzero(const Op& op) {
  return Sum(Cast(Cast(op.operand(0), DType::kBool), DType::kI64), AxesToReduce(op));
}

// As in PyTorch, in a dtype where squares neither overflow nor vanish.
Value ForStatistics(const Op& op) {
  const Value x = RequireFloat(op["self"].value());
  return Cast(x, x.dtype() == DType::kF16 ? DType::kF32 : DType::kF64);
}

double AtLeastZero(double x) { return std::max(0.0, x); }
Value AtLeastZero(Value x) { return Max(x, 0); }

// In two passes, because the mean of the squares would cancel.
template <bool kTakesRoot>
Value Spread(const Op& op) {
  const Value x = ForStatistics(op);
  const Ints axes = AxesToReduce(op);
  const Argument& given = op[op.def().schema.Find("unbiased") < 0 ? "correction" : "unbiased"];
  const double correction = given.is_none() ? 1 : given.real();
  const Value centered = x - Mean(x, axes, kKeepDims);
  const Value variance = Sum(centered * centered, axes, Flag(op, "keepdim")) /
                         ScalarFromSize(x, CountOver(x, axes), [&](auto count) {
                           return AtLeastZero(count - correction);
                         });
  return Cast(kTakesRoot ? Sqrt(variance) : variance, op["self"].value().dtype());
}

template <bool kTakesRoot>
Values SpreadAndMean(const Op& op) {
  const Value mean = Mean(ForStatistics(op), AxesToReduce(op), Flag(op, "keepdim"));
  return {Spread<kTakesRoot>(op), Cast(mean, op["self"].value().dtype())};
}

void DefineSpread(std::string_view symbol, const Decomposition& decomposition) {
  for (std::string_view overload :
       {".default(Tensor self, bool unbiased=True)",
        ".dim(Tensor self, int[]? dim, bool unbiased=True, bool keepdim=False)",
        ".correction(Tensor self, int[]? dim=None, Scalar? correction=None, bool keepdim=False)"}) {
    Define(absl::StrCat(symbol, overload), decomposition, kPrefersF32);
  }
}

Value LogSumExp(const Op& op) {
  const DType dtype = FloatType(op["self"].value().dtype());
  const Value x = Cast(op["self"].value(), OpMath(dtype));
  const Ints axes = AxesToReduce(op);
  const Value largest = ReduceOver(ScalarOp::kMax, x, axes, kKeepDims);
  const Value shift = Select(Equal(Abs(largest), kInfinity), 0, largest);
  const Value result = Cast(Log(Sum(Exp(x - shift), axes, kKeepDims)) + shift, dtype);
  if (Flag(op, "keepdim")) return result;
  return Reshape(result, Permute(x.sizes(), OtherAxes(axes, x.rank())));
}

Value Norm(const Op& op) {
  const Value x = RequireFloat(Summand(op));
  const Argument& order = op.arguments()[1];
  return Cast(VectorNorm(Widen(x), order.is_none() ? 2 : order.real(), AxesToReduce(op),
                         Flag(op, "keepdim")),
              x.dtype());
}

Value CumulativeSum(const Op& op) {
  const Value x = Summand(op);
  const Ints axes = AxesToReduce(op);
  return KnownAtMost(CountOver(x, axes), 1) ? x : Cast(Cumsum(Widen(x), axes[0]), x.dtype());
}

Value PairwiseDistances(const Op& op) {
  const Value x = Widen(RequireFloat(op["x1"].value()));
  const Value y = Widen(op["x2"].value());
  Require(x.rank() >= 2 && y.rank() >= 2 && x.dim(-1) == y.dim(-1), "cannot compare the rows of ",
          x, " and ", y);
  Require(op["p"].real() >= 0, "'p' must not be negative");
  const Value differences = Unsqueeze(x, x.rank() - 1) - Unsqueeze(y, y.rank() - 2);
  return Cast(VectorNorm(differences, op["p"].real(), {differences.rank() - 1}, false),
              op["x1"].value().dtype());
}

// Of each pair of rows i < j, in row-major order.
Value CondensedDistances(const Op& op) {
  const Value x = op["self"].value();
  Require(x.rank() == 2, "needs a matrix, not ", x);
  const int64_t rows = x.size(0);
  Require(rows <= 1 << 14, "takes at most 16384 rows, not ", rows);
  const Value pairs = Call(op.module(), "aten.triu_indices.default", {rows, rows, 1});
  return Gather(Call(op.module(), "aten._cdist_forward.default", {x, x, op["p"]}),
                {Flatten(Narrow(pairs, 0, 0, 1)), Flatten(Narrow(pairs, 0, 1, 1))}, {0, 1});
}

const bool kRegistered = [] {
  using enum ScalarOp;
  Define("sum.default(Tensor self, DType? dtype=None)", Accumulate<kAdd>, kPrefersF32);
  Define("sum.dim_IntList(Tensor self, int[]? dim, bool keepdim=False, DType? dtype=None)",
         Accumulate<kAdd>, kPrefersF32);
  Define("prod.default(Tensor self, DType? dtype=None)", Accumulate<kMultiply>, kPrefersF32);
  Define("prod.dim_int(Tensor self, int dim, bool keepdim=False, DType? dtype=None)",
         Accumulate<kMultiply>, kPrefersF32);
  Define("mean.default(Tensor self, DType? dtype=None)", Average, kPrefersF32);
  Define("mean.dim(Tensor self, int[]? dim, bool keepdim=False, DType? dtype=None)", Average,
         kPrefersF32);
  Define("max.default(Tensor self)", Extreme<kMax>);
  Define("min.default(Tensor self)", Extreme<kMin>);
  Define("amax.default(Tensor self, int[] dim=[], bool keepdim=False)", Extreme<kMax>);
  Define("amin.default(Tensor self, int[] dim=[], bool keepdim=False)", Extreme<kMin>);
  Define("aminmax.default(Tensor self, int? dim=None, bool keepdim=False)",
         [](const Op& op) { return Values{Extreme<kMin>(op), Extreme<kMax>(op)}; });
  Define("argmax.default(Tensor self, int? dim=None, bool keepdim=False)", ArgExtreme<kMax>);
  Define("argmin.default(Tensor self, int? dim=None, bool keepdim=False)", ArgExtreme<kMin>);
  Define("max.dim(Tensor self, int dim, bool keepdim=False)", ExtremeAndPosition<kMax>);
  Define("min.dim(Tensor self, int dim, bool keepdim=False)", ExtremeAndPosition<kMin>);
  for (std::string_view overload :
       {".default(Tensor self)", ".dim(Tensor self, int dim, bool keepdim=False)",
        ".dims(Tensor self, int[]? dim=None, bool keepdim=False)"}) {
    Define(absl::StrCat("any", overload), Quantify<kMax>);
    Define(absl::StrCat("all", overload), Quantify<kMin>);
  }
  Define("count_nonzero.default(Tensor self, int? dim=None)", CountNonzero);
  Define("count_nonzero.dim_IntList(Tensor self, int[] dim)", CountNonzero);
  DefineSpread("var", Spread<false>);
  DefineSpread("std", Spread<true>);
  DefineSpread("var_mean", SpreadAndMean<false>);
  DefineSpread("std_mean", SpreadAndMean<true>);
  Define("logsumexp.default(Tensor self, int[] dim, bool keepdim=False)", LogSumExp, kPrefersF32);
  Define(
      "linalg_vector_norm.default(Tensor self, Scalar ord=2, int[]? dim=None, bool keepdim=False, "
      "DType? dtype=None)",
      Norm, kPrefersF32);
  Define("norm.ScalarOpt_dim_dtype(Tensor self, Scalar? p, int[] dim, bool keepdim, DType dtype)",
         Norm, kPrefersF32);
  Define("norm.ScalarOpt_dtype(Tensor self, Scalar? p, DType dtype)", Norm, kPrefersF32);
  Define("norm.Scalar(Tensor self, Scalar p=2)", Norm, kPrefersF32);
  Define("norm.ScalarOpt_dim(Tensor self, Scalar? p, int[] dim, bool keepdim=False)", Norm,
         kPrefersF32);
  Define("cumsum.default(Tensor self, int dim, DType? dtype=None)", CumulativeSum, kPrefersF32);
  Define(
      "cdist.default|_cdist_forward.default(Tensor x1, Tensor x2, float p=2.0, int? "
      "compute_mode=None)",
      PairwiseDistances, kPrefersF32);
  Define("pdist.default|_pdist_forward.default(Tensor self, float p=2)", CondensedDistances,
         kPrefersF32);
  return true;
}();

}  // namespace
}  // namespace frit::aten
