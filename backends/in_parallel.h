#pragma once

#include <exception>
#include <vector>

#include "frit/ir/process/fork.h"
#include "frit/ir/process/interruption.h"
#include "frit/runtime/thread_pool.h"

namespace frit::backends {

// Calls task(0) to task(count - 1), and throws what the first of them to fail threw. An
// interruption or a fork waits only for the tasks that have begun.
inline void CompileInParallel(runtime::ThreadPool& pool, int count,
                              absl::FunctionRef<void(int)> task) {
  std::vector<std::exception_ptr> failures(count);
  {
    const AllowForks between_tasks;
    pool.ParallelFor(count, [&](int index) {
      const DelayForks in_task;
      try {
        if (!IsInterrupted()) task(index);
      } catch (...) {
        failures[index] = std::current_exception();
      }
    });
  }
  CheckInterruption();
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

}  // namespace frit::backends
