#pragma once

#include <cstddef>
#include <cstdint>

#include "frit/ir/core/scalar_op.h"
#include "frit/ir/tensor/dtype.h"

namespace frit::cpu::routines {

// Runs of elements to combine into a result, in order. The offsets are in elements.
struct Updates {
  DType dtype;
  std::byte* result;
  const std::byte* values;
  int64_t run = 1;
  int64_t count = 0;
  // Update k goes to `targets[k] * target_step + k * target_drift`.
  const int64_t* targets = nullptr;
  int64_t target_step = 1;
  int64_t target_drift = 0;
  // It comes from `sources[k]`, or if that is null from `k * source_step`.
  const int64_t* sources = nullptr;
  int64_t source_step = 0;
};

using ApplyUpdates = void (*)(const Updates&);
// `kNone` assigns. The values have the result's dtype, or are halves that are added to f32.
ApplyUpdates ApplierFor(ScalarOp combine, DType dtype, DType of_values);

}  // namespace frit::cpu::routines
