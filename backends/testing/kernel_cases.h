#pragma once

#include <functional>
#include <string>
#include <vector>

#include "frit/frontend/program.h"
#include "frit/ir/reference/compare.h"

// Programs of primitives that between them reach every path of a backend's generated kernels.
namespace frit::testing_support {

struct KernelCase {
  std::string name;
  frontend::Program program;
  Tensors inputs;
  Tolerance tolerance;
};

// Each elementwise primitive and cast on each dtype, over all pairs of its special values.
std::vector<KernelCase> ElementwiseCases();
// Row kernels, reductions, transposes, indexing and contractions, at sizes around vector widths.
std::vector<KernelCase> ShapeCases();
// A random program. Its values are small whole numbers, so any order of sums gives one answer.
KernelCase RandomCase(uint64_t seed);

// What is wrong with the outputs, by the interpreter. Empty if nothing is.
std::string FindFault(const KernelCase& test, const Tensors& outputs);

// For writing cases: `body` adds inputs with `input` and returns the outputs.
using AddInput = std::function<Value(Tensor)>;
KernelCase MakeCase(std::string name, const std::function<Values(const AddInput& input)>& body);

}  // namespace frit::testing_support
