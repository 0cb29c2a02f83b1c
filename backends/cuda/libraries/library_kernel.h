#pragma once

#include <functional>
#include <memory>
#include <string>

#include "frit/hlir/backend.h"

namespace frit::cuda {

// What every buffer of a library call is aligned to, as the fast algorithms need.
inline constexpr int64_t kBufferAlignment = 16;
inline constexpr int64_t kWorkspaceAlignment = 256;

// Enqueues a call on the kernel's reads, constants and writes.
using Enqueue =
    std::function<void(std::byte* const* buffers, std::byte* workspace, runtime::Stream&)>;

struct LibraryCall {
  int64_t workspace_bytes = 0;
  // Called once for each GPU, which is then current. The graph is gone by then. If the library
  // declines the call, this throws `Unsupported`, and generated kernels run in its place.
  std::function<Enqueue()> plan;
  // If an operand is not among the reads, this gives it from the kernel's one constant.
  std::function<Value(Value constant)> unpack;
};

// Sets `built.kernel`.
hlir::BuiltKernel WithLibraryKernel(const Op& op, const hlir::BuildOptions& options,
                                    hlir::BuiltKernel built, LibraryCall call);

// Runs a program whose inputs and results are a kernel's buffers, on the current GPU and with no
// library. It needs the passes, so a binary that only loads files has none.
using WrittenOutPlanner = Enqueue (*)(const Module& program, const std::string& cache_dir);
bool SetWrittenOutPlanner(WrittenOutPlanner planner);

}  // namespace frit::cuda
