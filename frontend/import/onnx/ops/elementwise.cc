// Elementwise ops, casts and random draws.

#include <cmath>

#include "absl/strings/ascii.h"
#include "frit/frontend/import/onnx/node.h"

namespace frit::onnx_import {
namespace {

template <ScalarOp kOp>
Value Folded(const Node& node) {
  Value result = node.in(0);
  for (size_t index = 1; index < node.inputs.size(); ++index) {
    result = Binary(kOp, result, node.in(index));
  }
  return result;
}

// Imports the node as the ATen op `name`, which takes the node's inputs. Those all have one dtype.
void Rename(std::string_view op_type, std::string name) {
  DefineMany(op_type, [name = std::move(name)](const Node& node) {
    Arguments arguments;
    for (Value input : node.tensors()) {
      primitives::CheckSameDType(node.in(0), input);
      arguments.emplace_back(input);
    }
    return Items{node.Call(name, std::move(arguments))};
  });
}

Value Power(const Node& node) {
  const Value x = node.in(0);
  const Value y = node.in(1);
  if (const auto exponent = node.NumberIn(1);
      exponent && IsFloat(x.dtype()) && y.rank() <= x.rank()) {
    return node.Call("pow.Tensor_Scalar", {x, *exponent});
  }
  const DType dtype = x.dtype() == y.dtype()                     ? aten::OpMath(x.dtype())
                      : IsFloat(x.dtype()) || IsFloat(y.dtype()) ? DType::kF64
                                                                 : DType::kI64;
  return Cast(Pow(Cast(x, dtype), Cast(y, dtype)), x.dtype());
}

Value Clip(const Node& node) {
  const std::optional<Scalar> low = node.NumberIn(1);
  const std::optional<Scalar> high = node.NumberIn(2);
  if (low && high) return node.Call("hardtanh.default", {node.in(0), *low, *high});
  const Value x = node.optional(1) ? Max(node.in(0), node.in(1)) : node.in(0);
  return node.optional(2) ? Min(x, node.in(2)) : x;
}

Value HardSigmoid(const Node& node) {
  const double alpha = node["alpha"].real();
  const double beta = node["beta"].real();
  if (alpha == 1.0f / 6 && beta == 0.5) return node.Call("hardsigmoid.default", {node.in(0)});
  return Cast(Min(Max(aten::Widen(node.in(0)) * alpha + beta, 0), 1), node.in(0).dtype());
}

// ONNX's function casts its two numbers to an integer input's dtype.
Value Shrink(const Node& node) {
  const Value x = AsFloat(aten::Widen(node.in(0)));
  const double bias = node["bias"].real();
  const double bound = node["lambd"].real();
  return Cast(Select(Less(x, -bound), x + bias, Select(Greater(x, bound), x - bias, 0)),
              node.in(0).dtype());
}

Value Mean(const Node& node) {
  Value sum = aten::Widen(node.in(0));
  for (size_t index = 1; index < node.inputs.size(); ++index)
    sum = sum + aten::Widen(node.in(index));
  return Cast(sum / node.inputs.size(), node.in(0).dtype());
}

Value IsInf(const Node& node) {
  const Value x = node.in(0);
  const auto detects = [&](const char* attribute, double infinity) {
    return node[attribute].boolean() ? Equal(x, infinity)
                                     : Fill(node.module, x.sizes(), false, DType::kBool);
  };
  return detects("detect_positive", INFINITY) | detects("detect_negative", -INFINITY);
}

Value Modulo(const Node& node) {
  const Value y = node.in(1);
  if (node["fmod"].boolean()) return node.Call("fmod.Tensor", {node.in(0), y});
  const Value remainder = node.Call("remainder.Tensor", {node.in(0), y});
  // A zero has the divisor's sign too.
  return IsFloat(y.dtype()) ? node.Call("copysign.Tensor", {remainder, y}) : remainder;
}

// Uses erfc, since 1 + erf has few digits left for a negative x.
Value GeluOfGate(const Node& node, Value x) {
  if (node["approximate"].string() != "none") {
    return node.Call("gelu.default", {x, node["approximate"]});
  }
  return x * 0.5 * Unary(ScalarOp::kErfc, x * -std::sqrt(0.5));
}

Value Gated(const Node& node) {
  Require(node.in(0).symbolic_type() == node.in(1).symbolic_type(),
          "its inputs differ: ", node.in(0), " and ", node.in(1));
  const Value gate = aten::Widen(node.in(0));
  const Value open =
      node.op_type == "GeGLU"
          ? GeluOfGate(node, gate)
          : gate * node.Call("sigmoid.default", {aten::Scaled(gate, node["alpha"].scalar())});
  return Cast(open * aten::Widen(node.in(1)), node.in(0).dtype());
}

Value Shift(const Node& node) {
  const std::string& direction = node["direction"].string();
  Require(direction == "LEFT" || direction == "RIGHT", "unknown direction '", direction, "'");
  return node.Call(direction == "LEFT" ? "bitwise_left_shift.Tensor" : "bitwise_right_shift.Tensor",
                   {node.in(0), node.in(1)});
}

Items Dropout(const Node& node) {
  const Value x = node.in(0);
  Value keeps = Fill(node.module, x.sizes(), true, DType::kBool);
  const std::optional<Scalar> is_training = node.optional(2) ? node.NumberIn(2) : Scalar(false);
  if (is_training && is_training->AsInt() == 0) return {x, keeps};
  const std::optional<Scalar> share = node.optional(1) ? node.NumberIn(1) : Scalar(0.5);
  // An evaluation can turn this op off.
  if (is_training && share && share->AsDouble() >= 0 && share->AsDouble() < 1) {
    const Op& dropout = node.Create("native_dropout.default", {x, share->AsDouble(), true});
    return {dropout.result(0), dropout.result(1)};
  }
  const Value ratio =
      node.optional(1) ? Cast(node.in(1), DType::kF32) : Fill(node.module, {}, 0.5, DType::kF32);
  const Value p = Select(node.in(2), ratio, 0);
  keeps = GreaterEqual(UniformRandom(node.module, x.sizes()), p);
  const Value wide = aten::Widen(x);
  return {Cast(Select(keeps, wide / Cast(1 - p, wide.dtype()), 0), x.dtype()), keeps};
}

Value Random(const Node& node) {
  const Value like = node.optional(0);
  const DType dtype =
      node["dtype"].is_none() ? node.in(0).dtype() : DTypeOfCode(node["dtype"].integer());
  const Value zeros = Fill(node.module, like ? like.sizes() : node["shape"].sizes(), 0, dtype);
  return node.op_type.starts_with("RandomNormal")
             ? node.Call("normal_functional.default", {zeros, node["mean"], node["scale"]})
             : node.Call("uniform.default", {zeros, node["low"], node["high"]});
}

// ONNX's function draws a 1 with the probability of a 0, against its own specification.
Value Bernoulli(const Node& node) {
  const Value p = aten::Widen(node.in(0));
  return Cast(Less(Cast(UniformRandom(node.module, p.sizes()), p.dtype()), p),
              node["dtype"].is_none() ? node.in(0).dtype() : DTypeOfCode(node["dtype"].integer()));
}

Value Multinomial(const Node& node) {
  const Value weights = node.Call("softmax.int", {aten::Widen(node.in(0)), -1});
  return Cast(node.Call("multinomial.default", {weights, node["sample_size"], true}),
              DTypeOfCode(node["dtype"].integer()));
}

Value BitCast(const Node& node) {
  const DType dtype = DTypeOfCode(node["to"].integer());
  Require(ByteWidth(dtype) == ByteWidth(node.in(0).dtype()), "cannot read ", node.in(0), " as ",
          dtype);
  return node.Call("view.dtype", {node.in(0), dtype});
}

void DefineUnary() {
  for (const char* name :
       {"Abs", "Acos",  "Acosh",    "Asin", "Asinh",      "Atan",  "Atanh",     "Ceil",
        "Cos", "Cosh",  "Erf",      "Exp",  "Expm1",      "Floor", "HardSwish", "IsNaN",
        "Log", "Log1p", "Mish",     "Neg",  "Reciprocal", "Relu",  "Round",     "Sigmoid",
        "Sin", "Sinh",  "Softplus", "Sqrt", "Tan",        "Tanh"}) {
    Rename(name, absl::AsciiStrToLower(name) + ".default");
  }
  Rename("Not BitwiseNot", "bitwise_not.default");
  Define("Sign", [](const Node& node) {
    return Select(aten::IsNan(node.in(0)), node.in(0), node.Call("sign.default", {node.in(0)}));
  });
  Define("Gelu", [](const Node& node) {
    return node.Call("gelu.default", {node.in(0), node["approximate"]});
  });
  Define("LeakyRelu", [](const Node& node) {
    return node.Call("leaky_relu.default", {node.in(0), node["alpha"]});
  });
  Define("Elu Selu", [](const Node& node) {
    return node.Call("elu.default",
                     {node.in(0), node["alpha"], node.op_type == "Elu" ? 1 : node["gamma"].real()});
  });
  Define("Celu",
         [](const Node& node) { return node.Call("celu.default", {node.in(0), node["alpha"]}); });
  Define("HardSigmoid", HardSigmoid);
  Define("Shrink", Shrink);
  Define("IsInf", IsInf);
  Define("Clip", Clip);
  Define("Cast",
         [](const Node& node) { return Cast(node.in(0), DTypeOfCode(node["to"].integer())); });
  Define("CastLike", [](const Node& node) { return Cast(node.in(0), node.in(1).dtype()); });
  DefineMany("Identity", [](const Node& node) { return node.inputs; });
  DefineMany("Dropout", Dropout);
  Define("BitCast", BitCast);
  Define("Bernoulli", Bernoulli);
  Define("Multinomial", Multinomial);
  Define("RandomNormal RandomNormalLike RandomUniform RandomUniformLike", Random);
}

void DefineBinary() {
  Define("Add Sum", Folded<ScalarOp::kAdd>);
  Define("Sub", Folded<ScalarOp::kSubtract>);
  Define("Mul", Folded<ScalarOp::kMultiply>);
  Define("Div", Folded<ScalarOp::kDivide>);
  Define("Max", Folded<ScalarOp::kMax>);
  Define("Min", Folded<ScalarOp::kMin>);
  Define("And BitwiseAnd", Folded<ScalarOp::kAnd>);
  Define("Or BitwiseOr", Folded<ScalarOp::kOr>);
  Define("Xor BitwiseXor", Folded<ScalarOp::kXor>);
  Define("Equal", Folded<ScalarOp::kEqual>);
  Define("Less", Folded<ScalarOp::kLess>);
  Define("LessOrEqual", Folded<ScalarOp::kLessEqual>);
  Define("Greater", Folded<ScalarOp::kGreater>);
  Define("GreaterOrEqual", Folded<ScalarOp::kGreaterEqual>);
  Define("Mean", Mean);
  Define("Mod", Modulo);
  Define("GeGLU SwiGLU", Gated);
  Define("Pow", Power);
  Define("BitShift", Shift);
  Define("PRelu", [](const Node& node) {
    return Select(Less(node.in(0), 0), node.in(0) * node.in(1), node.in(0));
  });
  Define("Where", [](const Node& node) { return Select(node.in(0), node.in(1), node.in(2)); });
}

const bool kRegistered = (DefineUnary(), DefineBinary(), true);

}  // namespace
}  // namespace frit::onnx_import
