#include "frit/frontend/import/pt2/metadata.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "frit/frontend/import/pt2/expression.h"

namespace frit::pt2 {
namespace {

constexpr int64_t kStridedLayout = 7;

// The dtype of an argument, or of an element of a list, if it is a tensor of floats.
std::optional<DType> FloatDTypeOf(const Json& argument, const Json& graph) {
  if (!argument.is_object()) return std::nullopt;
  const Json* tensor = OptionalField(Field(graph, "tensor_values"), NameOf(argument));
  if (tensor == nullptr) return std::nullopt;
  const absl::StatusOr<DType> dtype = Guard([&] { return DTypeOf(Field(*tensor, "dtype")); });
  // A dtype that Frit lacks may be a float8.
  if (!dtype.ok()) return DType::kF32;
  return IsFloat(*dtype) ? std::optional(*dtype) : std::nullopt;
}

}  // namespace

std::pair<std::string_view, const Json&> CaseOf(const Json& json) {
  const Json::object_t& fields = AsObject(json);
  Require(fields.size() == 1, "expected an object with one field, but it has ", fields.size());
  return {fields.begin()->first, fields.begin()->second};
}

std::string_view NameOf(const Json& argument) {
  const auto [kind, content] = CaseOf(argument);
  if (kind == "as_tensor") return AsString(Field(content, "name"));
  if (kind == "name" || kind == "as_name") return AsString(content);
  return content.is_object() && kind.starts_with("as_sym_") ? NameOf(content) : "";
}

Scalar NumberOf(const Json& json) {
  if (json.is_boolean()) return AsBool(json);
  if (json.is_number_float()) return json.get<double>();
  // JSON has no infinity or NaN, so they are strings.
  if (double real = 0; json.is_string() && absl::SimpleAtod(AsString(json), &real)) return real;
  return AsInt(json);
}

DType DTypeOf(const Json& code) {
  // These differ from c10's codes.
  static constexpr std::pair<int64_t, std::string_view> kNames[] = {
      {1, "u8"},    {2, "i8"},   {3, "i16"},     {4, "i32"},     {5, "i64"},  {6, "f16"},
      {7, "f32"},   {8, "f64"},  {9, "f16"},     {10, "f32"},    {11, "f64"}, {12, "bool"},
      {13, "bf16"}, {28, "u16"}, {29, "float8"}, {30, "float8"}, {34, "u32"}, {35, "u64"}};
  for (const auto& [known, name] : kNames) {
    if (known != AsInt(code)) continue;
    if (const std::optional<DType> dtype = ParseDType(name)) return *dtype;
    Unsupported("the dtype ", name, " is not supported");
  }
  Unsupported("the dtype with code ", AsInt(code), " is not supported");
}

bool IsComplexDType(const Json& code) { return AsInt(code) >= 9 && AsInt(code) <= 11; }

std::string PlainSymbolOf(const Json& number) {
  const Json* expression = OptionalField(number, "as_expr");
  std::string_view text =
      expression ? AsString(Field(*expression, "expr_str")) : std::string_view();
  return absl::ConsumePrefix(&text, "Symbol('") ? std::string(text.substr(0, text.find('\''))) : "";
}

std::optional<DType> DefaultDTypeShownBy(const Json& node, const Json& graph) {
  for (const Json& input : AsArray(Field(node, "inputs"))) {
    const Json& argument = Field(input, "arg");
    const auto [kind, content] = CaseOf(argument);
    const auto is_float = [&](const Json& each) { return FloatDTypeOf(each, graph).has_value(); };
    if (kind == "as_scalar_type" || is_float(kind == "as_optional_tensor" ? content : argument) ||
        (kind.ends_with("tensors") && std::ranges::any_of(AsArray(content), is_float))) {
      return std::nullopt;
    }
  }
  const std::string& target = AsString(Field(node, "target"));
  const Json::array_t& outputs = AsArray(Field(node, "outputs"));
  if (!absl::StrContains(target, ".aten.") || absl::StrContains(target, ".float_power") ||
      outputs.empty()) {
    return std::nullopt;
  }
  return FloatDTypeOf(outputs[0], graph);
}

std::optional<DType> DefaultDTypeShownIn(const Json& graph) {
  for (const Json& node : AsArray(Field(graph, "nodes"))) {
    if (const std::optional<DType> shown = DefaultDTypeShownBy(node, graph)) return shown;
    for (const Json& input : AsArray(Field(node, "inputs"))) {
      const auto [kind, content] = CaseOf(Field(input, "arg"));
      if (kind != "as_graph") continue;
      if (const std::optional<DType> shown = DefaultDTypeShownIn(Field(content, "graph")))
        return shown;
    }
  }
  return std::nullopt;
}

std::string_view MetadataOf(const Json& node, std::string_view key) {
  const Json* metadata = OptionalField(node, "metadata");
  const Json* text = metadata ? OptionalField(*metadata, key) : nullptr;
  return text ? std::string_view(AsString(*text)) : "";
}

// Each module on the stack is "key,path,class".
std::string LayerOf(const Json& node) {
  const std::string_view stack = MetadataOf(node, "nn_module_stack");
  const std::vector<std::string_view> fields =
      absl::StrSplit(stack.substr(stack.rfind(';') + 1), ',');
  return std::string(fields.size() == 3 ? fields[1] : "");
}

std::string SourceLocationOf(const Json& node) {
  const Json* metadata = OptionalField(node, "metadata");
  const Json* trace = metadata ? OptionalField(*metadata, "stack_trace") : nullptr;
  if (trace == nullptr) return "";
  // The innermost frame in the model's own code says more than one inside torch.nn.
  std::string_view best_file;
  std::string_view best_line;
  bool best_is_torch = true;
  for (std::string_view frame : absl::StrSplit(AsString(*trace), '\n')) {
    frame = absl::StripLeadingAsciiWhitespace(frame);
    if (!absl::ConsumePrefix(&frame, "File \"")) continue;
    const auto [file, rest] =
        std::pair<std::string_view, std::string_view>(absl::StrSplit(frame, "\", line "));
    const bool is_torch = file.starts_with("torch/") || file.starts_with("<eval_with_key>") ||
                          absl::StrContains(file, "-packages/torch/");
    if (is_torch && !best_is_torch) continue;
    best_file = file.substr(file.find_last_of("/\\") + 1);
    best_line = rest.substr(0, rest.find(','));
    best_is_torch = is_torch;
  }
  return best_file.empty() ? "" : absl::StrCat(best_file, ":", best_line);
}

std::optional<Number> SymbolTable::Find(const std::string& symbol) const {
  const auto found = values_.find(symbol);
  return found == values_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<Number> SymbolTable::Evaluate(const Json& number) {
  const auto [kind, content] = CaseOf(number);
  if (kind != "as_expr") return NumberOf(content);
  const std::string& text = AsString(Field(content, "expr_str"));
  if (std::optional<Number> known = Find(text)) return known;
  std::optional<Number> value =
      EvaluateExpression(text, [&](const std::string& symbol) { return Find(symbol); });
  if (value) Bind(text, *value);
  return value;
}

RecordedTensor SymbolTable::EvaluateTensor(const Json& metadata) {
  if (AsInt(Field(metadata, "layout")) != kStridedLayout) {
    Unsupported("sparse and MKL-DNN tensors are not supported");
  }
  RecordedTensor tensor{.type = {DTypeOf(Field(metadata, "dtype")), {}}};
  for (const Json& size : AsArray(Field(metadata, "sizes"))) {
    const std::optional<Number> value = Evaluate(size);
    tensor.is_known &= value.has_value();
    tensor.type.shape.push_back(value ? value->AsSize() : 1);
  }
  CheckShape(tensor.type.shape.hints());
  // The strides of a branch's result may be symbols that nothing binds.
  Sizes& strides = tensor.layout.strides = RowMajorStrides(tensor.type.shape);
  const Json::array_t& recorded = AsArray(Field(metadata, "strides"));
  Require(recorded.size() == strides.size(), "a tensor needs one stride for each axis");
  const auto distance = [&](const Json& number, const Size& otherwise) {
    const Size value = Evaluate(number).value_or(otherwise).AsSize();
    Require(value.hint() >= 0, "a stride or a storage offset is negative");
    return value;
  };
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    strides[axis] = distance(recorded[axis], strides[axis]);
  }
  tensor.layout.offset = distance(Field(metadata, "storage_offset"), 0);
  if (IsComplexDType(Field(metadata, "dtype"))) {
    for (Size& stride : strides) stride = stride * 2;
    strides.push_back(1);
    tensor.layout = {strides, tensor.layout.offset * 2, true};
    tensor.type.shape.push_back(2);
  }
  return tensor;
}

const Json* CallSignatureOf(const Json& graph_module) {
  const Json::array_t& calls = AsArray(Field(graph_module, "module_call_graph"));
  return calls.empty() ? nullptr : OptionalField(calls[0], "signature");
}

std::vector<LeafPath> LeafPathsOf(const Json& graph_module, std::string_view spec_name) {
  const Json* signature = CallSignatureOf(graph_module);
  if (signature == nullptr) return {};
  const Json* tuple_fields = OptionalField(graph_module, "treespec_namedtuple_fields");
  return LeafPathsOf(ParsePytree(*signature, spec_name, tuple_fields));
}

}  // namespace frit::pt2
