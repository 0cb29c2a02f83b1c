#pragma once

#include <set>
#include <string>

#include "frit/ir/tensor/tensor.h"
#include "onnx/onnx_pb.h"

namespace frit::onnx_import {

// A file does not say which of its float initializers are trained, so that is judged by their uses.
struct WeightRoles {
  // A layer's weight or bias, an embedding, a norm's scale, or a vector that is added or
  // multiplied.
  std::set<std::string> trained;
  // What may be learnt and may be a table, such as a position embedding or a mask.
  std::set<std::string> doubtful;
};

WeightRoles RolesOfWeights(const onnx::GraphProto& graph, const NamedTensors& weights);

}  // namespace frit::onnx_import
