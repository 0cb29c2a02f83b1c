// Quantises convolutions, with the ranges that their images take on the user's examples. It is here
// and not among the other passes because it compiles the model to find those.

#include <algorithm>
#include <cmath>
#include <span>

#include "absl/container/flat_hash_map.h"
#include "frit/compiler/compile.h"
#include "frit/ir/core/specialize.h"
#include "frit/ir/primitives/views.h"
#include "frit/passes/constants.h"
#include "frit/passes/quantization/layers.h"
#include "frit/passes/support.h"

namespace frit::compiler {
namespace {

using passes::PassContext;

// One call's inputs after another's. An example has the input's own shape, or is a part of its
// batch.
std::vector<Tensors> CallsOf(const Module& module, NamedTensors examples) {
  std::vector<Tensors> calls;
  const Values& inputs = module.body().inputs();
  if (auto unnamed = examples.extract("")) {
    Require(inputs.size() == 1, "its tensor has no name, and the model has ", inputs.size(),
            " inputs");
    examples[inputs[0].name()] = unnamed.mapped();
  }
  for (const auto& [name, tensor] : examples) {
    Require(std::ranges::count(inputs, name, &Value::name) > 0, "the model has no input '", name,
            "'");
  }
  for (const Value input : inputs) {
    const auto found = examples.find(input.name());
    Require(found != examples.end(), "it lacks the input '", input.name(), "'");
    const Tensor& all = found->second;
    TensorType one = all.type();
    const bool is_stacked = all.rank() == input.rank() + 1;
    Require(is_stacked || (all.rank() == input.rank() && input.rank() > 0), "'", input.name(),
            "' is ", all.type(), ", and must be examples of ", input.symbolic_type(),
            " along its first axis");
    const int64_t step = is_stacked || !input.dim(0).is_static() ? 1 : input.size(0);
    is_stacked ? void(one.shape.erase(one.shape.begin())) : void(one.shape[0] = step);
    const int64_t count = step == 0 || all.shape()[0] < step ? 0 : CeilDiv(all.shape()[0], step);
    Require(count > 0, "'", input.name(), "' is ", all.type(),
            ", which is too few for one call of ", input.symbolic_type());
    Require(calls.empty() || std::ssize(calls) == count, "'", input.name(), "' has examples for ",
            count, " calls, and '", inputs[0].name(), "' for ", calls.size());
    calls.resize(count);
    for (int64_t call = 0; call < count; ++call) {
      // The last call may repeat examples of the one before, which changes no range.
      const int64_t offset = std::min(call * one.num_bytes(), all.num_bytes() - one.num_bytes());
      calls[call].emplace_back(one, all.data() + offset, all.storage());
    }
  }
  Require(!calls.empty(), "the model has no inputs");
  return calls;
}

// It holds 0, so that padding is exact.
struct Range {
  double least = 0;
  double most = 0;
};

// A copy of the module for these inputs, whose outputs are each value's least and largest element.
frontend::Program MeasuringProgram(const Module& module, const Values& values,
                                   const Tensors& inputs) {
  const std::unique_ptr<Module> hinted =
      module.has_symbols() ? WithHints(module, SymbolValuesFor(module, inputs)) : module.Clone();
  std::unique_ptr<Module> copy = Specialize(*hinted, SymbolValuesFor(*hinted, inputs));
  absl::flat_hash_map<Value, Value> copies;
  for (const Value input : module.body().inputs())
    copies[input] = copy->body().inputs()[input.index()];
  const Op* twin = &copy->body().first_op();
  for (const Op* op : module.body().ops()) {
    for (const Value result : op->results()) copies[result] = twin->result(result.index());
    twin = twin->next();
  }
  Values outputs;
  std::vector<OutputName> names;
  for (const Value value : values) {
    for (const ScalarOp extreme : {ScalarOp::kMin, ScalarOp::kMax}) {
      outputs.push_back(Reduce(extreme, copies.at(value), Iota(value.rank())));
      names.push_back({absl::StrCat("range ", names.size())});
    }
  }
  copy->SetOutputs(std::move(outputs), std::move(names));
  return frontend::Program(std::move(copy));
}

std::vector<Range> RangesOf(const Module& module, const Values& values,
                            const PassContext& context) {
  const std::vector<Tensors> calls = CallsOf(module, context.quantization.calibration);
  // The ranges are the same on any target, and the host needs no device.
  const bool has_cpu = std::ranges::count(hlir::TargetKeys(), "cpu") > 0;
  const auto executable =
      OrThrow(Compile(MeasuringProgram(module, values, calls[0]),
                      {.target = has_cpu ? Target{"cpu"} : context.target, .pool = context.pool}));
  const auto run = OrThrow(runtime::Context::Create(executable));
  const Tensors outputs = OrThrow(executable->AllocateOutputs());
  std::vector<Range> ranges(values.size());
  for (const Tensors& inputs : calls) {
    OrThrow(run->Run(inputs, outputs));
    for (size_t index = 0; index < values.size(); ++index) {
      const double least = outputs[2 * index].Get(0).AsDouble();
      const double most = outputs[2 * index + 1].Get(0).AsDouble();
      Require(std::isfinite(least) && std::isfinite(most), "call ", &inputs - calls.data(),
              " gives a convolution an image that is not finite");
      ranges[index] = {std::min(ranges[index].least, least), std::max(ranges[index].most, most)};
    }
  }
  return ranges;
}

Value InBytes(Value x, const Range& range) {
  const double step = std::max((range.most - range.least) / 255, 1e-30);
  const Value scale = ScalarLike(x, step);
  const Value zero =
      Fill(x.module(), {}, static_cast<int64_t>(std::round(-range.least / step)), DType::kU8);
  return frontend::Dequantize(frontend::Quantize(x, scale, zero), scale, zero);
}

// With a scale for each output channel.
Value WeightInBytes(Value weight) {
  const Tensor numbers = passes::EvaluateConstant(weight);
  const int64_t outputs = weight.size(0);
  const int64_t depth = weight.num_elements() / outputs;
  const Tensor codes({DType::kI8, weight.shape()});
  const Tensor scales({DType::kF32, {outputs, 1, 1, 1}});
  for (int64_t output = 0; output < outputs; ++output) {
    const std::span row(numbers.data<const float>() + output * depth, depth);
    float largest = 1e-30f;
    for (const float number : row) {
      Require(std::isfinite(number), "a weight is not finite; list it in quantize_skip");
      largest = std::max(largest, std::abs(number));
    }
    const float scale = scales.data<float>()[output] = largest / 127;
    std::ranges::transform(row, codes.data<int8_t>() + output * depth, [=](float number) {
      return static_cast<int8_t>(std::lrint(number / scale));
    });
  }
  return frontend::Dequantize(Constant(weight.module(), codes), Constant(weight.module(), scales),
                              {});
}

bool IsWanted(const Op& op, const PassContext& context) {
  if (!op.Is(kConv2d) || op.result().dtype() != DType::kF32 || op.operand(0).is_empty())
    return false;
  const std::optional<passes::WeightView> weight = passes::ViewOfWeight(op.operand(1));
  return weight && passes::IsConstantExpression(weight->source) &&
         !passes::IsMadeOfBytes(weight->source) && !passes::IsSkipped(op, weight->source, context);
}

bool QuantizeConvolutions(Module& module, const PassContext& context) {
  std::vector<Op*> layers = module.body().ops();
  std::erase_if(layers, [&](const Op* op) { return !IsWanted(*op, context); });
  if (layers.empty()) {
    if (context.warn)
      context.warn("the calibration is unused, since there is no convolution in f32 to quantise");
    return false;
  }
  Values images;
  for (const Op* layer : layers) images.push_back(layer->operand(0));
  std::vector<Range> ranges;
  try {
    ranges = RangesOf(module, images, context);
  } catch (const Error& error) {
    throw error.Within("the calibration");
  }

  absl::flat_hash_map<Value, Value> rounded;
  for (size_t index = 0; index < layers.size(); ++index) {
    Op& op = *layers[index];
    const Value x = op.operand(0);
    Value& image = rounded[x];
    if (!image) {
      const InsertionScope scope(x.producer() ? *x.producer()->next() : module.body().first_op());
      image = InBytes(x, ranges[index]);
    }
    const InsertionScope scope(op, passes::LocationOfLayer(op, op.operand(1)));
    try {
      Rewriter().Replace(
          op, passes::Recreate(op, {image, WeightInBytes(op.operand(1))}, module).result());
    } catch (const Error& error) {
      throw error.Within(op.Describe());
    }
  }
  // A residual add reads the bytes too, so that no layer has to store the image twice.
  for (const auto& [exact, image] : rounded) {
    for (Op* user : exact.users()) {
      if (user->Is(kAdd)) user->SetOperand(user->operand(0) == exact ? 0 : 1, image);
    }
  }
  return true;
}

const bool kRegistered = passes::RegisterPass(
    {.name = "QuantizeConvolutions",
     .kind = passes::PassKind::kProgram,
     .description = "Gives convolutions 8-bit weights and images, by the ranges in a calibration.",
     .run = QuantizeConvolutions,
     .is_lossy = true});

}  // namespace
}  // namespace frit::compiler
