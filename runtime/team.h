#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "frit/ir/process/fork.h"
#include "frit/ir/process/interruption.h"
#include "frit/runtime/thread_pool.h"

namespace frit::runtime {

// The threads of Frit's pool. Each caller takes a seat, and each seat has a crew of workers. The
// callers count among the threads, so with as many of them as threads, every worker sleeps.
//
// A job has a lane for the caller and one for each of its crew. A thread always has the same lane,
// and so meets the same data in kernel after kernel. A lane has a cache line of its own, so that
// starting and ending a job take no longer with more threads. Any thread may claim a lane that has
// not begun, and so one that is asleep or descheduled holds up only what it has started.
class Team {
 public:
  explicit Team(int num_threads);
  ~Team();

  // True after a fork, which leaves the threads behind in the parent process.
  bool is_inherited() const { return generation_ != ForkGeneration(); }

  // As `ThreadPool`'s.
  void AsOneCaller(absl::FunctionRef<void()> run);
  void ShareOut(int workers, int64_t units, int64_t grain, ThreadPool::Work work);

 private:
  static constexpr int kMostSeats = 64;
  using Clock = std::chrono::steady_clock;

  struct alignas(64) Lane {
    // Twice the number of the last job that it began, and one more once that has ended.
    std::atomic<uint64_t> progress = 0;
    // Its units that are not begun yet: the first in the high half, and the end in the low half.
    std::atomic<uint64_t> left = 0;
  };

  struct Job {
    int64_t units;
    int64_t grain;
    const ThreadPool::Work* work;
    Interruption* interruption;
  };

  struct alignas(64) Seat {
    // The job's number, and its count of lanes in the low bits.
    std::atomic<uint64_t> announcement = 0;
    Job job = {};
    std::unique_ptr<Lane[]> lanes;
    alignas(64) std::atomic<int> crew = 0;
    std::atomic<int> sleepers = 0;
    std::atomic<uint32_t> wakeups = 0;
    Clock::time_point vacated;
  };

  struct alignas(8) Post {
    int seat;
    int lane;
    bool operator==(const Post&) const = default;
  };

  struct alignas(64) Worker {
    std::atomic<Post> post;
    std::thread thread;
  };

  // Null if there is none left.
  Seat* TakeSeat();
  void LeaveSeat(Seat& seat);
  void ReleaseIdleSeats();
  void DivideWorkers();
  void RunJob(Seat& seat, int workers, const Job& job);
  static bool TryLane(Seat& seat, uint64_t announcement, int lane);
  void Work(const Worker& worker);
  void Stop();

  const int generation_ = ForkGeneration();
  // The last one is where workers with no caller sleep.
  std::array<Seat, kMostSeats + 1> seats_;
  std::vector<Worker> workers_;

  std::mutex mutex_;
  // Sets of seats. One stays staffed for a moment after its caller has left, since that caller is
  // likely to be back.
  uint64_t taken_ = 0;
  uint64_t staffed_ = 1;
  // When the first of those moments ends.
  alignas(64) std::atomic<Clock::time_point> next_release_ = Clock::time_point::max();
};

}  // namespace frit::runtime
