#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

#include "frit/hlir/kernel/split.h"
#include "frit/ir/core/rewriter.h"
#include "frit/ir/primitives/views.h"
#include "frit/passes/pass.h"
#include "frit/passes/sizes.h"

namespace frit::passes {
namespace {

// A reduction's operand, with neighbouring axes of one kind joined.
struct Runs {
  Sizes shape;
  Ints reduced;
  // For each run, the axes that it joins.
  std::vector<Sizes> parts;
};

Runs RunsOf(const Op& op) {
  const Value x = op.operand(0);
  Runs runs;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (Same(x.dim(axis), 1)) continue;
    const bool is_reduced = Contains(AxesOf(op), axis);
    if (runs.shape.empty() || is_reduced != Contains(runs.reduced, std::ssize(runs.shape) - 1)) {
      if (is_reduced) runs.reduced.push_back(std::ssize(runs.shape));
      runs.shape.push_back(1);
      runs.parts.emplace_back();
    }
    runs.shape.back() *= x.dim(axis);
    runs.parts.back().push_back(x.dim(axis));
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

// Whether chunks of this length are whole inner axes times a divisor of the next. The producers'
// axes can then be cut likewise, so they still fuse.
bool CutsAlong(const Ints& parts, int64_t chunk) {
  for (auto part = parts.rbegin(); part != parts.rend(); chunk /= *part++) {
    if (*part % chunk == 0) return true;
    if (chunk % *part != 0) return false;
  }
  return false;
}

// A divisor near the wanted length if there is one, which saves padding.
int64_t ChunkLength(const Ints& parts, int64_t wanted) {
  constexpr int64_t kMaxTries = 4096;
  std::optional<int64_t> divisor;
  for (int64_t chunk = wanted; chunk < std::min(2 * wanted, wanted + kMaxTries); ++chunk) {
    if (CutsAlong(parts, chunk)) return chunk;
    if (!divisor && NumElements(parts) % chunk == 0) divisor = chunk;
  }
  return divisor.value_or(wanted);
}

// For a symbolic length: a factor of it near the wanted length, such as the seq of batch*seq. That
// needs no padding in any call, and cuts where the producers' axes do, so they still fuse.
std::optional<Size> FactorNear(const Sizes& parts, int64_t wanted) {
  constexpr int64_t kLeastChunk = 16;
  Sizes factors;
  for (Size part : parts) {
    // A reshape may have joined several axes, and a model names its outer axes first.
    Symbols* const symbols = part.symbols();
    for (const Symbol& symbol : part.is_static() ? std::vector<Symbol>() : symbols->list()) {
      const Size size = symbols->Find(symbol.name).value();
      const std::optional<Size> rest = size.is_static() ? std::nullopt : ExactQuotient(part, size);
      if (!rest || Same(*rest, 1)) continue;
      factors.push_back(size);
      part = *rest;
    }
    factors.push_back(part);
  }
  const auto distance = [&](const Size& size) {
    return std::abs(std::log(static_cast<double>(size.estimate()) / static_cast<double>(wanted)));
  };
  std::optional<Size> best;
  Size chunk = 1;
  for (size_t first = factors.size(); first-- > 1;) {
    chunk *= factors[first];
    if (chunk.estimate() < kLeastChunk) continue;
    if (!best || distance(chunk) < distance(*best)) best = chunk;
  }
  return best;
}

bool SplitReduction(Op& op, Rewriter& rewriter) {
  if (op.fusion_kind() != FusionKind::kReduction || op.group() != kNoGroup ||
      op.operand(0).is_empty())
    return false;
  auto [shape, reduced, parts] = RunsOf(op);
  if (reduced.empty() || std::ssize(shape) == kMaxRank) return false;
  const bool reduces_rows = reduced.back() == std::ssize(shape) - 1;
  const int64_t chunks =
      hlir::ChunksWanted(EstimatedElements(op.result()), ReductionSize(op).estimate(),
                         reduces_rows ? kRowCosts : kColumnCosts);
  if (chunks == 1) return false;
  const int64_t axis =
      *std::ranges::max_element(reduced, {}, [&](int64_t run) { return shape[run].estimate(); });
  const Size length = shape[axis];
  const int64_t wanted = CeilDiv(length.estimate(), chunks);
  const Size chunk = length.is_static() ? ChunkLength(parts[axis].hints(), wanted)
                                        : FactorNear(parts[axis], wanted).value_or(wanted);
  if (chunk.estimate() >= length.estimate()) return false;
  const std::optional<Size> whole_chunks = ExactQuotient(length, chunk);
  const Size count = whole_chunks ? *whole_chunks : CeilDiv(length, chunk);

  const ScalarOp combine = op.def().scalar_op;
  const DType dtype = op.result().dtype();
  // Partial sums must not be rounded to a half.
  Value x = Cast(op.operand(0), IsHalf(dtype) ? DType::kF32 : dtype);
  if (!Same(count * chunk, length)) {
    Sizes after(shape.size(), 0);
    after[axis] = count * chunk - length;
    x = Pad(Reshape(x, shape), Sizes(shape.size(), 0), after,
            ReductionIdentity(combine, x.dtype()));
  }
  const auto kept_before =
      axis - std::ranges::count_if(reduced, [&](int64_t run) { return run < axis; });
  shape[axis] = count;
  shape.insert(shape.begin() + axis + 1, chunk);
  for (int64_t& run : reduced) run += run >= axis ? 1 : 0;
  const Value total = Reduce(combine, Reduce(combine, Reshape(x, shape), reduced), {kept_before});
  rewriter.Replace(op, Reshape(Cast(total, dtype), op.result().sizes()));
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
