// Sorting and searching.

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
  const Value order = Narrow(Argsort(x, axis, descending), axis, 0, size);
  const Sizes shape = op["self"].value().rank() == 0 ? Sizes() : order.sizes();
  return {Reshape(TakeAlong(x, axis, order), shape), Reshape(order, shape)};
}

Values Sort(const Op& op) { return SortedPrefix(op, {}, Flag(op, "descending")); }
Value SortOrder(const Op& op) { return Sort(op)[1]; }

// Counts the boundaries, along their last axis, that lie before each element of `self`.
Value CountBefore(const Op& op, Value boundaries) {
  const DType dtype = ResultType({op["self"], boundaries});
  const Value x = Cast(op["self"].value(), dtype);
  Require(boundaries.rank() == 1 || (boundaries.rank() == x.rank() && x.rank() > 1),
          "cannot search ", boundaries, " for ", x);
  if (const Value order = Optional(op, "sorter").value()) {
    boundaries = TakeAlong(boundaries, boundaries.rank() - 1, order);
  }
  if (boundaries.rank() > 1) boundaries = Unsqueeze(boundaries, x.rank() - 1);
  const bool is_right = Flag(op, "right") || Optional(op, "side") == Argument("right");
  const Value lies_before = ~Binary(is_right ? ScalarOp::kLess : ScalarOp::kLessEqual,
                                    Unsqueeze(x, x.rank()), Cast(boundaries, dtype));
  return Sum(Cast(lies_before, Flag(op, "out_int32") ? DType::kI32 : DType::kI64), {x.rank()});
}

Value IsIn(Value x, Value members, const Op& op) {
  const Value found = ReduceMax(Equal(Unsqueeze(x, x.rank()), Flatten(members)), {-1});
  return Flag(op, "invert") ? ~found : found;
}

const bool kRegistered = [] {
  Define("sort.default(Tensor self, int dim=-1, bool descending=False)", Sort);
  Define("sort.stable(Tensor self, bool? stable, int dim=-1, bool descending=False)", Sort);
  Define("argsort.default(Tensor self, int dim=-1, bool descending=False)", SortOrder);
  Define("argsort.stable(Tensor self, bool stable, int dim=-1, bool descending=False)", SortOrder);
  Define("topk.default(Tensor self, int k, int dim=-1, bool largest=True, bool sorted=True)",
         [](const Op& op) { return SortedPrefix(op, op["k"], Flag(op, "largest")); });
  Define("bucketize.Tensor(Tensor self, Tensor boundaries, bool out_int32=False, bool right=False)",
         [](const Op& op) { return CountBefore(op, op["boundaries"].value()); });
  Define(
      "searchsorted.Tensor(Tensor sorted_sequence, Tensor self, bool out_int32=False, "
      "bool right=False, str? side=None, Tensor? sorter=None)",
      [](const Op& op) { return CountBefore(op, op["sorted_sequence"].value()); });
  Define(
      "isin.Tensor_Tensor(Tensor elements, Tensor test_elements, bool assume_unique=False, "
      "bool invert=False)",
      [](const Op& op) { return ApplyPromoted(op, kExact, IsIn); });
  return true;
}();

}  // namespace
}  // namespace frit::aten
