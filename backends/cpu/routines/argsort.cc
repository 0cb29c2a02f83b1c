#include "frit/backends/cpu/routines/argsort.h"

#include <algorithm>

#include "frit/backends/cpu/routines/support.h"
#include "frit/frontend/host_ops/ordering.h"
#include "frit/ir/primitives/views.h"

namespace frit::cpu::routines {
namespace {

class ArgsortKernel : public runtime::Kernel {
 public:
  ArgsortKernel(const Op& op, const SizeValues& value_of, int num_threads)
      : x_(value_of(op.operand(0).symbolic_type()), AxisOf(op)),
        order_(x_.dtype, x_.length, IsDescending(op)),
        num_tasks_(static_cast<int>(std::min<int64_t>(TasksFor(16 * x_.num_elements(), num_threads),
                                                      x_.outer * x_.inner))) {}

  int64_t scratch_bytes() const override { return num_tasks_ * order_.scratch_bytes(); }

  void Run(const runtime::Launch& launch) const override {
    ShareOut(launch, num_tasks_, x_.outer * x_.inner, [&](int task, int64_t line) {
      const int64_t first = line / x_.inner * x_.length * x_.inner + line % x_.inner;
      order_.Find(launch.buffers[0] + first * x_.width, 0, x_.length,
                  reinterpret_cast<int64_t*>(launch.buffers[1]) + first, x_.inner,
                  launch.scratch + task * order_.scratch_bytes());
    });
  }

 private:
  AroundAxis x_;
  frontend::LineOrder order_;
  int num_tasks_;
};

}  // namespace

hlir::BuiltKernel BuildArgsort(const Op& op, const SizeValues& value_of, int num_threads) {
  return {.kernel = std::make_shared<ArgsortKernel>(op, value_of, num_threads),
          .reads = op.operands(),
          .writes = op.results()};
}

}  // namespace frit::cpu::routines
