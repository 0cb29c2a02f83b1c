// Convolutions of one to three spatial axes, plain and transposed, all by way of conv2d.

#include <algorithm>
#include <array>

#include "frit/frontend/ops/support.h"

namespace frit::aten {
namespace {

// Here a window's lists have one entry for each spatial axis, and its `size` is unused.
Window WithAxes(Window window, int64_t dropped, int64_t added) {
  for (Ints* list : {&window.stride, &window.dilation}) {
    *list = Spliced(*list, 0, dropped, Ints(added, 1));
  }
  for (Ints* list : {&window.pad_before, &window.pad_after}) {
    *list = Spliced(*list, 0, dropped, Ints(added, 0));
  }
  return window;
}

Value Convolve(Value x, Value weight, Value bias, const Window& window, int64_t groups) {
  if (x.rank() == 3) {
    const Value y =
        Convolve(Unsqueeze(x, 2), Unsqueeze(weight, 2), bias, WithAxes(window, 0, 1), groups);
    return Reshape(y, Spliced(y.sizes(), 2, 3, {}));
  }
  if (x.rank() == 5) {
    // Positions in depth join the batch, and the taps in depth join the channels.
    const Size taps = weight.dim(2);
    x = PadOrCrop(x, {window.pad_before[0], 0, 0}, {window.pad_after[0], 0, 0});
    const Value positions =
        WindowPositions(x.module(), x.dim(2), taps, window.stride[0], window.dilation[0]);
    const Size depth = positions.dim(0);
    Require(groups >= 1 && x.dim(1) == weight.dim(1) * groups, "weight ", weight, " does not fit ",
            x, " in ", groups, " groups");
    // Each tap's channels stay together, so that they move as rows.
    const Value grouped = Reshape(x, Spliced(x.sizes(), 1, 2, {groups, weight.dim(1)}));
    const Value slabs =
        Reshape(Transpose(IndexSelect(grouped, 3, positions), {0, 3, 1, 4, 2, 5, 6}),
                Spliced(x.sizes(), 0, 3, {x.dim(0) * depth, x.dim(1) * taps}));
    weight = Reshape(SwapAxes(weight, 1, 2), Spliced(weight.sizes(), 1, 3, {weight.dim(1) * taps}));
    const Value y = Convolve(slabs, weight, bias, WithAxes(window, 1, 0), groups);
    return MoveAxes(Reshape(y, Spliced(y.sizes(), 0, 1, {x.dim(0), depth})), 1, 2);
  }
  const Value y = Conv2d(x, weight, window, groups);
  if (!bias) return y;
  Require(bias.sizes() == Sizes{y.dim(1)}, "bias ", bias, " does not fit ", y.dim(1), " channels");
  return y + Along(bias, 1, 4);
}

// Puts `stride` - 1 zeros after each element.
Value SpreadOut(Value x, int64_t axis, int64_t stride) {
  if (stride == 1) return x;
  const Ints none(x.rank() + 1, 0);
  const Value padded =
      Pad(Unsqueeze(x, axis + 1), none, Spliced(none, axis + 1, axis + 2, {stride - 1}), 0);
  return Reshape(padded, Spliced(x.sizes(), axis, axis + 1, {x.dim(axis) * stride}));
}

// The result of a transposed convolution splits into phases (positions modulo the stride), and each
// phase is a plain convolution of the image itself. This gives them as its channels, in the order
// [groups, phases..., outputs]. If the strides divide the kernel's size, that is one convolution.
Value EvenPhases(Value x, Value weight, const Ints& stride, const Ints& extra, int64_t groups) {
  const int64_t count = x.rank() - 2;
  const Size outputs = weight.dim(1);
  Sizes split = {groups, weight.dim(0) / groups, outputs};
  Ints taps, before, after, tap_axes, phase_axes;
  for (int64_t i = 0; i < count; ++i) {
    taps.push_back(weight.size(2 + i) / stride[i]);
    before.push_back(taps[i] - 1);
    after.push_back(before[i] + extra[i]);
    split = Joined(split, {taps[i], stride[i]});
    tap_axes.push_back(3 + 2 * i);
    phase_axes.push_back(4 + 2 * i);
  }
  const Ints order = Joined(Joined({0}, phase_axes), Joined({2, 1}, tap_axes));
  weight = Reshape(Transpose(Flip(Reshape(weight, split), tap_axes), order),
                   Joined({groups * NumElements(stride) * outputs, split[1]}, taps));
  const Ints ones(count, 1);
  return Convolve(x, weight, {},
                  {.stride = ones, .pad_before = before, .pad_after = after, .dilation = ones},
                  groups);
}

// Otherwise the first phases along an axis have one more tap than the others, and the two kinds are
// convolved apart. Taps of zero would turn an infinity into NaN. The result is channels-last:
// [batch, steps..., groups, phases..., outputs].
Value Phases(Value x, Value weight, const Ints& stride, const Ints& extra, int64_t groups) {
  const int64_t count = x.rank() - 2;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t axis = 2 + i;
    const int64_t taps = weight.size(axis) / stride[i];
    const int64_t longer = weight.size(axis) % stride[i];
    if (longer == 0) continue;
    const Sizes none(weight.rank(), 0);
    const Value table =
        Reshape(Pad(weight, none, Spliced(none, axis, axis + 1, {stride[i] - longer}), 0),
                Spliced(weight.sizes(), axis, axis + 1, {taps + 1, stride[i]}));
    const auto of_kind = [&](int64_t first, int64_t phases, int64_t own_taps) {
      const Value part = Narrow(Narrow(table, axis, 0, own_taps), axis + 1, first, phases);
      return Phases(x, Reshape(part, Spliced(weight.sizes(), axis, axis + 1, {own_taps * phases})),
                    Spliced(stride, i, i + 1, {phases}),
                    Spliced(extra, i, i + 1, {taps + 1 - own_taps}), groups);
    };
    return Concat({of_kind(0, longer, taps + 1), of_kind(longer, stride[i] - longer, taps)},
                  2 + count + i);
  }
  const Value y = MoveAxes(EvenPhases(x, weight, stride, extra, groups), 1, count + 1);
  return Reshape(y, Spliced(y.sizes(), count + 1, count + 2,
                            Joined(Joined({groups}, stride), {weight.dim(1)})));
}

Value ConvolveByPhase(Value x, Value weight, Value bias, const Window& window,
                      const Ints& output_padding, int64_t groups) {
  const int64_t count = x.rank() - 2;
  const Size outputs = weight.dim(1);
  Value y = Phases(x, weight, window.stride, Ints(count, 0), groups);

  // The phases are interleaved channels-last, where that moves whole rows of channels.
  Sizes image = {x.dim(0)};
  Ints interleaved = {0}, before, after;
  for (int64_t i = 0; i < count; ++i) {
    image.push_back(y.dim(1 + i) * window.stride[i]);
    interleaved = Joined(interleaved, {1 + i, 2 + count + i});
    before.push_back(-window.pad_before[i]);
    const int64_t surplus = RoundUp(weight.size(2 + i), window.stride[i]) - weight.size(2 + i);
    after.push_back(output_padding[i] - window.pad_before[i] - surplus);
  }
  y = Reshape(Transpose(y, Joined(interleaved, {1 + count, 2 + 2 * count})),
              Joined(image, {groups * outputs}));
  y = PadOrCrop(y, Joined(before, {0}), Joined(after, {0}));
  Require(!bias || bias.sizes() == Sizes{y.dim(-1)}, "the bias does not fit ", y.dim(-1),
          " channels");
  return MoveAxes(bias ? y + bias : y, count + 1, 1);
}

// A plain convolution of the spread-out image, by the flipped weight with its channels exchanged.
Value ConvolveTransposed(Value x, Value weight, Value bias, Window window,
                         const Ints& output_padding, int64_t groups) {
  Require(groups >= 1 && weight.dim(0) % groups == 0, "weight ", weight, " does not fit ", groups,
          " groups");
  const auto has_phases = [&](int64_t i) {
    const int64_t stride = window.stride[i];
    // No guard, since the other way serves every size.
    return stride > 0 && weight.dim(2 + i) >= stride && window.dilation[i] == 1 &&
           KnownAtMost(2 * window.pad_before[i],
                       (x.dim(2 + i) - 1) * stride + weight.dim(2 + i) - 1);
  };
  if (std::ranges::all_of(Iota(x.rank() - 2), has_phases) && std::ranges::max(window.stride) > 1 &&
      !x.is_empty() && !weight.is_empty()) {
    return ConvolveByPhase(x, weight, bias, window, output_padding, groups);
  }
  for (int64_t i = 0; i < x.rank() - 2; ++i) {
    x = SpreadOut(x, 2 + i, window.stride[i]);
    window.pad_before[i] = window.dilation[i] * (weight.size(2 + i) - 1) - window.pad_before[i];
    window.pad_after[i] = window.pad_before[i] + output_padding[i] - (window.stride[i] - 1);
  }
  x = PadOrCrop(x, window.pad_before, window.pad_after);
  const Size inputs = weight.dim(0) / groups;
  const Value grouped = Reshape(Flip(weight, Range(2, weight.rank())),
                                Spliced(weight.sizes(), 0, 1, {groups, inputs}));
  weight = Reshape(SwapAxes(grouped, 1, 2),
                   Spliced(weight.sizes(), 0, 2, {groups * weight.dim(1), inputs}));
  const Ints none(x.rank() - 2, 0);
  return Convolve(x, weight, bias,
                  {.stride = Ints(none.size(), 1),
                   .pad_before = none,
                   .pad_after = none,
                   .dilation = window.dilation},
                  groups);
}

Window WindowFor(const Op& op, Value weight) {
  const int64_t count = weight.rank() - 2;
  Window window{.stride = PerAxis(op, "stride", count, 1),
                .dilation = PerAxis(op, "dilation", count, 1)};
  const Argument& padding = op["padding"];
  window.pad_before = padding.Is<Ints>() ? PerAxis(op, "padding", count, 0) : Ints(count, 0);
  window.pad_after = window.pad_before;
  if (padding.Is<Ints>() || padding.string() == "valid") return window;
  Require(padding.string() == "same" && window.stride == Ints(count, 1),
          "'padding' must be valid, or same with a stride of 1");
  for (int64_t i = 0; i < count; ++i) {
    const int64_t total = window.dilation[i] * (weight.size(2 + i) - 1);
    window.pad_before[i] = total / 2;
    window.pad_after[i] = total - total / 2;
  }
  return window;
}

Value Convolution(const Op& op, bool transposed) {
  const Value input = op["input"].value();
  const Value weight = op["weight"].value();
  const Value bias = op["bias"].value();
  const bool is_batched = input.rank() == weight.rank();
  Require(
      weight.rank() >= 3 && weight.rank() <= 5 && (is_batched || input.rank() + 1 == weight.rank()),
      "cannot convolve ", input, " by ", weight);
  const Value x = is_batched ? input : Unsqueeze(input, 0);
  const Window window = WindowFor(op, weight);
  const int64_t groups = op["groups"].integer();
  const Value y = transposed
                      ? ConvolveTransposed(x, weight, bias, window,
                                           PerAxis(op, "output_padding", x.rank() - 2, 0), groups)
                      : Convolve(x, weight, bias, window, groups);
  return is_batched ? y : Reshape(y, Spliced(y.sizes(), 0, 1, {}));
}

// Where each tap of each window lies in a padded image of this size: [taps, windows].
Value ColumnPositions(const Op& op, const Sizes& image) {
  const auto along = [&](int axis) {
    const Value positions =
        WindowPositions(op.module(), image[axis], PerAxis(op, "kernel_size", 2, 1)[axis],
                        PerAxis(op, "stride", 2, 1)[axis], PerAxis(op, "dilation", 2, 1)[axis]);
    return Unsqueeze(Unsqueeze(SwapAxes(positions, 0, 1), 1 - axis), 3 - axis);
  };
  const Value positions = along(0) * image[1] + along(1);
  return Reshape(positions, {CountOver(positions, {0, 1}), CountOver(positions, {2, 3})});
}

Value Im2col(const Op& op) {
  const Ints padding = PerAxis(op, "padding", 2, 0);
  const Value x = PadOrCrop(op["self"].value(), padding, padding);
  Require(x.rank() == 3 || x.rank() == 4, "needs three or four axes, not ", x);
  const Value positions = ColumnPositions(op, {x.dim(-2), x.dim(-1)});
  const int64_t axis = x.rank() - 2;
  const Value planes = Reshape(x, Spliced(x.sizes(), axis, x.rank(), {x.dim(-2) * x.dim(-1)}));
  return Reshape(
      IndexSelect(planes, axis, positions),
      Spliced(x.sizes(), axis - 1, x.rank(), {x.dim(-3) * positions.dim(0), positions.dim(1)}));
}

Value Col2im(const Op& op) {
  const Value x = op["self"].value();
  const Ints padding = PerAxis(op, "padding", 2, 0);
  const Sizes size = SizesPerAxis(op, "output_size", 2, 1);
  const Sizes image = {size[0] + 2 * padding[0], size[1] + 2 * padding[1]};
  CheckShape(image.hints());
  const Value positions = ColumnPositions(op, image);
  const Size channels = x.dim(-2) / positions.dim(0);
  const Sizes leading = Spliced(x.sizes(), x.rank() - 2, x.rank(), {channels});
  const Value columns =
      MoveAxes(Reshape(x, Joined(leading, positions.sizes())), x.rank() - 1, 0, 2);
  const Value zeros = Fill(op.module(), Joined(leading, {NumElements(image)}), 0, x.dtype());
  const Value sums = Scatter(zeros, {positions}, {-1}, columns, "add");
  const Ints cropping = {-padding[0], -padding[1]};
  return PadOrCrop(Reshape(sums, Joined(leading, image)), cropping, cropping);
}

const bool kRegistered = [] {
  const auto plain = [](const Op& op) { return Convolution(op, false); };
  const auto transposed = [](const Op& op) { return Convolution(op, true); };
  for (const auto& [name, transposed_name, ones, zeros] :
       {std::array<std::string_view, 4>{"conv1d", "conv_transpose1d.default", "[1]", "[0]"},
        {"conv2d", "conv_transpose2d.input", "[1,1]", "[0,0]"},
        {"conv3d", "conv_transpose3d.input", "[1,1,1]", "[0,0,0]"}}) {
    const std::string start =
        absl::StrCat("(Tensor input, Tensor weight, Tensor? bias=None, int[] stride=", ones);
    const std::string end = absl::StrCat(", int[] dilation=", ones, ", int groups=1)");
    Define(absl::StrCat(name, ".default", start, ", int[] padding=", zeros, end), plain,
           kIsConvolutionLayer);
    Define(absl::StrCat(name, ".padding", start, ", str padding='valid'", end), plain,
           kIsConvolutionLayer);
    Define(absl::StrCat(transposed_name, start, ", int[] padding=", zeros,
                        ", int[] output_padding=", zeros, ", int groups=1, int[] dilation=", ones,
                        ")"),
           transposed, kIsConvolutionLayer);
  }
  Define(
      "convolution.default(Tensor input, Tensor weight, Tensor? bias, int[] stride, int[] padding, "
      "int[] dilation, bool transposed, int[] output_padding, int groups)",
      [](const Op& op) { return Convolution(op, Flag(op, "transposed")); }, kIsConvolutionLayer);
  Define(
      "im2col.default(Tensor self, int[] kernel_size, int[] dilation, int[] padding, int[] stride)",
      Im2col);
  Define(
      "col2im.default(Tensor self, int[] output_size, int[] kernel_size, int[] dilation, "
      "int[] padding, int[] stride)",
      Col2im);
  return true;
}();

}  // namespace
}  // namespace frit::aten
