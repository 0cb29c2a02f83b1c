#pragma once

#include "frit/frontend/program.h"
#include "frit/python/extension/arrays.h"

// Builds a program op by op, for torch.compile.
namespace frit::python {

// A value, with its dtype and shape. It is valid until the program is compiled.
using Built = std::tuple<Value, std::string, Ints>;

frontend::Program NewProgram();
Built AddInput(frontend::Program& program, const std::string& dtype, const Ints& shape);
// A copy of the one array.
Built AddConstant(frontend::Program& program, const Arrays& arrays);
// Each argument is a name, a kind and a payload.
std::vector<Built> AddOp(frontend::Program& program, const std::string& name,
                         const std::vector<std::vector<PyObject*>>& arguments,
                         const std::string& location, const std::string& default_dtype);
void SetOutputs(frontend::Program& program, const Values& outputs);

bool HasOp(const std::string& name);

}  // namespace frit::python
