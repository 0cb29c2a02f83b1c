#include <algorithm>
#include <limits>
#include <numbers>

#include "frit/frontend/autodiff/rules.h"
#include "frit/frontend/ops/support.h"
#include "frit/ir/primitives/views.h"

namespace frit::frontend {
namespace {

Value Indicator(Value condition, Value like) { return Cast(condition, like.dtype()); }

// Gives `reduced` the rank of the reduction's operand, so that it broadcasts against that.
Value WithReducedAxes(const Op& reduction, Value reduced) {
  Sizes shape = reduction.operand(0).sizes();
  for (int64_t axis : reduction["axes"].ints()) shape[axis] = 1;
  return Reshape(reduced, shape);
}

Value IsExtreme(Value x, Value extreme) { return Equal(x, extreme) | aten::IsNan(x); }

// Ties share the gradient.
Value ReduceExtreme(const Op& op, Value g, int) {
  const Value hits = Indicator(IsExtreme(op.operand(0), WithReducedAxes(op, op.result())), g);
  return hits * (WithReducedAxes(op, g) / ReduceSum(hits, op["axes"].ints(), kKeepDims));
}

Value OrOne(Value x) { return Select(Equal(x, 0), 1, x); }

// For each factor, the product of all the others, given the product of the nonzero factors and the
// count of zeros.
Value OtherFactors(Value x, Value nonzero_product, Value zeros) {
  return Select(Greater(zeros, Indicator(Equal(x, 0), x)), 0, nonzero_product / OrOne(x));
}

// In f64, since the product of all the factors may leave the dtype's range where a gradient does
// not. Dividing cannot take an infinity or a NaN back out of a product, so those are counted apart.
Value ReduceProduct(const Op& op, Value g, int) {
  const Value x = Cast(op.operand(0), DType::kF64);
  const Ints& axes = op["axes"].ints();
  const auto count = [&](Value hits) { return ReduceSum(Indicator(hits, x), axes, kKeepDims); };
  const auto among_others = [&](Value hits) { return Greater(count(hits), Indicator(hits, x)); };
  const Value infinite = Equal(Abs(x), aten::kInfinity);
  const Value finite = Select(aten::IsNan(x), 1, Select(infinite, Min(Max(x, -1), 1), x));
  Value others = OtherFactors(finite, Reduce(ScalarOp::kMultiply, OrOne(finite), axes, kKeepDims),
                              count(Equal(x, 0)));
  others = Select(among_others(infinite), others * aten::kInfinity, others);
  others = Select(among_others(aten::IsNan(x)), std::numeric_limits<double>::quiet_NaN(), others);
  return WithReducedAxes(op, g) * Cast(others, g.dtype());
}

Value SumsFromEnd(Value x, int64_t axis) {
  return aten::Flip(Cumsum(aten::Flip(x, {axis}), axis), {axis});
}

// Before a line's first zero a factor can be divided out. That zero's gradient comes from the
// products without it, and later factors have none.
Value RunningProduct(const Op& op, Value g, int) {
  const int64_t axis = AxisOf(op);
  const Value x = Cast(op.operand(0), DType::kF64);
  const Value zeros = Cumsum(Cast(Equal(x, 0), DType::kI32), axis);
  const Value is_first_zero = Equal(x, 0) & Equal(zeros, 1);
  const Value terms = Cast(g, DType::kF64) *
                      Call(op.module(), "running_product", {Select(is_first_zero, 1, x), axis});
  const Value is_early = Equal(zeros, 0);
  const Value of_zero = ReduceSum(Select(is_early, 0, terms), {axis}, kKeepDims);
  return Select(is_early, SumsFromEnd(Select(is_early, terms, 0), axis) / x,
                Select(is_first_zero, of_zero, 0));
}

Value SliceGradient(const Op& op, Value g, int) {
  if (g.is_empty()) return {};
  for (int64_t axis = 0; axis < g.rank(); ++axis) {
    Size start = OffsetsOf(op)[axis];
    const int64_t step = Same(g.dim(axis), 1) ? 1 : StepsOf(op)[axis];
    if (step == 0) g = ReduceSum(g, {axis}, kKeepDims);
    if (step < 0) {
      start += step * (g.dim(axis) - 1);
      g = aten::Flip(g, {axis});
    }
    g = Spread(g, axis, op.operand(0).dim(axis), start, std::max<int64_t>(std::abs(step), 1));
  }
  return g;
}

Value ConcatGradient(const Op& op, Value g, int operand) {
  const int64_t axis = op["axis"].integer();
  Size start = 0;
  for (int index = 0; index < operand; ++index) start += op.operand(index).dim(axis);
  return SliceAxis(g, axis, start, op.operand(operand).dim(axis));
}

Value ScatterGradient(const Op& op, Value g, int operand) {
  const Value x = op["x"].value();
  const Value updates = op["updates"].value();
  const std::string& combine = op["combine"].string();
  const auto scatter = [&](Value into, Value values, std::string_view how) {
    return Scatter(into, op["indices"].values(), op["axes"].ints(), values, how);
  };
  const auto gather = [&](Value from) {
    return Gather(from, op["indices"].values(), op["axes"].ints());
  };
  // A result element's value, at each element of this operand that went into it.
  const auto back = [&](Value value) { return operand == 0 ? value : gather(value); };
  if (combine == "add") return back(g);
  if (combine == "assign")
    return operand == 0 ? scatter(g, ZerosLike(updates), "assign") : gather(g);
  const Value own = op.operand(operand);
  if (combine == "mul") {
    const Value zeros = scatter(Indicator(Equal(x, 0), x), Indicator(Equal(updates, 0), x), "add");
    return back(g) * OtherFactors(own, back(scatter(OrOne(x), OrOne(updates), "mul")), back(zeros));
  }
  const Value ties = scatter(Indicator(IsExtreme(x, op.result()), x),
                             Indicator(IsExtreme(updates, gather(op.result())), x), "add");
  return Select(IsExtreme(own, back(op.result())), back(g / ties), 0);
}

Value MatmulGradient(const Op& op, Value g, int operand) {
  Value x = op.operand(0);
  const Value y = op.operand(1);
  const bool tx = op["transpose_x"].boolean();
  const bool ty = op["transpose_y"].boolean();
  const double alpha = op["alpha"].real();
  if (operand == 0) return tx ? Matmul(y, g, ty, true, alpha) : Matmul(g, y, false, !ty, alpha);
  if (y.rank() == 2 && !tx) {
    // One long product, in place of one for each batch and then a sum.
    const Size rows = aten::CountOver(x, Iota(x.rank() - 1));
    x = Reshape(x, {rows, x.dim(-1)});
    g = Reshape(g, {rows, g.dim(-1)});
  }
  return ty ? Matmul(g, x, true, tx, alpha) : Matmul(x, g, !tx, false, alpha);
}

Value PowGradient(Value x, Value y, Value result, Value g, int operand) {
  if (operand == 0) return Select(Equal(y, 0), 0, g * y * Pow(x, y - 1));
  return Select(Equal(x, 0) & GreaterEqual(y, 0), 0, g * result * Log(x));
}

const bool kRegistered[] = {
    RegisterGradient("reshape",
                     [](const Op& op, Value g, int) { return Reshape(g, op.operand(0).sizes()); }),
    RegisterGradient("broadcast_to", [](const Op&, Value g, int) { return g; }),
    RegisterGradient("transpose",
                     [](const Op& op, Value g, int) {
                       return Transpose(g, InversePermutation(op["axes"].ints()));
                     }),
    RegisterGradient("slice", SliceGradient),
    RegisterGradient("concat", ConcatGradient),
    RegisterGradient("pad",
                     [](const Op& op, Value g, int) {
                       return Slice(g, OffsetsOf(op), op.operand(0).sizes(), Ints(g.rank(), 1));
                     }),
    RegisterGradient("gather",
                     [](const Op& op, Value g, int) {
                       return Scatter(ZerosLike(op.operand(0)), op["indices"].values(),
                                      op["axes"].ints(), g, "add");
                     }),
    RegisterGradient("scatter", ScatterGradient),
    RegisterGradient("reduce_sum",
                     [](const Op& op, Value g, int) { return WithReducedAxes(op, g); }),
    RegisterGradient("reduce_max|reduce_min", ReduceExtreme),
    RegisterGradient("reduce_prod", ReduceProduct),
    RegisterGradient("cumsum",
                     [](const Op& op, Value g, int) { return SumsFromEnd(g, AxisOf(op)); }),
    RegisterGradient("running_product", RunningProduct),
    RegisterGradient("matmul", MatmulGradient),
};

}  // namespace

Value Spread(Value x, int64_t axis, Size size, Size start, int64_t step) {
  if (step > 1) {
    const Size length = x.dim(axis) * step;
    Sizes after(x.rank() + 1, 0);
    after[axis + 1] = step - 1;
    x = Reshape(Pad(aten::Unsqueeze(x, axis + 1), Sizes(x.rank() + 1, 0), after, 0),
                aten::Spliced(x.sizes(), axis, axis + 1, {length}));
    // Whether the zeros after the last element fit may differ from call to call.
    if (!(size - start - length).is_static()) x = SliceAxis(x, axis, 0, length - step + 1);
  }
  Sizes before(x.rank(), 0);
  Sizes after(x.rank(), 0);
  before[axis] = start;
  after[axis] = size - start - x.dim(axis);
  return aten::PadOrCrop(x, before, after);
}

Value ElementwiseGradient(const Op& op, Value g, int operand) {
  using enum ScalarOp;
  const Value x = op.operand(0);
  const Value y = op.operand(op.num_operands() - 1);
  const Value result = op.result();
  const bool first = operand == 0;
  constexpr double kErfSlope = 2 * std::numbers::inv_sqrtpi;
  switch (op.def().scalar_op) {
    case ScalarOp::kIdentity:
    case ScalarOp::kCast:
    case ScalarOp::kAdd:
      return g;
    case kFloor:
    case kCeil:
    case kRound:
    case kTrunc:
      return ZerosLike(g);
    case kNegate:
      return -g;
    case kAbs:
      return g * (Indicator(Greater(x, 0), x) - Indicator(Less(x, 0), x));
    case kSqrt:
      return g / (2 * result);
    case kExp:
      return g * result;
    case kExpm1:
      return g * (result + 1);
    case kLog:
      return g / x;
    case kLog1p:
      return g / (x + 1);
    case kTanh:
      return g * (1 - result * result);
    case kErf:
      return g * kErfSlope * Exp(-(x * x));
    case kErfc:
      return g * -kErfSlope * Exp(-(x * x));
    case kLgamma:
      return g * Cast(aten::Special("polygamma", {ScalarLike(x, 0), x}), g.dtype());
    case kSin:
      return g * Unary(kCos, x);
    case kCos:
      return -g * Unary(kSin, x);
    case kTan:
      return g * (1 + result * result);
    case kAsin:
      return g / Sqrt(1 - x * x);
    case kAcos:
      return -g / Sqrt(1 - x * x);
    case kAtan:
      return g / (1 + x * x);
    case kSinh:
      return g * Unary(kCosh, x);
    case kCosh:
      return g * Unary(kSinh, x);
    case kAsinh:
      return g / Sqrt(x * x + 1);
    case kAcosh:
      return g / Sqrt(x * x - 1);
    case kAtanh:
      return g / (1 - x * x);
    case ScalarOp::kSubtract:
      return first ? g : -g;
    case ScalarOp::kMultiply:
      return g * (first ? y : x);
    case ScalarOp::kDivide:
      return first ? g / y : -g * (result / y);
    case kMod:
      return first ? g : -g * Unary(kTrunc, x / y);
    case kPow:
      return PowGradient(x, y, result, g, operand);
    case kAtan2:
      return g * (first ? y : -x) / OrOne(x * x + y * y);
    case ScalarOp::kMax:
    case ScalarOp::kMin: {
      const bool loses_when_less = first == (op.def().scalar_op == ScalarOp::kMax);
      return Select(loses_when_less ? Less(x, y) : Greater(x, y), 0,
                    Select(Equal(x, y), g * 0.5, g));
    }
    case ScalarOp::kSelect:
      return operand == 1 ? Select(x, g, 0) : Select(x, 0, g);
    default:
      Unsupported(op.Describe(), " has no gradient");
  }
}

}  // namespace frit::frontend
