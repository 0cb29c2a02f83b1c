#include "frit/runtime/thread_pool.h"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <functional>
#include <latch>
#include <mutex>
#include <thread>
#include <vector>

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

class LargePool : public testing::TestWithParam<int> {
 protected:
  const std::shared_ptr<ThreadPool> pool_ = SharedThreadPool(GetParam());
};

TEST_P(LargePool, UsesEveryThreadEvenAfterTheyFallAsleep) {
  for (int round = 0; round < 3; ++round) {
    std::vector<std::thread::id> threads(GetParam());
    std::latch all_begun(GetParam());
    pool_->ParallelFor(GetParam(), [&](int task) {
      threads[task] = std::this_thread::get_id();
      all_begun.arrive_and_wait();
    });
    std::ranges::sort(threads);
    EXPECT_EQ(std::ranges::adjacent_find(threads), threads.end());
    usleep(50'000);
  }
}

TEST_P(LargePool, RunsEachTaskOnce) {
  for (int count : {0, 1, 2, 15, 16, 17, 63, 64, 65, 10'000}) {
    std::vector<std::atomic<int>> runs(count);
    pool_->ParallelFor(count, [&](int task) { ++runs[task]; });
    EXPECT_EQ(std::count(runs.begin(), runs.end(), 1), count);
  }
}

TEST_P(LargePool, TakesNestedLoopsFromSeveralThreadsAtOnce) {
  constexpr int kCallers = 4;
  constexpr int kTasks = 70;
  std::vector<std::atomic<int>> runs(size_t{kCallers} * kTasks * kTasks);
  std::vector<std::jthread> callers;
  for (int caller = 0; caller < kCallers; ++caller) {
    callers.emplace_back([&, caller] {
      pool_->ParallelFor(kTasks, [&](int outer) {
        pool_->ParallelFor(kTasks,
                           [&](int inner) { ++runs[(caller * kTasks + outer) * kTasks + inner]; });
      });
    });
  }
  callers.clear();
  EXPECT_EQ(std::count(runs.begin(), runs.end(), 1), std::ssize(runs));
}

INSTANTIATE_TEST_SUITE_P(Threads, LargePool, testing::Values(16, 64));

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
