#include "frit/ir/core/specialize.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_join.h"
#include "frit/ir/error.h"
#include "frit/ir/sizes/data_hints.h"
#include "frit/ir/sizes/internals.h"

namespace frit {
namespace {

struct KnownInput {
  const TensorType* type = nullptr;
  const Tensor* value = nullptr;
};

[[noreturn]] void FailToMatch(Value input, const TensorType& type, std::string_view detail = "") {
  const auto written = [](std::string* out, const Size& size) { *out += size.AsWritten(); };
  Fail("input '", input.name(), "' must be ", input.dtype(), "[",
       absl::StrJoin(input.sizes(), ",", written), "], not ", type, detail);
}

Ints Match(const Module& module, const std::vector<KnownInput>& known) {
  const Values& inputs = module.body().inputs();
  Sizes sizes;
  Ints actual;
  for (Value input : inputs) {
    const TensorType* type = known[input.index()].type;
    if (type == nullptr) continue;
    if (type->dtype != input.dtype() || type->rank() != input.rank()) FailToMatch(input, *type);
    sizes.insert(sizes.end(), input.sizes().begin(), input.sizes().end());
    actual.insert(actual.end(), type->shape.begin(), type->shape.end());
  }
  Ints values;
  if (module.has_symbols()) {
    std::vector<std::optional<int64_t>> given;
    for (const Symbol& symbol : module.symbols().list()) {
      std::optional<int64_t>& value = given.emplace_back();
      if (symbol.is_from_data) value = DataHints::Find(symbol.name);
      const auto input = std::ranges::find(inputs, symbol.input, &Value::name);
      if (symbol.input.empty() || input == inputs.end()) continue;
      const Tensor* tensor = known[input->index()].value;
      if (tensor != nullptr && tensor->num_elements() == 1) value = tensor->Get(0).AsInt();
    }
    values = SymbolsInternals::Solve(module.symbols(), sizes, actual, std::move(given));
    if (const auto reason = module.symbols().RangeBrokenBy(values)) Fail(*reason);
  }
  const SizeValues value_of(values);
  for (Value input : inputs) {
    const TensorType* type = known[input.index()].type;
    for (int64_t axis = 0; type != nullptr && axis < input.rank(); ++axis) {
      const Size size = input.dim(axis);
      if (value_of(size) == type->shape[axis]) continue;
      if (size.symbols() == nullptr) FailToMatch(input, *type);
      FailToMatch(input, *type, absl::StrCat(", since ", size.AsWritten(), " is ", value_of(size)));
    }
  }
  return values;
}

const Op* FirstRead(const Module& module) {
  if (!module.has_symbols()) return nullptr;
  for (const Op* op = &module.body().first_op(); op != nullptr; op = op->next()) {
    if (op->Is(kReadSize)) return op;
  }
  return nullptr;
}

// Makes a module's ops again over new symbols, and lets type inference choose the guards.
class Reinference {
 public:
  Reinference(const Module& from, const Ints& values) : from_(from), value_of_(values) {
    for (Symbol symbol : from.symbols().list()) {
      symbol.hint = values[symbols_.size()];
      symbols_.push_back(to_->symbols().Add(std::move(symbol)));
    }
  }

  std::unique_ptr<Module> Run() && {
    Fill(from_.body(), to_->body());
    to_->SetOutputs(to_->body().results(), from_.output_names());
    to_->op_versions() = from_.op_versions();
    if (const Op* first = from_.body().FirstBackwardOp()) {
      const std::vector<Op*> ops = from_.body().ops();
      to_->body().SetFirstBackwardOp(
          *to_->body().ops()[std::ranges::find(ops, first) - ops.begin()]);
    }
    return std::move(to_);
  }

 private:
  Size Translated(const Size& size) const {
    return SymbolsInternals::Substitute(from_.symbols(), size, symbols_);
  }

  // The author may have computed an argument from this type, with the old guards put in.
  void CheckUnchanged(Value old_value, Value new_value) const {
    Require(old_value.rank() == new_value.rank(), "a rank has changed");
    for (int64_t axis = 0; axis < old_value.rank(); ++axis) {
      const Size simplified = (old_value.dim(axis) + 1) - 1;
      Require(value_of_(simplified) == new_value.dim(axis).hint() &&
                  Translated(simplified) == new_value.dim(axis),
              "a size has changed");
    }
  }

  void Fill(const Block& from, Block& to) {
    for (Value input : from.inputs()) {
      SymbolicType type = input.symbolic_type();
      for (Size& size : type.shape) size = Translated(size);
      CheckUnchanged(input, copies_[input] = to.AddInput(std::move(type), input.name()));
    }
    for (const Op* op : from.ops()) {
      Require(op->def().is_implemented(), "an op's types cannot be inferred");
      std::vector<Block*> blocks;
      for (const Block* block : op->blocks()) Fill(*block, *blocks.emplace_back(&to_->NewBlock()));
      Arguments arguments;
      for (const Argument& argument : op->arguments()) arguments.push_back(Copy(argument));
      const InsertionScope scope(to, op->location());
      Op& copy = to_->Create(op->def(), std::move(arguments), std::move(blocks));
      Require(copy.results().size() == op->results().size(), "a number of results has changed");
      copy.set_api(op->api());
      copy.set_group(op->group());
      for (Value result : op->results()) {
        CheckUnchanged(result, copies_[result] = copy.result(result.index()));
        copies_[result].set_name(result.name());
      }
    }
    to.SetResults(Copy(from.results()).values());
  }

  Argument Copy(const Argument& argument) {
    if (argument.Is<Value>()) return copies_.at(argument.value());
    if (!argument.Is<Values>()) {
      return argument.WithSizes([&](const Size& size) { return Translated(size); });
    }
    Values values = argument.values();
    for (Value& value : values) value = value ? copies_.at(value) : value;
    return values;
  }

  const Module& from_;
  SizeValues value_of_;
  std::unique_ptr<Module> to_ = std::make_unique<Module>();
  Sizes symbols_;
  absl::flat_hash_map<Value, Value> copies_;
};

}  // namespace

Ints SymbolValuesFor(const Module& module, std::span<const Tensor> inputs) {
  const Values& wanted = module.body().inputs();
  Require(inputs.size() == wanted.size(), "expected ", wanted.size(), " inputs, not ",
          inputs.size());
  std::vector<KnownInput> known;
  for (const Tensor& input : inputs) {
    Require(static_cast<bool>(input), "input '", wanted[known.size()].name(), "' is null");
    known.push_back({&input.type(), &input});
  }
  return Match(module, known);
}

Ints SymbolValuesFor(const Module& module, const std::map<std::string, TensorType>& types,
                     const NamedTensors& values) {
  std::vector<KnownInput> known;
  for (Value input : module.body().inputs()) {
    KnownInput& entry = known.emplace_back();
    if (const auto value = values.find(input.name()); value != values.end() && value->second) {
      entry = {&value->second.type(), &value->second};
    }
    if (const auto type = types.find(input.name()); type != types.end()) entry.type = &type->second;
  }
  return Match(module, known);
}

bool ReadsSizes(const Module& module) { return FirstRead(module) != nullptr; }

void RefuseSizesFromData(const Module& module, std::string_view consequence) {
  if (const Op* read = FirstRead(module)) {
    const std::string_view place = read->location().text();
    Unsupported("a shape depends on data", place.empty() ? "" : " at ", place, ", so ",
                consequence);
  }
}

std::unique_ptr<Module> Specialize(const Module& module, const Ints& values) {
  if (!module.has_symbols()) return module.Clone();
  RefuseSizesFromData(module, "it has no one shape: use CreateModel");
  if (const auto reason = module.symbols().RangeBrokenBy(values)) Fail(*reason);
  if (const auto reason = module.symbols().GuardBrokenBy(values)) Fail(*reason);
  const SizeValues value_of(values);
  return module.Clone(nullptr, [&](const Size& size) { return value_of(size); });
}

std::unique_ptr<Module> WithHints(const Module& module, const Ints& values) {
  if (!module.has_symbols()) return module.Clone();
  const Symbols& symbols = module.symbols();
  if (const auto reason = symbols.RangeBrokenBy(values)) Fail(*reason);
  const std::optional<std::string> reason = symbols.GuardBrokenBy(values);
  if (!reason) {
    const std::shared_ptr<Symbols> copy = SymbolsInternals::Clone(symbols, values);
    return module.Clone(
        copy, [&](const Size& size) { return SymbolsInternals::Counterpart(*copy, size); });
  }
  if (SymbolsInternals::WereExamined(symbols)) Fail(*reason);
  const GuardCause cause(GuardCause::kTypeInference, "");
  auto inferred = Guard([&] { return Reinference(module, values).Run(); });
  if (!inferred.ok() && !absl::IsCancelled(inferred.status())) Fail(*reason);
  return OrThrow(std::move(inferred));
}

}  // namespace frit
