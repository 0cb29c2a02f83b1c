// Sorting and searching.

#include "frit/frontend/host_ops/host_ops.h"
#include "frit/frontend/ops/support.h"

namespace frit::aten {
namespace {

// The first `count` elements in order along `dim`, and their positions.
Values SortedPrefix(const Op& op, const Argument& count, bool descending) {
  const Value x = AtLeast1d(op["self"].value());
  const int64_t axis = AxisOf(x, op["dim"].integer());
  const Size size = count.is_none() ? x.dim(axis) : count.size();
  Require(size >= 0 && size <= x.dim(axis), "cannot take ", size, " elements from axis ", axis,
          " of ", x);
  const int64_t last = x.rank() - 1;
  const Value order = Same(size, x.dim(axis))
                          ? Argsort(x, axis, descending)
                          : MoveAxes(Call(op.module(), frontend::kTopPositions,
                                          {MoveAxes(x, axis, last), size, descending}),
                                     last, axis);
  const Sizes shape = op["self"].value().rank() == 0 ? Sizes() : order.sizes();
  return {Reshape(TakeAlong(x, axis, order), shape), Reshape(order, shape)};
}

Values Sort(const Op& op) { return SortedPrefix(op, {}, Flag(op, "descending")); }
Value SortOrder(const Op& op) { return Sort(op)[1]; }

// Comparing with each of so few fuses with other ops, and is quicker than a search.
constexpr int64_t kFewToSearch = 32;

// The boundaries are one line for all of x, or one for each of its lines.
Value Searched(Value boundaries, Value x, bool is_right) {
  const Size rows = CountOver(boundaries, Iota(boundaries.rank() - 1));
  const Size columns = boundaries.rank() == 1 ? x.numel() : x.dim(-1);
  const DType dtype = IsFloat(x.dtype()) ? OpMath(x.dtype()) : DType::kI64;
  return Reshape(Call(x.module(), frontend::kSearchSorted,
                      {Reshape(Cast(boundaries, dtype), {rows, boundaries.dim(-1)}),
                       Reshape(Cast(x, dtype), {rows, columns}), is_right}),
                 x.sizes());
}

// Counts the boundaries, along their last axis, that lie before each element of `self`.
Value CountBefore(const Op& op, Value boundaries) {
  const DType dtype = ResultType({op["self"], boundaries});
  const Value x = AsTensor(op.module(), op["self"], dtype);
  Require(boundaries.rank() == 1 || (boundaries.rank() == x.rank() && x.rank() > 1),
          "cannot search ", boundaries, " for ", x);
  if (const Value order = Optional(op, "sorter").value()) {
    boundaries = TakeAlong(boundaries, boundaries.rank() - 1, order);
  }
  const bool is_right = Flag(op, "right") || Optional(op, "side") == Argument("right");
  const DType counts = Flag(op, "out_int32") ? DType::kI32 : DType::kI64;
  if (!KnownAtMost(boundaries.dim(-1), kFewToSearch))
    return Cast(Searched(Cast(boundaries, dtype), x, is_right), counts);
  if (boundaries.rank() > 1) boundaries = Unsqueeze(boundaries, x.rank() - 1);
  const Value lies_before = ~Binary(is_right ? ScalarOp::kLess : ScalarOp::kLessEqual,
                                    Unsqueeze(x, x.rank()), Cast(boundaries, dtype));
  return Sum(Cast(lies_before, counts), {x.rank()});
}

Value IsAmongMany(Value x, Value members) {
  const Value sorted = Gather(members, {Argsort(members, 0, /*descending=*/false)}, {0});
  const Value boundaries = IsFloat(x.dtype()) ? Select(IsNan(sorted), kInfinity, sorted) : sorted;
  const Value places = Min(Searched(boundaries, x, /*is_right=*/false), members.dim(0) - 1);
  return Equal(Gather(sorted, {places}, {0}), x);
}

Value IsIn(Value x, Value members, const Op& op) {
  members = Flatten(members);
  // A search costs about as much as this many comparisons in vectors.
  const bool are_many = members.dim(0).estimate() > 8 * kFewToSearch && !MayBeEmpty(members.dim(0));
  const Value found =
      are_many ? IsAmongMany(x, members) : ReduceMax(Equal(Unsqueeze(x, x.rank()), members), {-1});
  return Flag(op, "invert") ? ~found : found;
}

const bool kRegistered = [] {
  Define("sort.default(Tensor self, int dim=-1, bool descending=False)", Sort);
  Define("sort.stable(Tensor self, bool? stable, int dim=-1, bool descending=False)", Sort);
  Define("argsort.default(Tensor self, int dim=-1, bool descending=False)", SortOrder);
  Define("argsort.stable(Tensor self, bool stable, int dim=-1, bool descending=False)", SortOrder);
  Define("msort.default(Tensor self)",
         [](const Op& op) { return Aten("sort.default", {op["self"], 0}); });
  Define("topk.default(Tensor self, int k, int dim=-1, bool largest=True, bool sorted=True)",
         [](const Op& op) { return SortedPrefix(op, op["k"], Flag(op, "largest")); });
  Define(
      "bucketize.Tensor|bucketize.Scalar(Operand self, Tensor boundaries, bool out_int32=False, "
      "bool right=False)",
      [](const Op& op) { return CountBefore(op, op["boundaries"].value()); });
  Define(
      "searchsorted.Tensor|searchsorted.Scalar(Tensor sorted_sequence, Operand self, bool "
      "out_int32=False, "
      "bool right=False, str? side=None, Tensor? sorter=None)",
      [](const Op& op) { return CountBefore(op, op["sorted_sequence"].value()); });
  for (std::string_view start : {"isin.Tensor_Tensor(Tensor elements, Tensor test_elements",
                                 "isin.Tensor_Scalar(Tensor elements, Scalar test_element",
                                 "isin.Scalar_Tensor(Scalar element, Tensor test_elements"}) {
    Define(absl::StrCat(start, ", bool assume_unique=False, bool invert=False)"),
           [](const Op& op) { return ApplyPromoted(op, kExact, IsIn); });
  }
  return true;
}();

}  // namespace
}  // namespace frit::aten
