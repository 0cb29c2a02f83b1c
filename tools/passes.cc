#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "frit/tools/command.h"
#include "frit/tools/model.h"

namespace frit::tools {
namespace {

std::string ListPasses(const std::string&) {
  // Built even if it is not listed, so that a mistaken flag is reported.
  const passes::OptimizeOptions pipeline = PassesFromFlags();
  std::string text;
  if (IsDefault("pipeline")) {
    for (const passes::Pass* pass : passes::AllPasses()) {
      const bool is_graph = pass->kind == passes::PassKind::kGraph;
      absl::StrAppendFormat(&text, "%-36s %-8s %s\n", pass->name, is_graph ? "graph" : "program",
                            pass->description);
    }
    return text;
  }
  for (const Strings& names : {pipeline.program_passes, pipeline.graph_passes}) {
    for (const std::string& name : names) absl::StrAppend(&text, name, "\n");
  }
  return text;
}

}  // namespace

Command PassesCommand() {
  return {.name = "passes",
          .summary = "Lists every pass or, with --pipeline, that pipeline's passes in order.",
          .takes_model = false,
          .flags = {"pipeline", "target", "arch", "precision"},
          .run = ListPasses};
}

}  // namespace frit::tools
