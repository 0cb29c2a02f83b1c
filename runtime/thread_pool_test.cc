#include "frit/runtime/thread_pool.h"

#include <sys/wait.h>
#include <unistd.h>

#include <functional>
#include <latch>
#include <mutex>
#include <thread>

#include "frit/ir/process/fork.h"
#include "gtest/gtest.h"

namespace frit::runtime {
namespace {

bool SucceedsInChild(const std::function<bool()>& work) {
  const pid_t child = fork();
  if (child == 0) {
    // Only so that a failure does not hang.
    alarm(60);
    _exit(work() ? 0 : 1);
  }
  int status = 0;
  return waitpid(child, &status, 0) == child && status == 0;
}

// No task ends until all have begun, so each needs a thread of its own.
bool MeetOnAllThreads(ThreadPool& pool) {
  std::latch all_begun(pool.num_threads());
  pool.ParallelFor(pool.num_threads(), [&](int) { all_begun.arrive_and_wait(); });
  return true;
}

TEST(Fork, AChildAndAGrandchildHaveAllThreads) {
  std::shared_ptr<ThreadPool> pool = SharedThreadPool(4);
  MeetOnAllThreads(*pool);
  EXPECT_TRUE(SucceedsInChild([&] {
    return MeetOnAllThreads(*pool) && SucceedsInChild([&] { return MeetOnAllThreads(*pool); });
  }));
  EXPECT_TRUE(SucceedsInChild([&] { return (pool = nullptr) == nullptr; }));
}

TEST(Fork, WaitsUntilOtherThreadsHoldNoLock) {
  std::mutex mutex;
  const std::jthread other([&](const std::stop_token& stop) {
    const DelayForks delay;
    for (; !stop.stop_requested(); LetForksPass()) {
      const std::lock_guard lock(mutex);
      usleep(1000);
    }
  });
  for (int trial = 0; trial < 20; ++trial) {
    EXPECT_TRUE(SucceedsInChild([&] { return mutex.try_lock(); }));
  }
}

}  // namespace
}  // namespace frit::runtime
