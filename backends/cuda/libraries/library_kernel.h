#pragma once

#include <cuda.h>

#include <functional>

#include "frit/hlir/backend.h"

namespace frit::cuda {

// What every buffer of a library call is aligned to, as the fast algorithms need.
inline constexpr int64_t kBufferAlignment = 16;
inline constexpr int64_t kWorkspaceAlignment = 256;

// Enqueues a call on the kernel's reads, constants and writes.
using Enqueue = std::function<void(std::byte* const* buffers, std::byte* workspace, CUstream)>;

// Sets `built.kernel`. `plan` is called once, when the first context is created. It may use the
// GPU, but not the graph, which is gone by then.
hlir::BuiltKernel WithLibraryKernel(hlir::BuiltKernel built, int64_t workspace_bytes,
                                    std::function<Enqueue()> plan);

}  // namespace frit::cuda
