// The old versions of ops that differ from the newest by more than a missing attribute.

#include "frit/frontend/import/onnx/node.h"

namespace frit::onnx_import {
namespace {

using aten::CountOver;
using aten::Range;
using aten::Spliced;

// Old broadcasting aligns the second input with the first input's axes from `axis` on, and not with
// its last axes.
Items BroadcastFromAxis(Node node) {
  if (node["broadcast"].boolean() && !node["axis"].is_none() && !IsOneNumber(node.in(1))) {
    const Value y = node.in(1);
    const int64_t after = node.in(0).rank() - node.Axis(node.in(0).rank()) - y.rank();
    Require(after >= 0, y, " does not fit ", node.in(0), " from that axis");
    node.inputs[1] = Reshape(y, aten::Joined(y.sizes(), Sizes(after, 1)));
  }
  return AsNewest(node);
}

// All the axes from `axis` on count as one.
Items OverLastAxes(Node node) {
  const Value x = node.in(0);
  const int64_t axis = node.Axis(x.rank());
  node.inputs[0] =
      Reshape(x, Spliced(x.sizes(), axis, x.rank(), {CountOver(x, Range(axis, x.rank()))}));
  node.attributes["axis"] = -1;
  return {Reshape(AsNewest(node)[0].tensor, x.sizes())};
}

void RefuseTraining(const Node& node) {
  if (!node["is_test"].is_none() && !node["is_test"].boolean()) {
    Unsupported("it is not supported with is_test=0");
  }
}

Items BatchNorm(Node node) {
  RefuseTraining(node);
  for (size_t output = 1; output < node.wants_output.size(); ++output) {
    if (node.Wants(output)) Unsupported("its training form is not supported before opset 14");
  }
  const Value x = node.in(0);
  if (node["spatial"].is_none() || node["spatial"].boolean() || node.in(1).rank() == 1) {
    return AsNewest(node);
  }
  // Each element of a sample has statistics of its own.
  node.inputs[0] = Reshape(x, {x.dim(0), CountOver(x, Range(1, x.rank()))});
  for (size_t index = 1; index < node.inputs.size(); ++index) {
    node.inputs[index] = aten::Flatten(node.in(index));
  }
  return {Reshape(AsNewest(node)[0].tensor, x.sizes())};
}

// Its mask has the input's dtype.
Items Dropout(const Node& node) {
  RefuseTraining(node);
  return {node.in(0), Fill(node.module, node.in(0).sizes(), 1, node.in(0).dtype())};
}

// Turns a float attribute into the input that replaced it in later versions.
Value AsInput(const Node& node, std::string_view attribute) {
  if (node[attribute].is_none()) return {};
  return Cast(Fill(node.module, {}, node[attribute].scalar(), DType::kF32), node.in(0).dtype());
}

Items Clip(Node node) {
  node.inputs = {node.in(0), AsInput(node, "min"), AsInput(node, "max")};
  return AsNewest(node);
}

Items Pad(Node node) {
  if (node.opset < 2) node.attributes["pads"] = node["paddings"];
  node.inputs = {node.in(0), Value(), AsInput(node, "value")};
  return AsNewest(node);
}

Items TopK(Node node) {
  node.inputs = {node.in(0), Fill(node.module, {}, node["k"].integer(), DType::kI64)};
  return AsNewest(node);
}

Items Concat(Node node) {
  node.attributes.try_emplace("axis", 1);
  return AsNewest(node);
}

// ONNX withdrew this op, which PyTorch writes for ConstantOfShape before opset 9.
Value ConstantFill(const Node& node) {
  const Sizes shape = !node.optional(0)                  ? node["shape"].sizes()
                      : node["input_as_shape"].boolean() ? node.SizesIn(0).value_or(Sizes())
                                                         : node.in(0).sizes();
  return Fill(node.module, shape, node["value"].scalar(), DTypeOfCode(node["dtype"].integer()));
}

// A vector has one slope for each channel.
Items Prelu(const Node& node) {
  if (node.in(1).rank() != 1) return AsNewest(node);
  return {node.Call("prelu.default", {node.in(0), node.in(1)})};
}

// The first axis of every input and output is a batch, and the second is scanned.
Items BatchedScan(const Node& node) {
  if (node.optional(0)) Unsupported("sequence_lens is not supported");
  Node sample = node;
  sample.inputs.erase(sample.inputs.begin());
  sample.attributes["scan_input_directions"] = node["directions"];
  const int64_t batch = node.in(1).size(0);
  if (batch == 0) Unsupported("its batch is empty");
  std::vector<Values> parts;
  for (int64_t entry = 0; entry < batch; ++entry) {
    for (size_t index = 1; index < node.inputs.size(); ++index) {
      Require(node.in(index).dim(0) == batch, "its inputs' batches differ");
      sample.inputs[index - 1] = node.Call("select.int", {node.in(index), 0, entry});
    }
    const Items outputs = AsNewest(sample);
    parts.resize(outputs.size());
    for (size_t index = 0; index < parts.size(); ++index) {
      parts[index].push_back(outputs[index].AsTensor());
    }
  }
  Items outputs;
  for (const Values& part : parts) outputs.emplace_back(node.Call("stack.default", {part}));
  return outputs;
}

const bool kRegistered = [] {
  Define("ConstantFill", ConstantFill);
  DefineBefore(4, "Concat", Concat);
  DefineBefore(6, "Cast Tile",
               [](const Node&) -> Items { Unsupported("it is not supported before opset 6"); });
  DefineBefore(7, "Add And Div Equal Greater Less Mul Or Pow Sub Xor", BroadcastFromAxis);
  DefineBefore(7, "PRelu", Prelu);
  DefineBefore(9, "Scan", BatchedScan);
  DefineBefore(10, "Dropout", Dropout);
  DefineBefore(10, "TopK", TopK);
  DefineBefore(11, "Clip", Clip);
  DefineBefore(11, "Pad", Pad);
  DefineBefore(13, "Hardmax LogSoftmax Softmax", OverLastAxes);
  DefineBefore(14, "BatchNormalization", BatchNorm);
  return true;
}();

}  // namespace
}  // namespace frit::onnx_import
