#include "frit/backends/cpu/routines/cumsum.h"

#include <algorithm>
#include <type_traits>

#include "frit/backends/cpu/routines/support.h"
#include "frit/ir/primitives/views.h"
#include "frit/ir/tensor/elements.h"

namespace frit::cpu::routines {
namespace {

template <typename Wide>
class CumsumKernel : public runtime::Kernel {
 public:
  CumsumKernel(const Op& op, const SizeValues& value_of, int num_threads)
      : x_(value_of(op.result().symbolic_type()), AxisOf(op)),
        num_tasks_(TasksFor(x_.num_elements(), num_threads)) {}

  void Run(const runtime::Launch& launch) const override {
    // Where one step along the axis has few elements, a chunk holds several steps. Otherwise it
    // holds a strip of the columns of one step.
    const int64_t strips = CeilDiv(x_.inner, kChunk);
    const int64_t steps_at_once = std::max<int64_t>(kChunk / x_.inner, 1);
    ShareOut(launch, num_tasks_, x_.outer * strips, [&](int, int64_t item) {
      const int64_t column = item % strips * kChunk;
      const int64_t columns = std::min(kChunk, x_.inner - column);
      // Unsigned, so that integers wrap.
      std::conditional_t<std::is_same_v<Wide, double>, double, uint64_t> sums[kChunk] = {};
      Wide values[kChunk];
      for (int64_t step = 0; step < x_.length; step += steps_at_once) {
        const int64_t count = std::min(steps_at_once, x_.length - step) * columns;
        const int64_t offset = ((item / strips * x_.length + step) * x_.inner + column) * x_.width;
        LoadElements(x_.dtype, launch.buffers[0] + offset, count, values);
        for (Wide* row = values; row < values + count; row += columns) {
          for (int64_t i = 0; i < columns; ++i) row[i] = sums[i] += row[i];
        }
        StoreElements(values, count, x_.dtype, launch.buffers[1] + offset);
      }
    });
  }

 private:
  AroundAxis x_;
  int num_tasks_;
};

}  // namespace

hlir::BuiltKernel BuildCumsum(const Op& op, const SizeValues& value_of, int num_threads) {
  return {.kernel = ForDType<CumsumKernel>(op, value_of, num_threads),
          .reads = op.operands(),
          .writes = op.results()};
}

}  // namespace frit::cpu::routines
