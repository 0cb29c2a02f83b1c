#pragma once

#include <optional>
#include <utility>

#include "frit/backends/cuda/codegen/form_source.h"

// The ways to spread a form over blocks and threads.
namespace frit::cuda {

// For any form with no reduction axis.
KernelLaunch SchedulePointwise(const BoundForm& bound);
// For one of those that reads across the order in which it writes.
std::optional<KernelLaunch> ScheduleTranspose(const BoundForm& bound);

struct ReductionLaunch {
  KernelLaunch launch;
  // How many times each thread goes round its loop.
  int64_t steps;
  Vector vector;
};
// For any form with a reduction axis.
ReductionLaunch ScheduleReduction(const BoundForm& bound);
// For one of those that is a large enough matrix product, as a convolution may be too.
std::optional<ReductionLaunch> ScheduleProduct(const BoundForm& bound);

// A form that reduces about this many chunks into scratch memory, and one that combines those.
// Nothing if a reduction's result is needed along its axes, or no extent divides well.
std::optional<std::pair<BoundForm, BoundForm>> SplitReduction(const BoundForm& bound, Vector vector,
                                                              int64_t chunks, KernelPlan& plan);

}  // namespace frit::cuda
