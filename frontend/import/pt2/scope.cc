#include "frit/frontend/import/pt2/scope.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"

namespace frit::pt2 {

void UnsupportedOps::Add(std::string_view op, std::string_view reason, std::string_view location,
                         bool is_known_by_name) {
  locations_[{std::string(op), std::string(reason)}].emplace_back(location);
  blocks_import_ |= !is_known_by_name;
}

void UnsupportedOps::Report() const {
  std::string message = absl::StrCat("the model uses ", locations_.size(), " unsupported op",
                                     locations_.size() == 1 ? ":" : "s:");
  for (const auto& [problem, locations] : locations_) {
    const auto& [op, reason] = problem;
    Strings shown;
    for (const std::string& location : locations) {
      if (std::ranges::count(shown, location) == 0) shown.push_back(location);
    }
    absl::StrAppend(&message, "\n  ", op, " at ", absl::StrJoin(shown, ", "));
    if (locations.size() > shown.size())
      absl::StrAppend(&message, " (", locations.size(), " uses)");
    if (!reason.empty()) absl::StrAppend(&message, ": ", reason);
  }
  Unsupported(message);
}

RecordedTensor Scope::Recorded(std::string_view name) const {
  const Json* metadata = OptionalField(Field(graph_, "tensor_values"), name);
  Require(metadata != nullptr, "the file records no type for '", name, "'");
  return state_.symbols.EvaluateTensor(*metadata);
}

std::optional<Number> Scope::RecordedNumber(const Json& argument) const {
  const std::string_view kind = absl::StripPrefix(CaseOf(argument).first, "as_");
  return state_.symbols.Evaluate(
      Field(Field(graph_, absl::StrCat(kind, "_values")), NameOf(argument)));
}

Item Scope::Resolve(const Json& argument) {
  const auto [kind, content] = CaseOf(argument);
  if (kind == "as_none") return {};
  const std::string_view name = NameOf(argument);
  if (name.empty()) return content.is_object() ? Resolve(content) : Item::Of(NumberOf(content));
  if (IsSpare(name))
    Unsupported("Frit gives only the first result of embedding_bag, not '", name, "'");
  const auto found = items_.find(name);
  Require(found != items_.end(), "'", name, "' is used before it is defined");
  found->second.was_resolved = true;
  return found->second.item;
}

Items Scope::ResolveAll(const Json& argument) {
  const Json& content = CaseOf(argument).second;
  if (!content.is_array()) return {Resolve(argument)};
  Items items;
  for (const Json& element : AsArray(content)) {
    items.push_back(element.is_object() ? Resolve(element) : Item::Of(NumberOf(element)));
  }
  return items;
}

Value Scope::ValueOf(const Item& item) const {
  if (item.alias != nullptr) return item.alias->Read();
  Require(item.is_number, "expected a tensor or a number, but found None");
  return item.number.AsValue(module());
}

void Scope::Define(std::string_view name, Item item) { items_[name] = {std::move(item)}; }

void Scope::Name(Value value, std::string_view name) {
  // A subgraph has names of its own, which must not hide the model's once it is inlined.
  const bool is_inlined = &graph_ != &state_.top_graph && &block_ == &module().body();
  if (is_inlined && (OptionalField(Field(state_.top_graph, "tensor_values"), name) != nullptr ||
                     !state_.inlined_names.insert(name).second)) {
    return;
  }
  if (value.name().empty()) value.set_name(std::string(name));
}

// The export has a symbol for each size that depends on data, which first shows in an op's result.
void Scope::BindSizesFromData(std::string_view name, Value value) {
  const Json::array_t& sizes = AsArray(Field(Field(Field(graph_, "tensor_values"), name), "sizes"));
  for (int64_t axis = 0; axis < std::min(std::ssize(sizes), value.rank()); ++axis) {
    const std::string symbol = PlainSymbolOf(sizes[axis]);
    if (!symbol.empty()) state_.symbols.Bind(symbol, value.dim(axis));
  }
}

Layout Scope::Adopt(std::string_view name, Value value) {
  RecordedTensor recorded = Recorded(name);
  if (!recorded.is_known) {
    BindSizesFromData(name, value);
    recorded = Recorded(name);
  }
  // Where the export knows a size from data, the guard that fails shows what to guess next.
  if (recorded.is_known && recorded.type.rank() == value.rank() && !IsUnusedResult(name)) {
    for (int64_t axis = 0; axis < value.rank(); ++axis) {
      if (value.dim(axis).hint() != recorded.type.shape[axis].hint())
        EqualWithoutPinning(value.dim(axis), recorded.type.shape[axis]);
    }
  }
  if (recorded.is_known && recorded.type.hints() == value.symbolic_type().hints()) {
    // Later nodes hold what the export worked out from these sizes, perhaps as literals.
    for (int64_t axis = 0; axis < value.rank() && !IsUnusedResult(name); ++axis) {
      EqualWithoutPinning(value.dim(axis), recorded.type.shape[axis]);
    }
  } else {
    // The shapes of results that nothing reads, such as saved statistics, differ between devices.
    Require(IsUnusedResult(name) || (!recorded.is_known && recorded.type.dtype == value.dtype()),
            "Frit infers ", value.symbolic_type().hints(), " for '", name,
            "', but the file records ", recorded.type.hints(),
            module().has_symbols() ? ". The export may have assumed that a size is not 1" : "");
    recorded.layout = {RowMajorStrides(value.sizes()), 0, recorded.layout.is_complex};
  }
  Name(value, name);
  return std::move(recorded.layout);
}

Alias& Scope::DefineTensor(std::string_view name, Value value) {
  Alias& alias = state_.aliases.emplace_back(value, Adopt(name, value));
  if (!modes_.is_recorded) alias.StartHistory();
  Define(name, {&alias});
  return alias;
}

Alias& Scope::DefineView(std::string_view name, Value value, Alias& parent) {
  Alias& alias = state_.aliases.emplace_back(parent, value, Adopt(name, value));
  Define(name, {&alias});
  return alias;
}

void Scope::DefineRunTimeNumber(const Json& argument, Value value) {
  const std::string_view kind = CaseOf(argument).first;
  value = Cast(Reshape(value, {}), kind == "as_sym_int"     ? DType::kI64
                                   : kind == "as_sym_float" ? DType::kF64
                                                            : DType::kBool);
  Name(value, NameOf(argument));
  Define(NameOf(argument), {&state_.aliases.emplace_back(value, Layout()), true});
}

std::vector<const Json*> OutputsOf(const Json& node) {
  std::vector<const Json*> outputs;
  for (const Json& output : AsArray(Field(node, "outputs"))) {
    const Json& content = CaseOf(output).second;
    if (!content.is_array()) {
      outputs.push_back(&output);
      continue;
    }
    for (const Json& element : AsArray(content)) outputs.push_back(&element);
  }
  return outputs;
}

bool IsUnusedResult(std::string_view name) { return absl::StrContains(name, "_unused_"); }

bool IsSymbolic(const Json& argument) { return CaseOf(argument).first.starts_with("as_sym_"); }

}  // namespace frit::pt2
