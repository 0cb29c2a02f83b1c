#include "frit/python/extension/regions.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <span>
#include <utility>

#include "absl/strings/ascii.h"
#include "frit/compiler/create_model.h"
#include "frit/frontend/import/guesses.h"
#include "frit/frontend/import/pt2/expression.h"
#include "frit/ir/core/specialize.h"
#include "frit/ir/primitives/primitives.h"
#include "frit/python/extension/gil.h"

namespace frit::python {
namespace {

using pt2::Number;

bool IsLiteral(const std::string& size) { return std::ranges::all_of(size, absl::ascii_isdigit); }

bool IsSymbolName(const std::string& size) {
  return !IsLiteral(size) && std::ranges::all_of(size, absl::ascii_isalnum);
}

// Gives each size that PyTorch traced as an expression the same expression of the module's symbols.
// It trusts only the call: where that differs from the trace, a size gets a symbol of its own.
class TracedSizes {
 public:
  explicit TracedSizes(Module& module) : module_(module) {}

  // The symbols must be shown before the sizes that are written in them.
  Size Show(const std::string& text, int64_t actual) {
    if (IsLiteral(text)) return actual;
    if (const std::optional<Size> known = Find(text, actual)) return *known;
    const Size size = module_.symbols().Add({.name = NameFor(text), .hint = actual});
    sizes_.emplace(text, size);
    return size;
  }

  // Each int has a symbol of its own, so that every call checks it.
  Size ShowInt(const std::string& text, int64_t actual, const std::string& input) {
    const std::optional<Size> known = Find(text, actual);
    const Size size = module_.symbols().Add(
        {.name = NameFor(text), .hint = actual, .least = -kMaxElements, .input = input});
    if (known) pt2::EqualWithoutPinning(size, *known);
    sizes_.emplace(text, size);
    return size;
  }

 private:
  static std::string NameFor(const std::string& text) { return IsSymbolName(text) ? text : "size"; }

  std::optional<Size> Find(const std::string& text, int64_t actual) const {
    const auto lookup = [&](const std::string& name) -> std::optional<Number> {
      const auto found = sizes_.find(name);
      return found == sizes_.end() ? std::nullopt : std::optional<Number>(found->second);
    };
    std::optional<Number> number = lookup(text);
    if (!number) {
      number = Guard([&] { return pt2::EvaluateExpression(text, lookup); }).value_or(std::nullopt);
    }
    return number && number->hint() == Scalar(actual) ? std::optional(number->AsSize())
                                                      : std::nullopt;
  }

  Module& module_;
  std::map<std::string, Size> sizes_;
};

nb::object TupleOf(const Ints& numbers) {
  nb::object tuple = nb::steal(PyTuple_New(std::ssize(numbers)));
  if (!tuple.is_valid()) throw nb::python_error();
  for (int64_t index = 0; index < std::ssize(numbers); ++index) {
    PyTuple_SetItem(tuple.ptr(), index, nb::int_(numbers[index]).release().ptr());
  }
  return tuple;
}

// `stored` is the shape with its axes in the output's `order`.
nb::object NewTensor(const Region& region, const Region::Output& output, const Shape& stored) {
  Require(stored.size() == output.order.size(), "a result has another rank than PyTorch traced");
  Shape shape(stored.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) shape[output.order[axis]] = stored[axis];
  Ints strides = output.traced_strides;
  if (shape != output.traced_shape || strides.size() != shape.size()) {
    strides.resize(shape.size());
    int64_t extent = 1;
    for (size_t place = shape.size(); place-- > 0;) {
      strides[output.allocation_order[place]] = extent;
      extent *= std::max<int64_t>(shape[output.allocation_order[place]], 1);
    }
  }
  return CallPython(region.allocate, TupleOf(shape), TupleOf(strides), output.dtype);
}

// A size is given as the length of an empty tensor, which the host knows without waiting for a GPU.
Value OutputFor(const Recipe::Item& item, Module& module) {
  const auto* number = std::get_if<Number>(&item);
  const bool is_size = number != nullptr && number->hint().dtype() == DType::kI64 &&
                       number->AsSize().least() >= 0 && number->hint().AsInt() <= INT32_MAX;
  return is_size ? Fill(module, {number->AsSize(), 0}, 0, DType::kU8) : AsValue(item, module);
}

nb::object NumberIn(const Tensor& tensor) {
  if (tensor.rank() > 0) return nb::cast(tensor.shape()[0]);
  const Scalar number = tensor.Get(0);
  if (number.dtype() == DType::kBool) return nb::bool_(number.AsInt() != 0);
  return number.is_float() ? nb::cast(number.AsDouble()) : nb::cast(number.AsInt());
}

}  // namespace

// Makes the program for a call. It holds none of Python's objects, so it needs no GIL.
class Region::Source {
 public:
  Source(std::vector<Input> inputs, Recipe recipe, std::vector<Slot> outputs)
      : inputs_(std::move(inputs)), recipe_(std::move(recipe)), outputs_(std::move(outputs)) {}

  frontend::Program Load(const frontend::LoadOptions& call) const {
    frontend::Program program;
    Module& module = program.module();
    const std::vector<Recipe::Items> results = recipe_.Build(module, AddInputs(module, call));
    Values values;
    std::vector<OutputName> names;
    for (const auto& [step, position] : outputs_) {
      names.push_back({absl::StrCat("output_", values.size())});
      values.push_back(OutputFor(results.at(step).at(position), module));
    }
    module.SetOutputs(std::move(values), std::move(names));
    if (ReadsSizes(module)) reads_sizes_ = true;
    return program;
  }

  // If so, a call may need another program even if its inputs have the same shapes.
  bool reads_sizes() const { return reads_sizes_; }

 private:
  Recipe::Items AddInputs(Module& module, const frontend::LoadOptions& call) const {
    Require(call.input_types.size() == inputs_.size(), "a region is compiled only for a call");
    const GuardCause cause(GuardCause::kOp, "the traced sizes");
    TracedSizes traced(module);
    Recipe::Items items(inputs_.size());
    std::vector<Sizes> shapes;
    for (const Input& input : inputs_) shapes.emplace_back(call.input_types.at(input.name).shape);
    for (const bool plain : {true, false}) {
      for (size_t index = 0; index < inputs_.size(); ++index) {
        const Input& input = inputs_[index];
        const TensorType& given = call.input_types.at(input.name);
        if (!call.symbolic || input.is_number || std::ssize(input.sizes) != given.rank()) continue;
        for (size_t axis = 0; axis < input.sizes.size(); ++axis) {
          if (IsSymbolName(input.sizes[axis]) != plain) continue;
          shapes[index][axis] = traced.Show(input.sizes[axis], given.shape[axis]);
        }
      }
      for (size_t index = 0; index < inputs_.size(); ++index) {
        const Input& input = inputs_[index];
        if (!input.is_number || (!input.sizes.empty() && IsSymbolName(input.sizes[0])) != plain) {
          continue;
        }
        items[index] = AddNumber(module, input, call, traced);
      }
    }
    for (size_t index = 0; index < inputs_.size(); ++index) {
      const Input& input = inputs_[index];
      if (input.is_number) continue;
      const SymbolicType type(call.input_types.at(input.name).dtype, shapes[index]);
      items[index] = module.body().AddInput(type, input.name);
    }
    return items;
  }

  static Number AddNumber(Module& module, const Input& input, const frontend::LoadOptions& call,
                          TracedSizes& traced) {
    const Tensor& given = call.input_values.at(input.name);
    const Scalar value = given.Get(0);
    const bool is_size = given.dtype() == DType::kI64 && value.AsInt() >= -kMaxElements &&
                         value.AsInt() <= kMaxElements;
    if (!call.symbolic || !is_size || input.sizes.empty()) {
      call.on_value_needed(input.name);
      return value;
    }
    module.body().AddInput(given.type(), input.name);
    return traced.ShowInt(input.sizes[0], value.AsInt(), input.name);
  }

  std::vector<Input> inputs_;
  Recipe recipe_;
  std::vector<Slot> outputs_;
  mutable std::atomic<bool> reads_sizes_ = false;
};

std::tuple<Region, Runner> NewRegion(const nb::list& inputs, const std::vector<TaggedStep>& steps,
                                     const nb::list& outputs, const std::string& default_dtype,
                                     nb::handle place, nb::handle options) {
  Region region{.allocate = place.attr("allocate"),
                .gpu = Attribute<int>(place, "gpu"),
                .allocate_bytes = place.attr("allocate_bytes"),
                .has_one_program = true};
  Strings names;
  for (const nb::handle each : inputs) {
    const Region::Input& input = region.inputs.emplace_back(
        Attribute<std::string>(each, "name"), Attribute<size_t>(each, "position"),
        Attribute<bool>(each, "is_number"), Attribute<Strings>(each, "sizes"),
        Attribute<Ints>(each, "order"));
    names.push_back(input.name);
    region.has_one_program &= !input.is_number && std::ranges::all_of(input.sizes, IsLiteral);
  }
  std::vector<Slot> slots;
  for (const nb::handle each : outputs) {
    const auto [step, position] = Attribute<std::tuple<size_t, size_t>>(each, "slot");
    slots.emplace_back(step, position);
    region.outputs.emplace_back(each.attr("dtype"), Attribute<Ints>(each, "order"),
                                Attribute<Ints>(each, "allocation_order"),
                                Attribute<Ints>(each, "traced_shape"),
                                Attribute<Ints>(each, "traced_strides"));
  }
  region.source = std::make_shared<const Region::Source>(
      region.inputs, Recipe(steps, default_dtype), std::move(slots));
  const auto load = [source = std::weak_ptr(region.source)](const frontend::LoadOptions& call) {
    return Guard([&] {
      const std::shared_ptr<const Region::Source> kept = source.lock();
      Require(kept != nullptr, "a region without symbolic sizes is compiled only once");
      return frontend::GuessingSizesFromData([&] { return kept->Load(call); });
    });
  };
  Runner runner = RunnerOf({{.load = load,
                             .input_names = std::move(names),
                             .has_symbolic_inputs = !region.has_one_program}},
                           options);
  return {std::move(region), std::move(runner)};
}

nb::list CallRegion(Region& region, Runner& runner, const nb::tuple& arguments,
                    const nb::int_& random_counter, uintptr_t stream) {
  Arrays inputs{.gpu = region.gpu};
  inputs.tensors.reserve(region.inputs.size());
  inputs.owners.reserve(region.inputs.size());
  for (const Region::Input& input : region.inputs) {
    const nb::object argument = arguments[input.position];
    if (input.is_number) {
      const Scalar number = ScalarOf(argument, input.name);
      inputs.tensors.push_back(Tensor::Full({number.dtype(), {}}, number));
    } else {
      AddInput(argument, input.order, input.name, inputs);
    }
  }
  nb::list results;
  Destination destination;
  Arrays& written = destination.outputs;
  Arrays workspace;
  const auto allocate = [&](const runtime::Executable& executable) -> const Destination& {
    // From PyTorch's allocator, so that all regions and PyTorch itself share the memory.
    if (const int64_t bytes = executable.workspace_bytes();
        region.gpu != Arrays::kHost && bytes > 0) {
      AddOutput(CallPython(region.allocate_bytes, nb::int_(bytes)), {DType::kU8, {bytes}},
                workspace);
      destination.workspace = workspace.on_gpu.at(0).second;
    }
    const std::vector<runtime::Port>& ports = executable.outputs();
    written.tensors.reserve(ports.size());
    for (const runtime::Port& port : ports) {
      const Region::Output& output = region.outputs[written.tensors.size()];
      if (output.dtype.is_none()) {
        written.tensors.emplace_back(port.type);
        results.append(nb::none());
        continue;
      }
      const nb::object tensor = NewTensor(region, output, port.type.shape);
      AddOutput(tensor, port.type, written);
      results.append(tensor);
    }
    return destination;
  };
  RunInto(runner, "", inputs, allocate, random_counter, stream);
  for (size_t index = 0; index < region.outputs.size(); ++index) {
    if (region.outputs[index].dtype.is_none()) results[index] = NumberIn(written.tensors[index]);
  }
  // This frees its copies of frozen weights, if the compiled program has packed them.
  if (region.has_one_program && region.source && !region.source->reads_sizes())
    region.source.reset();
  return results;
}

}  // namespace frit::python
