#include "frit/backends/cpu/routines/argsort.h"

#include <algorithm>
#include <cmath>

#include "frit/backends/cpu/routines/support.h"
#include "frit/ir/primitives/views.h"
#include "frit/ir/tensor/elements.h"

namespace frit::cpu::routines {
namespace {

template <typename Wide>
class ArgsortKernel : public runtime::Kernel {
 public:
  ArgsortKernel(const Op& op, const SizeValues& value_of, int num_threads)
      : x_(value_of(op.operand(0).symbolic_type()), AxisOf(op)),
        descending_(IsDescending(op)),
        num_tasks_(TasksFor(16 * x_.num_elements(), num_threads)) {}

  int64_t scratch_bytes() const override { return num_tasks_ * x_.length * int64_t{sizeof(Entry)}; }

  void Run(const runtime::Launch& launch) const override {
    ShareOut(launch, num_tasks_, x_.outer * x_.inner, [&](int task, int64_t line) {
      Entry* entries = reinterpret_cast<Entry*>(launch.scratch) + task * x_.length;
      const int64_t first = line / x_.inner * x_.length * x_.inner + line % x_.inner;
      for (int64_t i = 0; i < x_.length; ++i) {
        entries[i].position = i;
        LoadElements(x_.dtype, launch.buffers[0] + (first + i * x_.inner) * x_.width, 1,
                     &entries[i].key);
      }
      // Ties go by position, because std::stable_sort would allocate.
      std::sort(entries, entries + x_.length, [&](const Entry& a, const Entry& b) {
        const auto is_less = [](Wide x, Wide y) {
          return x < y || (!std::isnan(x) && std::isnan(y));
        };
        if (is_less(a.key, b.key)) return !descending_;
        return is_less(b.key, a.key) ? descending_ : a.position < b.position;
      });
      for (int64_t i = 0; i < x_.length; ++i) {
        reinterpret_cast<int64_t*>(launch.buffers[1])[first + i * x_.inner] = entries[i].position;
      }
    });
  }

 private:
  struct Entry {
    Wide key;
    int64_t position;
  };

  AroundAxis x_;
  bool descending_;
  int num_tasks_;
};

}  // namespace

hlir::BuiltKernel BuildArgsort(const Op& op, const SizeValues& value_of, int num_threads) {
  return {.kernel = ForDType<ArgsortKernel>(op, value_of, num_threads),
          .reads = op.operands(),
          .writes = op.results()};
}

}  // namespace frit::cpu::routines
