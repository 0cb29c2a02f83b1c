#include "frit/compiler/variants/call_pattern.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/str_join.h"
#include "frit/compiler/variants/stand_in.h"
#include "frit/ir/core/specialize.h"
#include "frit/ir/error.h"
#include "frit/ir/sizes/internals.h"

namespace frit::compiler {
namespace {

std::string Describe(const Tensor& value) {
  constexpr int64_t kMostShown = 8;
  if (!value) return "absent";
  if (value.num_elements() > kMostShown) return absl::StrCat("the same ", value.type());
  const std::string elements = IsFloat(value.dtype()) ? absl::StrJoin(value.ToDoubles(), ", ")
                                                      : absl::StrJoin(value.ToInts(), ", ");
  return value.rank() == 0 ? elements : absl::StrCat("[", elements, "]");
}

}  // namespace

bool AreSame(const Tensor& a, const Tensor& b) { return a && b ? a == b : !a && !b; }

DataSizes DataSizesAmong(const Symbols& symbols, const Ints& values) {
  const std::vector<Symbol> list = symbols.list();
  DataSizes sizes;
  for (size_t index = 0; index < list.size(); ++index) {
    if (list[index].is_from_data) sizes[list[index].name] = values[index];
  }
  return sizes;
}

std::string MustBeOnHost(std::string_view input) {
  return absl::StrCat("the value of input '", input,
                      "' decides a shape, so it must be in host memory");
}

CallPattern::CallPattern(const Module& module, NamedTensors values)
    : inputs_(std::make_unique<Module>(module.symbols().shared_from_this())),
      signature_{.symbols = module.symbols().shared_from_this()},
      values_(std::move(values)) {
  const GuardCause cause(GuardCause::kTypeInference, "");
  for (Value input : module.body().inputs()) {
    inputs_->body().AddInput(input.symbolic_type(), input.name());
    signature_.inputs.push_back({input.name(), input.symbolic_type()});
  }
  for (Value result : module.body().results()) {
    const auto& [name, key] = module.output_names()[signature_.outputs.size()];
    signature_.outputs.push_back({name, result.symbolic_type(), key});
  }
  for (const auto& [name, value] : values_) {
    if (value || Takes(name)) signature_.value_inputs.push_back(name);
  }
}

bool CallPattern::Takes(const std::string& input) const {
  return std::ranges::count(signature_.inputs, input, &ModelSignature::Port::name) > 0;
}

bool CallPattern::ReadsValueOf(const std::string& input) const {
  return std::ranges::count(signature_.value_inputs, input) > 0 ||
         std::ranges::count(signature_.symbols->list(), input, &Symbol::input) > 0;
}

bool CallPattern::Equates(size_t first, size_t second) const {
  Symbols& symbols = inputs_->symbols();
  const std::vector<Symbol> list = symbols.list();
  const Size size = symbols.Find(list[first].name).value();
  return !size.is_static() && Same(size, symbols.Find(list[second].name).value());
}

CallPattern::Match CallPattern::Against(const Call& call) const {
  for (const auto& [name, value] : call.values) {
    if (!value && Takes(name)) return {.refusal = absl::StrCat("input '", name, "' is missing")};
    if (IsStandIn(value) && ReadsValueOf(name))
      return {.refusal = MustBeOnHost(name), .is_final = true};
  }
  const DataHints hints(call.data_sizes);
  absl::StatusOr<Ints> symbol_values =
      Guard([&] { return SymbolValuesFor(*inputs_, call.types, call.values); });
  if (!symbol_values.ok()) {
    return {.refusal = std::string(symbol_values.status().message()),
            .is_final = IsOutOfRange(call)};
  }
  if (std::optional<std::string> reason = signature_.symbols->GuardBrokenBy(*symbol_values)) {
    return {.refusal = *std::move(reason)};
  }
  for (const auto& [name, value] : values_) {
    const auto found = call.values.find(name);
    if (AreSame(found == call.values.end() ? Tensor() : found->second, value)) continue;
    return {.refusal = absl::StrCat("input '", name, "' must be ", Describe(value),
                                    ", as it was when the model was compiled")};
  }
  return {*std::move(symbol_values)};
}

bool CallPattern::IsOutOfRange(const Call& call) const {
  Sizes sizes;
  Ints actual;
  for (const auto& [name, declared, key] : signature_.inputs) {
    const auto found = call.types.find(name);
    if (found == call.types.end() || found->second.rank() != declared.rank()) continue;
    sizes.insert(sizes.end(), declared.shape.begin(), declared.shape.end());
    actual.insert(actual.end(), found->second.shape.begin(), found->second.shape.end());
  }
  Symbols& symbols = inputs_->symbols();
  return symbols.RangeBrokenBy(SymbolsInternals::Solve(symbols, sizes, actual, {})).has_value();
}

Call CallPattern::CallAt(const Ints& symbol_values) const {
  const SizeValues value_of(symbol_values);
  Call call{.data_sizes = DataSizesAmong(*signature_.symbols, symbol_values)};
  for (const auto& [name, value] : values_) {
    if (value) call.types[name] = value.type();
    if (value || !Takes(name)) call.values[name] = value;
  }
  for (const auto& [name, type, key] : signature_.inputs) call.types[name] = value_of(type);
  const std::vector<Symbol> symbols = signature_.symbols->list();
  for (size_t index = 0; index < symbols.size(); ++index) {
    const auto type = call.types.find(symbols[index].input);
    if (type == call.types.end()) continue;
    call.values[type->first] = Tensor::Full(type->second, symbol_values[index]);
  }
  return call;
}

}  // namespace frit::compiler
