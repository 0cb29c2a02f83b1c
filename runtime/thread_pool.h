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

  // Does the units from `first` to `end`. No two calls with one `worker` overlap.
  using Work = absl::FunctionRef<void(int worker, int64_t first, int64_t end)>;
  // Gives each of `workers` an equal run of the units. Frit's pool goes through a run `grain` units
  // at a time, and a worker that has finished takes from the end of another's.
  virtual void ShareOut(int workers, int64_t units, int64_t grain, Work work);

  // Calls `run`, which may throw, and which makes many of the calls above. While several threads
  // are in here, Frit's pool gives each an equal part of its workers.
  virtual void AsOneCaller(absl::FunctionRef<void()> run) { run(); }
};

// One for each core that this process may use, by its affinity and its container's limit. A core's
// further hardware threads count only towards the first four.
int DefaultThreadCount();

// The process's pool of this size. Zero means `DefaultThreadCount()`.
std::shared_ptr<ThreadPool> SharedThreadPool(int num_threads = 0);

}  // namespace frit::runtime
