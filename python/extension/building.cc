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

Argument ArgumentOf(const std::string& kind, PyObject* payload) {
  if (kind == "value") return FromPython<Value>(payload);
  if (kind == "bool") return FromPython<bool>(payload);
  if (kind == "int") return FromPython<int64_t>(payload);
  if (kind == "float") return FromPython<double>(payload);
  if (kind == "str") return FromPython<std::string>(payload);
  if (kind == "dtype") return DTypeNamed(FromPython<std::string>(payload));
  if (kind == "ints") return FromPython<Ints>(payload);
  if (kind == "floats") return FromPython<Floats>(payload);
  if (kind != "values") return {};
  Values values;
  for (const auto& value : FromPython<std::vector<std::optional<Value>>>(payload)) {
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
                         const std::vector<std::vector<PyObject*>>& arguments,
                         const std::string& location, const std::string& default_dtype) {
  NamedArguments named;
  for (const std::vector<PyObject*>& parts : arguments) {
    named.emplace_back(FromPython<std::string>(parts.at(0)),
                       ArgumentOf(FromPython<std::string>(parts.at(1)), parts.at(2)));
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
