#include <algorithm>

#include "frit/hlir/kernel/split.h"
#include "frit/ir/core/rewriter.h"
#include "frit/ir/primitives/views.h"
#include "frit/passes/pass.h"

namespace frit::passes {
namespace {

// A reduction's operand, with neighbouring axes of one kind joined.
struct Runs {
  Shape shape;
  Ints reduced;
};

Runs RunsOf(const Op& op) {
  const Value x = op.operand(0);
  Runs runs;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (x.size(axis) == 1) continue;
    const bool is_reduced = Contains(AxesOf(op), axis);
    if (runs.shape.empty() || is_reduced != Contains(runs.reduced, std::ssize(runs.shape) - 1)) {
      if (is_reduced) runs.reduced.push_back(std::ssize(runs.shape));
      runs.shape.push_back(1);
    }
    runs.shape.back() *= x.size(axis);
  }
  return runs;
}

// These count outputs and their terms, and are the same for every target. They are chosen so that
// neither stage is worth splitting again.
//
// A row that is split no longer fuses with what is broadcast from it, so rows must be very few.
constexpr hlir::SplitCosts kRowCosts{
    .enough_tasks = 16, .least_steps = 1 << 16, .least_steps_in_chunk = 4096, .most_chunks = 4096};
// Neighbouring columns share a vector or a warp, so it takes many more of them to fill a machine.
constexpr hlir::SplitCosts kColumnCosts{.enough_tasks = 4096 + 1,
                                        .least_steps = 1024,
                                        .least_total_steps = (1 << 19) + 1,
                                        .least_steps_in_chunk = 64,
                                        .most_tasks = 1 << 18};

// A divisor near the wanted length if there is one, which saves padding.
int64_t ChunkLength(int64_t length, int64_t wanted) {
  constexpr int64_t kMaxTries = 4096;
  for (int64_t chunk = wanted; chunk < std::min(2 * wanted, wanted + kMaxTries); ++chunk) {
    if (length % chunk == 0) return chunk;
  }
  return wanted;
}

bool SplitReduction(Op& op, Rewriter& rewriter) {
  if (op.fusion_kind() != FusionKind::kReduction || op.group() != kNoGroup ||
      op.operand(0).num_elements() == 0)
    return false;
  auto [shape, reduced] = RunsOf(op);
  if (reduced.empty() || std::ssize(shape) == kMaxRank) return false;
  const bool reduces_rows = reduced.back() == std::ssize(shape) - 1;
  const int64_t chunks = hlir::ChunksWanted(op.result().num_elements(), ReductionLength(op),
                                            reduces_rows ? kRowCosts : kColumnCosts);
  const int64_t axis =
      *std::ranges::max_element(reduced, {}, [&](int64_t run) { return shape[run]; });
  const int64_t chunk = ChunkLength(shape[axis], CeilDiv(shape[axis], chunks));
  if (chunk == shape[axis]) return false;

  const ScalarOp combine = op.def().scalar_op;
  const DType dtype = op.result().dtype();
  // Partial sums must not be rounded to a half.
  Value x = Cast(op.operand(0), IsHalf(dtype) ? DType::kF32 : dtype);
  if (shape[axis] % chunk != 0) {
    Ints after(shape.size(), 0);
    after[axis] = chunk - shape[axis] % chunk;
    x = Pad(Reshape(x, shape), Ints(shape.size(), 0), after, ReductionIdentity(combine, x.dtype()));
  }
  const auto kept_before =
      axis - std::ranges::count_if(reduced, [&](int64_t run) { return run < axis; });
  shape[axis] = CeilDiv(shape[axis], chunk);
  shape.insert(shape.begin() + axis + 1, chunk);
  for (int64_t& run : reduced) run += run >= axis ? 1 : 0;
  const Value total = Reduce(combine, Reduce(combine, Reshape(x, shape), reduced), {kept_before});
  rewriter.Replace(op, Reshape(Cast(total, dtype), op.result().shape()));
  return true;
}

const bool kRegistered = RegisterPass(
    {.name = "ReduceSplit",
     .kind = PassKind::kGraph,
     .description =
         "Makes two stages of a long reduction with few outputs, so that it runs in parallel.",
     .run = [](Module& module, const PassContext&) { return ApplyRule(module, SplitReduction); }});

}  // namespace
}  // namespace frit::passes
