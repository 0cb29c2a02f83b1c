// Strided views, diagonals and sliding windows.

#include <algorithm>

#include "frit/frontend/ops/support.h"

namespace frit::aten {
namespace {

// Where each element of a strided view lies in the dense `self`.
Value StridedPositions(const Op& op) {
  const Value x = op["self"].value();
  const Sizes shape = op["size"].sizes();
  const Sizes strides = op["stride"].sizes();
  CheckShape(shape.hints());
  Require(strides.size() == shape.size(), "needs one stride for each size");
  const Size offset = op["storage_offset"].is_none() ? 0 : op["storage_offset"].size();
  Value positions = SizeValue(op.module(), offset);
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    Require(strides[axis] >= 0, "strides must not be negative");
    positions = positions +
                Along(Steps(op.module(), shape[axis], 0, strides[axis]), axis, std::ssize(shape));
  }
  if (positions.is_empty()) return positions;
  // The hints show first that nothing overflows.
  const auto is_small = [](__int128 reach) { return reach <= kMaxElements; };
  Require(offset >= 0 && is_small(offset.hint()), "the view reaches outside ", x);
  Size last = offset;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    Require(is_small(static_cast<__int128>(shape[axis].hint() - 1) * strides[axis].hint()),
            "the view reaches outside ", x);
    last += (shape[axis] - 1) * strides[axis];
  }
  Require(last < x.numel(), "the view reaches outside ", x);
  return positions;
}

Value AsStrided(const Op& op) {
  const Value x = op["self"].value();
  const Sizes shape = op["size"].sizes();
  const Value positions = StridedPositions(op);
  const Sizes strides = op["stride"].sizes();
  const Sizes dense = RowMajorStrides(shape);
  const bool is_reshape = Same(NumElements(shape), x.numel()) &&
                          std::ranges::all_of(Iota(std::ssize(shape)), [&](int64_t axis) {
                            return Same(shape[axis], 1) || Same(strides[axis], dense[axis]);
                          });
  return is_reshape ? Reshape(x, shape) : Gather(Flatten(x), {positions}, {0});
}

Value PutAtPositions(const Op& op, Value positions) {
  const Value x = op["self"].value();
  return Reshape(
      Scatter(Flatten(x), {positions}, {0}, Cast(op["src"].value(), x.dtype()), "assign"),
      x.sizes());
}

Value DiagonalOf(const Op& op, Value x) {
  return Diagonal(x, op["offset"].size(), op["dim1"].integer(), op["dim2"].integer());
}

Value DiagonalScatter(const Op& op) {
  const Value x = op["self"].value();
  return PutAtPositions(op, DiagonalOf(op, Reshape(Arange(op.module(), x.numel()), x.sizes())));
}

Value EmbedDiagonal(Value x, int64_t offset, int64_t dim1, int64_t dim2) {
  Require(x.rank() >= 1 && offset >= -kMaxElements && offset <= kMaxElements, "cannot put ", x,
          " on diagonal ", offset);
  // Each column takes its own element.
  const Value padded =
      PadOrCrop(x, {std::max<int64_t>(offset, 0)}, {std::max<int64_t>(-offset, 0)});
  const Value columns = Arange(x.module(), padded.dim(-1));
  const Value matrices =
      Select(Equal(columns - Unsqueeze(columns, 1), offset), Unsqueeze(padded, x.rank() - 1), 0);
  const Ints axes = AxesOf(matrices, {dim1, dim2});
  return PermuteAxes(matrices, InversePermutation(Joined(OtherAxes(axes, matrices.rank()), axes)));
}

Value Diag(const Op& op) {
  const Value x = op["self"].value();
  const int64_t offset = op["diagonal"].integer();
  Require(x.rank() <= 2, "needs a vector or a matrix, not ", x);
  return x.rank() == 2 ? Diagonal(x, offset, 0, 1) : EmbedDiagonal(x, offset, 0, 1);
}

Value Unfold(const Op& op) {
  const Value x = AtLeast1d(op["self"].value());
  const int64_t axis = AxisOf(x, op["dimension"].integer());
  const Value positions =
      WindowPositions(op.module(), x.dim(axis), op["size"].size(), op["step"].integer());
  const Value windows = MoveAxes(IndexSelect(x, axis, positions), axis + 1, x.rank());
  return op["self"].value().rank() == 0 ? Flatten(windows) : windows;
}

const bool kRegistered = [] {
  Define("as_strided.default(Tensor self, int[] size, int[] stride, int? storage_offset=None)",
         AsStrided);
  Define(
      "as_strided_scatter.default(Tensor self, Tensor src, int[] size, int[] stride, "
      "int? storage_offset=None)",
      [](const Op& op) { return PutAtPositions(op, StridedPositions(op)); });
  Define("diagonal.default(Tensor self, int offset=0, int dim1=0, int dim2=1)",
         [](const Op& op) { return DiagonalOf(op, op["self"].value()); });
  Define("diagonal_scatter.default(Tensor self, Tensor src, int offset=0, int dim1=0, int dim2=1)",
         DiagonalScatter);
  Define("diag_embed.default(Tensor self, int offset=0, int dim1=-2, int dim2=-1)",
         [](const Op& op) {
           return EmbedDiagonal(op.operand(0), op["offset"].integer(), op["dim1"].integer(),
                                op["dim2"].integer());
         });
  Define("diag.default(Tensor self, int diagonal=0)", Diag);
  Define("unfold.default(Tensor self, int dimension, int size, int step)", Unfold);
  return true;
}();

}  // namespace
}  // namespace frit::aten
