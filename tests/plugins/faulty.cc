// A plugin with a pass that is wrong, and a flag of its own.

#include <cstdlib>
#include <string>

#include "frit/ir/text/subgraph_rewriter.h"
#include "frit/passes/pass.h"
#include "gflags/gflags.h"

DEFINE_string(relu_replacement, "aten.neg.default", "The op that ReplaceRelu puts in.");

namespace {

bool ReplaceRelu(frit::Module& module, const frit::passes::PassContext&) {
  const auto graph = [](const std::string& op) {
    return "graph(%x):\n  %y = " + op + "(self=%x)\n  return (%y)";
  };
  return frit::SubgraphRewriter()
      .Add(graph("aten.relu.default"), graph(FLAGS_relu_replacement))
      .Run(module);
}

bool Register() {
  if (std::getenv("FAULTY_PLUGIN_THROWS") != nullptr) throw 1;
  return frit::passes::RegisterPass({.name = "ReplaceRelu",
                                     .kind = frit::passes::PassKind::kProgram,
                                     .description = "Replaces each relu with another op.",
                                     .run = ReplaceRelu});
}

const bool kRegistered = Register();

}  // namespace
