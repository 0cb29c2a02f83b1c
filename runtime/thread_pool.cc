#include "frit/runtime/thread_pool.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <map>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "frit/ir/error.h"
#include "frit/ir/process/fork.h"
#include "frit/ir/process/interruption.h"
#include "frit/runtime/architecture.h"
#include "frit/runtime/machine.h"

namespace frit::runtime {
namespace {

constexpr int kMaxThreads = 1024;
// Long enough to bridge the gap between two kernels of a run, and short enough that an idle
// process soon uses no processor.
constexpr auto kSpinTime = std::chrono::microseconds(500);

// Returns false if `done` is still false after `kSpinTime`.
template <typename Done>
bool SpinUntil(Done done) {
  for (std::chrono::steady_clock::time_point deadline;;) {
    for (int spin = 0; spin < 256; ++spin) {
      if (done()) return true;
      PauseWhileSpinning();
    }
    const auto now = std::chrono::steady_clock::now();
    if (deadline.time_since_epoch().count() == 0) deadline = now + kSpinTime;
    if (now > deadline) return false;
  }
}

// The worker threads. Each claims the next free task, so a worker that is asleep or descheduled
// holds up only a task that it has already begun.
class Team {
 public:
  explicit Team(int num_threads) {
    try {
      while (std::ssize(workers_) + 1 < num_threads) workers_.emplace_back([this] { Work(); });
    } catch (...) {
      Stop();
      throw;
    }
  }

  ~Team() { Stop(); }

  // True after a fork, which leaves the threads behind in the parent process.
  bool is_inherited() const { return generation_ != ForkGeneration(); }

  void ParallelFor(int count, absl::FunctionRef<void(int)> task) {
    if (count <= 1 || workers_.empty() || busy_.exchange(true, std::memory_order_acquire)) {
      for (int index = 0; index < count; ++index) task(index);
      return;
    }
    task_ = &task;
    count_ = count;
    interruption_ = Interruption::Current();
    unfinished_.store(count, std::memory_order_relaxed);
    unclaimed_.store(count);
    // The caller takes the first task, so that it meets the same data in kernel after kernel.
    RunTasks(/*wake_sleepers=*/true);
    while (!SpinUntil([&] { return unfinished_.load(std::memory_order_acquire) == 0; })) {
      std::this_thread::yield();
    }
    busy_.store(false, std::memory_order_release);
  }

 private:
  void RunTasks(bool wake_sleepers) {
    for (int left = unclaimed_.load(); left > 0;) {
      if (!unclaimed_.compare_exchange_weak(left, left - 1)) continue;
      if (std::exchange(wake_sleepers, false) && sleepers_.load() > 0) unclaimed_.notify_all();
      const ShareInterruption share(interruption_);
      (*task_)(count_ - left);
      unfinished_.fetch_sub(1, std::memory_order_release);
      left = unclaimed_.load();
    }
  }

  void Work() {
    while (unclaimed_.load() >= 0) {
      RunTasks(/*wake_sleepers=*/false);
      if (SpinUntil([&] { return unclaimed_.load(std::memory_order_relaxed) != 0; })) continue;
      ++sleepers_;
      unclaimed_.wait(0);
      --sleepers_;
    }
  }

  void Stop() {
    unclaimed_.store(-1);
    unclaimed_.notify_all();
    for (std::thread& worker : workers_) worker.join();
  }

  // Negative once the pool is stopping.
  alignas(64) std::atomic<int> unclaimed_ = 0;
  const absl::FunctionRef<void(int)>* task_ = nullptr;
  int count_ = 0;
  Interruption* interruption_ = nullptr;
  alignas(64) std::atomic<int> unfinished_ = 0;
  alignas(64) std::atomic<bool> busy_ = false;
  std::atomic<int> sleepers_ = 0;
  std::vector<std::thread> workers_;
  alignas(64) const int generation_ = ForkGeneration();
};

// A forked child starts a team of its own when it first needs one. The inherited team is left as it
// is, since its threads cannot be joined.
class SpinningPool : public ThreadPool {
 public:
  explicit SpinningPool(int num_threads)
      : num_threads_(num_threads), team_(new Team(num_threads)) {}

  ~SpinningPool() override {
    if (Team* team = team_; !team->is_inherited()) delete team;
  }

  int num_threads() const override { return num_threads_; }

  void ParallelFor(int count, absl::FunctionRef<void(int)> task) override {
    if (Team* team = team_; team->is_inherited()) {
      Team* own = new Team(num_threads_);
      if (!team_.compare_exchange_strong(team, own)) delete own;
    }
    team_.load()->ParallelFor(count, task);
  }

 private:
  int num_threads_;
  std::atomic<Team*> team_;
};

}  // namespace

int DefaultThreadCount() { return std::min(ReadMachine().cores, kMaxThreads); }

std::shared_ptr<ThreadPool> SharedThreadPool(int num_threads) {
  Require(num_threads >= 0 && num_threads <= kMaxThreads,
          "the number of threads must be from 1 to ", kMaxThreads, ", not ", num_threads);
  if (num_threads == 0) num_threads = DefaultThreadCount();
  const DelayForks delay;
  static std::mutex mutex;
  static auto* pools = new std::map<int, std::weak_ptr<ThreadPool>>;
  const std::lock_guard lock(mutex);
  std::shared_ptr<ThreadPool> pool = (*pools)[num_threads].lock();
  if (pool == nullptr) (*pools)[num_threads] = pool = std::make_shared<SpinningPool>(num_threads);
  return pool;
}

}  // namespace frit::runtime
