// Pooling over the last one to three axes.

#include <algorithm>
#include <optional>

#include "frit/frontend/ops/support.h"

namespace frit::aten {
namespace {

// The first pooled axis. Before it are the channels, and perhaps the batch.
int64_t FirstPooledAxis(Value x, int64_t count) {
  Require(x.rank() == count + 1 || x.rank() == count + 2, "needs ", count + 1, " or ", count + 2,
          " axes, not ", x);
  Require(CountOver(x, Range(x.rank() - count, x.rank())) > 0, "cannot pool the empty ", x);
  return x.rank() - count;
}

// How windows slide along one axis.
struct Slide {
  Size length = 1;
  int64_t size = 1;
  int64_t stride = 1;
  int64_t pad = 0;
  // With `ceil_mode` the last window reaches past the padding.
  int64_t pad_after = 0;
  int64_t dilation = 1;

  int64_t span() const { return (size - 1) * dilation + 1; }
  Size room() const { return length + pad + pad_after - span(); }
  Size count() const { return room() / stride + 1; }
};
using Slides = std::vector<Slide>;

Slides SlidesOf(const Op& op, int64_t count) {
  const Value x = op["self"].value();
  const int64_t first = FirstPooledAxis(x, count);
  const bool ceil_mode = Flag(op, "ceil_mode");
  Slides slides;
  for (int64_t i = 0; i < count; ++i) {
    Slide slide{.length = x.dim(first + i),
                .size = PerAxis(op, "kernel_size", count, 1)[i],
                .pad = PerAxis(op, "padding", count, 0)[i]};
    slide.stride = op["stride"].ints().empty() ? slide.size : PerAxis(op, "stride", count, 1)[i];
    if (!Optional(op, "dilation").is_none()) slide.dilation = PerAxis(op, "dilation", count, 1)[i];
    Require(slide.pad <= slide.size / 2, "the padding must be at most half of the window");
    // The last window must start before the padding that follows the image.
    slide.pad_after = ceil_mode ? std::min(slide.pad + slide.stride, slide.span()) - 1 : slide.pad;
    Require(slide.room() >= 0, "the window is larger than the padded image ", x);
    if (const Size unused = slide.room() % slide.stride; unused.is_static()) {
      slide.pad_after = std::max(slide.pad, slide.pad_after - unused.hint());
    }
    slides.push_back(slide);
  }
  return slides;
}

// Pools the image as one of `height.length` by `width.length`.
Value PoolPlanes(ScalarOp combine, Value x, const Sizes& leading, const Slide& height,
                 const Slide& width) {
  const Size batch = leading.size() == 1 ? 1 : leading[0];
  const Size channels = leading.size() == 1 ? leading[0] : NumElements(Spliced(leading, 0, 1, {}));
  const Sizes planes = {batch, channels, height.length, width.length};
  return Pool2d(combine, Reshape(x, planes),
                {.size = {height.size, width.size},
                 .stride = {height.stride, width.stride},
                 .pad_before = {height.pad, width.pad},
                 .pad_after = {height.pad_after, width.pad_after},
                 .dilation = {height.dilation, width.dilation}});
}

Value Pool(ScalarOp combine, Value x, const Slides& slides) {
  const Sizes leading(x.sizes().begin(), x.sizes().end() - std::ssize(slides));
  Sizes shape = leading;
  for (const Slide& slide : slides) shape.push_back(slide.count());
  if (slides.size() < 3) {
    const Slide height = slides.size() == 2 ? slides[0] : Slide();
    return Reshape(PoolPlanes(combine, x, leading, height, slides.back()), shape);
  }
  x = PoolPlanes(combine, x, Joined(leading, {slides[0].length}), slides[1], slides[2]);
  const Size area = slides[1].count() * slides[2].count();
  return Reshape(PoolPlanes(combine, x, leading, slides[0], {.length = area}), shape);
}

// Divides by the size of each window, given for each pooled axis.
Value DivideBySizes(Value sums, const std::vector<Ints>& sizes) {
  int64_t uniform = 1;
  Value varying;
  for (int64_t i = 0; i < std::ssize(sizes); ++i) {
    if (sizes[i] == Ints(sizes[i].size(), sizes[i][0])) {
      uniform *= sizes[i][0];
      continue;
    }
    const Tensor along = Tensor::FromInts({sums.dtype(), {std::ssize(sizes[i])}}, sizes[i]);
    const Value factor = Along(Constant(sums.module(), along), i, std::ssize(sizes));
    varying = varying ? varying * factor : factor;
  }
  return varying ? sums / Scaled(varying, uniform) : uniform == 1 ? sums : sums / uniform;
}

// Whether one symbolic window is the whole image. Any other symbolic window is pinned.
bool CoversImage(const Op& op, int64_t count) {
  const Value x = op["self"].value();
  const auto is_all = [&](std::string_view parameter, int64_t value) {
    return Optional(op, parameter).is_none() ||
           PerAxis(op, parameter, count, 0) == Ints(count, value);
  };
  if (!op["kernel_size"].is_symbolic()) return false;
  // It has no effect, but must be valid.
  if (!op["stride"].sizes().empty()) SizesPerAxis(op, "stride", count, 1);
  return Same(SizesPerAxis(op, "kernel_size", count, 1),
              Spliced(x.sizes(), 0, FirstPooledAxis(x, count), {})) &&
         is_all("padding", 0) && is_all("dilation", 1) &&
         Optional(op, "divisor_override").is_none();
}

template <int kCount>
Value AveragePool(const Op& op) {
  const Value x = op["self"].value();
  if (CoversImage(op, kCount)) {
    return Cast(Mean(Widen(x), Range(x.rank() - kCount, x.rank()), kKeepDims), x.dtype());
  }
  const Slides slides = SlidesOf(op, kCount);
  const Value sums = Pool(ScalarOp::kAdd, Widen(x), slides);
  if (const Argument& divisor = Optional(op, "divisor_override"); !divisor.is_none()) {
    Require(divisor.integer() != 0, "the divisor must not be 0");
    return Cast(sums / divisor.integer(), x.dtype());
  }
  Value sizes = Fill(op.module(), {}, 1, sums.dtype());
  double uniform = 1;
  for (int64_t i = 0; i < kCount; ++i) {
    const Slide& slide = slides[i];
    const int64_t margin = Flag(op, "count_include_pad") ? slide.pad : 0;
    if (margin == slide.pad && slide.pad_after == slide.pad) {
      uniform *= static_cast<double>(slide.size);
      continue;
    }
    const Value starts = Steps(op.module(), slide.count(), -slide.pad, slide.stride);
    const Value along = Min(starts + slide.size, slide.length + margin) - Max(starts, -margin);
    sizes = sizes * Along(Cast(along, sums.dtype()), i, kCount);
  }
  return Cast(sizes.rank() > 0 ? sums / Scaled(sizes, uniform) : sums / uniform, x.dtype());
}

// [windows, taps] positions along one axis. A window that lacks a tap repeats one that it has.
Value TapsOf(Module& module, const Slide& slide) {
  const Value starts = Unsqueeze(Steps(module, slide.count(), -slide.pad, slide.stride), 1);
  const Value taps = starts + Steps(module, slide.size, 0, slide.dilation);
  const Value first =
      starts + (Max(-starts, 0) + (slide.dilation - 1)) / slide.dilation * slide.dilation;
  return Select(GreaterEqual(taps, 0) & Less(taps, slide.length), taps,
                Min(first, slide.length - 1));
}

// The largest of each window's taps, and its position in the flattened image: the first such, or
// the last NaN.
Values MaxAndPosition(Value x, const Values& taps) {
  const int64_t count = std::ssize(taps);
  const int64_t first = x.rank() - count;
  Value positions;
  for (int64_t i = 0; i < count; ++i) {
    Sizes shape(2 * count, 1);
    shape[i] = taps[i].dim(0);
    shape[count + i] = taps[i].dim(1);
    positions =
        i == 0 ? Reshape(taps[i], shape) : positions * x.dim(first + i) + Reshape(taps[i], shape);
  }
  const Size area = CountOver(x, Range(first, x.rank()));
  const Value flat = Reshape(x, Spliced(x.sizes(), first, x.rank(), {area}));
  const Value windows = IndexSelect(flat, first, positions);
  const Ints axes = Range(x.rank(), windows.rank());
  const Value largest = ReduceMax(windows, axes, kKeepDims);
  const Value keys =
      Select(IsNan(windows), -positions, Select(Equal(windows, largest), positions, area));
  const Value position = Abs(ReduceMin(keys, axes));
  // Taken by position, so that of several equal taps that one alone gets the gradient.
  const Sizes listed =
      Spliced(x.sizes(), first, x.rank(), {CountOver(position, Range(first, x.rank()))});
  return {Reshape(TakeAlong(flat, first, Reshape(position, listed)), position.sizes()), position};
}

template <int kCount>
Value MaxPool(const Op& op) {
  const Value x = op["self"].value();
  if (CoversImage(op, kCount)) return ReduceMax(x, Range(x.rank() - kCount, x.rank()), kKeepDims);
  return Pool(ScalarOp::kMax, x, SlidesOf(op, kCount));
}

template <int kCount>
Values MaxPoolWithIndices(const Op& op) {
  Values taps;
  for (const Slide& slide : SlidesOf(op, kCount)) taps.push_back(TapsOf(op.module(), slide));
  return {MaxPool<kCount>(op), MaxAndPosition(op["self"].value(), taps)[1]};
}

// The windows that cover an axis of `length` in `count` nearly equal parts.
struct AdaptiveWindows {
  AdaptiveWindows(Module& module, Size length, Size count) {
    Require(count.hint() <= 1 << 20 && length.hint() <= int64_t{1} << 40, "cannot pool an axis of ",
            length, " unevenly to ", count, "; the limits are 2^40 and 2^20");
    Value starts;
    Size widest;
    if (length.is_static() && count.is_static()) {
      Ints firsts;
      for (int64_t i = 0; i < count.hint(); ++i) {
        firsts.push_back(i * length.hint() / count.hint());
        static_sizes.push_back(CeilDiv((i + 1) * length.hint(), count.hint()) - firsts[i]);
      }
      starts = IntsConstant(module, {count.hint(), 1}, firsts);
      sizes = IntsConstant(module, {count.hint(), 1}, static_sizes);
      widest = std::ranges::max(static_sizes);
    } else {
      const Value multiples = Unsqueeze(Steps(module, count, 0, length), 1);
      starts = multiples / count;
      sizes = (multiples + (length + count - 1)) / count - starts;
      widest = CeilDiv(length - 1, count) + 1;
    }
    const Value offsets = Arange(module, widest);
    is_inside = Less(offsets, sizes);
    taps = starts + Select(is_inside, offsets, 0);
  }

  Value Sums(Value x, int64_t axis) const {
    const Value counts =
        Reshape(is_inside, Joined(is_inside.sizes(), Sizes(x.rank() - axis - 1, 1)));
    return Sum(Select(counts, IndexSelect(x, axis, taps), 0), {axis + 1});
  }

  // Empty if they depend on symbols.
  Ints static_sizes;
  // [windows, 1]
  Value sizes;
  // Both are [windows, taps].
  Value taps;
  Value is_inside;
};

// It needs no window of a fixed size, so the sizes may be symbolic.
Value AdaptiveMeans(Value x, int64_t first, const Sizes& counts) {
  Value divisor = ScalarLike(x, 1);
  for (int64_t axis = first; axis < x.rank(); ++axis) {
    const Size count = counts[axis - first];
    if (Same(x.dim(axis), count)) continue;
    if (const std::optional<Size> size = ExactQuotient(x.dim(axis), count)) {
      x = Sum(Reshape(x, Spliced(x.sizes(), axis, axis + 1, {count, *size})), {axis + 1});
      divisor = divisor * *size;
    } else {
      const AdaptiveWindows windows(x.module(), x.dim(axis), count);
      x = windows.Sums(x, axis);
      divisor = divisor * Along(Cast(windows.sizes, x.dtype()), axis, x.rank());
    }
  }
  return x / divisor;
}

template <int kCount>
Value AdaptiveAveragePool(const Op& op) {
  const Value self = RequireFloat(op["self"].value());
  const int64_t first = FirstPooledAxis(self, kCount);
  const Sizes counts = SizesPerAxis(op, "output_size", kCount, 1);
  const Sizes image = Spliced(self.sizes(), 0, first, {});
  if (Same(image, counts)) return self;
  Value x = Widen(self);
  if (Same(NumElements(counts), 1)) {
    return Cast(Mean(x, Range(first, x.rank()), kKeepDims), self.dtype());
  }
  if (!image.is_static() || !counts.is_static()) {
    return Cast(AdaptiveMeans(x, first, counts), self.dtype());
  }

  Slides slides;
  std::vector<Ints> sizes;
  bool has_even_axis = false;
  for (int64_t axis = first; axis < self.rank(); ++axis) {
    const int64_t count = counts[axis - first].Pin();
    if (x.size(axis) % count == 0) {
      sizes.push_back({x.size(axis) / count});
      has_even_axis |= x.size(axis) > count;
    } else {
      const AdaptiveWindows windows(op.module(), x.size(axis), count);
      x = windows.Sums(x, axis);
      sizes.push_back(windows.static_sizes);
    }
    const int64_t size = x.size(axis) / count;
    slides.push_back({.length = x.size(axis), .size = size, .stride = size});
  }
  if (has_even_axis) x = Pool(ScalarOp::kAdd, x, slides);
  return Cast(DivideBySizes(x, sizes), self.dtype());
}

template <int kCount>
Values AdaptiveMaxPool(const Op& op) {
  const Value x = op["self"].value();
  int64_t axis = FirstPooledAxis(x, kCount);
  Values taps;
  for (Size count : SizesPerAxis(op, "output_size", kCount, 1)) {
    taps.push_back(AdaptiveWindows(op.module(), x.dim(axis++), count).taps);
  }
  return MaxAndPosition(x, taps);
}

template <int kCount>
void DefinePools() {
  constexpr std::string_view kWindow =
      ".default(Tensor self, int[] kernel_size, int[] stride=[], int[] padding=0, ";
  constexpr std::string_view kOfMax = "int[] dilation=1, bool ceil_mode=False)";
  constexpr std::string_view kAdaptive = "d.default(Tensor self, int[] output_size)";
  Define(absl::StrCat("max_pool", kCount, "d", kWindow, kOfMax), MaxPool<kCount>);
  Define(absl::StrCat("max_pool", kCount, "d_with_indices", kWindow, kOfMax),
         MaxPoolWithIndices<kCount>);
  Define(absl::StrCat("avg_pool", kCount, "d", kWindow,
                      "bool ceil_mode=False, bool count_include_pad=True",
                      kCount == 1 ? ")" : ", int? divisor_override=None)"),
         AveragePool<kCount>, kPrefersF32);
  Define(absl::StrCat("adaptive_max_pool", kCount, kAdaptive), AdaptiveMaxPool<kCount>);
  Define(absl::StrCat("adaptive_avg_pool", kCount, kAdaptive), AdaptiveAveragePool<kCount>,
         kPrefersF32);
  if (kCount == 1) return;
  Define(absl::StrCat("_adaptive_avg_pool", kCount, kAdaptive), AdaptiveAveragePool<kCount>,
         kPrefersF32);
}

const bool kRegistered = (DefinePools<1>(), DefinePools<2>(), DefinePools<3>(), true);

}  // namespace
}  // namespace frit::aten
