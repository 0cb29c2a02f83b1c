#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "frit/runtime/context.h"

namespace frit {

struct CompiledFileOptions {
  // Runs the kernels. Null means `runtime::SharedThreadPool()`.
  std::shared_ptr<runtime::ThreadPool> pool;
  // If set, hears when the file's code or packed weights do not suit this machine, and are remade.
  std::function<void(std::string_view)> warn;
  // If not empty, a folder that keeps a GPU's library plans from one process to the next.
  std::string cache_dir;
};

// Loads what `CompileToFile` wrote. Of a file from `Model::Save` it gives the first entry, at the
// shape that it was tuned for. The file holds machine code, so trust it as you would a program.
absl::StatusOr<std::shared_ptr<const runtime::Executable>> LoadCompiledFile(
    const std::string& path, const CompiledFileOptions& options = {});

}  // namespace frit
