#pragma once

#include <optional>
#include <string>

#include "frit/passes/pass.h"
#include "frit/passes/quantization/stored_weights.h"

// The ops that read a matrix of weights, and the names by which a user knows them.
namespace frit::passes {

// A `matmul` whose second operand is a matrix, or a `gather` of a matrix's rows.
struct Layer {
  Op* op = nullptr;
  bool is_lookup = false;
  WeightView weight;

  // Each adds the same op, on a weight that is [rows, depth].
  Value Multiply(Value x, Value rows) const;
  Value LookUp(Value rows) const;
};

std::optional<Layer> LayerOf(Op& op);

// The names that LabelWeights has left on the constant that `weight` is made of. Empty if none.
Strings NamesOfWeight(Value weight);
// Where a quantised op says that it is: at its weight's name, or else where `op` is.
Location LocationOfLayer(const Op& op, Value weight);
// Whether one of `Quantization::skip` matches the weight's name, or the op's ONNX node.
bool IsSkipped(const Op& op, Value weight, const PassContext& context);

}  // namespace frit::passes
