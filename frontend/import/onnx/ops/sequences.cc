// Sequences within a model. Their lengths and positions are known at compile time.

#include "frit/frontend/import/onnx/node.h"

namespace frit::onnx_import {
namespace {

int64_t PositionOf(const Node& node, size_t input, int64_t otherwise, int64_t last) {
  const int64_t length = std::ssize(node.inputs[0].AsSequence());
  const int64_t given = node.optional(input) ? node.StaticInt(input) : otherwise;
  const int64_t position = given < 0 ? given + length : given;
  Require(position >= 0 && position <= last, "position ", given, " is not in a sequence of ",
          length);
  return position;
}

Items Insert(const Node& node) {
  Values sequence = node.inputs[0].AsSequence();
  const int64_t length = std::ssize(sequence);
  sequence.insert(sequence.begin() + PositionOf(node, 2, length, length), node.in(1));
  return {Item::Sequence(std::move(sequence))};
}

Items Erase(const Node& node) {
  Values sequence = node.inputs[0].AsSequence();
  sequence.erase(sequence.begin() + PositionOf(node, 1, -1, std::ssize(sequence) - 1));
  return {Item::Sequence(std::move(sequence))};
}

Value At(const Node& node) {
  const Values& sequence = node.inputs[0].AsSequence();
  return sequence[PositionOf(node, 1, 0, std::ssize(sequence) - 1)];
}

Items Split(const Node& node) {
  const Value x = node.in(0);
  const Value sizes = node.optional(1);
  const Op& split = sizes && sizes.rank() > 0
                        ? node.Create("split_with_sizes.default",
                                      {x, node.SizesIn(1).value_or(Sizes()), node["axis"]})
                    : sizes || node["keepdims"].boolean()
                        ? node.Create("split.Tensor", {x, sizes ? node.SizeIn(1) : 1, node["axis"]})
                        : node.Create("unbind.int", {x, node["axis"]});
  return {Item::Sequence(split.results())};
}

const bool kRegistered = [] {
  DefineMany("SequenceEmpty SequenceConstruct",
             [](const Node& node) { return Items{Item::Sequence(node.tensors())}; });
  DefineMany("SequenceInsert", Insert);
  DefineMany("SequenceErase", Erase);
  Define("SequenceAt", At);
  Define("SequenceLength", [](const Node& node) {
    return Fill(node.module, {}, node.inputs[0].AsSequence().size(), DType::kI64);
  });
  DefineMany("SplitToSequence", Split);
  // An optional is its element, or else an absent item.
  DefineMany("Optional OptionalGetElement",
             [](const Node& node) { return Items{node.inputs.empty() ? Item() : node.inputs[0]}; });
  Define("OptionalHasElement", [](const Node& node) {
    return Fill(node.module, {},
                !node.inputs.empty() && (node.inputs[0].tensor || node.inputs[0].sequence),
                DType::kBool);
  });
  Define("ConcatFromSequence", [](const Node& node) {
    return node.Call(node["new_axis"].boolean() ? "stack.default" : "cat.default",
                     {node.inputs[0].AsSequence(), node["axis"]});
  });
  return true;
}();

}  // namespace
}  // namespace frit::onnx_import
