#include "frit/passes/optimize.h"

#include <algorithm>

#include "frit/hlir/backend.h"
#include "frit/ir/core/verifier.h"
#include "frit/ir/error.h"

namespace frit::passes {
namespace {

// Fails before any pass has spent time.
PassContext CheckedContext(const Target& target, const OptimizeOptions& options) {
  OrThrow(options.status);
  hlir::GetBackend(target.key);
  for (const std::string& name : options.program_passes) {
    Require(GetPass(name).kind == PassKind::kProgram, name, " is a graph pass, not a program pass");
  }
  for (const std::string& name : options.graph_passes) {
    Require(GetPass(name).kind == PassKind::kGraph, name, " is a program pass, not a graph pass");
  }
  // With no graph passes the program is being looked at, and keeps what the target would take.
  return {.target = target,
          .custom_call_deny_ops = options.custom_call_deny_ops,
          .check_fusion_accuracy = options.check_fusion_accuracy,
          .use_custom_call = options.graph_passes.empty() ||
                             std::ranges::count(options.graph_passes, "TransToCustomCallPass") > 0,
          .quantization = options.quantization,
          .pool = options.pool,
          .warn = options.warn,
          .memory_budget = options.memory_budget};
}

void RunProgramPasses(frontend::Program& program, const Strings& fetch_ids,
                      const PassContext& context, const OptimizeOptions& options) {
  OrThrow(program.Fetch(fetch_ids));
  OrThrow(Verify(program.module()));
  if (options.program_passes.empty()) return;
  // A stored graph may be read as a program, whose passes know no groups.
  for (Op* op : program.module().body().AllOps()) op->set_group(kNoGroup);
  RunPasses(program.module(), options.program_passes, context, options.hooks);
}

}  // namespace

absl::StatusOr<frontend::Program> OptimizeProgram(frontend::Program program,
                                                  const Strings& fetch_ids, const Target& target,
                                                  const OptimizeOptions& options) {
  return Guard([&] {
    RunProgramPasses(program, fetch_ids, CheckedContext(target, options), options);
    return std::move(program);
  });
}

absl::StatusOr<hlir::Graph> Optimize(frontend::Program program, const Strings& fetch_ids,
                                     const Target& target, const OptimizeOptions& options) {
  return Guard([&] {
    PassContext context = CheckedContext(target, options);
    context.use_custom_call &= !options.graph_passes.empty();
    RunProgramPasses(program, fetch_ids, context, options);
    hlir::Graph graph(std::move(program).TakeModule());
    RunPasses(graph.module(), options.graph_passes, context, options.hooks);
    if (std::ranges::count(graph.module().body().AllOps(), kNoGroup, &Op::group) > 0) {
      RunPasses(graph.module(), {"BuildNonFusedGroupsPass"}, context, options.hooks);
    }
    return graph;
  });
}

absl::StatusOr<hlir::Graph> Optimize(frontend::Program program, const Strings& fetch_ids,
                                     const Target& target, const Strings& names) {
  return Optimize(std::move(program), fetch_ids, target, NamedPassesOptimizeOptions(names, target));
}

absl::StatusOr<hlir::Graph> Optimize(frontend::Program program, const Strings& fetch_ids,
                                     const Target& target,
                                     std::initializer_list<std::string> names) {
  return Optimize(std::move(program), fetch_ids, target, Strings(names));
}

}  // namespace frit::passes
