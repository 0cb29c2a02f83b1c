#pragma once

#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "frit/ir/tensor/tensor.h"
#include "frit/python/extension/conversions.h"
#include "frit/runtime/plan.h"

namespace frit::python {

// Tensors that view the memory of Python's arrays, and may not outlive this.
struct Arrays {
  // Null for None.
  std::vector<Tensor> tensors;
  std::vector<nb::object> owners;
};

// Each has a name, a dtype and a shape.
using Ports = std::vector<std::tuple<std::string, std::string, Ints>>;
Ports PortsOf(std::span<const runtime::Port> ports);

// Sets the function that converts a value which DLPack cannot export directly. It returns a DLPack
// capsule, and the name of the elements' real dtype or None. If it fails, it returns None and why.
void SetAdapter(nb::callable adapt);

// Only an array that is not dense, row-major and aligned is copied. `names` is for errors.
Arrays ViewInputs(const nb::sequence& values, nb::handle names);

// Adds one array as `ViewInputs` does, with its axes taken in `order`.
void AddInput(nb::handle value, const Ints& order, std::string_view name, Arrays& inputs);

// Takes the memory of a new, dense array for a tensor of `type`, whatever its order of axes.
void AddOutput(nb::handle value, const TensorType& type, Arrays& outputs);

}  // namespace frit::python
