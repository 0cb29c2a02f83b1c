#pragma once

#include <string>
#include <vector>

#include "frit/ir/tensor/tensor.h"
#include "frit/python/extension/binding.h"

namespace frit::python {

// Tensors that view the memory of Python's arrays, and may not outlive this.
struct Arrays {
  // Null for None.
  std::vector<Tensor> tensors;
  std::vector<Object> owners;
};

// `adapt(value)` gives, for a value that refuses DLPack as it is, a DLPack capsule and the name of
// the dtype to take its elements for, or None to keep the capsule's.
void SetAdapter(PyObject* adapt);

// Only an array that is not dense, row-major and aligned is copied. `names` is for errors.
Arrays ViewInputs(const std::vector<PyObject*>& values, PyObject* names);

// Takes the memory of a new, dense array for a tensor of `type`, whatever its order of axes.
void AddOutput(PyObject* value, const TensorType& type, Arrays& outputs);

}  // namespace frit::python
