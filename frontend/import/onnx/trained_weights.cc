#include "frit/frontend/import/onnx/trained_weights.h"

#include <algorithm>
#include <map>
#include <string_view>

namespace frit::onnx_import {
namespace {

bool IsAmong(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, name) > 0;
}

bool IsLearnt(const std::string& op, int input, const Tensor& weight) {
  if (IsAmong(op, {"MatMul", "Gemm", "Einsum"})) return true;
  if (IsAmong(op, {"Conv", "ConvTranspose", "PRelu", "BatchNormalization", "InstanceNormalization",
                   "GroupNormalization", "LayerNormalization", "RMSNormalization"})) {
    return input == 1 || input == 2;
  }
  if (IsAmong(op, {"LSTM", "GRU", "RNN"})) return input >= 1 && input <= 3;
  if (op == "Gather") return input == 0 && weight.rank() == 2;
  return IsAmong(op, {"Add", "Mul"}) && weight.rank() == 1 && weight.num_elements() > 1;
}

// Statistics, and the steps of quantised numbers.
bool IsSurelyFixed(const std::string& op) {
  return op == "BatchNormalization" || op.ends_with("uantizeLinear") || op.starts_with("QLinear") ||
         op == "MatMulNBits";
}

}  // namespace

WeightRoles RolesOfWeights(const onnx::GraphProto& graph, const NamedTensors& weights) {
  // For each value that only rearranges a weight, that weight.
  std::map<std::string_view, const NamedTensors::value_type*> sources;
  for (const auto& weight : weights) {
    if (IsFloat(weight.second.dtype()) && weight.second.rank() > 0) sources[weight.first] = &weight;
  }
  WeightRoles roles;
  for (const onnx::NodeProto& node : graph.node()) {
    for (int input = 0; input < node.input_size(); ++input) {
      const auto found = sources.find(node.input(input));
      if (found == sources.end()) continue;
      const auto& [name, weight] = *found->second;
      if (IsAmong(node.op_type(), {"Identity", "Cast", "Transpose", "Reshape", "Squeeze",
                                   "Unsqueeze", "Slice", "Split"})) {
        for (const std::string& output : node.output()) sources[output] = found->second;
      } else if (IsLearnt(node.op_type(), input, weight)) {
        roles.trained.insert(name);
      } else if (!IsSurelyFixed(node.op_type()) && weight.num_elements() > 1) {
        roles.doubtful.insert(name);
      }
    }
  }
  std::erase_if(roles.doubtful,
                [&](const std::string& name) { return roles.trained.contains(name); });
  return roles;
}

}  // namespace frit::onnx_import
