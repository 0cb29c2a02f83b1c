#pragma once

#include <functional>
#include <map>

#include "frit/ir/core/module.h"

// Finding constant weights, and quantising them at compile time.
namespace frit::xpu {

// Whether a few ops compute `value` from constants, parameters that are never assigned, and the
// block inputs that `is_constant_input` accepts.
bool IsConstant(Value value, const std::function<bool(Value)>& is_constant_input = nullptr);

struct QuantisedWeight {
  Tensor steps;
  Tensor max;
};

// Equal weights get the same tensors, so that they are held once.
class WeightQuantiser {
 public:
  explicit WeightQuantiser(DType dtype) : dtype_(dtype) {}

  // Of the finite f32 `weight`, with row i of its first axis times `scales[i]`.
  QuantisedWeight Quantise(const Tensor& weight, const Floats& scales);

 private:
  DType dtype_;
  std::multimap<size_t, Tensor> made_;
};

}  // namespace frit::xpu
