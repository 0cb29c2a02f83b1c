#include "frit/python/extension/building.h"

#include <algorithm>
#include <optional>

#include "absl/strings/match.h"
#include "frit/frontend/import/pt2/aten_call.h"
#include "frit/ir/primitives/primitives.h"

namespace frit::python {
namespace {

using pt2::Number;

DType DTypeNamed(const std::string& name) {
  const std::optional<DType> dtype = ParseDType(name);
  if (!dtype) Unsupported("the dtype ", name, " is not supported");
  return *dtype;
}

// A tuple is a slot.
std::variant<Slot, Argument> SourceOf(nb::handle payload, const std::string& name) {
  if (nb::isinstance<nb::tuple>(payload)) {
    return Slot(Cast<size_t>(payload[0], name), Cast<size_t>(payload[1], name));
  }
  if (payload.is_none()) return Argument();
  if (nb::isinstance<nb::str>(payload)) return Argument(Cast<std::string>(payload, name));
  return Argument(ScalarOf(payload, name));
}

}  // namespace

Scalar ScalarOf(nb::handle number, std::string_view name) {
  if (PyBool_Check(number.ptr())) return number.is(Py_True);
  if (PyFloat_Check(number.ptr())) return Cast<double>(number, name);
  return Cast<int64_t>(number, name);
}

class Recipe::Builder {
 public:
  Builder(Module& module, DType default_dtype) : module_(module), default_dtype_(default_dtype) {}

  std::vector<Items> Run(const Items& inputs, const std::vector<Step>& steps) && {
    for (const Item& input : inputs) results_.push_back({input});
    for (const Step& step : steps) {
      const InsertionScope scope(module_.body(), step.location);
      const GuardCause cause(GuardCause::kOp, step.name, step.location.text());
      results_.push_back(ResultsOf(step));
    }
    return std::move(results_);
  }

 private:
  Items ResultsOf(const Step& step) {
    if (step.name == "aten.sym_numel.default") return {TensorAt(step, 0).numel()};
    if (step.name == "aten.sym_size.int") {
      return {TensorAt(step, 0).dim(NumberAt(step.parameters.at(1).sources.at(0)).Pin().AsInt())};
    }
    if (absl::StartsWith(step.name, "python.")) {
      return {Number::Apply(step.name, NumbersOf(step.parameters.at(0)))};
    }
    pt2::AtenCall call(step.name);
    for (const Parameter& parameter : step.parameters) AddArgument(parameter, call);
    const Values& results = std::move(call).Create(module_, default_dtype_).results();
    return {results.begin(), results.end()};
  }

  void AddArgument(const Parameter& parameter, pt2::AtenCall& call) const {
    if (parameter.kind == Parameter::kTensors) {
      Values values;
      for (const Source& source : parameter.sources) values.push_back(TensorAt(source));
      return call.Add(parameter.name, std::move(values));
    }
    if (parameter.kind == Parameter::kNumbers) {
      return call.Add(parameter.name, ListOf(NumbersOf(parameter)));
    }
    const Source& source = parameter.sources[0];
    if (const auto* literal = std::get_if<Argument>(&source)) {
      return call.Add(parameter.name, *literal);
    }
    std::visit([&](const auto& item) { call.Add(parameter.name, item); }, ItemAt(source));
  }

  static Argument ListOf(const pt2::Numbers& numbers) {
    if (std::ranges::any_of(numbers, [](const Number& x) { return x.hint().is_float(); })) {
      Floats floats;
      for (const Number& number : numbers) floats.push_back(number.Pin().AsDouble());
      return floats;
    }
    Sizes sizes;
    for (const Number& number : numbers) sizes.push_back(number.AsSize());
    return sizes;
  }

  const Item& ItemAt(const Source& source) const {
    const auto [step, position] = std::get<Slot>(source);
    const Items& items = results_.at(step);
    if (position >= items.size()) Unsupported("its result ", position, " is not supported");
    return items[position];
  }

  // Null for None.
  Value TensorAt(const Source& source) const {
    if (const auto* literal = std::get_if<Argument>(&source)) return literal->value();
    const auto* value = std::get_if<Value>(&ItemAt(source));
    Require(value != nullptr, "expected a tensor, not a number");
    return *value;
  }

  Value TensorAt(const Step& step, size_t position) const {
    return TensorAt(step.parameters.at(position).sources.at(0));
  }

  Number NumberAt(const Source& source) const {
    if (const auto* literal = std::get_if<Argument>(&source)) return literal->scalar();
    const auto* number = std::get_if<Number>(&ItemAt(source));
    Require(number != nullptr, "expected a number, not a tensor");
    return *number;
  }

  pt2::Numbers NumbersOf(const Parameter& parameter) const {
    pt2::Numbers numbers;
    for (const Source& source : parameter.sources) numbers.push_back(NumberAt(source));
    return numbers;
  }

  Module& module_;
  DType default_dtype_;
  std::vector<Items> results_;
};

Recipe::Recipe(const std::vector<TaggedStep>& steps, const std::string& default_dtype)
    : default_dtype_(DTypeNamed(default_dtype)) {
  for (const auto& [name, arguments, location] : steps) {
    Step& step = steps_.emplace_back(Step{name, {}, Location(location)});
    for (const TaggedArgument& argument : arguments)
      step.parameters.push_back(ParameterOf(argument));
  }
}

Recipe::Parameter Recipe::ParameterOf(const TaggedArgument& argument) {
  const auto& [name, kind, payload] = argument;
  Parameter parameter{name};
  if (kind == "one") {
    parameter.sources = {SourceOf(payload, name)};
  } else if (kind == "dtype") {
    parameter.sources = {Argument(DTypeNamed(Cast<std::string>(payload, name)))};
  } else if (kind == "data") {
    parameter.sources = {Argument(nb::cast<const Arrays&>(payload).OnHost(0).Clone())};
  } else {
    parameter.kind = kind == "tensors" ? Parameter::kTensors : Parameter::kNumbers;
    for (const nb::handle item : payload) parameter.sources.push_back(SourceOf(item, name));
  }
  return parameter;
}

std::vector<Recipe::Items> Recipe::Build(Module& module, const Items& inputs) const {
  return Builder(module, default_dtype_).Run(inputs, steps_);
}

std::vector<NamedType> InferResults(const std::vector<NamedType>& inputs,
                                    const std::vector<TaggedStep>& steps,
                                    const std::string& default_dtype) {
  Module module;
  Recipe::Items items;
  for (const auto& [dtype, shape] : inputs) {
    items.emplace_back(module.body().AddInput(TensorType{DTypeNamed(dtype), shape}));
  }
  const std::vector<Recipe::Items> results = Recipe(steps, default_dtype).Build(module, items);
  std::vector<NamedType> types;
  for (const Recipe::Item& item : results.at(results.size() - 1)) {
    const Value value = AsValue(item, module);
    types.emplace_back(DTypeName(value.dtype()), value.shape());
  }
  return types;
}

Value AsValue(const Recipe::Item& item, Module& module) {
  const auto* number = std::get_if<Number>(&item);
  return number != nullptr ? number->AsValue(module) : std::get<Value>(item);
}

bool HasOp(const std::string& name) {
  const OpDef* def = FindOp(name);
  return def != nullptr && def->is_implemented();
}

}  // namespace frit::python
