#include "frit/frontend/import/onnx/node.h"

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"

namespace frit::onnx_import {
namespace {

constexpr int kNoEnd = std::numeric_limits<int>::max();

// The converters, by op and then by the first opset that each no longer serves.
using Table = std::map<std::string, std::map<int, Converter>, std::less<>>;
Table& Converters() {
  static auto* converters = new Table;
  return *converters;
}

}  // namespace

Value Item::AsTensor() const {
  Require(static_cast<bool>(tensor), "expected a tensor, not ",
          sequence ? "a sequence" : "nothing");
  return tensor;
}

const Values& Item::AsSequence() const {
  if (!sequence) Fail("expected a sequence, not ", tensor ? "a tensor" : "nothing");
  return *sequence;
}

Value Node::in(size_t index) const {
  const Value value = optional(index);
  Require(static_cast<bool>(value), "input ", index, " is missing");
  return value;
}

Value Node::optional(size_t index) const {
  if (index >= inputs.size()) return {};
  return inputs[index].sequence ? inputs[index].AsTensor() : inputs[index].tensor;
}

Values Node::tensors() const {
  Values values;
  for (size_t index = 0; index < inputs.size(); ++index) values.push_back(in(index));
  return values;
}

const Argument& Node::operator[](std::string_view attribute) const {
  static const auto* none = new Argument;
  const auto found = attributes.find(attribute);
  return found == attributes.end() ? *none : found->second;
}

Ints Node::IntsOr(std::string_view attribute, const Ints& otherwise) const {
  if ((*this)[attribute].is_none()) return otherwise;
  const Ints& given = (*this)[attribute].ints();
  Require(given.size() == otherwise.size(), "'", attribute, "' needs ", otherwise.size(),
          " entries, not ", ToString(given));
  return given;
}

std::vector<SizeNumber> Node::Numbers(size_t index) const {
  if (in(index).is_empty()) return {};
  std::optional<std::vector<SizeNumber>> numbers = known_sizes.DecideOrRead(in(index));
  if (!numbers) {
    Unsupported(
        "input ", index, " decides a shape, and depends on data ",
        IsInteger(in(index).dtype()) ? "inside a branch or a loop" : "that are not integers");
  }
  return *std::move(numbers);
}

Size Node::SizeIn(size_t index) const {
  Require(in(index).numel() == 1, "input ", index, " must be one number, not ", in(index));
  return Numbers(index)[0].AsSize();
}

std::optional<Sizes> Node::SizesIn(size_t index, std::string_view attribute) const {
  if (!optional(index)) {
    if ((*this)[attribute].is_none()) return std::nullopt;
    return (*this)[attribute].ints();
  }
  Sizes sizes;
  for (const SizeNumber& number : Numbers(index)) sizes.push_back(number.AsSize());
  return sizes;
}

Floats Node::StaticFloats(size_t index) const {
  Floats floats;
  for (const SizeNumber& number : Numbers(index)) floats.push_back(number.Pin().AsDouble());
  return floats;
}

std::optional<Ints> Node::StaticInts(size_t index, std::string_view attribute) const {
  const std::optional<Sizes> sizes = SizesIn(index, attribute);
  return sizes ? std::optional(sizes->Pin()) : std::nullopt;
}

std::optional<Scalar> Node::NumberIn(size_t index) const {
  const Value value = optional(index);
  if (!value || !IsOneNumber(value) || value.ProducerIf(kParameter)) return std::nullopt;
  const std::optional<Tensor> tensor = known.Find(value);
  return tensor ? std::optional(tensor->Get(0)) : std::nullopt;
}

Op& Node::Create(std::string_view name, Arguments arguments) const {
  return module.Create(GetOp(absl::StrCat(absl::StrContains(name, '.') ? "aten." : "", name)),
                       std::move(arguments));
}

DType DTypeOfCode(int64_t code) {
  // In the order of TensorProto.DataType.
  constexpr std::string_view kNames[] = {"undefined",
                                         "f32",
                                         "u8",
                                         "i8",
                                         "uint16",
                                         "i16",
                                         "i32",
                                         "i64",
                                         "string",
                                         "bool",
                                         "f16",
                                         "f64",
                                         "uint32",
                                         "uint64",
                                         "complex64",
                                         "complex128",
                                         "bf16",
                                         "float8e4m3fn",
                                         "float8e4m3fnuz",
                                         "float8e5m2",
                                         "float8e5m2fnuz",
                                         "uint4",
                                         "int4",
                                         "float4e2m1",
                                         "float8e8m0",
                                         "uint2",
                                         "int2",
                                         "float6e2m3",
                                         "float6e3m2"};
  if (code < 0 || code >= std::ssize(kNames)) Unsupported("the dtype ", code, " is not supported");
  const std::optional<DType> dtype = ParseDType(kNames[code]);
  if (!dtype) Unsupported("the dtype ", kNames[code], " is not supported");
  return *dtype;
}

std::optional<DType> ByteOfFourBits(int64_t code) {
  constexpr int64_t kUint4 = 21;
  constexpr int64_t kInt4 = 22;
  if (code != kUint4 && code != kInt4) return std::nullopt;
  return code == kInt4 ? DType::kI8 : DType::kU8;
}

Value Wrapped(Value indices, Size size) {
  Require(IsInteger(indices.dtype()), "indices must be integers, not ", indices);
  indices = Cast(indices, DType::kI64);
  return Select(Less(indices, 0), indices + size, indices);
}

void Define(std::string_view op_types, Value (*convert)(const Node&)) {
  DefineMany(op_types, [convert](const Node& node) { return Items{convert(node)}; });
}

void DefineMany(std::string_view op_types, const Converter& convert) {
  DefineBefore(kNoEnd, op_types, convert);
}

void DefineBefore(int opset, std::string_view op_types, const Converter& convert) {
  for (std::string_view op_type : absl::StrSplit(op_types, ' ')) {
    Require(Converters()[std::string(op_type)].emplace(opset, convert).second, op_type,
            " is defined twice");
  }
}

const Converter* FindConverter(std::string_view op_type, int opset) {
  const auto versions = Converters().find(op_type);
  if (versions == Converters().end()) return nullptr;
  const auto found = versions->second.upper_bound(opset);
  return found == versions->second.end() ? nullptr : &found->second;
}

Items AsNewest(const Node& node) { return Converters().at(node.op_type).at(kNoEnd)(node); }

Items ConvertAs(Node node, std::string op_type, Items inputs, const NamedArguments& more) {
  node.op_type = std::move(op_type);
  node.inputs = std::move(inputs);
  for (const auto& [name, argument] : more) node.attributes[name] = argument;
  return AsNewest(node);
}

}  // namespace frit::onnx_import
