#include "frit/python/extension/building.h"

#include <algorithm>
#include <optional>

#include "absl/strings/match.h"
#include "frit/frontend/host_ops/host_ops.h"
#include "frit/frontend/import/complex/call.h"
#include "frit/frontend/import/guesses.h"
#include "frit/frontend/import/pt2/aten_call.h"
#include "frit/ir/core/specialize.h"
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

void RefuseWhatNeedsTheHost(const Module& module) {
  if (ReadsSizes(module)) Unsupported("its result's shape depends on data");
  for (const Op* op : module.body().AllOps()) {
    if (op->def().is_composite()) {
      RefuseWhatNeedsTheHost(*Expand(*op));
    } else if (frontend::FindHostOp(*op) != nullptr) {
      Unsupported(op->def().name(), " runs only on the CPU");
    }
  }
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
    if (step.name == "aten.sym_numel.default") return {NumElements(ShapeOfFirst(step))};
    if (step.name == "aten.sym_size.int") {
      const Sizes shape = ShapeOfFirst(step);
      return {shape[NormalizeAxis(NumberAt(step.parameters.at(1).sources.at(0)).Pin().AsInt(),
                                  std::ssize(shape))]};
    }
    if (absl::StartsWith(step.name, "python.")) {
      return {Number::Apply(step.name, NumbersOf(step.parameters.at(0)))};
    }
    const auto is_complex = [&](const Parameter& each) {
      return std::ranges::count(ComplexParts(each), true) > 0;
    };
    if (complex_ops::IsAlwaysComplex(step.name) || std::ranges::any_of(step.parameters, is_complex))
      return ComplexResultsOf(step);
    pt2::AtenCall call(step.name);
    for (const Parameter& parameter : step.parameters)
      std::visit([&](const auto& argument) { call.Add(parameter.name, argument); },
                 ArgumentOf(parameter));
    const Values& results = std::move(call).Create(module_, default_dtype_).results();
    return {results.begin(), results.end()};
  }

  Items ComplexResultsOf(const Step& step) {
    complex_ops::Call call{module_, CanonicalOpName(step.name), {}, default_dtype_};
    for (const Parameter& parameter : step.parameters) {
      const std::variant<Argument, Number> given = ArgumentOf(parameter);
      const auto* number = std::get_if<Number>(&given);
      call.inputs.push_back({parameter.name,
                             number ? number->AsArgument() : std::get<Argument>(given),
                             ComplexParts(parameter)});
    }
    Items items;
    for (const complex_ops::Result& result : call.Build()) {
      items.emplace_back(result.value);
      if (result.is_complex) items.back().emplace<Pairs>(result.value);
    }
    return items;
  }

  // As `complex_ops::Input::is_complex`.
  std::vector<bool> ComplexParts(const Parameter& parameter) const {
    std::vector<bool> flags;
    for (const Source& source : parameter.sources)
      flags.push_back(parameter.is_complex || IsComplex(source));
    return flags;
  }

  bool IsComplex(const Source& source) const {
    return std::holds_alternative<Slot>(source) && std::holds_alternative<Pairs>(ItemAt(source));
  }

  std::variant<Argument, Number> ArgumentOf(const Parameter& parameter) const {
    if (parameter.kind == Parameter::kTensors) {
      Values values;
      for (const Source& source : parameter.sources) values.push_back(TensorAt(source));
      return Argument(std::move(values));
    }
    if (parameter.kind == Parameter::kNumbers) return ListOf(NumbersOf(parameter));
    const Source& source = parameter.sources[0];
    if (const auto* literal = std::get_if<Argument>(&source)) return *literal;
    if (const auto* number = std::get_if<Number>(&ItemAt(source))) return *number;
    return Argument(TensorAt(source));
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
    Require(!std::holds_alternative<Number>(ItemAt(source)), "expected a tensor, not a number");
    return AsValue(ItemAt(source), module_);
  }

  Sizes ShapeOfFirst(const Step& step) const {
    const Source& source = step.parameters.at(0).sources.at(0);
    const Sizes shape = TensorAt(source).sizes();
    return Sizes(shape.begin(), shape.end() - (IsComplex(source) ? 1 : 0));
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
  } else if (kind == "complex") {
    parameter = {name, Parameter::kOne, {Argument(Cast<Floats>(payload, name))}, true};
  } else if (kind.ends_with("dtype")) {
    parameter.is_complex = kind != "dtype";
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

namespace {

std::vector<NamedType> TypesOfLastStep(const std::vector<NamedType>& inputs, const Recipe& recipe,
                                       bool is_on_gpu) {
  Module module;
  Recipe::Items items;
  for (const auto& [dtype, shape] : inputs) {
    items.emplace_back(module.body().AddInput(TensorType{DTypeNamed(dtype), shape}));
  }
  const std::vector<Recipe::Items> results = recipe.Build(module, items);
  if (is_on_gpu) RefuseWhatNeedsTheHost(module);
  std::vector<NamedType> types;
  for (const Recipe::Item& item : results.at(results.size() - 1)) {
    const Value value = AsValue(item, module);
    Ints shape;
    for (const Size& size : value.sizes()) shape.push_back(size.is_static() ? size.hint() : -1);
    types.emplace_back(DTypeName(value.dtype()), shape);
  }
  return types;
}

}  // namespace

std::vector<NamedType> InferResults(const std::vector<NamedType>& inputs,
                                    const std::vector<TaggedStep>& steps,
                                    const std::string& default_dtype, bool is_on_gpu) {
  const Recipe recipe(steps, default_dtype);
  return frontend::GuessingSizesFromData(
      [&] { return TypesOfLastStep(inputs, recipe, is_on_gpu); });
}

Value AsValue(const Recipe::Item& item, Module& module) {
  if (const auto* pairs = std::get_if<Recipe::Pairs>(&item)) return pairs->value;
  const auto* number = std::get_if<Number>(&item);
  return number != nullptr ? number->AsValue(module) : std::get<Value>(item);
}

bool HasOp(const std::string& name) {
  const OpDef* def = FindOp(name);
  return (def != nullptr && def->is_implemented()) || complex_ops::IsAlwaysComplex(name);
}

}  // namespace frit::python
