#include "frit/compiler/compile.h"

#include <cstdlib>
#include <utility>

#include "frit/compiler/file_writer.h"
#include "frit/compiler/stages.h"
#include "frit/ir/error.h"
#include "frit/ir/process/fork.h"

namespace frit {
namespace {

using compiler::Checker;
using SharedExecutable = std::shared_ptr<const runtime::Executable>;

SharedExecutable CompileGraph(const hlir::Graph& graph, const CompileOptions& options,
                              const std::optional<Checker>& checker) {
  hlir::KernelCache cache = compiler::CacheOf(options);
  compiler::BuiltGraph built =
      compiler::BuildGraph(graph, compiler::BuildOptionsOf(options, cache), checker);
  return built.Link(built.TakePlan());
}

void WriteGraph(const hlir::Graph& graph, const std::string& path, const CompileOptions& options,
                const std::optional<Checker>& checker) {
  compiler::FileWriter writer(options);
  writer.AddEntry(std::string(fritx::kMainEntry));
  writer.AddVariant(graph, {}, checker);
  std::move(writer).Write(path);
}

// Each calls `use(graph, checker)` with plain sizes.

template <typename Use>
auto WithGraph(frontend::Program program, const CompileOptions& options, const Use& use) {
  const DelayForks delay;
  return Guard([&] {
    if (program.module().has_symbols())
      program = frontend::Program(compiler::AtHints(program.module()));
    std::optional<Checker> checker;
    const hlir::Graph graph = compiler::RunPassesOn(std::move(program), options, checker);
    return use(graph, checker);
  });
}

template <typename Use>
auto WithGraph(const hlir::Graph& graph, const CompileOptions& options, const Use& use) {
  const DelayForks delay;
  return Guard([&] {
    std::optional<hlir::Graph> copy;
    if (graph.module().has_symbols()) copy.emplace(compiler::AtHints(graph.module()));
    const hlir::Graph& plain = copy ? *copy : graph;
    return use(plain, compiler::CheckerFor(plain.module(), options));
  });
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
  return WithGraph(std::move(program), options, [&](const hlir::Graph& plain, const auto& checker) {
    return CompileGraph(plain, options, checker);
  });
}

absl::StatusOr<SharedExecutable> Compile(const hlir::Graph& graph, const CompileOptions& options) {
  return WithGraph(graph, options, [&](const hlir::Graph& plain, const auto& checker) {
    return CompileGraph(plain, options, checker);
  });
}

absl::Status CompileToFile(frontend::Program program, const std::string& path,
                           const CompileOptions& options) {
  return WithGraph(std::move(program), options, [&](const hlir::Graph& plain, const auto& checker) {
    WriteGraph(plain, path, options, checker);
  });
}

absl::Status CompileToFile(const hlir::Graph& graph, const std::string& path,
                           const CompileOptions& options) {
  return WithGraph(graph, options, [&](const hlir::Graph& plain, const auto& checker) {
    WriteGraph(plain, path, options, checker);
  });
}

}  // namespace frit
