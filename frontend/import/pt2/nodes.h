#pragma once

#include <string>
#include <string_view>

#include "frit/frontend/import/pt2/scope.h"

namespace frit::pt2 {

// Adds the ops for each node of the scope's graph, whose inputs are defined. A node that is not
// supported is recorded in the state, and gets results of the types in the file.
void ImportNodes(Scope& scope);

// One node. Each function below imports one kind, and defines its outputs.
struct Node {
  const Json& json;
  // With aliases resolved, such as "aten.add_.Tensor".
  std::string target;
  std::string_view location;

  const Json& input(size_t position) const;
  size_t num_inputs() const { return AsArray(Field(json, "inputs")).size(); }
};

// Arithmetic and assertions on Python numbers. Returns false for any other node.
bool ImportNumberNode(Scope& scope, const Node& node);
void ImportHigherOrderNode(Scope& scope, const Node& node);
void ImportAtenNode(Scope& scope, const Node& node);
void ImportCallBack(Scope& scope, const Node& node);

}  // namespace frit::pt2
