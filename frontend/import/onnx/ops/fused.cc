// The ops that ONNX Runtime's optimiser fuses, as the ops that they were made of.

#include "frit/frontend/import/onnx/node.h"

namespace frit::onnx_import {
namespace {

Value Apply(const Node& node, std::string op_type, Items inputs, const NamedArguments& more = {}) {
  return ConvertAs(node, std::move(op_type), std::move(inputs), more)[0].tensor;
}

Value Activated(const Node& node, Value x, Floats numbers) {
  if (node["activation"].is_none()) return x;
  const std::string& name = node["activation"].string();
  const auto number = [&](size_t index) {
    Require(index < numbers.size(), "its activation, ", name, ", has too few parameters");
    return numbers[index];
  };
  if (name == "Relu" || name == "Sigmoid" || name == "Tanh" || name == "Softplus" ||
      name == "HardSwish") {
    return Apply(node, name, {x});
  }
  if (name == "Elu" || name == "LeakyRelu") return Apply(node, name, {x}, {{"alpha", number(0)}});
  if (name == "HardSigmoid") {
    return Apply(node, name, {x}, {{"alpha", number(0)}, {"beta", number(1)}});
  }
  if (name == "Clip") {
    // A missing bound is written as the limit of f32, which overflows f16.
    const auto bound = [&](size_t index) { return Scalar(number(index)).CastTo(x.dtype()); };
    return node.Call("hardtanh.default", {x, bound(0), bound(1)});
  }
  Unsupported("the activation ", name, " is not supported");
}

Value FusedConv(const Node& node) {
  const Value y = Convolve(node, node.in(0), node.in(1), node.optional(2));
  const Argument& numbers = node["activation_params"];
  return Activated(node, node.optional(3) ? y + node.in(3) : y,
                   numbers.is_none() ? Floats() : numbers.floats());
}

Value FusedGemm(const Node& node) {
  Floats numbers;
  for (const char* name : {"activation_alpha", "activation_beta"}) {
    if (node[name].is_none()) break;
    numbers.push_back(node[name].real());
  }
  return Activated(node, Apply(node, "Gemm", node.inputs), numbers);
}

Value FusedMatmul(const Node& node) {
  const auto factor = [&](size_t input, const char* transposes, const char* moves_batch) {
    Value x = node.in(input);
    if (x.rank() < 2) return x;
    if (node[moves_batch].boolean()) x = aten::MoveAxes(x, 0, x.rank() - 2);
    return node[transposes].boolean() ? SwapAxes(x, -2, -1) : x;
  };
  return aten::Scaled(node.Call("matmul.default", {factor(0, "transA", "transBatchA"),
                                                   factor(1, "transB", "transBatchB")}),
                      node["alpha"].scalar());
}

Value Gelu(const Node& node) {
  return node.Call("gelu.default", {node.optional(1) ? node.in(0) + node.in(1) : node.in(0),
                                    node.op_type == "com.microsoft.FastGelu" ? "tanh" : "none"});
}

Value QuickGelu(const Node& node) {
  const Value x = node.in(0);
  return x * node.Call("sigmoid.default", {aten::Scaled(x, node["alpha"].scalar())});
}

Items SkipNorm(const Node& node) {
  if (node.Wants(1) || node.Wants(2)) Unsupported("its statistics are not supported");
  const bool centres = node.op_type == "com.microsoft.SkipLayerNormalization";
  const Value bias = node.optional(centres ? 4 : 3);
  const Value sum = (bias ? node.in(0) + bias : node.in(0)) + node.in(1);
  return {Apply(node, centres ? "LayerNormalization" : "RMSNormalization",
                {sum, node.in(2), centres ? node.optional(3) : Value()},
                {{"axis", -1}, {"stash_type", 1}}),
          Value(), Value(), sum};
}

Items EmbedAndNormalise(const Node& node) {
  const Value ids = node.in(0);
  Require(ids.rank() == 2, "its ids must be [batch, length], not ", ids);
  const auto rows = [&](size_t table, Value indices) {
    return Gather(node.in(table), {Cast(indices, DType::kI64)}, {0});
  };
  Value sum =
      rows(2, ids) + rows(3, node.optional(8) ? node.in(8) : Arange(node.module, ids.dim(1)));
  if (node.optional(1)) sum = sum + rows(4, node.in(1));
  const Value lengths = node.optional(7) ? ReduceSum(Cast(Equal(node.in(7), 1), DType::kI32), {1})
                                         : Fill(node.module, {ids.dim(0)}, 0, DType::kI32);
  return {node.Call("layer_norm.default",
                    {sum, Sizes{sum.dim(-1)}, node.in(5), node.in(6), node["epsilon"]}),
          lengths, sum};
}

const bool kRegistered = [] {
  Define("SimplifiedLayerNormalization",
         [](const Node& node) { return Apply(node, "RMSNormalization", node.inputs); });
  DefineMany("com.microsoft.EmbedLayerNormalization", EmbedAndNormalise);
  Define("com.microsoft.FusedConv", FusedConv);
  Define("com.microsoft.FusedGemm", FusedGemm);
  Define("com.microsoft.FusedMatMul", FusedMatmul);
  Define("com.microsoft.BiasGelu com.microsoft.FastGelu com.microsoft.Gelu", Gelu);
  Define("com.microsoft.QuickGelu", QuickGelu);
  DefineMany("com.microsoft.SkipLayerNormalization com.microsoft.SkipSimplifiedLayerNormalization",
             SkipNorm);
  return true;
}();

}  // namespace
}  // namespace frit::onnx_import
