#include <algorithm>
#include <cmath>

#include "frit/ir/reference/compare.h"
#include "frit/ir/reference/evaluate.h"
#include "frit/passes/constants.h"
#include "frit/passes/support.h"

namespace frit::passes {
namespace {

// None if the op has no such parameter. ATen's spellings of one op differ in that.
Argument Optional(const Op& op, std::string_view parameter) {
  return op.def().schema.Find(parameter) < 0 ? Argument() : op[parameter];
}

bool IsSet(const Op& op, std::string_view flag) {
  return !Optional(op, flag).is_none() && op[flag].boolean();
}

bool IsEvalModeBatchNorm(const Op& op) {
  return op.Has(kIsBatchNorm) && !op.is_custom_call() && Optional(op, "running_mean").Is<Value>() &&
         Optional(op, "running_var").Is<Value>() && !IsSet(op, "training");
}

// `aten.convolution` has a flag for it. Of the others, only transposed ones pad their output.
bool IsTransposedConvolution(const Op& op) {
  return Optional(op, "transposed").is_none() ? !Optional(op, "output_padding").is_none()
                                              : IsSet(op, "transposed");
}

// An op whose result has its channels on axis 1, each linear in a part of the weight.
struct Layer {
  std::string_view op_name;
  std::string_view weight;
  std::string_view bias;
  // The weight as [groups, anything, channels of one group, anything].
  Shape weight_view;
};

std::optional<Layer> AsLayer(const Op& op) {
  const Value y = op.result();
  if (op.Is("aten.mm.default") || (op.Is("aten.addmm.default") && op["beta"].real() == 1)) {
    const Value weight = op["mat2"].value();
    if (!weight.is_static()) return std::nullopt;
    return Layer{"aten.addmm.default", "mat2", "self", {1, weight.size(0), weight.size(1), 1}};
  }
  const bool is_convolution = op.Has(kIsConvolutionLayer) && !op.is_custom_call();
  if (!is_convolution && !op.Is("aten.linear.default")) return std::nullopt;
  const Value weight = Optional(op, "weight").value();
  // Otherwise there is no batch axis, or more than one.
  if (!weight || weight.rank() != y.rank() || weight.is_empty() || !weight.is_static())
    return std::nullopt;
  const bool is_transposed = IsTransposedConvolution(op);
  const int64_t groups = is_transposed ? op["groups"].integer() : 1;
  const int64_t before = is_transposed ? weight.size(0) / groups : 1;
  return Layer{op.name(),
               "weight",
               "bias",
               {groups, before, y.size(1) / groups, weight.num_elements() / before / y.size(1)}};
}

// What the norm does to one channel.
struct Channel {
  double scale;
  // The size of the scaled values, if the running statistics describe them.
  double size;
};

std::vector<Channel> ChannelsOf(const Op& norm) {
  const Floats variances = EvaluateConstant(norm["running_var"].value()).ToDoubles();
  const Floats means = EvaluateConstant(norm["running_mean"].value()).ToDoubles();
  const Value weight = norm["weight"].value();
  const Floats gains = weight ? EvaluateConstant(weight).ToDoubles() : Floats(variances.size(), 1);
  std::vector<Channel> channels;
  for (size_t index = 0; index < variances.size(); ++index) {
    const double scale = std::abs(gains[index]) / std::sqrt(variances[index] + norm["eps"].real());
    channels.push_back({scale, scale * std::hypot(std::sqrt(variances[index]), means[index])});
  }
  return channels;
}

// Whether the dtype holds the scaled weights, and their sums before the bias centres them.
bool StaysInRange(const std::vector<Channel>& channels, Value weight, const Shape& view) {
  const FloatFormat format = FormatOf(weight.dtype());
  constexpr double kDeviations = 16;
  double largest_size = 0;
  bool is_near_limits = weight.dtype() == DType::kF16;
  for (const auto& [scale, size] : channels) {
    if (!(scale < 0x1p32 && size * kDeviations < format.largest)) return false;
    largest_size = std::max(largest_size, size);
    is_near_limits |= scale > 0x1p16 || (scale > 0 && scale < 0x1p-16);
  }
  // Reading every weight is slow, and the wider dtypes have room for any ordinary scale.
  if (!is_near_limits) return true;

  const Floats weights = EvaluateConstant(weight).ToDoubles();
  Ints nonzero(channels.size());
  Ints coarsened(channels.size());
  for (int64_t index = 0; index < std::ssize(weights); ++index) {
    const int64_t row = index / view[3];
    const int64_t channel = row / (view[1] * view[2]) * view[2] + row % view[2];
    const double scale = channels[channel].scale;
    const double scaled = std::abs(weights[index]) * scale;
    if (scaled > format.largest) return false;
    nonzero[channel] += scaled > 0;
    // A subnormal has a bit less for each halving.
    coarsened[channel] += scaled > 0 && scale != 1 && scaled < format.smallest_normal / 4;
  }
  // Any trained layer has a few weights near zero, and may have channels that have died.
  for (size_t channel = 0; channel < channels.size(); ++channel) {
    const bool is_dead = channels[channel].size < format.epsilon * largest_size;
    if (4 * coarsened[channel] > nonzero[channel] && !is_dead) return false;
  }
  return true;
}

NamedArguments ArgumentsOf(const Op& op) {
  if (!op.Is("aten.mm.default")) return op.named_arguments();
  return {{"self", {}}, {"mat1", op["self"]}, {"mat2", op["mat2"]}};
}

// norm(w·x + b) = (scale·w)·x + scale·(b - mean) + shift, where scale = gain / sqrt(var + eps).
bool FoldBatchNorm(Op& norm, Rewriter& rewriter) {
  if (!IsEvalModeBatchNorm(norm)) return false;
  const Value y = norm["input"].value();
  const auto is_used_statistic = [](Value result) {
    return result.index() > 0 && result.num_uses() > 0;
  };
  if (!y.producer() || y.num_uses() > 1 || std::ranges::any_of(norm.results(), is_used_statistic)) {
    return false;
  }
  const std::optional<Layer> layer = AsLayer(*y.producer());
  if (!layer) return false;
  NamedArguments arguments = ArgumentsOf(*y.producer());
  const auto argument = [&](std::string_view name) -> Argument& {
    return std::ranges::find(arguments, name, &NamedArguments::value_type::first)->second;
  };
  const Value weight = argument(layer->weight).value();
  const Value bias = argument(layer->bias).value();
  const Values coefficients = norm.operands();
  if (!IsConstantExpression(weight) || (bias && !IsConstantExpression(bias)) ||
      !std::all_of(coefficients.begin() + 1, coefficients.end(), IsConstantExpression) ||
      !StaysInRange(ChannelsOf(norm), weight, layer->weight_view)) {
    return false;
  }

  const DType math = IsHalf(y.dtype()) ? DType::kF32 : y.dtype();
  const auto per_channel = [&](std::string_view name) {
    return Reshape(Cast(norm[name].value(), math), {y.size(1)});
  };
  const Value deviation = Sqrt(per_channel("running_var") + norm["eps"].real());
  const Value scale = norm["weight"].is_none() ? 1 / deviation : per_channel("weight") / deviation;
  const Value mean = per_channel("running_mean");
  Value new_bias = (bias ? Cast(bias, math) - mean : -mean) * scale;
  if (!norm["bias"].is_none()) new_bias = new_bias + per_channel("bias");
  const Shape& view = layer->weight_view;
  const Value viewed = Reshape(Cast(weight, math), view);
  const Value new_weight = viewed * Reshape(scale, {view[0], 1, view[2], 1});
  argument(layer->weight) = Cast(Reshape(new_weight, weight.shape()), y.dtype());
  argument(layer->bias) = Cast(new_bias, y.dtype());

  Op& folded = norm.module().CreateByName(layer->op_name, std::move(arguments));
  for (Op* user : norm.result().users()) rewriter.Revisit(*user);
  norm.result().ReplaceAllUsesWith(folded.result());
  EraseIfDead(norm);
  return true;
}

const bool kRegistered = RegisterRule("FoldBatchNorm", PassKind::kProgram,
                                      "Folds an eval-mode batch norm into the constant weights of "
                                      "the convolution or linear before it.",
                                      FoldBatchNorm);

}  // namespace
}  // namespace frit::passes
