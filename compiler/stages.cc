#include "frit/compiler/stages.h"

#include <filesystem>
#include <utility>

#include "frit/frontend/attention/attention.h"
#include "frit/ir/core/verifier.h"
#include "frit/ir/error.h"

namespace frit::compiler {
namespace {

void CheckCompilable(const hlir::Graph& graph, const hlir::Backend& backend) {
  OrThrow(Verify(graph.module()));
  if (!backend.RunsProgramsAsGiven()) return hlir::CheckReadyToCompile(graph);
  for (const Op* op : graph.module().body().AllOps()) {
    if (!op->def().is_implemented()) Unsupported(op->Describe(), " is not implemented");
  }
}

passes::OptimizeOptions PassesFor(const CompileOptions& options) {
  if (options.optimize) return *options.optimize;
  if (hlir::GetBackend(options.target.key).RunsProgramsAsGiven()) return {};
  return passes::DefaultInferenceOptimizeOptions(options.target);
}

}  // namespace

std::optional<Checker> CheckerFor(const Module& module, const CompileOptions& options) {
  if (!options.check) return std::nullopt;
  OrThrow(Verify(module));
  return Checker(module, *options.check);
}

hlir::Graph RunPassesOn(frontend::Program program, const CompileOptions& options,
                        std::optional<Checker>& checker) {
  passes::OptimizeOptions optimize = PassesFor(options);
  OrThrow(optimize.status);
  if (optimize.pool == nullptr) optimize.pool = options.pool;
  checker = CheckerFor(program.module(), options);
  if (checker) {
    optimize.hooks.push_back(checker->Hook());
    // A library drops other weights than the interpreter does, so the two cannot be compared.
    optimize.custom_call_deny_ops.emplace_back(frontend::kAttentionDropout);
  }
  return OrThrow(passes::Optimize(std::move(program), {}, options.target, optimize));
}

hlir::KernelCache CacheOf(const CompileOptions& options) {
  // A cached kernel has no assembly listing, so dumping turns the cache off.
  return hlir::KernelCache(options.dump_dir.empty() ? options.cache_dir : "");
}

hlir::BuildOptions BuildOptionsOf(const CompileOptions& options, hlir::Artifacts& artifacts) {
  return {.target = options.target,
          .pool = options.pool ? options.pool : runtime::SharedThreadPool(),
          .dump_dir = options.dump_dir,
          .allow_tf32 = options.allow_tf32,
          .artifacts = &artifacts,
          .libraries = options.libraries,
          .cache_dir = options.cache_dir};
}

BuiltGraph BuildGraph(const hlir::Graph& graph, const hlir::BuildOptions& build,
                      const std::optional<Checker>& checker) {
  CheckCompilable(graph, hlir::GetBackend(build.target.key));
  if (!build.dump_dir.empty()) std::filesystem::create_directories(build.dump_dir);
  BuiltGraph built(graph, build);
  if (checker) checker->CheckKernels(built);
  return built;
}

}  // namespace frit::compiler
