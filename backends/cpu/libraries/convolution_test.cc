#include <algorithm>
#include <cstring>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "frit/backends/cpu/libraries/convolution_cost.h"
#include "frit/backends/cpu/libraries/test_case.h"
#include "frit/backends/cpu/packed/convolution.h"
#include "frit/backends/cpu/packed/tapwise.h"
#include "frit/backends/cpu/packed/winograd.h"

namespace frit::cpu {
namespace {

TEST(Convolution, AgreesWithTheInterpreter) {
  for (const auto& [inputs, call] : std::vector<Text>{
           {"%x: f32[2,3,9,11], %w: f32[5,3,3,2]", "conv2d(x=%x, weight=%w, stride=[2,1])"},
           {"%x: f32[2,3,9,11], %y: f32[3,3,1,1], %b: f32[3]",
            "fused_conv2d(x=%x, weight=%y, bias=%b, residual=%x, activation='relu')"},
           {"%x: f32[1,15,15,3], %w: f32[20,3,7,7], %b: f32[20]",
            "fused_conv2d(x=%x, weight=%w, bias=%b, stride=[2,2], pad_before=[3,3], "
            "pad_after=[3,3], channels_last=True, activation='relu')"},
           {"%x: f32[2,7,6,19], %y: f32[21,19,1,1], %b: f32[21], %s: f32[2,7,6,21]",
            "fused_conv2d(x=%x, weight=%y, bias=%b, residual=%s, channels_last=True)"},
           {"%x: f32[2,9,8,19], %w: f32[19,1,3,3], %b: f32[19]",
            "fused_conv2d(x=%x, weight=%w, bias=%b, groups=19, pad_before=[1,1], pad_after=[1,1], "
            "channels_last=True, activation='clamp', bounds=[0.0, 1.5])"},
           {"%x: f32[1,9,8,12], %y: f32[18,4,3,3]",
            "fused_conv2d(x=%x, weight=%y, groups=3, pad_before=[0,2], pad_after=[1,0], "
            "dilation=[2,1], channels_last=True, activation='hardswish')"},
           {"%x: f32[1,3,3,8], %w: f32[8,8,2,2], %b: f32[8], %s: f32[1,8,8,8]",
            "fused_conv2d(x=%x, weight=%w, bias=%b, residual=%s, pad_before=[3,3], "
            "pad_after=[3,3], channels_last=True, activation='relu')"}}) {
    const Case test(inputs, call);
    ASSERT_EQ(test.api(), "onednn_convolution") << call;
    test.ExpectRight("onednn_convolution");
    if (packed::CanConvolve(test.op())) test.ExpectRightWhenPacked();
  }
}

TEST(Convolution, ThePackedKernelsTakeAnyWindowGroupsAndWeight) {
  std::mt19937 random(1);
  const auto up_to = [&](int most) { return 1 + static_cast<int>(random() % most); };
  for (int number = 0; number < 60; ++number) {
    const bool is_depthwise = number % 3 == 0;
    const int narrow = number % 2 == 0 ? 1 : 1 << up_to(3);
    const int groups = is_depthwise ? 1 + up_to(90 / narrow) : number % 3 == 1 ? 1 : up_to(3);
    const int inputs = is_depthwise ? narrow : up_to(number % 2 == 0 ? 4 : 50);
    const int outputs = groups * (is_depthwise ? narrow : up_to(70));
    const Ints taps = {up_to(3), up_to(5)};
    const Ints dilation = {up_to(2), 1 + up_to(4) / 4};
    const Ints before = {up_to(4) - 1, up_to(7) - 1};
    const auto side = [&](int axis, int spare) {
      return std::max<int64_t>(1, (taps[axis] - 1) * dilation[axis] - before[axis] + up_to(spare));
    };
    const Ints image = {up_to(2), side(0, 4), side(1, 30), int64_t{groups} * inputs};
    const char* weight = number % 4 == 0 ? "%y" : "%w";
    const Ints stride = {up_to(2), up_to(3)};
    const Ints after = {up_to(2) - 1, up_to(4) - 1};
    Case(absl::Substitute("%x: f32$0, $1: f32$2, %b: f32[$3]", ToString(image), weight,
                          ToString(Ints{outputs, inputs, taps[0], taps[1]}), outputs),
         absl::Substitute(
             "fused_conv2d(x=%x, weight=$0, bias=%b, groups=$1, activation='$6', stride=$2, "
             "dilation=$3, pad_before=$4, pad_after=$5, channels_last=True)",
             weight, groups, ToString(stride), ToString(dilation), ToString(before),
             ToString(after), number % 5 == 0 ? "silu" : "relu"))
        .ExpectRightWhenPacked();
  }
}

struct Layer {
  const char *x, *weight, *grad, *window;
};

TEST(Convolution, KeepsInItsScratchForAStridedPointwiseGradientOfFewChannels) {
  for (int channels : {3, 7, 12}) {
    Case(absl::StrCat("%g: f32[16,14,14,32], %x: f32[16,28,28,", channels, "]"),
         absl::StrCat("conv2d_backward_filter(grad=%g, x=%x, shape=[32,", channels,
                      ",1,1], stride=[2,2], channels_last=True)"))
        .ExpectRight("onednn_convolution_gradient");
  }
}

TEST(Convolution, HasBothGradientsAndSkipsTapsThatOnlyMeetPadding) {
  for (const auto& [x, weight, grad, window] : std::vector<Layer>{
           {"[2,9,8,19]", "[21,19,3,3]", "[2,9,8,21]",
            "pad_before=[1,1], pad_after=[1,1], channels_last=True"},
           {"[2,3,10,11]", "[5,3,3,2]", "[2,5,4,10]", "stride=[2,1]"},
           {"[2,9,8,16]", "[32,8,3,3]", "[2,5,6,32]",
            "groups=2, dilation=[2,1], channels_last=True"},
           {"[3,1,1,16]", "[24,16,3,3]", "[3,1,1,24]",
            "pad_before=[1,1], pad_after=[1,1], channels_last=True"},
           {"[3,2,2,16]", "[24,16,3,3]", "[3,1,1,24]",
            "stride=[2,2], pad_before=[1,1], pad_after=[1,1], channels_last=True"},
           {"[3,1,7,16]", "[24,16,5,3]", "[3,1,5,24]",
            "pad_before=[4,0], pad_after=[4,0], dilation=[2,1], channels_last=True"}}) {
    for (const char* name : {"%w", "%y"}) {
      Case(absl::Substitute("%x: f32$0, $1: f32$2", x, name, weight),
           absl::Substitute("conv2d(x=%x, weight=$0, $1)", name, window))
          .ExpectRight("onednn_convolution");
      Case(absl::Substitute("%g: f32$0, $1: f32$2", grad, name, weight),
           absl::Substitute("conv2d_backward_data(grad=%g, weight=$0, shape=$1, $2)", name, x,
                            window))
          .ExpectRight("onednn_convolution_gradient");
    }
    // With AVX2 alone, oneDNN has no dilated form of this one.
    if (std::strstr(window, "dilation") != nullptr) continue;
    Case(absl::Substitute("%g: f32$0, %x: f32$1", grad, x),
         absl::Substitute("conv2d_backward_filter(grad=%g, x=%x, shape=$0, $1)", weight, window))
        .ExpectRight("onednn_convolution_gradient");
  }
}

// The convolution by a weight that changes, and its two gradients.
std::vector<Case> DirectionsOf(const Layer& layer) {
  const auto& [x, weight, grad, window] = layer;
  std::vector<Case> cases;
  for (const auto& [call, shape] : std::vector<std::pair<const char*, std::string>>{
           {"conv2d(x=%x, weight=%y", ""},
           {"conv2d_backward_data(grad=%g, weight=%y, shape=", x},
           {"conv2d_backward_filter(grad=%g, x=%x, shape=", weight}}) {
    cases.emplace_back(absl::Substitute("%x: f32$0, %y: f32$1, %g: f32$2", x, weight, grad),
                       absl::StrCat(call, shape, ", ", window, ", channels_last=True)"));
  }
  return cases;
}

constexpr char kSamePadding[] = "pad_before=[1,1], pad_after=[1,1]";

// The last three are layers for which the cost model would not choose it.
TEST(Tapwise, AgreesWithTheInterpreterOnAnyLayer) {
  for (const Layer& layer :
       std::vector<Layer>{{"[13,2,3,35]", "[41,35,3,3]", "[13,2,3,41]", kSamePadding},
                          {"[12,1,1,400]", "[33,400,3,3]", "[12,1,1,33]", kSamePadding},
                          {"[12,4,5,32]", "[70,32,1,2]", "[12,2,2,70]",
                           "stride=[2,3], dilation=[1,2], pad_before=[0,1]"},
                          {"[1,9,11,3]", "[5,3,3,3]", "[1,9,11,5]", kSamePadding},
                          {"[2,7,7,3]", "[80,3,1,1]", "[2,4,4,80]", "stride=[2,2]"},
                          {"[1,1,1,2]", "[3,2,1,1]", "[1,2,2,3]",
                           "stride=[2,2], pad_before=[1,1], pad_after=[1,1]"}}) {
    for (const Case& test : DirectionsOf(layer)) {
      test.ExpectRight("tapwise_convolution");
      // More threads than panels.
      test.ExpectRight(packed::BuildTapwise(test.op(), packed::kWideAvx2Routines, 7), 7);
    }
  }
}

TEST(Tapwise, RefusesAnEpilogue) {
  const Case test("%x: f32[12,2,2,32], %y: f32[32,32,1,1]",
                  "fused_conv2d(x=%x, weight=%y, channels_last=True, activation='relu')");
  EXPECT_NE(test.api(), "tapwise_convolution");
  EXPECT_ANY_THROW(test.Bind("tapwise_convolution", 1));
}

// How many of the layer's three directions the cost model gives to it.
int TapwiseDirections(const Layer& layer, const packed::Routines& routines,
                      const runtime::Machine& machine = {}) {
  return static_cast<int>(std::ranges::count_if(DirectionsOf(layer), [&](const Case& test) {
    return TapwiseIsFaster(Conv2dOf(test.op()), routines, machine);
  }));
}

TEST(Tapwise, IsChosenWherePaddingOrNarrowImagesSlowTheLibrary) {
  for (const auto* routines : {&packed::kAvx2Routines, &packed::kWideAvx2Routines}) {
    for (const Layer& layer : std::vector<Layer>{
             {"[32,4,4,128]", "[128,128,3,3]", "[32,4,4,128]", kSamePadding},
             {"[32,1,1,128]", "[128,128,3,3]", "[32,1,1,128]", kSamePadding},
             {"[600,2,2,64]", "[64,64,3,3]", "[600,2,2,64]", kSamePadding},
             {"[24,5,5,64]", "[64,64,5,5]", "[24,5,5,64]", "pad_before=[2,2], pad_after=[2,2]"}}) {
      EXPECT_EQ(TapwiseDirections(layer, *routines), 3) << layer.x << layer.weight;
    }
    // A large image has little padding, and one image cannot fill a register tile.
    for (const Layer& layer :
         std::vector<Layer>{{"[12,28,28,64]", "[64,64,3,3]", "[12,28,28,64]", kSamePadding},
                            {"[8,56,56,64]", "[128,64,1,1]", "[8,28,28,128]", "stride=[2,2]"},
                            {"[1,7,7,64]", "[64,64,3,3]", "[1,7,7,64]", kSamePadding}}) {
      EXPECT_EQ(TapwiseDirections(layer, *routines), 0) << layer.x << layer.weight;
    }
  }
}

TEST(Tapwise, LosesOnceTheBatchNoLongerFitsInTheCache) {
  const Layer layer{"[64,5,5,64]", "[64,64,3,3]", "[64,5,5,64]", kSamePadding};
  EXPECT_EQ(TapwiseDirections(layer, packed::kAvx2Routines, {.caches = {.l2 = 2 << 20}}), 3);
  EXPECT_EQ(TapwiseDirections(layer, packed::kAvx2Routines, {.caches = {.l2 = 64 << 10}}), 0);
}

TEST(Convolution, LargeWeightsGoToThePackedKernel) {
  for (const auto& [inputs, call] : std::vector<Text>{
           {"%x: f32[2,3,5,500], %w: f32[70,500,1,1]",
            "conv2d(x=%x, weight=%w, channels_last=True)"},
           {"%x: f32[1,2,2,500], %w: f32[70,500,1,1]",
            "conv2d(x=%x, weight=%w, stride=[2,2], pad_after=[1,1], channels_last=True)"},
           {"%x: f32[2,7,9,90], %w: f32[70,90,3,2]",
            "conv2d(x=%x, weight=%w, stride=[2,3], dilation=[1,2], pad_before=[1,2], "
            "channels_last=True)"}}) {
    const Case test(inputs, call);
    ASSERT_EQ(test.api(), "packed_convolution") << call;
    test.ExpectRightWhenPacked();
  }
}

TEST(Winograd, AgreesWithTheInterpreterWithBothTiles) {
  const Case large(kWinogradCase.first, kWinogradCase.second);
  EXPECT_EQ(packed::WinogradTileSize(large.op()), 4);
  large.ExpectRightWhenPacked();
  const Case small(
      "%x: f32[1,8,8,96], %w: f32[96,96,3,3]",
      "conv2d(x=%x, weight=%w, pad_before=[1,1], pad_after=[1,1], channels_last=True)");
  EXPECT_EQ(packed::WinogradTileSize(small.op()), 2);
  small.ExpectRightWhenPacked();
}

}  // namespace
}  // namespace frit::cpu
