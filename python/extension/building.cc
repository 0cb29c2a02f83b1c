#include "frit/python/extension/building.h"

#include "frit/frontend/import/default_dtype.h"
#include "frit/ir/primitives/primitives.h"

namespace frit::python {
namespace {

Built Described(Value value) {
  return {value, std::string(DTypeName(value.dtype())), value.shape()};
}

DType DTypeNamed(const std::string& name) {
  const std::optional<DType> dtype = ParseDType(name);
  if (!dtype) Unsupported("the dtype ", name, " is not supported");
  return *dtype;
}

Argument ArgumentOf(const std::string& name, const std::string& kind, nb::handle payload) {
  if (kind == "value") return Cast<Value>(payload, name);
  if (kind == "bool") return Cast<bool>(payload, name);
  if (kind == "int") return Cast<int64_t>(payload, name);
  if (kind == "float") return Cast<double>(payload, name);
  if (kind == "str") return Cast<std::string>(payload, name);
  if (kind == "dtype") return DTypeNamed(Cast<std::string>(payload, name));
  if (kind == "ints") return Cast<Ints>(payload, name);
  if (kind == "floats") return Cast<Floats>(payload, name);
  if (kind != "values") return {};
  Values values;
  for (const auto& value : Cast<std::vector<std::optional<Value>>>(payload, name)) {
    values.push_back(value.value_or(Value()));
  }
  return values;
}

}  // namespace

frontend::Program NewProgram() { return {}; }

Built AddInput(frontend::Program& program, const std::string& dtype, const Ints& shape) {
  Block& body = program.module().body();
  return Described(
      body.AddInput({DTypeNamed(dtype), shape}, absl::StrCat("input_", body.inputs().size())));
}

Built AddConstant(frontend::Program& program, const Arrays& arrays) {
  return Described(Constant(program.module(), arrays.tensors.at(0).Clone()));
}

std::vector<Built> AddOp(frontend::Program& program, const std::string& name,
                         const std::vector<TaggedArgument>& arguments, const std::string& location,
                         const std::string& default_dtype) {
  NamedArguments named;
  for (const auto& [parameter, kind, payload] : arguments) {
    named.emplace_back(parameter, ArgumentOf(parameter, kind, payload));
  }
  const InsertionScope scope(program.module().body(), Location(location));
  std::vector<Built> results;
  const Op& op = aten::CreateWithDefaultDType(program.module(), name, std::move(named),
                                              DTypeNamed(default_dtype));
  for (Value result : op.results()) results.push_back(Described(result));
  return results;
}

void SetOutputs(frontend::Program& program, const Values& outputs) {
  std::vector<OutputName> names(outputs.size());
  for (size_t index = 0; index < names.size(); ++index)
    names[index].name = absl::StrCat("output_", index);
  program.module().SetOutputs(outputs, std::move(names));
}

bool HasOp(const std::string& name) {
  const OpDef* def = FindOp(name);
  return def != nullptr && def->is_implemented();
}

}  // namespace frit::python
