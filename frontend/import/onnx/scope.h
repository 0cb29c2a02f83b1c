#pragma once

#include <map>
#include <string>

#include "frit/frontend/import/onnx/node.h"
#include "frit/frontend/import/onnx/tensors.h"

namespace frit::onnx_import {

// What all the graphs and functions of one model share.
struct ModelState {
  const onnx::ModelProto& model;
  Module& module;
  KnownValues& known;
  KnownSizes& known_sizes;
  TensorReader& tensors;
  // Where new ops go.
  Block* block = &module.body();
  int64_t num_nodes_imported = 0;
};

// The version of ONNX's own ops that a model or a function imports. Throws if it is too new.
int OpsetOf(const google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto>& imports,
            int otherwise = 0);

// Throws, listing every op of the model that has neither a converter nor a function.
void CheckOpsAreSupported(const onnx::ModelProto& model);

// Resolves the names of one graph, or of one call of a function.
class Scope {
 public:
  Scope(ModelState& state, int opset) : state_(state), opset_(opset) {}

  void Define(const std::string& name, Item item);
  const Item& Find(const std::string& name) const;
  void ImportNodes(const google::protobuf::RepeatedPtrField<onnx::NodeProto>& nodes);

 private:
  Scope Nested() const;
  onnx::NodeProto WithReferencesResolved(onnx::NodeProto proto) const;
  Items Convert(const onnx::NodeProto& proto, const Items& inputs, const std::string& location);
  void AddAttribute(const onnx::AttributeProto& attribute, Node& node) const;
  Subgraph SubgraphOf(const onnx::GraphProto& graph) const;
  Items CallFunction(const onnx::FunctionProto& function, const onnx::NodeProto& call,
                     const Items& inputs, const std::string& location,
                     std::map<std::string, onnx::AttributeProto> defaults) const;

  ModelState& state_;
  int opset_;
  int depth_ = 0;
  std::map<std::string, Item> names_;
  // Within a function: its attributes, and where it is called from.
  std::map<std::string, onnx::AttributeProto> attributes_;
  std::string call_site_;
};

}  // namespace frit::onnx_import
