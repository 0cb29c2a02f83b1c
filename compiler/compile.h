#pragma once

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "frit/compiler/check/check.h"
#include "frit/hlir/backend.h"
#include "frit/passes/optimize.h"
#include "frit/runtime/context.h"

namespace frit {

struct CompileOptions {
  Target target;
  // Compiles the kernels and later runs them. Null means `runtime::SharedThreadPool()`.
  std::shared_ptr<runtime::ThreadPool> pool;
  // If not empty, each generated kernel's source is written to this folder.
  std::string dump_dir;
  // The passes to run on a program. If absent, the target's default inference pipeline, or none on
  // the interpreter.
  std::optional<passes::OptimizeOptions> optimize;
  // If present, compilation is checked against the reference interpreter, and is far slower.
  std::optional<CheckOptions> check;
  // Lets a GPU round the factors of f32 matmuls and convolutions to 11 significant bits.
  bool allow_tf32 = false;
  // If not empty, a folder that keeps generated kernels and a GPU's library plans from one process
  // to the next.
  std::string cache_dir;
  hlir::LibraryOptions libraries;
};

// The `cache_dir` of the command and the Python package: `kernels` under $FRIT_CACHE_DIR, or else
// under frit/ in the user's cache folder. Empty if there is none.
std::string DefaultCacheDir();

// These give symbolic sizes their hints. `CreateModel` keeps them symbolic.
//
// The executable keeps only the weights that its kernels read. Move the program in, so that those
// that a pass or a kernel replaces are freed.
absl::StatusOr<std::shared_ptr<const runtime::Executable>> Compile(
    frontend::Program program, const CompileOptions& options = {});

// For the result of `passes::Optimize`. Runs no pass.
absl::StatusOr<std::shared_ptr<const runtime::Executable>> Compile(
    const hlir::Graph& graph, const CompileOptions& options = {});

// Writes a `.fritx` file for `LoadCompiledFile`, whole or not at all. It needs no device.
absl::Status CompileToFile(frontend::Program program, const std::string& path,
                           const CompileOptions& options = {});
absl::Status CompileToFile(const hlir::Graph& graph, const std::string& path,
                           const CompileOptions& options = {});

}  // namespace frit
