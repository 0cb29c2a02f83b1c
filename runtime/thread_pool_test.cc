#include "frit/runtime/thread_pool.h"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <functional>
#include <latch>
#include <mutex>
#include <set>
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

TEST_P(LargePool, SharesOutEachUnitOnceAndEachWorkerToOneThread) {
  for (const auto& [units, grain] : {std::pair(1, 1), {17, 1}, {1000, 7}, {5000, 5000}}) {
    std::vector<std::atomic<int>> runs(units);
    std::vector<std::atomic<int>> users(GetParam() - 3);
    pool_->ShareOut(GetParam() - 3, units, grain, [&](int worker, int64_t first, int64_t end) {
      EXPECT_EQ(++users.at(worker), 1);
      for (int64_t unit = first; unit < end; ++unit) ++runs[unit];
      --users[worker];
    });
    EXPECT_EQ(std::count(runs.begin(), runs.end(), 1), units);
  }
}

// The threads on which `count` tasks meet, in the order of the tasks.
std::vector<std::thread::id> ThreadsOfTasks(ThreadPool& pool, int count) {
  std::vector<std::thread::id> threads(count);
  std::latch all_begun(count);
  pool.ParallelFor(count, [&](int task) {
    threads[task] = std::this_thread::get_id();
    all_begun.arrive_and_wait();
  });
  return threads;
}

TEST_P(LargePool, GivesATaskToTheSameThreadEachTime) {
  const std::vector<std::thread::id> first = ThreadsOfTasks(*pool_, GetParam());
  for (int round = 0; round < 5; ++round) EXPECT_EQ(ThreadsOfTasks(*pool_, GetParam()), first);
}

TEST_P(LargePool, DividesItsThreadsAmongCallersAndThenTakesThemBack) {
  constexpr int kCallers = 4;
  std::latch all_seated(kCallers);
  std::latch all_done(kCallers);
  std::vector<std::vector<std::thread::id>> crews(kCallers);
  std::vector<std::jthread> callers;
  for (std::vector<std::thread::id>& crew : crews) {
    callers.emplace_back([&] {
      pool_->AsOneCaller([&] {
        all_seated.arrive_and_wait();
        crew = ThreadsOfTasks(*pool_, GetParam() / kCallers);
        all_done.arrive_and_wait();
      });
    });
  }
  callers.clear();
  std::set<std::thread::id> all;
  for (const auto& crew : crews) all.insert(crew.begin(), crew.end());
  EXPECT_EQ(std::ssize(all), GetParam());
  usleep(10'000);
  EXPECT_TRUE(MeetOnAllThreads(*pool_));
}

TEST(Pool, TakesOverTheWorkOfAThreadThatIsHeldUp) {
  constexpr int kUnits = 100;
  std::latch others_done(kUnits - 1);
  // Unit 0 ends only after the rest of its own worker's share.
  SharedThreadPool(2)->ShareOut(2, kUnits, 1, [&](int, int64_t first, int64_t end) {
    first == 0 ? others_done.wait() : others_done.count_down(end - first);
  });
  EXPECT_TRUE(others_done.try_wait());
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
