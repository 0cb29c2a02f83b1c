#include "frit/backends/cuda/codegen/generate.h"

#include <utility>

#include "frit/backends/cuda/codegen/routines.h"
#include "frit/backends/cuda/codegen/schedules.h"
#include "frit/hlir/kernel/split.h"
#include "frit/ir/primitives/primitives.h"

namespace frit::cuda {
namespace {

ReductionLaunch ScheduleWhole(const BoundForm& bound) {
  std::optional<ReductionLaunch> product = ScheduleProduct(bound);
  return product ? *std::move(product) : ScheduleReduction(bound);
}

// The two launches of a split, with the partial results in scratch memory.
KernelPlan PlanSplit(BoundForm whole, const hlir::SplitForm& split) {
  KernelPlan plan;
  for (const SymbolicType& type : split.partials) {
    whole.pointers.push_back(plan.AllocateScratch(type.num_bytes()));
    whole.alignments.push_back(kVectorBytes);
  }
  for (const hlir::SplitPart* part : {&split.chunks, &split.totals}) {
    BoundForm bound{.form = part->form, .gpu = whole.gpu};
    if (whole.in_place) bound.in_place.emplace();
    for (int origin : part->origins) {
      bound.pointers.push_back(whole.pointers[origin]);
      bound.alignments.push_back(whole.alignments[origin]);
    }
    plan.launches.push_back(ScheduleWhole(bound).launch);
  }
  return plan;
}

KernelPlan Plan(const BoundForm& bound) {
  const hlir::GenericForm& form = bound.form;
  if (form.stores.empty()) return {};
  if (form.reduction_axes() == 0) {
    std::optional<KernelLaunch> transpose = ScheduleTranspose(bound);
    return {{transpose ? *std::move(transpose) : SchedulePointwise(bound)}};
  }
  // The split is chosen for aligned buffers, because scratch memory must not depend on alignment.
  const Ints aligned(bound.alignments.size(), kVectorBytes);
  ReductionLaunch whole = ScheduleWhole({form, bound.pointers, aligned, bound.gpu, bound.in_place});
  const int64_t chunks =
      hlir::ChunksWanted(whole.launch.blocks.estimate(), whole.steps, CostsOf(bound.gpu).split);
  if (const auto split = hlir::SplitReduction(form, chunks, whole.vector.axis, whole.vector.lanes))
    return PlanSplit(bound, *split);
  return {{bound.alignments == aligned ? std::move(whole.launch) : ScheduleWhole(bound).launch}};
}

}  // namespace

Planner PlanForm(hlir::GenericForm form, const GpuDescription& gpu,
                 std::optional<std::vector<hlir::Overwrite>> in_place) {
  BoundForm common{.form = std::move(form), .gpu = gpu, .in_place = std::move(in_place)};
  for (int buffer = 0; buffer < std::ssize(common.form.buffers); ++buffer)
    common.pointers.push_back({buffer});
  return [common = std::move(common)](const Ints& alignments) {
    BoundForm bound = common;
    bound.alignments = alignments;
    return Plan(bound);
  };
}

std::optional<Planner> PlanRoutine(const Op& op, const GpuDescription& gpu, bool updates_state) {
  // A concat's form tests each element against each piece.
  constexpr int kFewPieces = 4;
  if (op.Is(kConcat) && op.num_operands() > kFewPieces) return PlanConcat(op);
  if (op.Is(kCumsum)) return PlanCumsum(op, gpu);
  if (op.Is(kArgsort)) return PlanArgsort(op);
  if (op.Is(kScatter)) return PlanScatter(op, updates_state);
  return std::nullopt;
}

}  // namespace frit::cuda
