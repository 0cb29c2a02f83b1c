// Running products, extremes and sums of exponentials, and integrals and derivatives of samples.

#include <algorithm>

#include "frit/frontend/ops/support.h"

namespace frit::aten {
namespace {

// A parallel scan, in which each step doubles the number of terms that an element has taken in.
// `combine(earlier, later)` gets a value for each of `terms`, and must leave `later` as it is if
// `earlier` has the identities.
template <typename Combine>
Values Accumulated(Values terms, const std::vector<Scalar>& identities, const Ints& axes,
                   Combine combine) {
  const Size length = CountOver(terms[0], axes);
  // Spare steps change nothing, and let a symbolic length grow far before it fails a guard.
  constexpr int64_t kGenerousLength = 4096;
  const int64_t longest = std::min(length.most(), std::max(length.hint(), kGenerousLength));
  for (int64_t reach = 1; reach < longest || reach < length; reach *= 2) {
    const Sizes later(terms[0].rank() - axes[0] - 1, 0);
    Values earlier;
    for (Value term : terms) {
      const Value padded = PadOrCrop(term, Joined({Min(reach, length)}, later), Joined({0}, later),
                                     identities[earlier.size()]);
      earlier.push_back(Narrow(padded, axes[0], 0, length));
    }
    terms = combine(earlier, terms);
  }
  return terms;
}

// Multiplies two partial products, and keeps the result finite. A stretch of factors may overflow
// although no prefix does, because it may follow a zero.
Value RunProduct(Value x, Value y) {
  const double largest = LargestFinite(x.dtype());
  const Value product = x * y;
  return Select(Less(Max(Abs(x), Abs(y)), kInfinity), Min(Max(product, -largest), largest),
                product);
}

// As in PyTorch, products of narrower floats are kept in f64.
Values RunningProduct(const Op& op) {
  const Value x = op["x"].value();
  const bool is_narrow = IsFloat(x.dtype()) && x.dtype() != DType::kF64;
  const auto multiply = [&](const Values& earlier, const Values& later) {
    return Values{is_narrow ? RunProduct(later[0], earlier[0]) : later[0] * earlier[0]};
  };
  const Value factors = is_narrow ? Cast(x, DType::kF64) : Widen(x);
  return {Cast(Accumulated({factors}, {1}, {op["axis"].integer()}, multiply)[0], x.dtype())};
}

Value CumulativeProduct(const Op& op) {
  const Value x = Summand(op);
  const Ints axes = ReducedAxes(x, op["dim"]);
  if (axes.empty() || Same(x.dim(axes[0]), 1)) return x;
  return Cast(Call(op.module(), "running_product", {Widen(x), axes[0]}), x.dtype());
}

// Gives positions. The later of a tie wins, and so does a NaN.
Values RunningExtreme(const Op& op) {
  const Value x = op["x"].value();
  const int64_t axis = op["axis"].integer();
  const bool is_largest = op["largest"].boolean();
  const auto pick = [&](const Values& earlier, const Values& later) {
    const Value wins =
        (is_largest ? GreaterEqual : LessEqual)(later[0], earlier[0]) | IsNan(later[0]);
    return Values{Select(wins, later[0], earlier[0]), Select(wins, later[1], earlier[1])};
  };
  const Scalar worst = ReductionIdentity(is_largest ? ScalarOp::kMax : ScalarOp::kMin, x.dtype());
  return {
      Accumulated({x, BroadcastTo(Positions(x, axis), x.sizes())}, {worst, 0}, {axis}, pick)[1]};
}

template <bool kIsLargest>
Values CumulativeExtreme(const Op& op) {
  const Value self = op["self"].value();
  const Value x = AtLeast1d(self);
  const int64_t axis = AxisOf(x, op["dim"].integer());
  const Value positions = Call(op.module(), "running_extreme", {Widen(x), axis, kIsLargest});
  return {Reshape(TakeAlong(x, axis, positions), self.sizes()), Reshape(positions, self.sizes())};
}

// Apart from the decomposition, which guards the length.
template <bool kGivesPositions>
SymbolicTypes InferRunning(const Op& op) {
  const Value x = op["x"].value();
  primitives::CheckAxes({op["axis"].integer()}, x.rank());
  return {{kGivesPositions ? DType::kI64 : x.dtype(), x.sizes()}};
}

Value LogCumulativeSumExp(const Op& op) {
  const Value x = RequireFloat(op["self"].value());
  const auto add = [](const Values& earlier, const Values& later) {
    return AtenResults("logaddexp.default", {earlier[0], later[0]});
  };
  return Cast(Accumulated({Widen(x)}, {-kInfinity}, ReducedAxes(x, op["dim"]), add)[0], x.dtype());
}

Value Neighbours(Value x, int64_t axis, std::string_view combine) {
  const Size count = Max(x.dim(axis) - 1, 0);
  return Aten(combine, {Narrow(x, axis, x.dim(axis) - count, count), Narrow(x, axis, 0, count)});
}

template <bool kIsCumulative>
Value Trapezoid(const Op& op) {
  Value y = op["y"].value();
  Require(y.dtype() != DType::kBool, "is not defined on bool");
  // In this form PyTorch sums in i64, so neighbours neither wrap nor lose digits.
  const bool is_widened = !kIsCumulative && IsInteger(y.dtype()) && Optional(op, "x").is_none();
  if (is_widened) y = Cast(y, DType::kF64);
  const int64_t axis = NormalizeAxis(op["dim"].integer(), y.rank());
  Argument widths = Optional(op, "dx");
  if (Value x = Optional(op, "x").value()) {
    if (x.rank() == 1) x = Along(x, axis, y.rank());
    x = Reshape(x, Joined(Sizes(std::max<int64_t>(y.rank() - x.rank(), 0), 1), x.sizes()));
    widths = Neighbours(x, axis, "sub.Tensor");
  }
  const Value doubled = Aten("mul.Tensor", {Neighbours(y, axis, "add.Tensor"), widths});
  const auto halved = [](Value x) { return Aten("div.Tensor", {x, 2}); };
  const auto summed = [&](Value x) {
    return kIsCumulative ? Aten("cumsum.default", {x, axis})
                         : Aten("sum.dim_IntList", {x, Ints{axis}});
  };
  // Integers are summed while they are exact, and floats where they overflow less.
  const Value total = IsFloat(doubled.dtype()) ? summed(halved(doubled)) : halved(summed(doubled));
  return is_widened ? Cast(total, DType::kF32) : total;
}

// The slope of the parabola through three neighbours, which are `before` and `after` apart. At an
// edge of order 1 it is that of the line through two.
Value SlopesAlong(Value f, int64_t axis, const Argument& spacing, int64_t edge_order) {
  const Size length = f.dim(axis);
  Require(edge_order == 1 || edge_order == 2, "'edge_order' must be 1 or 2");
  Require(length > edge_order, "axis ", axis, " of ", f, " is too short");
  const bool is_uneven = spacing.Is<Value>() && spacing.value().rank() > 0;
  Value gaps = AsTensor(f.module(), spacing.is_none() ? 1 : spacing, f.dtype());
  if (is_uneven) gaps = Aten("diff.default", {gaps});
  gaps = Along(BroadcastTo(gaps, {length - 1}), axis, f.rank());
  const auto slope_at = [&](int point, Size start, Size count) {
    const Value before = Narrow(gaps, axis, start, count);
    const Value after = Narrow(gaps, axis, start + 1, count);
    const Value span = before + after;
    const auto at = [&](int offset) { return Narrow(f, axis, start + offset, count); };
    if (point == 1 && !is_uneven) return (at(2) - at(0)) / span;
    const Value offset = point == 0 ? -before : point == 1 ? ScalarLike(f, 0) : after;
    return (2 * offset - after) / (before * span) * at(0) +
           (after - before - 2 * offset) / (before * after) * at(1) +
           (2 * offset + before) / (after * span) * at(2);
  };
  const auto line_at = [&](Size start) {
    return (Narrow(f, axis, start + 1, 1) - Narrow(f, axis, start, 1)) /
           Narrow(gaps, axis, start, 1);
  };
  return Join({edge_order == 1 ? line_at(0) : slope_at(0, 0, 1), slope_at(1, 0, length - 2),
               edge_order == 1 ? line_at(length - 2) : slope_at(2, length - 3, 1)},
              axis);
}

Values Slopes(const Op& op) {
  const Value x = op["self"].value();
  const Ints axes = ReducedAxes(x, op["dim"]);
  const Argument& given = Optional(op, "spacing");
  Arguments spacings(axes.size(), given);
  if (given.Is<Values>()) spacings.assign(given.values().begin(), given.values().end());
  if (given.Is<Floats>()) spacings.assign(given.floats().begin(), given.floats().end());
  Require(spacings.size() == axes.size(), "needs one spacing for each axis");
  Values slopes;
  for (int64_t axis : axes) {
    const Argument& spacing = spacings[slopes.size()];
    const DType dtype = FloatType(ResultType({x, spacing}));
    slopes.push_back(Cast(
        SlopesAlong(Cast(x, OpMath(dtype)), axis, spacing, op["edge_order"].integer()), dtype));
  }
  return slopes;
}

const bool kRegistered = [] {
  RegisterOp({.schema = "running_product(Tensor x, int axis)",
              .decompose = RunningProduct,
              .infer_symbolic = InferRunning<false>});
  RegisterOp({.schema = "running_extreme(Tensor x, int axis, bool largest)",
              .decompose = RunningExtreme,
              .infer_symbolic = InferRunning<true>});
  Define("cumprod.default(Tensor self, int dim, DType? dtype=None)", CumulativeProduct,
         kPrefersF32);
  Define("cummax.default(Tensor self, int dim)", CumulativeExtreme<true>);
  Define("cummin.default(Tensor self, int dim)", CumulativeExtreme<false>);
  Define("logcumsumexp.default(Tensor self, int dim)", LogCumulativeSumExp, kPrefersF32);
  Define("trapezoid.x|trapz.x(Tensor y, Tensor x, int dim=-1)", Trapezoid<false>);
  Define("trapezoid.dx|trapz.dx(Tensor y, Scalar dx=1, int dim=-1)", Trapezoid<false>);
  Define("cumulative_trapezoid.x(Tensor y, Tensor x, int dim=-1)", Trapezoid<true>);
  Define("cumulative_trapezoid.dx(Tensor y, Scalar dx=1, int dim=-1)", Trapezoid<true>);
  for (std::string_view overload :
       {"scalarint(Tensor self, Scalar? spacing=None, int? dim=None",
        "scalararray(Tensor self, Scalar spacing, int[] dim", "array(Tensor self, int[] dim",
        "scalarrayint(Tensor self, float[] spacing, int? dim=None",
        "scalarrayarray(Tensor self, float[] spacing, int[] dim",
        "tensorarrayint(Tensor self, Tensor[] spacing, int? dim=None",
        "tensorarray(Tensor self, Tensor[] spacing, int[] dim"}) {
    Define(absl::StrCat("gradient.", overload, ", int edge_order=1)"), Slopes);
  }
  return true;
}();

}  // namespace
}  // namespace frit::aten
