#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "frit/ir/core/module.h"

// The IR has no complex dtype. A complex tensor is a real one with a last axis of two, and an
// importer turns each of ATen's ops on such pairs into ops on real numbers. So passes, backends and
// autodiff need know nothing of them, and the gradient of the pairs is PyTorch's complex gradient.
namespace frit::complex_ops {

struct Input {
  std::string name;
  // A complex number is a list of two floats, and a complex dtype is that of its parts.
  Argument argument;
  // For each tensor of a list, or else for the argument. What it leaves out is real.
  std::vector<bool> is_complex;

  bool IsComplex(size_t index = 0) const { return index < is_complex.size() && is_complex[index]; }
};

struct Result {
  Value value;
  bool is_complex = false;
  // The same op on the real parts, if it was applied to each part.
  const Op* on_parts = nullptr;
};
using Results = std::vector<Result>;

// Whether the op is one that always takes or gives complex numbers, such as a Fourier transform.
bool IsAlwaysComplex(std::string_view op_name);

struct Call {
  Module& module;
  // With aliases resolved, such as "aten.mul.Tensor".
  std::string name;
  std::vector<Input> inputs;
  DType default_dtype;

  // Adds the ops. Throws if the op is not supported on complex numbers.
  Results Build() const;

  // "mul" for "aten.mul.Tensor".
  std::string_view symbol() const;
  // An absent one is None.
  const Input& Find(std::string_view parameter) const;
  const Argument& operator[](std::string_view parameter) const { return Find(parameter).argument; }
};

}  // namespace frit::complex_ops
