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

// Counts the boundaries, along their last axis, that lie before each element of `self`.
Value CountBefore(const Op& op, Value boundaries) {
  const DType dtype = ResultType({op["self"], boundaries});
  const Value x = AsTensor(op.module(), op["self"], dtype);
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
