// Convolution and pooling, over any number of spatial axes.

#include <algorithm>
#include <utility>

#include "frit/frontend/import/onnx/node.h"
#include "frit/frontend/quantized/ops.h"

namespace frit::onnx_import {
namespace {

using aten::Range;
using aten::Spliced;

// Each list has one entry for each spatial axis.
Window WindowOf(const Node& node, const Shape& size) {
  const size_t count = size.size();
  const Ints pads = node.IntsOr("pads", Ints(2 * count, 0));
  const Window window{.size = size,
                      .stride = node.IntsOr("strides", Ints(count, 1)),
                      .pad_before = {pads.begin(), pads.begin() + std::ssize(size)},
                      .pad_after = {pads.begin() + std::ssize(size), pads.end()},
                      .dilation = node.IntsOr("dilations", Ints(count, 1))};
  const auto within = [](const Ints& list, int64_t least) {
    return std::ranges::all_of(list, [&](int64_t n) { return n >= least && n <= 1 << 24; });
  };
  Require(count >= 1 && within(size, 1) && within(window.stride, 1) && within(window.dilation, 1) &&
              within(pads, 0),
          "the window's size, strides, dilations or pads are out of range");
  return window;
}

int64_t SpanOf(const Window& window, size_t axis) {
  return (window.size[axis] - 1) * window.dilation[axis] + 1;
}

std::string AutoPad(const Node& node) {
  const std::string mode = node["auto_pad"].is_none() ? "" : node["auto_pad"].string();
  Require(mode.empty() || mode == "NOTSET" || mode == "VALID" || mode == "SAME_UPPER" ||
              mode == "SAME_LOWER",
          "unknown auto_pad '", mode, "'");
  return mode;
}

void SplitPadding(int64_t total, bool odd_goes_last, size_t axis, Window& window) {
  const int64_t half = total >> 1;
  window.pad_before[axis] = odd_goes_last ? half : total - half;
  window.pad_after[axis] = total - window.pad_before[axis];
}

// A window's own padding is plain. Where SAME padding depends on a symbolic size, it is added to
// the image beforehand, as `lead` and `trail`.
struct Sliding {
  Window window;
  Sizes lead;
  Sizes trail;

  Value Padded(Value x, Scalar neutral) const { return aten::PadOrCrop(x, lead, trail, neutral); }
};

Sliding SlidOver(const Node& node, Value x, const Shape& size) {
  Require(x.rank() == std::ssize(size) + 2, "a window of ", ToString(size), " does not fit ", x);
  Sliding sliding{WindowOf(node, size), Sizes(size.size()), Sizes(size.size())};
  Window& window = sliding.window;
  for (size_t axis = 0; axis < size.size() && AutoPad(node).starts_with("SAME"); ++axis) {
    const bool odd_goes_last = AutoPad(node) == "SAME_UPPER";
    const Size length = x.sizes()[2 + axis];
    const int64_t stride = window.stride[axis];
    const int64_t span = SpanOf(window, axis);
    const Size total = Max((CeilDiv(length, stride) - 1) * stride + span - length, 0);
    if (total.is_static()) {
      SplitPadding(total.hint(), odd_goes_last, axis, window);
      continue;
    }
    // Any total up to span - 1 gives as many windows, so only the part before the image matters.
    const auto before = [&](const Size& sum) { return (odd_goes_last ? sum : sum + 1) / 2; };
    const int64_t most = before(span - 1).hint();
    const bool varies = before(std::max<int64_t>(span - stride, 0)) != most;
    window.pad_before[axis] = varies ? 0 : most;
    window.pad_after[axis] = varies ? 0 : span - 1 - most;
    if (!varies) continue;
    sliding.lead[axis] = before(total);
    sliding.trail[axis] = span - 1 - before(total);
  }
  return sliding;
}

Shape KernelOf(Value weight) {
  Require(weight.rank() >= 3, "the weight needs three or more axes, not ", weight);
  return Spliced(weight.sizes(), 0, 2, {}).Pin();
}

Value WithBias(Value y, Value bias) { return bias ? y + aten::Along(bias, 1, y.rank()) : y; }

Value ConvolveTransposed(const Node& node) {
  const Value x = node.in(0);
  Require(x.rank() == node.in(1).rank(), "weight ", node.in(1), " does not fit ", x);
  Window window = WindowOf(node, KernelOf(node.in(1)));
  const Ints none(window.size.size(), 0);
  const Value full = node.Call("convolution.default", {x, node.in(1), Value(), window.stride, none,
                                                       window.dilation, true, none, node["group"]});
  const Ints extra = node.IntsOr("output_padding", none);
  Ints wanted = node["output_shape"].is_none() ? Ints() : node["output_shape"].ints();
  if (std::ssize(wanted) == x.rank()) wanted = Spliced(wanted, 0, 2, {});
  Require(wanted.empty() || wanted.size() == none.size(), "'output_shape' does not fit ", x);
  CheckShape(wanted);
  CheckShape(extra);
  for (size_t axis = 0; axis < none.size(); ++axis) {
    if (!wanted.empty() || AutoPad(node).starts_with("SAME")) {
      const Size length = wanted.empty() ? x.sizes()[2 + axis] * window.stride[axis] : wanted[axis];
      const int64_t total = (full.sizes()[2 + axis] + extra[axis] - length).Pin();
      SplitPadding(std::max<int64_t>(total, 0), AutoPad(node) == "SAME_UPPER", axis, window);
      window.pad_after[axis] += std::min<int64_t>(total, 0);
    }
    window.pad_before[axis] = -window.pad_before[axis];
    window.pad_after[axis] = extra[axis] - window.pad_after[axis];
  }
  return WithBias(aten::PadOrCrop(full, window.pad_before, window.pad_after), node.optional(2));
}

// With `ceil_mode` the last window may reach past the padding, but must start before it.
Sliding WithLastWindows(const Node& node, Value x, Sliding sliding) {
  if (!node["ceil_mode"].boolean()) return sliding;
  Window& window = sliding.window;
  for (size_t axis = 0; axis < window.size.size(); ++axis) {
    // SAME padding has a window for each start that there is.
    if (!x.sizes()[2 + axis].is_static() && AutoPad(node).starts_with("SAME")) continue;
    const Size end = window.pad_before[axis] + x.sizes()[2 + axis];
    const int64_t stride = window.stride[axis];
    const int64_t span = SpanOf(window, axis);
    int64_t& after = window.pad_after[axis];
    // The most padding that any length needs adds no window for another length.
    if (const int64_t most = std::min(after + stride, span) - 1;
        !end.is_static() && end + most >= span) {
      after = most;
      continue;
    }
    int64_t last = RoundUp(std::max<int64_t>(end.Pin() + after - span, 0), stride);
    if (last >= end) last -= stride;
    after = std::max<int64_t>(last + span - end.Pin(), 0);
  }
  return sliding;
}

Sliding PoolOf(const Node& node, Value x) {
  return WithLastWindows(node, x, SlidOver(node, x, node["kernel_shape"].ints()));
}

// Sums and maxima can both be taken one axis at a time.
Value Pool(ScalarOp combine, Value x, const Sliding& sliding) {
  const Window& window = sliding.window;
  x = sliding.Padded(x, ReductionIdentity(combine, x.dtype()));
  if (x.rank() == 4) return Pool2d(combine, x, window);
  for (int64_t axis = 2; axis < x.rank(); ++axis) {
    const auto pair = [&](const Ints& list, int64_t other) { return Ints{list[axis - 2], other}; };
    const Sizes planes = {aten::CountOver(x, Iota(axis)), 1, x.dim(axis),
                          aten::CountOver(x, Range(axis + 1, x.rank()))};
    const Value pooled =
        Pool2d(combine, Reshape(x, planes),
               {pair(window.size, 1), pair(window.stride, 1), pair(window.pad_before, 0),
                pair(window.pad_after, 0), pair(window.dilation, 1)});
    x = Reshape(pooled, Spliced(x.sizes(), axis, axis + 1, {pooled.dim(2)}));
  }
  return x;
}

// [windows, taps] positions on each spatial axis, shaped to broadcast as [windows..., taps...].
Values TapsOf(Module& module, const Sizes& counts, const Window& window, const Sizes& lead) {
  const int64_t count = std::ssize(counts);
  Values taps;
  for (int64_t axis = 0; axis < count; ++axis) {
    const Value starts = aten::Steps(module, counts[axis], -window.pad_before[axis] - lead[axis],
                                     window.stride[axis]);
    const Value offsets = aten::Steps(module, window.size[axis], 0, window.dilation[axis]);
    taps.push_back(aten::Along(starts, axis, 2 * count) +
                   aten::Along(offsets, count + axis, 2 * count));
  }
  return taps;
}

// The position in all of x of each window's first maximum.
Value PositionsOfMaxima(const Node& node, Value x, Value maxima, const Sliding& sliding) {
  const Sizes image = Spliced(x.sizes(), 0, 2, {});
  const int64_t count = std::ssize(image);
  const Values taps =
      TapsOf(node.module, Spliced(maxima.sizes(), 0, 2, {}), sliding.window, sliding.lead);
  Value position = Fill(node.module, {}, 0, DType::kI64);
  Value is_inside = Fill(node.module, {}, true, DType::kBool);
  for (int64_t axis = 0; axis < count; ++axis) {
    position = position * image[axis] + taps[axis];
    is_inside = is_inside & GreaterEqual(taps[axis], 0) & Less(taps[axis], image[axis]);
  }
  const Size area = NumElements(image);
  const Value windows =
      aten::IndexSelect(Reshape(x, {x.dim(0), x.dim(1), area}), 2, Select(is_inside, position, 0));
  const Value is_largest =
      Equal(windows, Reshape(maxima, aten::Joined(maxima.sizes(), Sizes(count, 1))));
  position = ReduceMin(Select(is_inside & (is_largest | aten::IsNan(windows)), position, area),
                       Range(x.rank(), windows.rank()));
  if (node["storage_order"].boolean()) {
    Value by_columns = ScalarLike(position, 0);
    for (int64_t axis = count; axis-- > 0; position = position / image[axis]) {
      by_columns = by_columns * image[axis] + position % image[axis];
    }
    position = by_columns;
  }
  return position + (aten::Positions(x, 0) * x.dim(1) + aten::Positions(x, 1)) * area;
}

Items MaxPool(const Node& node) {
  const Value x = node.in(0);
  const Sliding sliding = PoolOf(node, x);
  const Value wide = IsFloat(x.dtype()) ? x : Cast(x, DType::kF32);
  const Value maxima = Cast(Pool(ScalarOp::kMax, wide, sliding), x.dtype());
  return {maxima, node.Wants(1) ? PositionsOfMaxima(node, x, maxima, sliding) : Value()};
}

Value AveragePool(const Node& node) {
  const Value x = aten::Widen(node.in(0));
  const Sliding padded = SlidOver(node, x, node["kernel_shape"].ints());
  Sliding sliding = WithLastWindows(node, x, padded);
  Window& window = sliding.window;
  const Value sums = Pool(ScalarOp::kAdd, x, sliding);
  Sizes counted = Spliced(x.sizes(), 0, 2, {1, 1});
  for (size_t axis = 0; axis < window.size.size() && node["count_include_pad"].boolean(); ++axis) {
    const int64_t after = std::min(padded.window.pad_after[axis], window.pad_after[axis]);
    counted[2 + axis] += std::exchange(window.pad_before[axis], 0) + after +
                         std::exchange(sliding.lead[axis], 0) +
                         std::exchange(sliding.trail[axis], 0);
    window.pad_after[axis] -= after;
  }
  const Ints none(window.size.size(), 0);
  const Value counts =
      window.pad_before == none && window.pad_after == none && Same(sliding.lead, none)
          ? ScalarLike(x, NumElements(window.size))
          : Pool(ScalarOp::kAdd, Fill(node.module, counted, 1, x.dtype()), sliding);
  return Cast(sums / counts, node.in(0).dtype());
}

Value LpPool(const Node& node) {
  const Value x = aten::Widen(node.in(0));
  const Sliding sliding = PoolOf(node, x);
  const double p = node["p"].real();
  return Cast(aten::Power(Pool(ScalarOp::kAdd, aten::Power(Abs(x), p), sliding), 1 / p),
              node.in(0).dtype());
}

Value GlobalPool(const Node& node) {
  const Value x = aten::Widen(node.in(0));
  const Ints axes = Range(2, x.rank());
  const Value y = node.op_type == "GlobalAveragePool" ? aten::Mean(x, axes, kKeepDims)
                  : node.op_type == "GlobalMaxPool"
                      ? ReduceMax(x, axes, kKeepDims)
                      : aten::VectorNorm(x, node["p"].real(), axes, kKeepDims);
  return Cast(y, node.in(0).dtype());
}

Value MaxUnpool(const Node& node) {
  const Value x = node.in(0);
  const Window window = SlidOver(node, x, node["kernel_shape"].ints()).window;
  Sizes shape = x.sizes();
  for (size_t axis = 0; axis < window.size.size(); ++axis) {
    shape[2 + axis] = (shape[2 + axis] - 1) * window.stride[axis] + window.size[axis] -
                      window.pad_before[axis] - window.pad_after[axis];
  }
  shape = node.SizesIn(2).value_or(shape);
  Require(std::ssize(shape) == x.rank(), "the output's shape does not fit ", x);
  const Value zeros = aten::Flatten(Fill(node.module, shape, 0, x.dtype()));
  return Reshape(Scatter(zeros, {node.in(1)}, {0}, x, "assign"), shape);
}

Value ColumnsToImage(const Node& node) {
  const Value x = node.in(0);
  const Sizes image = node.SizesIn(1).value_or(Sizes());
  const Window window = WindowOf(node, node.StaticInts(2).value_or(Shape()));
  Require(x.rank() == 3 && image.size() == window.size.size(), "its shapes do not fit ", x);
  CheckShape(image.hints());
  CheckShape(window.size);
  const int64_t count = std::ssize(image);
  Sizes padded;
  Sizes counts;
  Window unpadded = window;
  for (int64_t axis = 0; axis < count; ++axis) {
    padded.push_back(image[axis] + window.pad_before[axis] + window.pad_after[axis]);
    counts.push_back((padded[axis] - SpanOf(window, axis)) / window.stride[axis] + 1);
    unpadded.pad_before[axis] = 0;
  }
  const Values taps = TapsOf(node.module, counts, unpadded, Sizes(count));
  const Sizes leading = {x.dim(0), x.dim(1) / NumElements(window.size)};
  const Value blocks = Reshape(x, aten::Joined(leading, aten::Joined(window.size, counts)));
  const Value updates =
      aten::MoveAxes(aten::MoveAxes(blocks, 2 + count, 2, count), 0, 2 * count, 2);
  const Value sums = Scatter(Fill(node.module, aten::Joined(leading, padded), 0, x.dtype()), taps,
                             Range(2, 2 + count), updates, "add");
  return Slice(sums, aten::Joined({0, 0}, window.pad_before), aten::Joined(leading, image),
               Ints(count + 2, 1));
}

const bool kRegistered = [] {
  Define("Conv",
         [](const Node& node) { return Convolve(node, node.in(0), node.in(1), node.optional(2)); });
  Define("ConvTranspose", ConvolveTransposed);
  DefineMany("MaxPool", MaxPool);
  Define("AveragePool", AveragePool);
  Define("LpPool", LpPool);
  Define("GlobalAveragePool GlobalMaxPool GlobalLpPool", GlobalPool);
  Define("MaxUnpool", MaxUnpool);
  Define("Col2Im", ColumnsToImage);
  return true;
}();

}  // namespace

Value Convolve(const Node& node, Value x, Value weight, Value bias) {
  Sliding sliding = SlidOver(node, x, KernelOf(weight));
  Window& window = sliding.window;
  x = sliding.Padded(x, 0);
  if (window.pad_before != window.pad_after) {
    if (x.rank() == 4) return WithBias(Conv2d(x, weight, window, node["group"].integer()), bias);
    x = aten::PadOrCrop(x, window.pad_before, window.pad_after);
    std::ranges::fill(window.pad_before, 0);
  }
  return node.Call("convolution.default", {x, weight, bias, window.stride, window.pad_before,
                                           window.dilation, false, Ints{0}, node["group"]});
}

Value ConvolveBytes(const Node& node, Value x, Value weight, Value x_zero, Value weight_zero) {
  if (x.rank() > 4) return {};
  Sliding sliding = SlidOver(node, x, KernelOf(weight));
  if (sliding.Padded(x, 0) != x) return {};
  Window& window = sliding.window;
  const int64_t groups = node["group"].integer();
  if (x.rank() == 4) return frontend::IntegerConv2d(x, weight, x_zero, weight_zero, window, groups);
  for (Ints* list : {&window.stride, &window.dilation}) list->insert(list->begin(), 1);
  for (Ints* list : {&window.pad_before, &window.pad_after}) list->insert(list->begin(), 0);
  const auto with_height = [](Value each) {
    return each && each.rank() == 3 ? aten::Unsqueeze(each, 2) : each;
  };
  const Value y = frontend::IntegerConv2d(with_height(x), with_height(weight), with_height(x_zero),
                                          with_height(weight_zero), window, groups);
  return Reshape(y, Spliced(y.sizes(), 2, 3, {}));
}

}  // namespace frit::onnx_import
