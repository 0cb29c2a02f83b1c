#include "frit/runtime/thread_pool.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>

#include "frit/ir/error.h"
#include "frit/ir/process/fork.h"
#include "frit/runtime/machine.h"
#include "frit/runtime/team.h"
#include "frit/runtime/topology.h"

namespace frit::runtime {
namespace {

constexpr int kMaxThreads = 1024;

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
    ShareOut(count, count, 1, [&](int, int64_t first, int64_t end) {
      for (int64_t index = first; index < end; ++index) task(static_cast<int>(index));
    });
  }

  void ShareOut(int workers, int64_t units, int64_t grain, Work work) override {
    OwnTeam().ShareOut(workers, units, grain, work);
  }

  void AsOneCaller(absl::FunctionRef<void()> run) override { OwnTeam().AsOneCaller(run); }

 private:
  Team& OwnTeam() {
    if (Team* team = team_; team->is_inherited()) {
      Team* own = new Team(num_threads_);
      if (!team_.compare_exchange_strong(team, own)) delete own;
    }
    return *team_;
  }

  int num_threads_;
  std::atomic<Team*> team_;
};

}  // namespace

void ThreadPool::ShareOut(int workers, int64_t units, int64_t /*grain*/, Work work) {
  const auto count = static_cast<int>(std::min<int64_t>(workers, units));
  ParallelFor(count, [&](int worker) {
    work(worker, units * worker / count, units * (worker + 1) / count);
  });
}

int DefaultThreadCount() {
  // A second thread on a core shares its vector units and its caches, and lengthens every barrier.
  constexpr int kFewThreads = 4;
  const int allowed = std::min(ReadMachine().cores, kMaxThreads);
  if (allowed <= kFewThreads) return allowed;
  return std::clamp(CountCores(ReadProcessors(AllowedProcessors())), kFewThreads, allowed);
}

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
