#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "frit/ir/core/module.h"

namespace frit::hlir {

// A program on its way to a backend. Once it is ready to compile it has only primitives and
// custom calls, its broadcasts are explicit, and every op is in a group.
class Graph {
 public:
  explicit Graph(std::unique_ptr<Module> module) : module_(std::move(module)) {}

  Module& module() { return *module_; }
  const Module& module() const { return *module_; }

 private:
  std::unique_ptr<Module> module_;
};

// Ops that become one step of an executable.
struct Group {
  // In the block's order.
  std::vector<Op*> ops;
  // What the ops read from outside, in order of first use.
  Values inputs;
  // What the ops make that has a use outside, in the ops' order.
  Values outputs;
};

Group MakeGroup(std::vector<Op*> ops);

// In order. An op that is in no group forms one of its own.
std::vector<Group> GroupsOf(const Block& block);

// Whether the op only names data that exists before the run: a constant or a parameter.
bool IsData(const Op& op);

// Throws, naming the pass that is missing, unless the graph is ready to compile.
void CheckReadyToCompile(const Graph& graph);

}  // namespace frit::hlir
