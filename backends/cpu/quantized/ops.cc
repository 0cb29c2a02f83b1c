#include "frit/backends/cpu/quantized/ops.h"

#include "frit/ir/error.h"

namespace frit::cpu::quantized {
namespace {

using frontend::Groups;
using Steps = IntegerLayer::Steps;

constexpr std::string_view kFormatParameters = "int bits=8, int group_size=32, bool rotated=False";

Groups WithFormatOf(const Op& op, Value codes, Value scales, Value zeros) {
  Require(codes && scales, "each weight needs its codes and its scales");
  return {codes,
          scales,
          zeros,
          op["bits"].integer(),
          op["group_size"].integer(),
          op["rotated"].boolean()};
}

NamedArguments FormatOf(const Groups& weight) {
  return {{"bits", weight.bits}, {"group_size", weight.size}, {"rotated", weight.is_rotated}};
}

Value Plus(Value sum, Value addend) {
  if (!addend) return sum;
  const Value result = sum + addend;
  Require(result.symbolic_type() == sum.symbolic_type(), "cannot broadcast ", addend, " to ", sum);
  return result;
}

Value Matrix(Value x) {
  Require(x.rank() == 2, "needs a matrix, not ", x);
  return x;
}

Values DecomposeLinear(const Op& op) {
  const GroupedLinear linear = GroupedLinearOf(op);
  Values results;
  for (const auto& [weight, factors, bias, residual] : linear.members) {
    Require(linear.rounds_x || !factors, "takes factors only if it rounds x");
    const Value x =
        linear.rounds_x ? frontend::RoundBlocks(linear.x, factors, weight.is_rotated) : linear.x;
    const Value product = Matmul(Matrix(x), Matrix(Dequantized(weight)), false, true, linear.alpha);
    const Value sum = Plus(Plus(product, bias), residual);
    results.push_back(results.empty() ? Activate(linear.activation, sum) : sum);
  }
  return results;
}

Values DecomposeEmbedding(const Op& op) {
  auto [weight, indices] = GroupedEmbeddingOf(op);
  Require(indices.dtype() == DType::kI64, "the indices must be i64, not ", indices);
  const Size rows = Matrix(weight.codes).dim(0);
  for (Value* part : {&weight.codes, &weight.scales, &weight.zeros}) {
    if (!*part) continue;
    Require(Matrix(*part).dim(0) == rows, *part, " must have ", rows, " rows");
    *part = Gather(*part, {indices}, {0});
  }
  return {Dequantized(weight)};
}

Value ZeroOf(const Steps& steps, Module& module) {
  Require(
      frontend::IsByte(steps.dtype) && Scalar(steps.zero).CastTo(steps.dtype).AsInt() == steps.zero,
      "the zero point ", steps.zero, " is not a byte of ", steps.dtype);
  return Fill(module, {}, steps.zero, steps.dtype);
}

Value Quantised(Value y, const Steps& steps) {
  Require(steps.scale >= 1e-30 && steps.scale <= 1e30, "a scale must be from 1e-30 to 1e30");
  return frontend::RoundedSteps(y * (1 / steps.scale), ZeroOf(steps, y.module()));
}

Value SumsOf(const IntegerLayer& layer) {
  const Value x = layer.x;
  const Value weight = layer.weight;
  Require(
      weight.dtype() == DType::kI8 && weight.rank() == x.rank() && (x.rank() == 2 || x.rank() == 4),
      "cannot multiply ", x, " by the weight ", weight);
  const Value x_zero =
      layer.x_zero.Is<Value>()
          ? layer.x_zero.value()
          : ZeroOf({.zero = layer.x_zero.integer(), .dtype = x.dtype()}, x.module());
  Require(x_zero.rank() == 0 && (!layer.x_scale || layer.x_scale.rank() == 0),
          "x has one zero point and one scale");
  if (!layer.is_convolution()) {
    return frontend::IntegerMatmul(x, Transpose(weight, {1, 0}), x_zero, layer.weight_zero);
  }
  const Value zeros =
      layer.weight_zero ? Reshape(layer.weight_zero, {weight.dim(0), 1, 1, 1}) : Value();
  return frontend::IntegerConv2d(x, Transpose(weight, {0, 3, 1, 2}), x_zero, zeros, layer.window,
                                 layer.groups);
}

Values DecomposeIntegerLayer(const Op& op) {
  const IntegerLayer layer = IntegerLayerOf(op);
  for (const Value each : {layer.weight_zero, layer.offsets, layer.scale, layer.bias}) {
    Require(!each || each.sizes() == Sizes{layer.weight.dim(0)}, each,
            " must have one element for each output");
  }
  Value y = Plus(SumsOf(layer), layer.offsets);
  if (!layer.scale) {
    Require(!layer.x_scale && !layer.bias && !layer.rounding && !layer.residual &&
                !layer.result_steps && layer.activation.kind == gemm::Activation::kNone,
            "only offsets can follow the sums unless there is a scale");
    return {y};
  }
  y = Plus(Cast(y, DType::kF32) * (layer.x_scale ? layer.x_scale * layer.scale : layer.scale),
           layer.bias);
  if (layer.rounding) y = layer.rounding->Dequantize(Quantised(y, *layer.rounding));
  if (const Value residual = layer.residual) {
    Require(residual.sizes() == y.sizes(), "the residual must have the shape of ", y);
    y = y + (IsFloat(residual.dtype()) ? residual : layer.residual_steps.Dequantize(residual));
  }
  y = Activate(layer.activation, y);
  return {layer.result_steps ? Quantised(y, *layer.result_steps) : y};
}

std::string StepsParameters(std::string_view prefix) {
  return absl::StrCat(", float ", prefix, "_scale=1, int ", prefix, "_zero=0, DType? ", prefix,
                      "_dtype=None");
}

std::optional<Steps> StepsOf(const Op& op, const std::string& prefix) {
  if (op[prefix + "_dtype"].is_none()) return std::nullopt;
  return Steps{op[prefix + "_scale"].real(), op[prefix + "_zero"].integer(),
               op[prefix + "_dtype"].dtype()};
}

void AppendSteps(const std::optional<Steps>& steps, const std::string& prefix,
                 NamedArguments& arguments) {
  if (!steps) return;
  arguments.insert(arguments.end(), {{prefix + "_scale", steps->scale},
                                     {prefix + "_zero", steps->zero},
                                     {prefix + "_dtype", steps->dtype}});
}

const bool kRegistered[] = {
    RegisterOp(
        {.schema = absl::StrCat(kGroupedLinear,
                                "(Tensor x, Tensor[] codes, Tensor[] scales, Tensor?[] zeros, "
                                "Tensor?[] factors, Tensor?[] biases, Tensor?[] residuals, ",
                                kFormatParameters, ", bool rounds_x=False, float alpha=1, ",
                                gemm::kActivationParameters, ")"),
         .decompose = DecomposeLinear}),
    RegisterOp({.schema = absl::StrCat(
                    kGroupedEmbedding,
                    "(Tensor indices, Tensor codes, Tensor scales, Tensor? zeros=None, ",
                    kFormatParameters, ")"),
                .decompose = DecomposeEmbedding}),
    RegisterOp(
        {.schema = absl::StrCat(
             kIntegerLayer,
             "(Tensor x, Tensor weight, Operand x_zero=0, Tensor? weight_zero=None, "
             "Tensor? offsets=None, Tensor? scale=None, Tensor? x_scale=None, Tensor? bias=None, "
             "Tensor? residual=None, int groups=1, int[] stride=[1,1], int[] pad_before=[0,0], "
             "int[] pad_after=[0,0], int[] dilation=[1,1]",
             StepsParameters("rounding"), ", float residual_scale=1, int residual_zero=0, ",
             gemm::kActivationParameters, StepsParameters("result"), ")"),
         .decompose = DecomposeIntegerLayer}),
};

}  // namespace

GroupedLinear GroupedLinearOf(const Op& op) {
  GroupedLinear linear{.x = op.operand(0),
                       .rounds_x = op["rounds_x"].boolean(),
                       .alpha = op["alpha"].real(),
                       .activation = gemm::ActivationOf(op)};
  const size_t count = op["codes"].values().size();
  for (size_t index = 0; index < count; ++index) {
    const auto of = [&](std::string_view list) {
      Require(op[list].values().size() == count, "the lists differ in length");
      return op[list].values()[index];
    };
    linear.members.push_back({WithFormatOf(op, of("codes"), of("scales"), of("zeros")),
                              of("factors"), of("biases"), of("residuals")});
  }
  Require(count > 0, "needs a weight");
  return linear;
}

Op& Create(const GroupedLinear& linear) {
  NamedArguments arguments = FormatOf(linear.members[0].weight);
  const auto list = [&](const char* name, auto part) {
    Values values;
    for (const GroupedLinear::Member& member : linear.members) values.push_back(part(member));
    arguments.emplace_back(name, values);
  };
  list("codes", [](const auto& member) { return member.weight.codes; });
  list("scales", [](const auto& member) { return member.weight.scales; });
  list("zeros", [](const auto& member) { return member.weight.zeros; });
  list("factors", [](const auto& member) { return member.factors; });
  list("biases", [](const auto& member) { return member.bias; });
  list("residuals", [](const auto& member) { return member.residual; });
  arguments.insert(arguments.end(),
                   {{"x", linear.x}, {"rounds_x", linear.rounds_x}, {"alpha", linear.alpha}});
  AppendArguments(linear.activation, arguments);
  return linear.x.module().CreateByName(kGroupedLinear, std::move(arguments));
}

GroupedEmbedding GroupedEmbeddingOf(const Op& op) {
  return {WithFormatOf(op, op.operand(1), op.operand(2), op["zeros"].value()), op.operand(0)};
}

Op& Create(const GroupedEmbedding& embedding) {
  const Groups& weight = embedding.weight;
  NamedArguments arguments = FormatOf(weight);
  arguments.insert(arguments.end(), {{"indices", embedding.indices},
                                     {"codes", weight.codes},
                                     {"scales", weight.scales},
                                     {"zeros", weight.zeros}});
  return weight.codes.module().CreateByName(kGroupedEmbedding, std::move(arguments));
}

Value Steps::Dequantize(Value bytes) const {
  Module& module = bytes.module();
  return frontend::Dequantize(bytes, Fill(module, {}, scale, DType::kF32), ZeroOf(*this, module));
}

IntegerLayer IntegerLayerOf(const Op& op) {
  const Value weight = op.operand(1);
  const Value residual = op["residual"].value();
  // g++ 13 destroys a member that is written in braces twice if a later one throws.
  const Window window{weight.rank() == 4 ? Ints{weight.size(1), weight.size(2)} : Ints{1, 1},
                      op["stride"].ints(),
                      op["pad_before"].ints(),
                      op["pad_after"].ints(),
                      op["dilation"].ints(),
                      /*channels_last=*/true};
  return {.x = op.operand(0),
          .weight = weight,
          .window = window,
          .groups = weight.rank() == 4 ? op["groups"].integer() : 1,
          .x_zero = op["x_zero"],
          .weight_zero = op["weight_zero"].value(),
          .offsets = op["offsets"].value(),
          .scale = op["scale"].value(),
          .x_scale = op["x_scale"].value(),
          .bias = op["bias"].value(),
          .rounding = StepsOf(op, "rounding"),
          .residual = residual,
          .residual_steps = {op["residual_scale"].real(), op["residual_zero"].integer(),
                             residual ? residual.dtype() : DType::kU8},
          .activation = gemm::ActivationOf(op),
          .result_steps = StepsOf(op, "result")};
}

Op& Create(const IntegerLayer& layer) {
  NamedArguments arguments = {{"x", layer.x},
                              {"weight", layer.weight},
                              {"x_zero", layer.x_zero},
                              {"weight_zero", layer.weight_zero},
                              {"offsets", layer.offsets},
                              {"scale", layer.scale},
                              {"x_scale", layer.x_scale},
                              {"bias", layer.bias},
                              {"residual", layer.residual},
                              {"groups", layer.groups},
                              {"stride", layer.window.stride},
                              {"pad_before", layer.window.pad_before},
                              {"pad_after", layer.window.pad_after},
                              {"dilation", layer.window.dilation},
                              {"residual_scale", layer.residual_steps.scale},
                              {"residual_zero", layer.residual_steps.zero}};
  AppendSteps(layer.rounding, "rounding", arguments);
  AppendSteps(layer.result_steps, "result", arguments);
  AppendArguments(layer.activation, arguments);
  return layer.x.module().CreateByName(kIntegerLayer, std::move(arguments));
}

}  // namespace frit::cpu::quantized
