#pragma once

#include <string>
#include <tuple>
#include <vector>

#include "frit/frontend/program.h"
#include "frit/python/extension/arrays.h"

// Builds a program op by op, for torch.compile.
namespace frit::python {

// A value, with its dtype and shape. It is valid until the program is compiled.
using Built = std::tuple<Value, std::string, Ints>;
// A parameter's name, the kind of its argument (such as "ints"), and the argument.
using TaggedArgument = std::tuple<std::string, std::string, nb::object>;

frontend::Program NewProgram();
Built AddInput(frontend::Program& program, const std::string& dtype, const Ints& shape);
// Copies the only array in `arrays`.
Built AddConstant(frontend::Program& program, const Arrays& arrays);
std::vector<Built> AddOp(frontend::Program& program, const std::string& name,
                         const std::vector<TaggedArgument>& arguments, const std::string& location,
                         const std::string& default_dtype);
void SetOutputs(frontend::Program& program, const Values& outputs);

bool HasOp(const std::string& name);

}  // namespace frit::python
