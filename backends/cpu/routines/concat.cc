#include "frit/backends/cpu/routines/concat.h"

#include <algorithm>
#include <memory>

#include "frit/backends/cpu/routines/support.h"
#include "frit/ir/primitives/views.h"

namespace frit::cpu::routines {
namespace {

class ConcatKernel : public runtime::Kernel {
 public:
  ConcatKernel(const Op& op, const SizeValues& value_of, int num_threads)
      : result_(value_of(op.result().symbolic_type()), AxisOf(op)),
        num_tasks_(TasksFor(result_.num_elements(), num_threads)) {
    for (Value piece : op.operands()) {
      starts_.push_back(starts_.back() +
                        value_of(piece.dim(AxisOf(op))) * result_.inner * result_.width);
    }
  }

  void Run(const runtime::Launch& launch) const override {
    const int64_t pieces = std::ssize(starts_) - 1;
    ShareOut(launch, num_tasks_, result_.outer * pieces, [&](int, int64_t item) {
      const int64_t row = item / pieces;
      const int64_t piece = item % pieces;
      const int64_t bytes = starts_[piece + 1] - starts_[piece];
      std::copy_n(launch.buffers[piece] + row * bytes, bytes,
                  launch.buffers[pieces] + row * starts_.back() + starts_[piece]);
    });
  }

 private:
  AroundAxis result_;
  int num_tasks_;
  // Where each piece starts in a row of the result, in bytes. The last entry is where the row ends.
  Ints starts_ = {0};
};

}  // namespace

bool IsBetterCopied(const Op& concat) {
  constexpr int kManyPieces = 8;
  constexpr int64_t kLongRunBytes = 128;
  const AroundAxis result({concat.result().dtype(), concat.result().sizes().estimates()},
                          AxisOf(concat));
  const auto may_be_empty = [&](Value piece) { return MayBeEmpty(piece.dim(AxisOf(concat))); };
  return concat.num_operands() > kManyPieces ||
         std::ranges::any_of(concat.operands(), may_be_empty) ||
         result.length * result.inner * result.width >= kLongRunBytes * concat.num_operands();
}

hlir::BuiltKernel BuildConcat(const Op& op, const SizeValues& value_of, int num_threads) {
  return {.kernel = std::make_shared<ConcatKernel>(op, value_of, num_threads),
          .reads = op.operands(),
          .writes = op.results()};
}

}  // namespace frit::cpu::routines
