#pragma once

#include <functional>
#include <map>
#include <optional>

#include "frit/frontend/import/onnx/known_sizes.h"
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
  // Frit has no such dtype, so an int4 is held in an i8 and a uint4 in a u8.
  bool has_four_bits = false;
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
  KnownSizes& known_sizes;
  // Where new ops go. A converter changes it while it fills a nested block.
  Block*& block;
  // With its domain, unless that is ONNX's own.
  std::string op_type;
  // The opset of the graph or the function that holds the node.
  int opset = 0;
  Items inputs;
  // Whether each output has a name.
  std::vector<bool> wants_output;
  // The node's own attributes, the defaults of its op's version, and the defaults of attributes
  // that later versions added.
  std::map<std::string, Argument, std::less<>> attributes;
  std::map<std::string, Subgraph, std::less<>> graphs;

  // `in` is for an input that must be a tensor. `optional` gives null for one that is absent.
  Value in(size_t index) const;
  Value optional(size_t index) const;
  Values tensors() const;
  bool Wants(size_t output) const { return output < wants_output.size() && wants_output[output]; }

  // None if it is absent.
  const Argument& operator[](std::string_view attribute) const;
  Ints IntsOr(std::string_view attribute, const Ints& otherwise) const;
  // The attribute `axis`, within [0, rank).
  int64_t Axis(int64_t rank) const { return NormalizeAxis((*this)["axis"].integer(), rank); }

  // An input that decides a shape. Integers from data become sizes that each run reads. Those that
  // take an attribute read it in place of an absent input, as older opsets need.
  std::vector<SizeNumber> Numbers(size_t index) const;
  Size SizeIn(size_t index) const;
  std::optional<Sizes> SizesIn(size_t index, std::string_view attribute = "") const;
  // The same as plain numbers. These pin.
  Floats StaticFloats(size_t index) const;
  int64_t StaticInt(size_t index) const { return SizeIn(index).Pin(); }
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

// The dtype of one of ONNX's type codes. Throws, naming the type, if Frit lacks it.
DType DTypeOfCode(int64_t code);
// The byte that holds a type of four bits. Nothing for any other code.
std::optional<DType> ByteOfFourBits(int64_t code);
// Casts integers to f64, and leaves floats as they are.
inline Value AsFloat(Value x) { return IsFloat(x.dtype()) ? x : Cast(x, DType::kF64); }
// Whether it has one element in every call.
inline bool IsOneNumber(Value x) { return Same(x.numel(), 1); }
// Adds `size` to each negative index.
Value Wrapped(Value indices, Size size);
// With the window that the node's attributes give. `bias` may be null.
Value Convolve(const Node& node, Value x, Value weight, Value bias);
// The same as an `integer_conv2d`. Null if that cannot express it.
Value ConvolveBytes(const Node& node, Value x, Value weight, Value x_zero, Value weight_zero);
// [batch, length, heads * size] as [batch, heads, length, size], and back.
Value SplitHeads(Value x, Size heads);
Value JoinHeads(Value x);

// A converter may return more outputs than the node has. `op_types` has spaces between its names.
using Converter = std::function<Items(const Node&)>;
void Define(std::string_view op_types, Value (*convert)(const Node&));
void DefineMany(std::string_view op_types, const Converter& convert);
// Registers a converter for the versions of an op before `opset`, which then do not use the newest
// version's.
void DefineBefore(int opset, std::string_view op_types, const Converter& convert);
// Null if there is none.
const Converter* FindConverter(std::string_view op_type, int opset);
// Converts the node as the newest version of its op, which must have a converter.
Items AsNewest(const Node& node);
// The same as another op, with the node's attributes and `more`.
Items ConvertAs(Node node, std::string op_type, Items inputs, const NamedArguments& more = {});

}  // namespace frit::onnx_import
