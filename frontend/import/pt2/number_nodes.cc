// Python numbers are evaluated while importing, unless they come from a tensor's data.

#include <algorithm>

#include "absl/strings/match.h"
#include "frit/frontend/import/pt2/nodes.h"

namespace frit::pt2 {
namespace {

Value ApplyAtRunTime(Scope& scope, std::string_view target, const Items& items) {
  static constexpr std::pair<std::string_view, std::string_view> kOps[] = {
      {"add", "add.Tensor"},
      {"sub", "sub.Tensor"},
      {"mul", "mul.Tensor"},
      {"truediv", "div.Tensor"},
      {"neg", "neg.default"},
      {"floordiv", "floor_divide.default"},
      {"mod", "remainder.Tensor"},
      {"pow", "pow.Tensor_Tensor"},
      {"eq", "eq.Tensor"},
      {"ne", "ne.Tensor"},
      {"lt", "lt.Tensor"},
      {"le", "le.Tensor"},
      {"gt", "gt.Tensor"},
      {"ge", "ge.Tensor"},
      {"and_", "bitwise_and.Tensor"},
      {"or_", "bitwise_or.Tensor"},
      {"sym_max", "maximum.default"},
      {"sym_min", "minimum.default"},
      {"sym_float", "alias.default"},
      {"sym_int", "alias.default"},
      {"trunc", "alias.default"},
      {"sym_not", "logical_not.default"},
      {"_sym_sqrt", "sqrt.default"}};
  const std::string_view function = target.substr(target.rfind('.') + 1);
  const auto* found =
      std::ranges::find(kOps, function, [](const auto& entry) { return entry.first; });
  if (found == std::end(kOps)) Unsupported("its operands depend on a tensor's data");
  Values operands;
  DType dtype = function == "truediv" || function == "_sym_sqrt" ? DType::kF64 : DType::kI64;
  for (const Item& item : items) {
    dtype = std::max(dtype, operands.emplace_back(scope.ValueOf(item)).dtype());
  }
  Arguments arguments;
  for (Value operand : operands) arguments.emplace_back(Cast(operand, dtype));
  return Call(scope.module(), absl::StrCat("aten.", found->second), std::move(arguments));
}

void ImportAssertion(Scope& scope, const Node& node) {
  const Item condition = scope.Resolve(node.input(0));
  const std::string& message = AsString(CaseOf(node.input(1)).second);
  if (condition.alias == nullptr && condition.number.Decide()) return;
  // A nested block might never run.
  Require(condition.alias != nullptr || &scope.block() != &scope.module().body(), message);
  Assert(Cast(scope.ValueOf(condition), DType::kBool), message);
}

Sizes ShapeOfInput(Scope& scope, const Node& node) {
  const Alias* alias = scope.Resolve(node.input(0)).alias;
  Require(alias != nullptr, "its first argument must be a tensor");
  const Sizes& shape = alias->type().shape;
  return Sizes(shape.begin(), shape.end() - (alias->layout().is_complex ? 1 : 0));
}

bool IsInSomeShape(const Json& graph, const std::string& symbol) {
  const std::string quoted = absl::StrCat("'", symbol, "'");
  return std::ranges::any_of(AsObject(Field(graph, "tensor_values")), [&](const auto& tensor) {
    return absl::StrContains(Field(tensor.second, "sizes").dump(), quoted);
  });
}

// Whether all that reads the number is the assertion that export adds on its sign.
bool IsOnlyTestedForSign(const Json& graph, std::string_view name) {
  const std::string quoted = absl::StrCat("\"", name, "\"");
  const auto reads = [&](const Json& part) { return absl::StrContains(part.dump(), quoted); };
  return !reads(Field(graph, "outputs")) &&
         std::ranges::none_of(AsArray(Field(graph, "nodes")), [&](const Json& node) {
           const Json::array_t& inputs = AsArray(Field(node, "inputs"));
           const bool is_sign_test = AsString(Field(node, "target")) == "_operator.ge" &&
                                     inputs.size() == 2 &&
                                     Field(inputs[1], "arg") == Json{{"as_int", 0}};
           return !is_sign_test && reads(Field(node, "inputs"));
         });
}

// Reading a size ends a stage of the run, so an integer stays a tensor unless a shape has it.
void ImportItem(Scope& scope, const Node& node, const Json& output) {
  const Item item = scope.Resolve(node.input(0));
  if (item.alias != nullptr && item.alias->layout().is_complex)
    Unsupported("its number is complex");
  const Json* recorded = OptionalField(Field(scope.graph(), "sym_int_values"), NameOf(output));
  const std::string symbol = recorded ? PlainSymbolOf(*recorded) : "";
  if (symbol.empty() || !IsInSomeShape(scope.graph(), symbol))
    return scope.DefineRunTimeNumber(output, scope.ValueOf(item));
  const auto bound = [&](const char* side, int64_t otherwise) {
    const Json* range = OptionalField(scope.state().ranges, symbol);
    const Json* number = range ? OptionalField(*range, side) : nullptr;
    return number ? std::clamp(AsInt(*number), -kMaxElements, kMaxElements) : otherwise;
  };
  const Size size = ReadSize(scope.ValueOf(item), bound("min_val", -kMaxElements),
                             bound("max_val", kMaxElements));
  scope.state().symbols.Bind(symbol, size);
  scope.Define(NameOf(output), Item::Of(size));
}

}  // namespace

bool ImportNumberNode(Scope& scope, const Node& node) {
  // Each result's type is checked anyway, and export follows each range with assertions.
  if (node.target == "aten._assert_tensor_metadata.default" ||
      node.target.starts_with("aten.sym_constrain_range")) {
    return true;
  }
  if (node.target == "aten._assert_scalar.default") {
    ImportAssertion(scope, node);
    return true;
  }
  const std::vector<const Json*> outputs = OutputsOf(node.json);
  // Later nodes hold such a result as a literal.
  if (outputs.size() != 1 || !IsSymbolic(*outputs[0])) return node.target.starts_with("aten.sym_");
  const Json& output = *outputs[0];
  const auto define = [&](Number number) {
    scope.Define(NameOf(output), Item::Of(std::move(number)));
  };

  if (node.target == "aten.item.default" || node.target == "aten._local_scalar_dense.default") {
    ImportItem(scope, node, output);
  } else if (node.target == "aten.sym_size.int") {
    const Sizes shape = ShapeOfInput(scope, node);
    define(
        shape[NormalizeAxis(scope.Resolve(node.input(1)).number.Pin().AsInt(), std::ssize(shape))]);
  } else if (node.target == "aten.sym_numel.default") {
    define(NumElements(ShapeOfInput(scope, node)));
  } else if (node.target.starts_with("aten.")) {
    std::optional<Number> recorded = scope.RecordedNumber(output);
    // A slice that starts at a number from data has a symbol for its offset, which is not negative.
    if (!recorded && node.target == "aten.sym_storage_offset.default" &&
        IsOnlyTestedForSign(scope.graph(), NameOf(output)))
      recorded = Size(0);
    if (!recorded) Unsupported("its result depends on a tensor's data");
    define(*recorded);
  } else {
    // Evaluate the node itself. The recorded expression was simplified as if no size were 0 or 1,
    // so it may be wrong.
    Items items;
    Numbers numbers;
    for (size_t position = 0; position < node.num_inputs(); ++position) {
      const Item& item = items.emplace_back(scope.Resolve(node.input(position)));
      if (item.alias == nullptr) numbers.push_back(item.number);
    }
    if (numbers.size() == items.size()) {
      define(Number::Apply(node.target, numbers));
    } else {
      scope.DefineRunTimeNumber(output, ApplyAtRunTime(scope, node.target, items));
    }
  }
  return true;
}

}  // namespace frit::pt2
