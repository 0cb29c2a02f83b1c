#include "frit/backends/compile.h"

#include <filesystem>

#include "frit/backends/checker.h"
#include "frit/backends/lowering.h"
#include "frit/ir/error.h"
#include "frit/ir/verifier.h"

namespace frit {
namespace {

void CheckCompilable(const hlir::Graph& graph, const hlir::Backend& backend) {
  OrThrow(Verify(graph.module()));
  if (!backend.RunsProgramsAsGiven()) return hlir::CheckReadyToCompile(graph);
  for (const Op* op : graph.module().body().AllOps()) {
    if (!op->def().is_implemented()) Unsupported(op->Describe(), " is not implemented");
  }
}

using SharedExecutable = std::shared_ptr<const runtime::Executable>;

SharedExecutable CompileGraph(const hlir::Graph& graph, const CompileOptions& options,
                              const std::optional<backends::Checker>& checker) {
  const hlir::Backend& backend = hlir::GetBackend(options.target.key);
  CheckCompilable(graph, backend);
  if (!options.dump_dir.empty()) std::filesystem::create_directories(options.dump_dir);
  const hlir::BuildOptions build{options.target,
                                 options.pool ? options.pool : runtime::SharedThreadPool(),
                                 options.dump_dir, options.allow_tf32, options.kernel_images.get()};
  const std::shared_ptr<runtime::Device> device = backend.device();
  const auto link = [&](const backends::GroupKernels& kernels) {
    return std::make_shared<const runtime::Executable>(
        backends::LowerToPlan(graph, kernels, *device), device, build.pool);
  };
  const backends::GroupKernels kernels = backends::BuildKernels(graph, backend, build);
  SharedExecutable executable = link(kernels);
  if (checker) {
    checker->CheckExecutable("the run kernel by kernel", link(checker->Instrumented(kernels)));
    checker->CheckExecutable("the executable", executable);
  }
  return executable;
}

std::optional<backends::Checker> CheckerFor(const Module& module, const CompileOptions& options) {
  if (!options.check) return std::nullopt;
  OrThrow(Verify(module));
  return backends::Checker(module, *options.check);
}

passes::OptimizeOptions PassesFor(const CompileOptions& options) {
  if (options.optimize) return *options.optimize;
  if (hlir::GetBackend(options.target.key).RunsProgramsAsGiven()) return {};
  return passes::DefaultInferenceOptimizeOptions(options.target);
}

}  // namespace

absl::StatusOr<SharedExecutable> Compile(frontend::Program program, const CompileOptions& options) {
  return Guard([&] {
    passes::OptimizeOptions optimize = PassesFor(options);
    OrThrow(optimize.status);
    std::optional<backends::Checker> checker = CheckerFor(program.module(), options);
    optimize.hooks.push_back({.after = [&](const passes::Pass& pass, const Module& module,
                                           const passes::PassOutcome& outcome) {
      if (checker && outcome.changed) checker->CheckPass(pass.name, module);
    }});
    return CompileGraph(OrThrow(passes::Optimize(std::move(program), {}, options.target, optimize)),
                        options, checker);
  });
}

absl::StatusOr<SharedExecutable> Compile(const hlir::Graph& graph, const CompileOptions& options) {
  return Guard([&] { return CompileGraph(graph, options, CheckerFor(graph.module(), options)); });
}

}  // namespace frit
