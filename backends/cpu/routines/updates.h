#pragma once

#include <cstddef>
#include <cstdint>

#include "frit/backends/cpu/routines/support.h"
#include "frit/ir/core/scalar_op.h"

namespace frit::cpu::routines {

// Combines runs of elements into a result, in order. It works through a
// batch at a time, so that it can fetch ahead and need not ask for the dtype at each.
class Updater {
 public:
  struct Batch {
    DType dtype;
    std::byte* result;
    const std::byte* updates;
    int64_t run;
    // In elements.
    int64_t targets[kChunk];
    int64_t sources[kChunk];
  };
  using Apply = void (*)(const Batch&, int64_t count);

  // `kNone` assigns.
  static Apply ApplierFor(ScalarOp combine, DType dtype);

  Updater(Apply apply, DType dtype, std::byte* result, const std::byte* updates, int64_t run)
      : apply_(apply) {
    batch_.dtype = dtype;
    batch_.result = result;
    batch_.updates = updates;
    batch_.run = run;
  }

  // Applies the updates that `describe(k, target, source)` returns true for, with k from 0 to
  // `count`. No branch depends on that answer.
  template <typename Describe>
  void ApplyEach(int64_t count, Describe describe) {
    for (int64_t first = 0; first < count; first += kChunk) {
      const int64_t end = std::min(first + kChunk, count);
      int64_t kept = 0;
      for (int64_t k = first; k < end; ++k)
        kept += describe(k, batch_.targets[kept], batch_.sources[kept]) ? 1 : 0;
      apply_(batch_, kept);
    }
  }

 private:
  Apply apply_;
  Batch batch_;
};

}  // namespace frit::cpu::routines
