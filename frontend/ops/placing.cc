// Ops that are other ways to ask for a gather or a scatter.

#include "frit/frontend/ops/support.h"

namespace frit::aten {
namespace {

Value Put(const Op& op) {
  const Value x = op["self"].value();
  const Value index = Flatten(op["index"].value());
  const Value source = Reshape(op["source"].value(), index.sizes());
  return Reshape(Aten("index_put.default", {Flatten(x), Values{index}, source, op["accumulate"]}),
                 x.sizes());
}

Value IndexReduce(const Op& op) {
  const Value source = AtLeast1d(op["source"].value());
  const int64_t axis = AxisOf(source, op["dim"].integer());
  Require(op["reduce"].string() != "sum", "'reduce' must be mean, prod, amax or amin");
  const Value index = BroadcastTo(Along(op["index"].value(), axis, source.rank()), source.sizes());
  return Aten("scatter_reduce.two",
              {op["self"], axis, index, source, op["reduce"], op["include_self"]});
}

// An index that the mask leaves out may be anything.
Values ClampedIndices(const Op& op) {
  Values indices = op["indices"].values();
  for (int64_t axis = 0; axis < std::ssize(indices); ++axis) {
    const Size length = op["self"].value().dim(axis);
    if (Value& index = indices[axis])
      index = Min(Max(Cast(index, DType::kI64), -length), length - 1);
  }
  return indices;
}

Value MaskedIndex(const Op& op) {
  Value x = op["self"].value();
  Values indices = op["indices"].values();
  // Nothing can be read from an empty tensor, so it gets something to read.
  if (x.numel() == 0) {
    Sizes shape = x.sizes();
    for (size_t axis = 0; axis < indices.size(); ++axis) {
      if (!indices[axis]) continue;
      shape.at(axis) = 1;
      indices[axis] = Fill(op.module(), indices[axis].sizes(), 0, DType::kI64);
    }
    return Aten("index.Tensor",
                {Fill(op.module(), shape, op["fill"].scalar(), x.dtype()), indices});
  }
  return Aten("masked_fill.Scalar",
              {Aten("index.Tensor", {x, ClampedIndices(op)}), ~op["mask"].value(), op["fill"]});
}

Value MaskedAccumulate(const Op& op) {
  const Value x = op["self"].value();
  if (x.numel() == 0) return x;
  return Aten("index_put.default",
              {x, ClampedIndices(op), Select(op["mask"].value(), op["values"].value(), 0), true});
}

Value SegmentReduce(const Op& op) {
  const Value x = RequireFloat(op["data"].value());
  const int64_t axis = NormalizeAxis(op["axis"].integer(), x.rank());
  Value offsets = op["offsets"].value();
  if (const Value lengths = op["lengths"].value(); lengths && !offsets)
    offsets = Cumsum(PadOrCrop(Cast(lengths, DType::kI64), {1}, {0}), -1);
  Require(offsets && offsets.rank() == axis + 1, "needs lengths or offsets, with ", axis + 1,
          " axes");
  offsets = Cast(offsets, DType::kI64);
  const Size count = offsets.dim(axis) - 1;
  const Value lengths = Aten("diff.default", {offsets});
  Assert(GreaterEqual(lengths, 0), "segment_reduce: a length is negative");
  Assert(LessEqual(offsets, x.dim(axis)), "segment_reduce: the segments reach outside the data");

  // Elements before the first segment and after the last go to two more.
  const auto spread = [&](Value along) {
    return Reshape(along, Joined(along.sizes(), Sizes(x.rank() - axis - 1, 1)));
  };
  const Value positions = BroadcastTo(Arange(op.module(), x.dim(axis)),
                                      Spliced(offsets.sizes(), axis, axis + 1, {x.dim(axis)}));
  const Value segments = Aten("searchsorted.Tensor", {offsets, positions, false, true});
  const std::string& how = op["reduce"].string();
  const bool is_extreme = how == "max" || how == "min";
  Require(is_extreme || how == "sum" || how == "mean" || how == "prod",
          "'reduce' must be max, mean, min, prod or sum");
  const Scalar initial = !op["initial"].is_none() ? op["initial"].scalar()
                         : is_extreme             ? Scalar(how == "max" ? -kInfinity : kInfinity)
                                                  : Scalar(how == "prod" ? 1 : 0);
  const Value start =
      Fill(op.module(), Spliced(x.sizes(), axis, axis + 1, {count + 2}), initial, x.dtype());
  const Value all =
      Aten("scatter_reduce.two", {start, axis, BroadcastTo(spread(segments), x.sizes()), x,
                                  is_extreme      ? "a" + how
                                  : how == "mean" ? "sum"
                                                  : how});
  const Value result = Narrow(all, axis, 1, count);
  if (how != "mean") return result;
  return result / Cast(spread(op["initial"].is_none() ? lengths : Max(lengths, 1)), x.dtype());
}

// With the last `count` axes as one.
Value Planes(Value x, int64_t count) {
  return Reshape(x, Spliced(x.sizes(), x.rank() - count, x.rank(),
                            {CountOver(x, Range(x.rank() - count, x.rank()))}));
}

template <int kRank>
Value Unpool(const Op& op) {
  const Value x = op["self"].value();
  const Sizes size = op["output_size"].sizes();
  Require(size.size() == kRank && (x.rank() == kRank + 1 || x.rank() == kRank + 2) &&
              op.operand(1).sizes() == x.sizes(),
          "cannot unpool ", x, " by ", op.operand(1), " to ", ToString(size));
  const Value zeros =
      Fill(op.module(), Spliced(x.sizes(), x.rank() - kRank, x.rank(), size), 0, x.dtype());
  return Reshape(Aten("scatter.src",
                      {Planes(zeros, kRank), -1, Planes(op.operand(1), kRank), Planes(x, kRank)}),
                 zeros.sizes());
}

// Each plane has a number from 0 to 1 for each axis, which says where its windows start.
template <int kRank>
Values FractionalMaxPool(const Op& op) {
  const Value x = op["self"].value();
  const Sizes size = SizesPerAxis(op, "output_size", kRank, 1);
  const Ints window = PerAxis(op, "kernel_size", kRank, 1);
  Require(x.rank() == kRank + 1 || x.rank() == kRank + 2, "cannot pool ", x);
  const Sizes leading = Spliced(x.sizes(), x.rank() - kRank, x.rank(), {});
  const Size planes = NumElements(leading);
  const Value samples = Reshape(Widen(op["random_samples"].value()), {planes, kRank});
  // Its axes are the plane, the result's, and the window's.
  Value positions = Fill(op.module(), {}, 0, DType::kI64);
  for (int axis = 0; axis < kRank; ++axis) {
    const Size room = x.dim(axis - kRank) - window[axis];
    Require(size[axis] - 1 <= room, "the windows do not fit ", x);
    const Value sample = Narrow(samples, 1, kRank == 2 ? 1 - axis : axis, 1);
    const Value step = SizeValue(op.module(), room, sample.dtype()) / Max(size[axis] - 1, 1);
    const Value numbers = Arange(op.module(), size[axis]);
    const Value starts = Cast((Cast(numbers, sample.dtype()) + sample) * step, DType::kI64) -
                         Cast(sample * step, DType::kI64);
    Sizes shape = Joined({planes}, Sizes(int64_t{2} * kRank, 1));
    shape[1 + axis] = size[axis];
    positions = positions * x.dim(axis - kRank) +
                Reshape(Select(Less(numbers, size[axis] - 1), starts, room), shape) +
                Along(Arange(op.module(), window[axis]), 1 + kRank + axis, 1 + 2 * kRank);
  }
  positions = Planes(positions, kRank);
  const Value taps = Gather(Reshape(x, {planes, Planes(x, kRank).dim(-1)}),
                            {Positions(positions, 0), positions}, {0, 1});
  const Value best = Aten("argmax.default", {taps, -1, kKeepDims});
  const auto picked = [&](Value from) {
    return Reshape(TakeAlong(from, 1 + kRank, best), Joined(leading, size));
  };
  return {picked(taps), picked(positions)};
}

const bool kRegistered = [] {
  Define("put.default(Tensor self, Tensor index, Tensor source, bool accumulate=False)", Put);
  Define(
      "index_reduce.default(Tensor self, int dim, Tensor index, Tensor source, str reduce, bool "
      "include_self=True)",
      IndexReduce);
  Define("_unsafe_masked_index.default(Tensor self, Tensor mask, Tensor?[] indices, Scalar fill)",
         MaskedIndex);
  Define(
      "_unsafe_masked_index_put_accumulate.default(Tensor self, Tensor mask, Tensor?[] indices, "
      "Tensor values)",
      MaskedAccumulate);
  Define(
      "segment_reduce.default(Tensor data, str reduce, Tensor? lengths=None, Tensor? indices=None, "
      "Tensor? offsets=None, int axis=0, bool unsafe=False, Scalar? initial=None)",
      SegmentReduce, kHasEffects);
  Define("max_unpool2d.default(Tensor self, Tensor indices, int[] output_size)", Unpool<2>);
  Define(
      "max_unpool3d.default(Tensor self, Tensor indices, int[] output_size, int[] stride, int[] "
      "padding)",
      Unpool<3>);
  constexpr std::string_view kOfFractional =
      ".default(Tensor self, int[] kernel_size, int[] output_size, Tensor random_samples)";
  Define(absl::StrCat("fractional_max_pool2d", kOfFractional), FractionalMaxPool<2>);
  Define(absl::StrCat("fractional_max_pool3d", kOfFractional), FractionalMaxPool<3>);
  return true;
}();

}  // namespace
}  // namespace frit::aten
