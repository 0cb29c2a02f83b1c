#include "frit/backends/cuda/codegen/generate.h"

#include <algorithm>

#include "frit/backends/cuda/codegen/routines.h"
#include "frit/backends/cuda/codegen/schedules.h"
#include "frit/ir/primitives/primitives.h"

namespace frit::cuda {
namespace {

ReductionLaunch ScheduleWhole(const BoundForm& bound) {
  std::optional<ReductionLaunch> product = ScheduleProduct(bound);
  return product ? *std::move(product) : ScheduleReduction(bound);
}

// Too few blocks leave multiprocessors idle. Splitting costs a launch, so they must also be long.
int64_t ChunksWanted(const ReductionLaunch& whole) {
  constexpr int64_t kLongLoop = 32;
  constexpr int64_t kShortLoop = 8;
  if (whole.launch.blocks >= 2 * kMultiprocessors || whole.steps < kLongLoop) return 1;
  return std::min(whole.steps / kShortLoop, 8 * kMultiprocessors / whole.launch.blocks);
}

KernelPlan Plan(const hlir::KernelForm& form, const Ints& alignments) {
  BoundForm bound{form, {}, alignments};
  for (int buffer = 0; buffer < std::ssize(form.buffers); ++buffer)
    bound.pointers.push_back({buffer});
  if (form.stores.empty()) return {};
  if (form.reduction_axes() == 0) {
    std::optional<KernelLaunch> transpose = ScheduleTranspose(bound);
    return {{transpose ? *std::move(transpose) : SchedulePointwise(bound)}};
  }
  // As if aligned, because the scratch memory must not depend on that.
  const Ints aligned(alignments.size(), kVectorBytes);
  ReductionLaunch whole = ScheduleWhole({form, bound.pointers, aligned});
  KernelPlan plan;
  if (const auto halves = SplitReduction(bound, whole.vector, ChunksWanted(whole), plan)) {
    plan.launches = {ScheduleWhole(halves->first).launch, ScheduleWhole(halves->second).launch};
  } else {
    plan.launches = {alignments == aligned ? std::move(whole.launch) : ScheduleWhole(bound).launch};
  }
  return plan;
}

}  // namespace

Planner PlanForm(hlir::KernelForm form) {
  return [form = std::move(form)](const Ints& alignments) { return Plan(form, alignments); };
}

std::optional<Planner> PlanRoutine(const Op& op) {
  // A concat's form tests each element against each piece.
  constexpr int kFewPieces = 4;
  if (op.Is(kConcat) && op.num_operands() > kFewPieces) return PlanConcat(op);
  if (op.Is(kCumsum)) return PlanCumsum(op);
  if (op.Is(kArgsort)) return PlanArgsort(op);
  if (op.Is(kScatter)) return PlanScatter(op);
  return std::nullopt;
}

}  // namespace frit::cuda
