#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "frit/hlir/graph.h"
#include "frit/ir/target.h"
#include "frit/runtime/context.h"

namespace frit {

struct CompileOptions {
  Target target;
  // Compiles the kernels and later runs them. Null means `runtime::SharedThreadPool()`.
  std::shared_ptr<runtime::ThreadPool> pool;
  // If not empty, each generated kernel's source is written to this folder.
  std::string dump_dir;
};

// The executable refers to nothing in the graph but the weights that its kernels read.
absl::StatusOr<std::shared_ptr<const runtime::Executable>> Compile(
    const hlir::Graph& graph, const CompileOptions& options = {});

}  // namespace frit
