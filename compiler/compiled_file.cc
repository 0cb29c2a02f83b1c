#include "frit/compiler/compiled_file.h"

#include "frit/compiler/fritx/loaded_file.h"
#include "frit/ir/error.h"
#include "frit/ir/process/fork.h"

namespace frit {

absl::StatusOr<std::shared_ptr<const runtime::Executable>> LoadCompiledFile(
    const std::string& path, const CompiledFileOptions& options) {
  const DelayForks delay;
  return Guard([&] { return fritx::LoadedFile(path).Link(options); });
}

}  // namespace frit
