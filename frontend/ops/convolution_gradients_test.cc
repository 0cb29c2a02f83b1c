#include <gtest/gtest.h>

#include <numeric>

#include "frit/ir/error.h"
#include "frit/ir/reference/compare.h"
#include "frit/ir/reference/evaluate.h"
#include "frit/ir/text/text.h"

namespace frit {
namespace {

double Dot(const Tensor& a, const Tensor& b) {
  const Floats left = a.ToDoubles();
  return std::inner_product(left.begin(), left.end(), b.ToDoubles().begin(), 0.0);
}

// A convolution is linear in each operand, so <conv(x, w), g> = <x, dx> = <w, dw>.
TEST(ConvolutionGradients, AreTheAdjointsOfTheConvolution) {
  constexpr std::string_view kCases[][4] = {
      {"[2,3,5,6]", "[4,3,3,2]", "[2,4,3,5]", "groups=1"},
      {"[2,4,8,9]", "[6,2,3,2]", "[2,6,4,3]",
       "groups=2, stride=[2,3], pad_before=[2,0], pad_after=[0,1], dilation=[1,2]"},
      {"[3,6,5,4]", "[4,1,1,2]", "[3,6,4,4]",
       "groups=4, stride=[2,2], pad_before=[3,0], pad_after=[2,4], channels_last=True"},
  };
  for (const auto& [x, w, g, rest] : kCases) {
    const auto module = OrThrow(ParseModule(absl::StrCat(
        "graph(%x: f64", x, ", %w: f64", w, ", %g: f64", g, "):\n  %y = conv2d(x=%x, weight=%w, ",
        rest, ")\n  %dx = conv2d_backward_data(grad=%g, weight=%w, shape=", x, ", ", rest,
        ")\n  %dw = conv2d_backward_filter(grad=%g, x=%x, shape=", w, ", ", rest,
        ")\n  return (%y, %dx, %dw)\n")));
    const Tensors inputs = SeededInputs(*module);
    const Tensors outputs = Evaluate(*module, inputs);
    for (int index : {0, 1}) {
      ASSERT_EQ(outputs[1 + index].type(), inputs[index].type()) << rest;
      EXPECT_NEAR(Dot(inputs[index], outputs[1 + index]), Dot(outputs[0], inputs[2]), 1e-9) << rest;
    }
  }
}

TEST(ConvolutionGradients, RefuseAGradientOfAnotherShape) {
  const auto module = ParseModule(
      "graph(%g: f32[1,1,4,4], %w: f32[1,1,3,3]):\n"
      "  %dx = conv2d_backward_data(grad=%g, weight=%w, shape=[1,1,4,4])\n  return (%dx)\n");
  EXPECT_NE(module.status().message().find("'grad' must be f32[1,1,2,2]"), std::string::npos);
}

}  // namespace
}  // namespace frit
