#include "frit/backends/cpu/routines/host_op.h"

#include <algorithm>
#include <atomic>
#include <new>
#include <utility>

#include "frit/backends/cpu/routines/support.h"
#include "frit/frontend/host_ops/host_ops.h"

namespace frit::cpu::routines {
namespace {

class HostOpKernel : public runtime::Kernel {
 public:
  HostOpKernel(frontend::HostWork work, int num_threads) : work_(std::move(work)) {
    constexpr int64_t kCostOfAnElement = 4;
    const int64_t cost = std::min(work_.item_cost, kMaxElements / (work_.num_items + 1));
    num_tasks_ = static_cast<int>(std::min<int64_t>(
        work_.num_items, TasksFor(work_.num_items * cost / kCostOfAnElement, num_threads)));
  }

  int64_t scratch_bytes() const override { return num_tasks_ * work_.scratch_bytes; }

  void Run(const runtime::Launch& launch) const override {
    const auto buffers = [&](int task) {
      return frontend::HostBuffers{launch.buffers, launch.scratch + task * work_.scratch_bytes};
    };
    // On the caller's thread, where it may throw.
    if (num_tasks_ == 1) return work_.run(buffers(0), 0, work_.num_items);
    std::atomic<bool> lacks_memory = false;
    launch.pool.ParallelFor(num_tasks_, [&](int task) {
      try {
        work_.run(buffers(task), work_.num_items * task / num_tasks_,
                  work_.num_items * (task + 1) / num_tasks_);
      } catch (const std::bad_alloc&) {
        lacks_memory = true;
      }
    });
    if (lacks_memory) throw std::bad_alloc();
  }

 private:
  frontend::HostWork work_;
  int num_tasks_;
};

}  // namespace

hlir::BuiltKernel BuildHostOp(const Op& op, int num_threads) {
  return {.kernel = std::make_shared<HostOpKernel>(frontend::FindHostOp(op)->plan(op), num_threads),
          .reads = op.operands(),
          .writes = op.results(),
          .takes_empty_operands = true};
}

}  // namespace frit::cpu::routines
