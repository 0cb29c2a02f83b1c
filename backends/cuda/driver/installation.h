#pragma once

#include <string>
#include <string_view>

#include "frit/backends/cuda/driver/library.h"

// Finds NVIDIA's libraries. A copy that the process has loaded, as PyTorch has its own, comes
// first. Next is one that pip installed beside Frit or PyTorch, and last the system's.
namespace frit::cuda {

// `file` is a name such as "libcudnn.so.9", and `what` names it to a user.
SharedLibrary OpenInstalled(std::string what, const std::string& file);

// For a library whose name ends in CUDA's major version, which is left off `stem`. It takes 12 or
// 13, but none that is later than the driver.
SharedLibrary OpenInstalledOfAnyCuda(std::string what, std::string_view stem);

}  // namespace frit::cuda
