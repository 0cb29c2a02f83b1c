#pragma once

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "frit/backends/check.h"
#include "frit/passes/optimize.h"
#include "frit/runtime/context.h"

namespace frit {
namespace hlir {
class KernelImages;
}  // namespace hlir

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
  // If not null, generated kernels are looked up here, and those that are missing are added.
  std::shared_ptr<hlir::KernelImages> kernel_images;
};

// The executable keeps only the weights that its kernels read. Move the program in, so that those
// that a pass or a kernel replaces are freed.
absl::StatusOr<std::shared_ptr<const runtime::Executable>> Compile(
    frontend::Program program, const CompileOptions& options = {});

// For the result of `passes::Optimize`. Runs no pass.
absl::StatusOr<std::shared_ptr<const runtime::Executable>> Compile(
    const hlir::Graph& graph, const CompileOptions& options = {});

}  // namespace frit
