#pragma once

#include <cstdint>
#include <memory>

#include "absl/functional/function_ref.h"

namespace frit::runtime {

// Runs Frit's kernels and its libraries'. A host may supply its own.
class ThreadPool {
 public:
  virtual ~ThreadPool() = default;

  // Counts the calling thread.
  virtual int num_threads() const = 0;
  // Calls task(0) to task(count - 1), which must not throw, and returns when all have. It may be
  // called from several threads at once, and from inside a task.
  virtual void ParallelFor(int count, absl::FunctionRef<void(int)> task) = 0;
};

// The processors that this process may use, by its affinity and its container's limit.
int DefaultThreadCount();

// The process's pool of this size. Zero means `DefaultThreadCount()`.
std::shared_ptr<ThreadPool> SharedThreadPool(int num_threads = 0);

}  // namespace frit::runtime
