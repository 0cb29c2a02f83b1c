#include "frit/backends/compile.h"

#include <filesystem>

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

}  // namespace

absl::StatusOr<std::shared_ptr<const runtime::Executable>> Compile(const hlir::Graph& graph,
                                                                   const CompileOptions& options) {
  return Guard([&] {
    const hlir::Backend& backend = hlir::GetBackend(options.target.key);
    CheckCompilable(graph, backend);
    if (!options.dump_dir.empty()) std::filesystem::create_directories(options.dump_dir);
    const hlir::BuildOptions build{options.target,
                                   options.pool ? options.pool : runtime::SharedThreadPool(),
                                   options.dump_dir};
    const std::shared_ptr<runtime::Device> device = backend.device();
    const backends::GroupKernels kernels = backends::BuildKernels(graph, backend, build);
    return std::make_shared<const runtime::Executable>(
        backends::LowerToPlan(graph, kernels, *device), device, build.pool);
  });
}

}  // namespace frit
