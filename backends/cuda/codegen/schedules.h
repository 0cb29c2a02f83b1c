#pragma once

#include <optional>

#include "frit/backends/cuda/codegen/form_source.h"

// The ways to spread a form over blocks and threads.
namespace frit::cuda {

// For any form with no reduction axis.
KernelLaunch SchedulePointwise(const BoundForm& bound);
// For a form with no reduction axis that reads in another order than it writes. Else nothing.
std::optional<KernelLaunch> ScheduleTranspose(const BoundForm& bound);

struct ReductionLaunch {
  KernelLaunch launch;
  // About how many times each thread goes round its loop.
  int64_t steps;
  Vector vector;
};
// For any form with a reduction axis.
ReductionLaunch ScheduleReduction(const BoundForm& bound);
// For a matrix product or a convolution that is large enough for tiles. Else nothing.
std::optional<ReductionLaunch> ScheduleProduct(const BoundForm& bound);

}  // namespace frit::cuda
