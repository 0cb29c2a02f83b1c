#pragma once

#include <functional>
#include <map>
#include <optional>

#include "frit/frontend/import/onnx/known_values.h"
#include "frit/frontend/ops/support.h"

// A node of an ONNX graph as an op's converter sees it, and the table of converters.
namespace frit::onnx_import {

// What a name in a graph stands for: a tensor, a sequence of them, or nothing for an absent input.
struct Item {
  Item() = default;
  Item(Value value) : tensor(value) {}
  static Item Sequence(Values elements) {
    Item item;
    item.sequence = std::move(elements);
    return item;
  }

  Value AsTensor() const;
  const Values& AsSequence() const;

  Value tensor;
  std::optional<Values> sequence;
};
using Items = std::vector<Item>;

// An attribute that is a graph.
struct Subgraph {
  // The tensors of the graphs around it that it reads.
  Values captured;
  // Adds its ops at the insertion point, with `captures` in place of `captured`.
  std::function<Items(const Items& inputs, const Values& captures)> build;
};

struct Node {
  Module& module;
  KnownValues& known;
  // Where new ops go. A converter that fills a nested block sets it meanwhile.
  Block*& block;
  // With its domain, unless that is ONNX's own.
  std::string op_type;
  // Of the graph or the function that it is in.
  int opset = 0;
  Items inputs;
  // Whether each output has a name.
  std::vector<bool> wants_output;
  // With the defaults of the op's version, and then those of attributes that later ones added.
  std::map<std::string, Argument, std::less<>> attributes;
  std::map<std::string, Subgraph, std::less<>> graphs;

  // An input that must be a tensor, and one that may be absent and is then null.
  Value in(size_t index) const;
  Value optional(size_t index) const;
  Values tensors() const;
  bool Wants(size_t output) const { return output < wants_output.size() && wants_output[output]; }

  // None if it is absent.
  const Argument& operator[](std::string_view attribute) const;
  Ints IntsOr(std::string_view attribute, const Ints& otherwise) const;
  // The attribute `axis`, within [0, rank).
  int64_t Axis(int64_t rank) const { return NormalizeAxis((*this)["axis"].integer(), rank); }

  // An input that decides a shape. Throws if it is known only at run time.
  Tensor Static(size_t index) const;
  int64_t StaticInt(size_t index) const;
  // From the input, or from the attribute that older opsets have in its place.
  std::optional<Ints> StaticInts(size_t index, std::string_view attribute = "") const;
  // The input's one number, if it is a constant.
  std::optional<Scalar> NumberIn(size_t index) const;

  // Adds an ATen op, such as "relu.default", or a building block if `name` has no overload.
  Op& Create(std::string_view name, Arguments arguments) const;
  Value Call(std::string_view name, Arguments arguments) const {
    return Create(name, std::move(arguments)).result();
  }
};

inline constexpr int64_t kMaxUnrolledSteps = 16384;

// Refuses by name the types that Frit lacks.
DType DTypeOfCode(int64_t code);
// Integers as f64.
inline Value AsFloat(Value x) { return IsFloat(x.dtype()) ? x : Cast(x, DType::kF64); }
// Each index below zero counts from `size`.
Value Wrapped(Value indices, int64_t size);
// With the window that the node's attributes give. `bias` may be null.
Value Convolve(const Node& node, Value x, Value weight, Value bias);

// It may return more outputs than the node has. `op_types` has spaces between its names.
using Converter = std::function<Items(const Node&)>;
void Define(std::string_view op_types, Value (*convert)(const Node&));
void DefineMany(std::string_view op_types, const Converter& convert);
// For the versions of an op before `opset`, in place of the converter of its newest.
void DefineBefore(int opset, std::string_view op_types, const Converter& convert);
// Null if there is none.
const Converter* FindConverter(std::string_view op_type, int opset);
// Converts the node as the newest version of its op, which must have a converter.
Items AsNewest(const Node& node);

}  // namespace frit::onnx_import
