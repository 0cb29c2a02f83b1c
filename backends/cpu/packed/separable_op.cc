#include "frit/backends/cpu/packed/separable_op.h"

#include <string>
#include <utility>

#include "frit/ir/error.h"

namespace frit::cpu::packed {
namespace {

using gemm::Convolution;

Convolution LayerOf(const Op& op, const std::string& name) {
  const Value weight = op[name].value();
  Require(weight.rank() == 4, "'", name, "' must have 4 axes");
  // Not in one initialiser: if a later member throws, g++ 13 destroys a nested one twice.
  Convolution layer{.weight = weight, .bias = op[name + "_bias"].value()};
  layer.window.size = {weight.size(2), weight.size(3)};
  layer.window.channels_last = true;
  layer.activation = gemm::ActivationOf(op, name + "_");
  return layer;
}

void AppendLayer(const Convolution& layer, const std::string& name, NamedArguments& arguments) {
  arguments.emplace_back(name, layer.weight);
  arguments.emplace_back(name + "_bias", layer.bias);
  gemm::AppendArguments(layer.activation, arguments, name + "_");
}

Value Convolve(Value x, Convolution layer) {
  layer.x = x;
  return gemm::Create(layer).result();
}

Values Decompose(const Op& op) {
  const auto [first, depthwise, last] = SeparableOf(op);
  const Value filtered = Convolve(Convolve(first.x, first), depthwise);
  return {last ? Convolve(filtered, *last) : filtered};
}

std::string Schema() {
  std::string schema =
      absl::StrCat(kSeparableConv2d,
                   "(Tensor x, Tensor first, Tensor depthwise, Tensor? last=None, "
                   "Tensor? residual=None, int[] stride=[1,1], int[] pad_before=[0,0], "
                   "int[] pad_after=[0,0], int[] dilation=[1,1]");
  for (const char* name : {"first", "depthwise", "last"}) {
    absl::StrAppend(&schema, ", Tensor? ", name, "_bias=None, str ", name,
                    "_activation='none', float[] ", name, "_bounds=[]");
  }
  return schema + ")";
}

const bool kRegistered = RegisterOp({.schema = Schema(), .decompose = Decompose});

}  // namespace

Separable SeparableOf(const Op& op) {
  Separable layers{LayerOf(op, "first"), LayerOf(op, "depthwise")};
  layers.first.x = op.operand(0);
  layers.depthwise.groups = layers.first.weight.size(0);
  Window& window = layers.depthwise.window;
  window.stride = op["stride"].ints();
  window.pad_before = op["pad_before"].ints();
  window.pad_after = op["pad_after"].ints();
  window.dilation = op["dilation"].ints();
  if (op["last"].value()) {
    layers.last = LayerOf(op, "last");
    layers.last->residual = op["residual"].value();
  }
  Require(layers.last || (!op["residual"].value() && !op["last_bias"].value() &&
                          op["last_activation"].string() == "none"),
          "there is no last layer");
  Require(layers.depthwise.weight.size(0) == layers.depthwise.groups,
          "'depthwise' must have one filter for each channel");
  const Ints one_pixel = {1, 1};
  Require(layers.first.window.size == one_pixel &&
              (!layers.last || layers.last->window.size == one_pixel),
          "'first' and 'last' must be 1x1");
  return layers;
}

Op& Create(const Separable& separable) {
  const auto& [first, depthwise, last] = separable;
  NamedArguments arguments = {{"x", first.x},
                              {"stride", depthwise.window.stride},
                              {"pad_before", depthwise.window.pad_before},
                              {"pad_after", depthwise.window.pad_after},
                              {"dilation", depthwise.window.dilation}};
  AppendLayer(first, "first", arguments);
  AppendLayer(depthwise, "depthwise", arguments);
  if (last) {
    AppendLayer(*last, "last", arguments);
    arguments.emplace_back("residual", last->residual);
  }
  return first.x.module().CreateByName(kSeparableConv2d, std::move(arguments));
}

}  // namespace frit::cpu::packed
