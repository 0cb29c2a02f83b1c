#include <algorithm>
#include <optional>

#include "frit/backends/cpu/routines/scatter_ops.h"
#include "frit/backends/gemm/rewriting.h"
#include "frit/ir/primitives/support.h"
#include "frit/ir/primitives/views.h"
#include "frit/passes/support.h"

namespace frit::cpu {
namespace {

using primitives::Joined;
using primitives::OtherAxes;

// With the same rank, and one element along the axes that repeat.
Value Unbroadcast(Value x) {
  const int64_t rank = x.rank();
  while (const Op* broadcast = x.ProducerIf(kBroadcastTo)) x = broadcast->operand(0);
  return Reshape(x, Joined(Sizes(rank - x.rank(), 1), x.sizes()));
}

// The axis along which the index counts from 0 to `length`, which must be more than 1.
std::optional<int64_t> CountedAxis(Value index, Size length) {
  const int64_t rank = index.rank();
  while (const Op* broadcast = index.ProducerIf(kBroadcastTo)) index = broadcast->operand(0);
  const Op* reshape = index.ProducerIf(kReshape);
  if (!(reshape ? reshape->operand(0) : index).ProducerIf(kArange) || !Same(index.numel(), length))
    return std::nullopt;
  for (int64_t axis = 0; axis < index.rank(); ++axis) {
    if (Same(index.dim(axis), length)) return rank - index.rank() + axis;
  }
  return std::nullopt;
}

bool IsZeroOfOne(Value index, Size length) {
  while (index.ProducerIf(kBroadcastTo) || index.ProducerIf(kReshape))
    index = index.producer()->operand(0);
  return Same(length, 1) && Same(index.numel(), 1) && index.ProducerIf(kArange) != nullptr;
}

Value OneElementIfFilled(Value x) {
  const std::optional<Scalar> filler = FillValueOf(x);
  return filler ? ScalarLike(x, *filler) : Value();
}

// Into an earlier transpose, if there is one.
Value Permuted(Value x, Ints order) {
  if (const Op* transpose = x.ProducerIf(kTranspose)) {
    order = Permute(AxesOf(*transpose), order);
    x = transpose->operand(0);
  }
  return std::ranges::is_sorted(order) ? x : Transpose(x, order);
}

// For a sum in which each index varies along an axis of its own, as in the gradient of a resize.
Value AxisByAxis(const Op& op) {
  const Value x = op.operand(0);
  const Ints& axes = AxesOf(op);
  const int64_t count = std::ssize(axes);
  if (count < 2 || IndicesOf(op)[0].rank() != count || op["combine"].string() != "add" ||
      IsHalf(x.dtype())) {
    return {};
  }
  Value sums = op["updates"].value();
  const int64_t most = std::max(x.numel().estimate(), sums.numel().estimate());
  const Ints order = InversePermutation(Joined(axes, OtherAxes(axes, x.rank())));
  Sizes shape = Permute(sums.sizes(), order);
  std::vector<Sizes> shapes;
  Values indices;
  for (int64_t k = 0; k < count; ++k) {
    const Value index = indices.emplace_back(Unbroadcast(IndicesOf(op)[k]));
    shape[axes[k]] = x.dim(axes[k]);
    if (!Same(index.dim(k), sums.dim(k)) || !Same(index.numel(), sums.dim(k)) ||
        CountedAxis(IndicesOf(op)[k], x.dim(axes[k])) || NumElements(shape).estimate() > most) {
      return {};
    }
    shapes.push_back(shape);
  }
  sums = Permuted(sums, order);
  for (int64_t k = 0; k < count; ++k) {
    Sizes along(x.rank(), 1);
    along[axes[k]] = sums.dim(axes[k]);
    const Value start = k + 1 < count ? ScalarLike(x, 0) : OneElementIfFilled(x);
    sums = Call(op.module(), routines::kScatterAlong,
                {start ? start : x, Reshape(indices[k], along), sums, axes[k], shapes[k], "add"});
  }
  return sums;
}

// For a scatter in which one index is data, and any others only say where each update came from.
Value AlongOneAxis(const Op& op) {
  const Value x = op.operand(0);
  const Value updates = op["updates"].value();
  const Ints& axes = AxesOf(op);
  const int64_t index_rank = IndicesOf(op)[0].rank();
  // The axes of the updates that make up each axis of x.
  std::vector<Ints> sources(x.rank());
  Ints counted;
  Value index;
  int64_t axis = 0;
  for (size_t k = 0; k < axes.size(); ++k) {
    const Value each = IndicesOf(op)[k];
    if (IsZeroOfOne(each, x.dim(axes[k]))) continue;
    const std::optional<int64_t> along = CountedAxis(each, x.dim(axes[k]));
    if (along && !Contains(counted, *along)) {
      sources[axes[k]] = {counted.emplace_back(*along)};
    } else if (std::exchange(index, each)) {
      return {};
    } else {
      axis = axes[k];
    }
  }
  // A scatter of whole rows is as good as it is.
  if (!index || (axes == Ints{0} && (x.rank() > 1 || !FillValueOf(updates)))) return {};
  sources[axis] = OtherAxes(counted, index_rank);
  int64_t next = index_rank;
  for (int64_t other : OtherAxes(axes, x.rank())) sources[other] = {next++};

  index = Unbroadcast(index);
  index = Reshape(index, Joined(index.sizes(), Sizes(updates.rank() - index_rank, 1)));
  Sizes spread = index.sizes();
  Ints later;
  for (int64_t other = axis + 1; other < x.rank(); ++other) later = Joined(later, sources[other]);
  if (Same(NumElements(Permute(spread, later)), 1)) later.clear();
  for (int64_t source : Joined(sources[axis], later)) spread[source] = updates.dim(source);
  const auto arranged = [&](Value value) {
    Ints order;
    Sizes shape;
    for (const Ints& own : sources) {
      order = Joined(order, own);
      shape.push_back(NumElements(Permute(value.sizes(), own)));
    }
    return Reshape(Permuted(value, order), shape);
  };
  const Value start = OneElementIfFilled(x);
  const Value update = OneElementIfFilled(updates);
  return Call(op.module(), routines::kScatterAlong,
              {start ? start : x, arranged(BroadcastTo(index, spread)),
               update ? update : arranged(updates), axis, x.sizes(), op["combine"]});
}

// As in a bag of embeddings, or in passing messages along a graph's edges.
Value WithoutGathering(const Op& op) {
  Value updates = op["updates"].value();
  if (const Op* cast = updates.ProducerIf(kCast);
      cast != nullptr && updates.num_uses() == 1 &&
      routines::AddsHalves(op, cast->operand(0).dtype())) {
    updates = cast->operand(0);
  }
  const Op* gather = updates.ProducerIf(kGather);
  if (gather == nullptr || updates.num_uses() > 1 || AxesOf(op) != Ints{0} ||
      AxesOf(*gather) != Ints{0} || !Same(gather->operand(1).sizes(), op.operand(1).sizes()) ||
      gather->operand(0) == op.operand(0)) {
    return {};
  }
  return Call(
      op.module(), routines::kScatterGathered,
      {op["x"], op["indices"], gather->operand(0), gather->operand(1), Ints{0}, op["combine"]});
}

Value BehindReshapes(Value x) {
  while (const Op* reshape = x.ProducerIf(kReshape)) x = reshape->operand(0);
  return x;
}

// As in a cache that the caller passes in and gets back.
bool ReplacesRowsOfInput(const Op& scatter) {
  const auto is_own = [&](Value result) { return BehindReshapes(result) == scatter.result(); };
  const auto picks_rows = [&](Value index) {
    return !Same(Unbroadcast(index).numel(), scatter["updates"].value().numel());
  };
  return scatter["combine"].string() == "assign" &&
         BehindReshapes(scatter.operand(0)).producer() == nullptr &&
         std::ranges::any_of(scatter.parent().results(), is_own) &&
         std::ranges::all_of(IndicesOf(scatter), picks_rows);
}

// Only the plain scatter updates state in place, which matters if it changes a small part.
bool MayUpdateState(const Op& scatter) {
  constexpr int64_t kSmallPart = 8;
  // Most of each row, element by element, is quicker to write anew.
  const Value x = scatter.operand(0);
  if (Contains(AxesOf(scatter), x.rank() - 1) && KnownAtMost(2, x.dim(-1)) &&
      KnownAtMost(x.numel(), 2 * scatter["updates"].value().numel())) {
    return false;
  }
  const auto is_assign = [](const Op* user) { return user->Is(kAssign); };
  return std::ranges::any_of(x.users(), is_assign) || ReplacesRowsOfInput(scatter) ||
         (!FillValueOf(x) &&
          scatter["updates"].value().numel().estimate() < x.numel().estimate() / kSmallPart);
}

bool Specialize(Op& op, Rewriter& rewriter, const passes::PassContext& context) {
  if (!op.Is(kScatter) || op["updates"].value().is_empty() || MayUpdateState(op) ||
      passes::IsDenied(op, context)) {
    return false;
  }
  Value special = WithoutGathering(op);
  if (!special) special = AlongOneAxis(op);
  if (!special) special = AxisByAxis(op);
  if (special) rewriter.Replace(op, special);
  return static_cast<bool>(special);
}

const bool kRegistered = gemm::RegisterRule(
    "SpecializeScatter", passes::PassKind::kProgram,
    "Gives a scatter along one axis, or of gathered rows, a routine of its own.", Specialize);

}  // namespace
}  // namespace frit::cpu
