// Ops that reshape, reorder or repeat all of a tensor's elements.

#include <algorithm>

#include "frit/frontend/ops/support.h"

namespace frit::aten {
namespace {

// Works out the one size that may be -1.
Sizes Completed(Sizes sizes, Size num_elements) {
  const auto unknown = std::ranges::find(sizes, Size(-1));
  if (unknown == sizes.end()) return sizes;
  const std::string given = ToString(sizes);
  *unknown = 1;
  CheckShape(sizes.hints());
  const Size known = NumElements(sizes);
  Require(known > 0 && num_elements % known == 0, "cannot arrange ", num_elements, " elements as ",
          given);
  *unknown = num_elements / known;
  return sizes;
}

Value View(const Op& op) {
  const Value x = op["self"].value();
  return Reshape(x, Completed(op.arguments()[1].sizes(), x.numel()));
}

Value FlattenAxes(const Op& op) {
  const Value x = AtLeast1d(op["self"].value());
  const int64_t from = AxisOf(x, op["start_dim"].integer());
  const int64_t to = AxisOf(x, op["end_dim"].integer()) + 1;
  Require(from < to, "'start_dim' comes after 'end_dim'");
  return Reshape(x, Spliced(x.sizes(), from, to, {CountOver(x, Range(from, to))}));
}

Value Unflatten(const Op& op) {
  const Value x = op["self"].value();
  const int64_t axis = NormalizeAxis(op["dim"].integer(), x.rank());
  return Reshape(x,
                 Spliced(x.sizes(), axis, axis + 1, Completed(op["sizes"].sizes(), x.dim(axis))));
}

Value Squeeze(const Op& op) {
  const Value x = op["self"].value();
  const Argument& dim = Optional(op, "dim");
  Ints axes = dim.Is<Ints>() ? AxesOf(x, dim.ints()) : ReducedAxes(x, dim);
  std::erase_if(axes, [&](int64_t axis) { return x.dim(axis) != 1; });
  return Reshape(x, Permute(x.sizes(), OtherAxes(axes, x.rank())));
}

Value ExpandTo(const Op& op) {
  const Value x = op["self"].value();
  Sizes shape = op["size"].sizes();
  for (int64_t back = 1; back <= std::min(x.rank(), std::ssize(shape)); ++back) {
    if (shape.end()[-back] == -1) shape.end()[-back] = x.dim(-back);
  }
  return BroadcastTo(x, shape);
}

Values BroadcastTogether(Values tensors) {
  Sizes shape;
  for (Value x : tensors) shape = BroadcastShapes(shape, x.sizes());
  for (Value& x : tensors) x = BroadcastTo(x, shape);
  return tensors;
}

Values Meshgrid(const Op& op) {
  Values grids = op["tensors"].values();
  const Argument& indexing = Optional(op, "indexing");
  const bool is_xy = indexing == Argument("xy");
  Require(is_xy || indexing.is_none() || indexing.string() == "ij", "'indexing' must be ij or xy");
  const int64_t rank = std::ssize(grids);
  for (int64_t i = 0; i < rank; ++i) {
    grids[i] = Along(grids[i], is_xy && rank > 1 && i < 2 ? 1 - i : i, rank);
  }
  return BroadcastTogether(grids);
}

Value Swapped(Value x, int64_t first, int64_t second) {
  return AxisOf(x, first) == AxisOf(x, second) ? x : SwapAxes(x, first, second);
}

Value Movedim(const Op& op) {
  const Value x = op["self"].value();
  const auto axes = [&](const Argument& dims) {
    return AxesOf(x, dims.Is<Ints>() ? dims.ints() : Ints{dims.integer()});
  };
  const Ints from = axes(op["source"]);
  const Ints to = axes(op["destination"]);
  Require(from.size() == to.size(), "needs one destination for each source");
  return PermuteAxes(x, Permute(Joined(from, OtherAxes(from, x.rank())),
                                InversePermutation(Joined(to, OtherAxes(to, x.rank())))));
}

Value Repeat(Value x, const Sizes& repeats) {
  Require(std::ssize(repeats) >= x.rank(), "needs a count for each axis of ", x);
  const Sizes sizes = Joined(Sizes(repeats.size() - x.rank(), 1), x.sizes());
  Sizes spaced;
  Sizes repeated;
  Sizes merged;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    CheckShape({repeats[axis].hint(), sizes[axis].hint()});
    if (!Same(repeats[axis], 1)) {
      spaced.push_back(1);
      repeated.push_back(repeats[axis]);
    }
    spaced.push_back(sizes[axis]);
    repeated.push_back(sizes[axis]);
    merged.push_back(repeats[axis] * sizes[axis]);
  }
  return Reshape(BroadcastTo(Reshape(x, spaced), repeated), merged);
}

Value Tile(const Op& op) {
  const Value x = op["self"].value();
  const Sizes repeats = op["dims"].sizes();
  return Repeat(x, Joined(Sizes(std::max<int64_t>(x.rank() - std::ssize(repeats), 0), 1), repeats));
}

Value RepeatInterleave(const Op& op) {
  const Value self = op["self"].value();
  if (op["dim"].is_none()) return RepeatEach(Flatten(self), 0, op["repeats"].size());
  return RepeatEach(self, NormalizeAxis(op["dim"].integer(), self.rank()), op["repeats"].size());
}

// Splits the last three axes into `parts`, reorders those, and merges them into `merged`.
Value Rearranged(Value x, const Sizes& parts, Ints order, const Sizes& merged) {
  const int64_t leading = x.rank() - 3;
  for (int64_t& axis : order) axis += leading;
  const Value split = Reshape(x, Spliced(x.sizes(), leading, x.rank(), parts));
  return Reshape(Transpose(split, Joined(Iota(leading), order)),
                 Spliced(x.sizes(), leading, x.rank(), merged));
}

int64_t FactorOf(const Op& op) {
  const int64_t factor = op.arguments()[1].integer();
  Require(factor >= 1 && factor <= 1 << 14, "the factor must be from 1 to 2^14, not ", factor);
  return factor;
}

Value PixelShuffle(const Op& op) {
  const Value x = op["self"].value();
  const int64_t factor = FactorOf(op);
  const Size channels = x.dim(-3) / (factor * factor);
  return Rearranged(x, {channels, factor, factor, x.dim(-2), x.dim(-1)}, {0, 3, 1, 4, 2},
                    {channels, x.dim(-2) * factor, x.dim(-1) * factor});
}

Value PixelUnshuffle(const Op& op) {
  const Value x = op["self"].value();
  const int64_t factor = FactorOf(op);
  const Size channels = x.dim(-3);
  const Size height = x.dim(-2) / factor;
  const Size width = x.dim(-1) / factor;
  return Rearranged(x, {channels, height, factor, width, factor}, {0, 2, 4, 1, 3},
                    {channels * factor * factor, height, width});
}

Value ChannelShuffle(const Op& op) {
  const Value x = op["self"].value();
  const Sizes groups = Completed({FactorOf(op), -1}, x.dim(1));
  return Reshape(SwapAxes(Reshape(x, Spliced(x.sizes(), 1, 2, groups)), 1, 2), x.sizes());
}

Value Unchanged(const Op& op) { return op["self"].value(); }

const bool kRegistered = [] {
  // These stay as ops, because one stops gradients and both keep a result apart from its operand.
  Define(
      "detach.default|alias.default(Tensor self)",
      [](const Op& op) { return Identity(op["self"].value()); }, kElementwise);
  Define("clone.default(Tensor self, Any memory_format=None)", Unchanged, kElementwise);
  Define("contiguous.default(Tensor self, Any memory_format=None)", Unchanged, kElementwise);
  Define("lift_fresh_copy.default|positive.default(Tensor self)", Unchanged, kElementwise);

  Define("view.default|_unsafe_view.default(Tensor self, int[] size)", View);
  Define("reshape.default(Tensor self, int[] shape)", View);
  Define("view_as.default|reshape_as.default(Tensor self, Tensor other)",
         [](const Op& op) { return Reshape(op.operand(0), op.operand(1).sizes()); });
  Define("flatten.using_ints(Tensor self, int start_dim=0, int end_dim=-1)", FlattenAxes);
  Define("ravel.default(Tensor self)", [](const Op& op) { return Flatten(op.operand(0)); });
  Define("unflatten.int(Tensor self, int dim, int[] sizes)", Unflatten);
  Define("squeeze.default(Tensor self)", Squeeze);
  Define("squeeze.dim(Tensor self, int dim)", Squeeze);
  Define("squeeze.dims(Tensor self, int[] dim)", Squeeze);
  Define("unsqueeze.default(Tensor self, int dim)", [](const Op& op) {
    return Unsqueeze(op.operand(0), NormalizeAxis(op["dim"].integer(), op.operand(0).rank() + 1));
  });

  Define("expand.default(Tensor self, int[] size, bool implicit=False)", ExpandTo);
  Define("broadcast_to.default(Tensor self, int[] size)", ExpandTo);
  Define("expand_as.default(Tensor self, Tensor other)",
         [](const Op& op) { return BroadcastTo(op.operand(0), op.operand(1).sizes()); });
  Define("broadcast_tensors.default(Tensor[] tensors)",
         [](const Op& op) { return BroadcastTogether(op.operands()); });
  Define("meshgrid.default(Tensor[] tensors)", Meshgrid);
  Define("meshgrid.indexing(Tensor[] tensors, str indexing)", Meshgrid);
  Define("repeat.default(Tensor self, int[] repeats)",
         [](const Op& op) { return Repeat(op.operand(0), op["repeats"].sizes()); });
  Define("tile.default(Tensor self, int[] dims)", Tile);
  Define(
      "repeat_interleave.self_int(Tensor self, int repeats, int? dim=None, int? output_size=None)",
      RepeatInterleave);

  Define("permute.default(Tensor self, int[] dims)", [](const Op& op) {
    return PermuteAxes(op.operand(0), AxesOf(op.operand(0), op["dims"].ints()));
  });
  Define("transpose.int(Tensor self, int dim0, int dim1)", [](const Op& op) {
    return Swapped(op.operand(0), op["dim0"].integer(), op["dim1"].integer());
  });
  // The overload of the aliases swapdims and swapaxes, which name their axes differently.
  Define(
      "transpose.default(Tensor self, int? dim0=None, int? dim1=None, int? axis0=None, "
      "int? axis1=None)",
      [](const Op& op) {
        const bool has_dims = !op["dim0"].is_none();
        return Swapped(op.operand(0), op[has_dims ? "dim0" : "axis0"].integer(),
                       op[has_dims ? "dim1" : "axis1"].integer());
      });
  Define("t.default(Tensor self)", [](const Op& op) {
    Require(op.operand(0).rank() <= 2, "needs at most two axes, not ", op.operand(0));
    return Swapped(op.operand(0), 0, -1);
  });
  Define("mT.default|mH.default(Tensor self)",
         [](const Op& op) { return SwapAxes(op.operand(0), -2, -1); });
  Define("numpy_T.default(Tensor self)", [](const Op& op) {
    const Ints axes = Iota(op.operand(0).rank());
    return PermuteAxes(op.operand(0), Ints(axes.rbegin(), axes.rend()));
  });
  Define("movedim.int(Tensor self, int source, int destination)", Movedim);
  Define("movedim.intlist(Tensor self, int[] source, int[] destination)", Movedim);
  Define("flip.default(Tensor self, int[] dims)", [](const Op& op) {
    return Flip(op.operand(0), AxesOf(op.operand(0), op["dims"].ints()));
  });
  Define("pixel_shuffle.default(Tensor self, int upscale_factor)", PixelShuffle);
  Define("pixel_unshuffle.default(Tensor self, int downscale_factor)", PixelUnshuffle);
  Define("channel_shuffle.default(Tensor self, int groups)", ChannelShuffle);
  return true;
}();

}  // namespace
}  // namespace frit::aten
