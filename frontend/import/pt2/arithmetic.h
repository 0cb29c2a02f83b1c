#pragma once

#include <string_view>
#include <vector>

#include "frit/ir/tensor/scalar.h"

// Python's arithmetic on plain numbers.
namespace frit::pt2 {

// `function` is SymPy's or Python's name, with or without its module: "FloorDiv", "torch.sym_max".
Scalar ApplyFunction(std::string_view function, const std::vector<Scalar>& arguments);
// One name for all of a function's spellings: Python's sign if it has one, and else SymPy's name.
std::string_view CanonicalFunctionName(std::string_view function);

}  // namespace frit::pt2
