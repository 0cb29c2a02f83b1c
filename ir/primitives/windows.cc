// Convolution and pooling.

#include "frit/ir/primitives/support.h"

#include "frit/ir/process/interruption.h"

namespace frit {
namespace {

using namespace primitives;

constexpr std::string_view kWindowParameters =
    "int[] stride=[1,1], int[] pad_before=[0,0], int[] pad_after=[0,0], int[] dilation=[1,1], "
    "bool channels_last=False";

Ints ToChannelsFirst(const Window& window) {
  return window.channels_last ? Ints{0, 3, 1, 2} : Iota(4);
}

// The NCHW shape of the windows' positions over an image.
Sizes SlidShape(Value x, const Window& window) {
  Require(x.rank() == 4, "the image must have four axes, not ", x);
  const auto check = [](std::string_view name, const Ints& values, int64_t least) {
    constexpr int64_t kMost = int64_t{1} << 30;
    Require(values.size() == 2 && std::min(values[0], values[1]) >= least &&
                std::max(values[0], values[1]) <= kMost,
            name, " needs two entries from ", least, " to 2^30");
  };
  check("the window's size", window.size, 1);
  check("stride", window.stride, 1);
  check("pad_before", window.pad_before, 0);
  check("pad_after", window.pad_after, 0);
  check("dilation", window.dilation, 1);
  Sizes shape = Permute(x.sizes(), ToChannelsFirst(window));
  std::for_each(shape.begin() + 1, shape.end(), primitives::GuardNotEmpty);
  for (int axis = 0; axis < 2; ++axis) {
    const Size padded = shape[2 + axis] + window.pad_before[axis] + window.pad_after[axis];
    const int64_t span = (window.size[axis] - 1) * window.dilation[axis] + 1;
    Require(span <= padded, "the window is larger than the padded image ", x);
    shape[2 + axis] = (padded - span) / window.stride[axis] + 1;
  }
  return shape;
}

SymbolicTypes InLayout(DType dtype, const Sizes& channels_first, const Window& window) {
  return {{dtype, Permute(channels_first, InversePermutation(ToChannelsFirst(window)))}};
}

SymbolicTypes InferConv(const Op& op) {
  const Value x = op.operand(0);
  const Value weight = op.operand(1);
  CheckSameDType(x, weight);
  Require(IsFloat(x.dtype()), "is not defined on ", x.dtype());
  Require(weight.rank() == 4, "the weight must have four axes, not ", weight);
  const Window window = WindowOf(op);
  Sizes shape = SlidShape(x, window);
  const int64_t groups = op["groups"].integer();
  Require(groups >= 1 && shape[1] % groups == 0 && shape[1] / groups == weight.dim(1) &&
              weight.dim(0) % groups == 0,
          "weight ", weight, " does not fit ", shape[1], " channels in ", groups, " groups");
  shape[1] = weight.dim(0);
  return InLayout(x.dtype(), shape, window);
}

SymbolicTypes InferPool(const Op& op) {
  const std::string& combine = op["combine"].string();
  Require(combine == "max" || combine == "add", "'combine' must be max or add");
  const DType dtype = op.operand(0).dtype();
  Require(dtype != DType::kBool, "is not defined on bool");
  return InLayout(dtype, SlidShape(op.operand(0), WindowOf(op)), WindowOf(op));
}

// Calls visit(tap, position in the result's plane, position in the image's plane or -1).
template <typename Visit>
void ForEachTap(const Window& window, const Shape& image, const Shape& result, Visit visit) {
  for (int64_t tap = 0; tap < NumElements(window.size); ++tap) {
    const int64_t top = tap / window.size[1] * window.dilation[0] - window.pad_before[0];
    const int64_t left = tap % window.size[1] * window.dilation[1] - window.pad_before[1];
    for (int64_t row = 0; row < result[2]; ++row) {
      const int64_t y = top + row * window.stride[0];
      for (int64_t column = 0; column < result[3]; ++column) {
        const int64_t x = left + column * window.stride[1];
        const bool inside = y >= 0 && y < image[2] && x >= 0 && x < image[3];
        visit(tap, row * result[3] + column, inside ? y * image[3] + x : -1);
      }
    }
  }
}

Tensors EvaluateConv(const Op& op, const Tensors& operands, EvaluationState&) {
  const Window window = WindowOf(op);
  const Ints order = ToChannelsFirst(window);
  const Tensor x = Permuted(operands[0], order);
  const Shape shape = Permute(op.result().shape(), order);
  const std::vector<double> image = x.ToDoubles();
  const std::vector<double> weight = operands[1].ToDoubles();
  const int64_t group_inputs = operands[1].shape()[1];
  const int64_t group_outputs = shape[1] / op["groups"].integer();
  std::vector<double> result(NumElements(shape));
  const int64_t taps = NumElements(window.size);
  const int64_t plane = shape[2] * shape[3];
  // What each tap reads of one channel, for each position.
  std::vector<double> patches(result.empty() ? 0 : taps * plane);
  for (int64_t source = 0; source < x.shape()[0] * x.shape()[1] && !result.empty(); ++source) {
    CheckInterruption();
    const double* pixels = image.data() + source * x.shape()[2] * x.shape()[3];
    ForEachTap(window, x.shape(), shape, [&](int64_t tap, int64_t to, int64_t from) {
      patches[tap * plane + to] = from < 0 ? 0 : pixels[from];
    });
    const int64_t first_plane = source / group_inputs * group_outputs;
    for (int64_t output = first_plane; output < first_plane + group_outputs; ++output) {
      const double* factors =
          weight.data() + (output % shape[1] * group_inputs + source % group_inputs) * taps;
      double* sums = result.data() + output * plane;
      for (int64_t tap = 0; tap < taps; ++tap) {
        const double factor = factors[tap];
        for (int64_t to = 0; to < plane; ++to) sums[to] += factor * patches[tap * plane + to];
      }
    }
  }
  return {Permuted(Narrow({x.dtype(), shape}, result), InversePermutation(order))};
}

Tensors EvaluatePool(const Op& op, const Tensors& operands, EvaluationState&) {
  const Window window = WindowOf(op);
  const Ints order = ToChannelsFirst(window);
  const Tensor x = Permuted(operands[0], order);
  const TensorType type{x.dtype(), Permute(op.result().shape(), order)};
  const ScalarOp combine = op["combine"].string() == "max" ? ScalarOp::kMax : ScalarOp::kAdd;
  return InWideType(x.dtype(), [&]<typename Wide>(Wide) {
    const std::vector<Wide> image = Widen<Wide>(x);
    std::vector<Wide> result =
        Widen<Wide>(Tensor::Full(type, ReductionIdentity(combine, x.dtype())));
    for (int64_t plane = 0; plane < type.shape[0] * type.shape[1]; ++plane) {
      const Wide* pixels = image.data() + plane * x.shape()[2] * x.shape()[3];
      Wide* pooled = result.data() + plane * type.shape[2] * type.shape[3];
      ForEachTap(window, x.shape(), type.shape, [&](int64_t, int64_t to, int64_t from) {
        if (from >= 0) ApplyScalarOp(combine, pooled + to, pixels + from, 1, pooled + to);
      });
    }
    return Tensors{Permuted(Narrow(type, result), InversePermutation(order))};
  });
}

const bool kRegistered[] = {
    RegisterOp({.schema = absl::StrCat("conv2d(Tensor x, Tensor weight, int groups=1, ",
                                       kWindowParameters, ")"),
                .traits = kConvolves,
                .fusion_kind = FusionKind::kContraction,
                .evaluate = EvaluateConv,
                .infer_symbolic = InferConv}),
    RegisterOp({.schema = absl::StrCat("pool2d(Tensor x, str combine, int[] size, ",
                                       kWindowParameters, ")"),
                .fusion_kind = FusionKind::kContraction,
                .evaluate = EvaluatePool,
                .infer_symbolic = InferPool}),
};

}  // namespace

Window WindowOf(const Op& op) {
  const auto takes = [&](std::string_view name) { return op.def().schema.Find(name) >= 0; };
  const auto size_of_filter = [&] {
    // A filter's gradient takes only the filter's shape.
    const Sizes filter = takes("weight") ? op["weight"].value().sizes() : op["shape"].sizes();
    Require(filter.size() == 4, "the weight must have four axes, not ", filter.size());
    return Ints{filter[2].Pin(), filter[3].Pin()};
  };
  return {.size = takes("size") ? op["size"].ints() : size_of_filter(),
          .stride = op["stride"].ints(),
          .pad_before = op["pad_before"].ints(),
          .pad_after = op["pad_after"].ints(),
          .dilation = op["dilation"].ints(),
          .channels_last = op["channels_last"].boolean()};
}

Value Conv2d(Value x, Value weight, const Window& window, int64_t groups) {
  return Call(x.module(), kConv2d,
              {x, weight, groups, window.stride, window.pad_before, window.pad_after,
               window.dilation, window.channels_last});
}

Value Pool2d(ScalarOp combine, Value x, const Window& window) {
  Require(combine == ScalarOp::kMax || combine == ScalarOp::kAdd, "pool2d combines by max or add");
  return Call(x.module(), kPool2d,
              {x, combine == ScalarOp::kMax ? "max" : "add", window.size, window.stride,
               window.pad_before, window.pad_after, window.dilation, window.channels_last});
}

}  // namespace frit
