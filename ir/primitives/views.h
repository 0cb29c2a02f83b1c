#pragma once

#include "frit/ir/primitives/primitives.h"

// Typed views of the primitives' arguments, so that passes and backends need not spell the names of
// parameters. Each also reads a custom call that stands for its primitive, and throws on an op that
// lacks the parameters. References last as long as the op is unchanged.
namespace frit {

// Of a `constant` or a `parameter`.
const Tensor& DataOf(const Op& op);
// Of a `parameter`. Tied weights have several.
const Strings& NamesOf(const Op& op);
bool IsTrainable(const Op& op);
// The number that a `fill_constant` or a `pad` fills with, before it is cast.
Scalar FillerOf(const Op& op);
// Of a `uniform_random`.
int64_t StreamOf(const Op& op);
// Of an `assert`.
const std::string& MessageOf(const Op& op);

// Of a `transpose`, a reduction, a `gather` or a `scatter`.
const Ints& AxesOf(const Op& op);
// Of a `concat`, a `cumsum` or an `argsort`.
int64_t AxisOf(const Op& op);
// Of a reduction.
bool KeepsDims(const Op& op);
// Of an `argsort`.
bool IsDescending(const Op& op);
// Of a `gather` or a `scatter`, with one for each of `AxesOf`.
const Values& IndicesOf(const Op& op);

// How a reduction, a `cumsum`, a contraction or a `scatter` combines two terms. It is kNone for a
// scatter that assigns.
ScalarOp CombinerOf(const Op& op);
// The most terms that one element of the result combines, such as a product's depth. It is 1 for a
// primitive that combines none.
Size ReductionSize(const Op& op);
// Pins.
int64_t ReductionLength(const Op& op);

// The `starts` of a `slice`, or the `before` of a `pad`.
Sizes OffsetsOf(const Op& op);
// Of a `slice`.
const Ints& StepsOf(const Op& op);
// Of a `size_value`.
Size SizeOf(const Op& op);

struct SliceView {
  const Ints& starts;
  const Ints& steps;
};
// Pins.
SliceView SliceOf(const Op& op);

struct PadView {
  const Ints& before;
  const Ints& after;
};
// Pins.
PadView PadOf(const Op& op);

struct MatmulView {
  bool transpose_x;
  bool transpose_y;
  double alpha;
};
// Of any op with the trait kMultipliesMatrices.
MatmulView MatmulOf(const Op& op);

inline constexpr std::string_view kConv2dBackwardData = "conv2d_backward_data";
inline constexpr std::string_view kConv2dBackwardFilter = "conv2d_backward_filter";

// The convolution y = conv2d(x, weight) that an op computes, or is a gradient of.
struct Conv2dView {
  // Which of the three is the op's result. For a gradient, `y` holds the gradient of y.
  enum Direction : uint8_t { kForward, kBackwardData, kBackwardFilter };
  Direction direction;
  Value x;
  Value weight;
  Value y;
  Window window;
  int64_t groups;
};
// Of any op with the trait kConvolves or kIsConvolutionGradient.
Conv2dView Conv2dOf(const Op& op);

// The values that an `if` passes to its branches, or that a `loop` carries.
const Values& BranchOperandsOf(const Op& op);
const Values& CarriedOf(const Op& op);

}  // namespace frit
