#include "frit/compiler/compile.h"

#include <cstdlib>
#include <filesystem>

#include "frit/compiler/check/checker.h"
#include "frit/compiler/fritx/recorder.h"
#include "frit/compiler/kernel_cache.h"
#include "frit/compiler/plan/lowering.h"
#include "frit/compiler/plan/undo.h"
#include "frit/ir/core/verifier.h"
#include "frit/ir/error.h"
#include "frit/ir/process/fork.h"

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

std::shared_ptr<runtime::ThreadPool> PoolOf(const CompileOptions& options) {
  return options.pool ? options.pool : runtime::SharedThreadPool();
}

compiler::KernelCache CacheOf(const CompileOptions& options) {
  // A cached kernel has no assembly listing, so dumping turns the cache off.
  return compiler::KernelCache(options.dump_dir.empty() ? options.cache_dir : "");
}

hlir::BuildOptions BuildOptionsOf(const CompileOptions& options, hlir::Artifacts& artifacts) {
  return {options.target, PoolOf(options), options.dump_dir, options.allow_tf32, &artifacts};
}

runtime::Plan PlanGraph(const hlir::Graph& graph, const hlir::BuildOptions& build,
                        const std::optional<compiler::Checker>& checker) {
  const hlir::Backend& backend = hlir::GetBackend(build.target.key);
  CheckCompilable(graph, backend);
  if (!build.dump_dir.empty()) std::filesystem::create_directories(build.dump_dir);
  const std::shared_ptr<runtime::Device> device = backend.device();
  compiler::GroupKernels kernels = compiler::BuildKernels(graph, backend, build);
  compiler::AddUndoKernels(graph, backend, build, kernels);
  runtime::Plan plan = compiler::LowerToPlan(graph, kernels, *device);
  if (checker) {
    checker->CheckKernels(kernels, [&](const compiler::GroupKernels& checked) {
      return std::make_shared<const runtime::Executable>(
          compiler::LowerToPlan(graph, checked, *device), device, build.pool);
    });
  }
  return plan;
}

SharedExecutable CompileGraph(const hlir::Graph& graph, const CompileOptions& options,
                              const std::optional<compiler::Checker>& checker) {
  compiler::KernelCache cache = CacheOf(options);
  const hlir::BuildOptions build = BuildOptionsOf(options, cache);
  runtime::Plan plan = PlanGraph(graph, build, checker);
  return std::make_shared<const runtime::Executable>(
      std::move(plan), hlir::GetBackend(options.target.key).device(), build.pool);
}

void WriteGraph(const hlir::Graph& graph, const std::string& path, CompileOptions options,
                const std::optional<compiler::Checker>& checker) {
  Target& target = options.target;
  if (target.arch.empty()) target.arch = hlir::GetBackend(target.key).DefaultArch();
  compiler::KernelCache cache = CacheOf(options);
  fritx::Recorder recorder(cache);
  const hlir::BuildOptions build = BuildOptionsOf(options, recorder);
  const runtime::Plan plan = PlanGraph(graph, build, checker);
  fritx::WriteContents(path, std::move(recorder).Finish(graph, build, plan));
}

std::optional<compiler::Checker> CheckerFor(const Module& module, const CompileOptions& options) {
  if (!options.check) return std::nullopt;
  OrThrow(Verify(module));
  return compiler::Checker(module, *options.check);
}

passes::OptimizeOptions PassesFor(const CompileOptions& options) {
  if (options.optimize) return *options.optimize;
  if (hlir::GetBackend(options.target.key).RunsProgramsAsGiven()) return {};
  return passes::DefaultInferenceOptimizeOptions(options.target);
}

hlir::Graph RunPassesOn(frontend::Program program, const CompileOptions& options,
                        std::optional<compiler::Checker>& checker) {
  passes::OptimizeOptions optimize = PassesFor(options);
  OrThrow(optimize.status);
  checker = CheckerFor(program.module(), options);
  if (checker) optimize.hooks.push_back(checker->Hook());
  return OrThrow(passes::Optimize(std::move(program), {}, options.target, optimize));
}

}  // namespace

std::string DefaultCacheDir() {
  for (const auto& [variable, below] :
       {std::pair("FRIT_CACHE_DIR", "/kernels"), std::pair("XDG_CACHE_HOME", "/frit/kernels"),
        std::pair("HOME", "/.cache/frit/kernels")}) {
    const char* folder = std::getenv(variable);
    if (folder != nullptr && *folder != '\0') return absl::StrCat(folder, below);
  }
  return "";
}

absl::StatusOr<SharedExecutable> Compile(frontend::Program program, const CompileOptions& options) {
  const DelayForks delay;
  return Guard([&] {
    std::optional<compiler::Checker> checker;
    const hlir::Graph graph = RunPassesOn(std::move(program), options, checker);
    return CompileGraph(graph, options, checker);
  });
}

absl::StatusOr<SharedExecutable> Compile(const hlir::Graph& graph, const CompileOptions& options) {
  const DelayForks delay;
  return Guard([&] { return CompileGraph(graph, options, CheckerFor(graph.module(), options)); });
}

absl::Status CompileToFile(frontend::Program program, const std::string& path,
                           const CompileOptions& options) {
  const DelayForks delay;
  return Guard([&] {
    std::optional<compiler::Checker> checker;
    const hlir::Graph graph = RunPassesOn(std::move(program), options, checker);
    WriteGraph(graph, path, options, checker);
  });
}

absl::Status CompileToFile(const hlir::Graph& graph, const std::string& path,
                           const CompileOptions& options) {
  const DelayForks delay;
  return Guard([&] { WriteGraph(graph, path, options, CheckerFor(graph.module(), options)); });
}

}  // namespace frit
