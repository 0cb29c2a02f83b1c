// Rules for the composites whose decompositions would give a slower or less stable gradient, or one
// that differs from PyTorch's at a kink.

#include <cmath>
#include <numbers>

#include "frit/frontend/autodiff/rules.h"
#include "frit/frontend/ops/support.h"

namespace frit::frontend {
namespace {

using aten::Mean;
using aten::Sigmoid;
using aten::Sum;
using aten::Widen;

// Registers the rule of an activation. `formula` takes the operand and the gradient, both widened
// to their `OpMath` dtype.
bool Activation(std::string_view names, Value (*formula)(Value x, Value g, const Op&)) {
  return RegisterGradient(names, [formula](const Op& op, Value g, int) {
    return formula(Widen(op.operand(0)), Widen(g), op);
  });
}

Value Between(Value x, Scalar low, Scalar high, Value g) {
  return Select(LessEqual(x, low) | GreaterEqual(x, high), 0, g);
}

Value Gelu(Value x, Value g, const Op& op) {
  constexpr double kSlope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  if (op["approximate"].string() == "none") {
    return g * (0.5 * (1 + Erf(x * std::sqrt(0.5))) + x * (kSlope / 2) * Exp(-0.5 * x * x));
  }
  constexpr double kCubic = 0.044715;
  const Value t = Tanh(kSlope * (x + kCubic * (x * x * x)));
  return g * (0.5 * (1 + t) + x * (1 - t * t) * (kSlope / 2 + 3 * kCubic * kSlope / 2 * (x * x)));
}

// At a bound the gradient goes to x.
Value Clamp(const Op& op, Value g, int operand) {
  const Value x = Cast(op.operand(0), g.dtype());
  const Value low = aten::AsTensor(op.module(), aten::Optional(op, "min"), g.dtype());
  const Value high = aten::AsTensor(op.module(), aten::Optional(op, "max"), g.dtype());
  if (operand == 0) {
    if (low) g = Select(GreaterEqual(x, low), g, 0);
    return high ? Select(LessEqual(x, high), g, 0) : g;
  }
  if (operand == 1 && aten::Optional(op, "min").Is<Value>()) {
    return Select(high ? Less(x, low) & Less(low, high) : Less(x, low), g, 0);
  }
  return Select(low ? Greater(x, high) | Less(high, low) : Greater(x, high), g, 0);
}

Value Embedding(const Op& op, Value g, int) {
  const Value weight = op["weight"].value();
  const Value indices = op["indices"].value();
  const auto add_rows = [&](Value into, Value rows) {
    return Scatter(into, {indices}, {0}, rows, "add");
  };
  if (const int64_t padding = op["padding_idx"].integer(); padding >= 0) {
    g = Select(aten::Unsqueeze(Equal(Cast(indices, DType::kI64), padding), indices.rank()), 0, g);
  }
  const Value sums = add_rows(ZerosLike(weight), g);
  if (!op["scale_grad_by_freq"].boolean()) return sums;
  const Value counts =
      add_rows(Fill(op.module(), {weight.dim(0), 1}, 0, g.dtype()),
               Fill(op.module(), aten::Joined(indices.sizes(), {1}), 1, g.dtype()));
  return sums / Max(counts, 1);
}

// The gradient stays finite at a probability of 0 or 1, where the loss itself is clamped.
Value BinaryCrossEntropy(const Op& op, Value g, int operand) {
  g = Widen(g);
  const Value p = Cast(op.operand(0), g.dtype());
  if (op["reduction"].integer() == 1) g = g / p.numel();
  if (operand == 2) Unsupported(op.Describe(), " has no gradient for its weight");
  if (const Value weight = op["weight"].value()) g = g * Cast(weight, g.dtype());
  if (operand == 1) return g * (aten::Log1p(-p) - Log(p));
  // PyTorch's bound is an f32 number, in f64 too.
  return g * ((p - Cast(op.operand(1), p.dtype())) / Max(p * (1 - p), double{1e-12F}));
}

Value Standardize(const Op& op, Value g, int) {
  const Ints& axes = op["axes"].ints();
  const Value y = op.result(0);
  const Value rstd = op.result(3);
  return (g - Mean(g, axes, kKeepDims) - y * Mean(g * y, axes, kKeepDims)) * rstd;
}

// If several elements tie for the extreme, the one whose position the op returns gets the whole
// gradient.
Value ExtremeAtPosition(const Op& op, Value g, int) {
  const Value x = op.operand(0);
  if (x.rank() == 0) return g;
  const int64_t axis = aten::AxisOf(x, op["dim"].integer());
  const Sizes kept = aten::Spliced(x.sizes(), axis, axis + 1, {1});
  return Select(Equal(aten::Positions(x, axis), Reshape(op.result(1), kept)), Reshape(g, kept), 0);
}

const bool kRegistered[] = {
    RegisterGradient("aten.detach.default", [](const Op&, Value, int) { return Value(); }),
    // This uses the op's result, so that its operand need not be kept for the backward pass.
    RegisterGradient(
        "aten.relu.default",
        [](const Op& op, Value g, int) { return Select(LessEqual(op.result(), 0), 0, g); }),
    Activation("aten.relu6.default",
               [](Value x, Value g, const Op&) { return Between(x, 0, 6, g); }),
    Activation("aten.hardtanh.default",
               [](Value x, Value g, const Op& op) {
                 return Between(x, op["min_val"].scalar(), op["max_val"].scalar(), g);
               }),
    Activation("aten.hardsigmoid.default",
               [](Value x, Value g, const Op&) { return Between(x, -3, 3, g / 6); }),
    Activation("aten.hardswish.default",
               [](Value x, Value g, const Op&) {
                 return Select(GreaterEqual(x, 3), g, Between(x, -3, 3, g * (x / 3 + 0.5)));
               }),
    Activation("aten.softshrink.default",
               [](Value x, Value g, const Op& op) {
                 return Select(LessEqual(Abs(x), op["lambd"].scalar()), 0, g);
               }),
    Activation("aten.sigmoid.default",
               [](Value, Value g, const Op& op) {
                 const Value y = Widen(op.result());
                 return g * (y * (1 - y));
               }),
    Activation("aten.silu.default",
               [](Value x, Value g, const Op&) {
                 const Value s = Sigmoid(x);
                 return g * s * (1 + x * (1 - s));
               }),
    Activation("aten.rsqrt.default",
               [](Value, Value g, const Op& op) {
                 const Value y = Widen(op.result());
                 return -0.5 * g * (y * y * y);
               }),
    Activation("aten.gelu.default", Gelu),
    RegisterGradient(
        "aten.clamp.default|aten.clamp.Tensor|aten.clamp_min.default|aten.clamp_min.Tensor|"
        "aten.clamp_max.default|aten.clamp_max.Tensor",
        Clamp),
    RegisterGradient("aten.max.dim|aten.min.dim", ExtremeAtPosition),
    RegisterGradient("aten.embedding.default", Embedding),
    RegisterGradient("aten.binary_cross_entropy.default", BinaryCrossEntropy),

    RegisterGradient("softmax",
                     [](const Op& op, Value g, int) {
                       return op.result() *
                              (g - Sum(g * op.result(), op["axes"].ints(), kKeepDims));
                     }),
    RegisterGradient("log_softmax",
                     [](const Op& op, Value g, int) {
                       return g - Exp(op.result()) * Sum(g, op["axes"].ints(), kKeepDims);
                     }),
    // A comparison fuses with the softmax's gradient, where a scatter would be a pass of its own.
    RegisterGradient("pick",
                     [](const Op& op, Value g, int) {
                       return Select(Equal(aten::Positions(op.operand(0), op["axis"].integer()),
                                           op.operand(1)),
                                     g, 0);
                     }),
    RegisterGradient("standardize", Standardize),
};

}  // namespace
}  // namespace frit::frontend
