#pragma once

#include <optional>

#include "frit/compiler/check/checker.h"
#include "frit/compiler/compile.h"
#include "frit/compiler/plan/built_graph.h"
#include "frit/hlir/kernel_cache.h"

// The stages of one compilation, which leave symbolic sizes as they are. Errors are thrown.
namespace frit::compiler {

// Nothing unless the options ask for a check.
std::optional<Checker> CheckerFor(const Module& module, const CompileOptions& options);

// Sets `checker` as `CheckerFor` does, and holds each pass to it.
hlir::Graph RunPassesOn(frontend::Program program, const CompileOptions& options,
                        std::optional<Checker>& checker);

hlir::KernelCache CacheOf(const CompileOptions& options);
hlir::BuildOptions BuildOptionsOf(const CompileOptions& options, hlir::Artifacts& artifacts);

BuiltGraph BuildGraph(const hlir::Graph& graph, const hlir::BuildOptions& build,
                      const std::optional<Checker>& checker);

}  // namespace frit::compiler
