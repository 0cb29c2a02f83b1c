#pragma once

#include <functional>
#include <string>
#include <vector>

#include "frit/compiler/compile.h"

// Programs of primitives over three symbols, which between them reach every path of a backend's
// generated kernels that a symbolic size takes.
namespace frit::testing_support {

// Compiles each program once, with no library calls, and runs it with each list of values for the
// symbols. Returns what is wrong, by the interpreter, or that it was compiled again.
std::string FindGenericFaults(const CompileOptions& options, const std::vector<Ints>& calls,
                              const std::function<Tensor(const TensorType&)>& allocate);

}  // namespace frit::testing_support
