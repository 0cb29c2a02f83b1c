// Ops that are other ways to ask for a view, a split or a join.

#include <algorithm>

#include "absl/strings/str_replace.h"
#include "frit/frontend/host_ops/host_ops.h"
#include "frit/frontend/ops/masks.h"
#include "frit/frontend/ops/support.h"

namespace frit::aten {
namespace {

// A value has no storage to share, so these are the ops that they are named after.
Values AsNamesake(const Op& op) {
  const std::string name = absl::StrReplaceAll(
      op.def().name(), {{"aten.", ""}, {"_copy", ""}, {"unsafe_", ""}, {"linalg_", ""}});
  return AtenResults(name, op.arguments());
}

template <int kRank>
Value AtLeast(Value x) {
  if (kRank >= 2 && x.rank() < 2) x = Along(x, 1, 2);
  return kRank == 3 && x.rank() == 2 ? Unsqueeze(x, 2) : AtLeast1d(x);
}

template <int kRank>
Values EachAtLeast(const Op& op) {
  Values tensors = op.operands();
  std::ranges::transform(tensors, tensors.begin(), AtLeast<kRank>);
  return tensors;
}

template <int kAxis>
Values SplitAlong(const Op& op) {
  const Value x = op["self"].value();
  Require(x.rank() >= (kAxis == 0 ? 2 : kAxis == 1 ? 1 : 3), "cannot split ", x);
  const int64_t axis = x.rank() == 1 ? 0 : kAxis;
  const Argument& how = op.arguments()[1];
  if (how.Is<Ints>()) return AtenResults("tensor_split.indices", {x, how, axis});
  Require(how.integer() > 0 && x.dim(axis) % how.integer() == 0, "cannot split axis ", axis, " of ",
          x, " into ", how.integer(), " equal pieces");
  return AtenResults("tensor_split.sections", {x, how, axis});
}

Value ColumnStack(const Op& op) {
  Values columns = op.operands();
  for (Value& x : columns) x = x.rank() < 2 ? Along(x, 0, 2) : x;
  return Aten("hstack.default", {columns});
}

Value BlockDiagonal(const Op& op) {
  Values blocks = EachAtLeast<2>(op);
  Size total = 0;
  for (Value block : blocks) {
    Require(block.rank() == 2, "a block has at most two axes, not ", block);
    total += block.dim(1);
  }
  Size before = 0;
  for (Value& block : blocks) {
    const Size start = std::exchange(before, before + block.dim(1));
    block = PadOrCrop(block, {start}, {total - before});
  }
  return Aten("cat.default", {blocks});
}

Value ChunksJoined(const Op& op) {
  const int64_t count = op["num_chunks"].integer();
  Require(count >= 1, "'num_chunks' must be positive");
  Values pieces = op.operands();
  int64_t axis = 0;
  for (Value& x : pieces) {
    axis = NormalizeAxis(op["dim"].integer(), x.rank());
    const Sizes none(x.rank(), 0);
    const Size spare = RoundUp(x.dim(axis), count) - x.dim(axis);
    x = PadOrCrop(x, none, Spliced(none, axis, axis + 1, {spare}));
    x = Aten("reshape.default", {x, Spliced(x.sizes(), axis, x.rank(), {count, -1})});
  }
  return Aten("cat.default", {pieces, axis + 1});
}

Value CartesianProduct(const Op& op) {
  for (Value x : op.operands()) Require(x.rank() == 1, "needs vectors, not ", x);
  if (op.num_operands() == 1) return op.operand(0);
  Values grids = AtenResults("meshgrid.default", {op.operands()});
  std::ranges::transform(grids, grids.begin(), Flatten);
  return Aten("stack.default", {grids, 1});
}

Value Combinations(const Op& op) {
  constexpr int64_t kMostElements = 1 << 24;
  const Value x = op["self"].value();
  const int64_t r = op["r"].integer();
  Require(x.rank() == 1 && r >= 0 && r <= kMostElements, "cannot choose ", r, " from ", x);
  if (r == 0) return Fill(op.module(), {0}, 0, x.dtype());
  const int64_t gap = Flag(op, "with_replacement") ? 0 : 1;
  Ints all;
  Ints chosen = Iota(r);
  for (int64_t& position : chosen) position *= gap;
  while (chosen.back() < x.size(0)) {
    all.insert(all.end(), chosen.begin(), chosen.end());
    Require(std::ssize(all) <= kMostElements, "gives at most 2^24 elements");
    int64_t moved = r - 1;
    while (moved > 0 && chosen[moved] + (r - 1 - moved) * gap == x.size(0) - 1) --moved;
    for (++chosen[moved]; ++moved < r;) chosen[moved] = chosen[moved - 1] + gap;
  }
  return Gather(x, {IntsConstant(op.module(), {std::ssize(all) / r, r}, all)}, {0});
}

template <int kAxis>
Value FlippedAlong(const Op& op) {
  Require(op.operand(0).rank() > kAxis, "needs at least ", kAxis + 1, " axes, not ", op.operand(0));
  return Flip(op.operand(0), {kAxis});
}

Value Rotated(const Op& op) {
  const Value x = op["self"].value();
  const Ints axes = AxesOf(x, op["dims"].ints());
  Require(axes.size() == 2, "needs two axes");
  const int64_t turns = op["k"].integer() & 3;
  if (turns % 2 == 0) return turns == 0 ? x : Flip(x, axes);
  return SwapAxes(Flip(x, {axes[turns == 1 ? 1 : 0]}), axes[0], axes[1]);
}

Value SumToSize(const Op& op) {
  const Value x = op["self"].value();
  const Sizes shape = op["size"].sizes();
  Require(BroadcastShapes(shape, x.sizes()) == x.sizes(), ToString(shape), " does not expand to ",
          x);
  const int64_t extra = x.rank() - std::ssize(shape);
  Ints axes = Iota(x.rank());
  std::erase_if(axes,
                [&](int64_t axis) { return axis >= extra && shape[axis - extra] == x.dim(axis); });
  // For a shape with no axes PyTorch always sums, which widens integers.
  return axes.empty() && !shape.empty() ? x : Reshape(Aten("sum.dim_IntList", {x, axes}), shape);
}

template <bool kIsLower>
Value TriangleIndices(const Op& op) {
  const Shape shape = {op["row"].integer(), op["col"].integer()};
  CheckShape(shape);
  const int64_t offset = std::clamp(op["offset"].integer(), -shape[0], shape[1]);
  // How many of a matrix's elements are on or below a diagonal.
  const auto below = [&](__int128 diagonal) {
    const auto triangle = [](__int128 side) { return side > 0 ? side * (side + 1) / 2 : 0; };
    const __int128 side = shape[0] + diagonal;
    return static_cast<int64_t>(triangle(side) - triangle(diagonal) - triangle(side - shape[1]) +
                                triangle(diagonal - shape[1]));
  };
  const int64_t count = kIsLower ? below(offset) : NumElements(shape) - below(offset - 1);
  const Value mask = Aten(kIsLower ? "tril.default" : "triu.default",
                          {Fill(op.module(), shape, true, DType::kBool), offset});
  const Value positions = Call(op.module(), frontend::kTruePositions, {mask, count});
  return Cast(Aten("stack.default", {Unraveled(positions, shape)}), DTypeOr(op, DType::kI64));
}

Value ViewAsDType(const Op& op) {
  const Value x = op["self"].value();
  if (x.dtype() == op["dtype"].dtype()) return Detached(x);
  return Call(op.module(), frontend::kBitcast, {Detached(x), op["dtype"]});
}

const bool kRegistered = [] {
  for (std::string_view signature : {
           "alias_copy.default|detach_copy.default(Tensor self)",
           "squeeze_copy.default|t_copy.default(Tensor self)",
           ("as_strided_copy.default(Tensor self, int[] size, int[] stride, "
            "int? storage_offset=None)"),
           "diagonal_copy.default(Tensor self, int offset=0, int dim1=0, int dim2=1)",
           "expand_copy.default(Tensor self, int[] size, bool implicit=False)",
           "linalg_diagonal.default(Tensor A, int offset=0, int dim1=-2, int dim2=-1)",
           "narrow_copy.default(Tensor self, int dim, int start, int length)",
           "permute_copy.default(Tensor self, int[] dims)",
           "select_copy.int(Tensor self, int dim, int index)",
           "slice_copy.Tensor(Tensor self, int dim=0, int? start=None, int? end=None, int step=1)",
           "split_copy.Tensor|unsafe_split.Tensor(Tensor self, int split_size, int dim=0)",
           ("split_with_sizes_copy.default|unsafe_split_with_sizes.default"
            "(Tensor self, int[] split_sizes, int dim=0)"),
           "squeeze_copy.dim|unsqueeze_copy.default(Tensor self, int dim)",
           "squeeze_copy.dims(Tensor self, int[] dim)",
           "transpose_copy.int(Tensor self, int dim0, int dim1)",
           "unbind_copy.int(Tensor self, int dim=0)",
           "unfold_copy.default(Tensor self, int dimension, int size, int step)",
           "unsafe_chunk.default(Tensor self, int chunks, int dim=0)",
           "view_copy.default(Tensor self, int[] size)",
       }) {
    Define(signature, AsNamesake);
  }
  Define("view.dtype|view_copy.dtype(Tensor self, DType dtype)", ViewAsDType);
  // What these do to a complex tensor is the importers' business.
  Define(
      "real.default|conj.default|_conj.default|conj_physical.default|_conj_physical.default|"
      "resolve_conj.default|resolve_neg.default(Tensor self)",
      [](const Op& op) { return op.operand(0); }, kElementwise);
  Define("matrix_H.default(Tensor self)",
         [](const Op& op) { return Aten("t.default", op.arguments()); });

  Define("atleast_1d.default(Tensor self)", EachAtLeast<1>);
  Define("atleast_2d.default(Tensor self)", EachAtLeast<2>);
  Define("atleast_3d.default(Tensor self)", EachAtLeast<3>);
  Define("atleast_1d.Sequence(Tensor[] tensors)", EachAtLeast<1>);
  Define("atleast_2d.Sequence(Tensor[] tensors)", EachAtLeast<2>);
  Define("atleast_3d.Sequence(Tensor[] tensors)", EachAtLeast<3>);
  for (std::string_view overload :
       {".int(Tensor self, int sections)", ".array(Tensor self, int[] indices)"}) {
    Define(absl::StrCat("vsplit", overload), SplitAlong<0>);
    Define(absl::StrCat("hsplit", overload), SplitAlong<1>);
    Define(absl::StrCat("dsplit", overload), SplitAlong<2>);
  }
  Define("dstack.default(Tensor[] tensors)",
         [](const Op& op) { return Aten("cat.default", {EachAtLeast<3>(op), 2}); });
  Define("column_stack.default(Tensor[] tensors)", ColumnStack);
  Define("block_diag.default(Tensor[] tensors)", BlockDiagonal);
  Define("_chunk_cat.default(Tensor[] tensors, int dim, int num_chunks)", ChunksJoined);
  Define("cartesian_prod.default(Tensor[] tensors)", CartesianProduct);
  Define("combinations.default(Tensor self, int r=2, bool with_replacement=False)", Combinations);
  Define("diagflat.default(Tensor self, int offset=0)", [](const Op& op) {
    return Aten("diag_embed.default", {Flatten(op.operand(0)), op["offset"]});
  });
  Define("flipud.default(Tensor self)", FlippedAlong<0>);
  Define("fliplr.default(Tensor self)", FlippedAlong<1>);
  Define("rot90.default(Tensor self, int k=1, int[] dims=[0,1])", Rotated);
  Define("sum_to_size.default(Tensor self, int[] size)", SumToSize);
  Define("tril_indices.default(int row, int col, int offset=0, " FRIT_TENSOR_OPTIONS ")",
         TriangleIndices<true>);
  Define("triu_indices.default(int row, int col, int offset=0, " FRIT_TENSOR_OPTIONS ")",
         TriangleIndices<false>);
  return true;
}();

}  // namespace
}  // namespace frit::aten
