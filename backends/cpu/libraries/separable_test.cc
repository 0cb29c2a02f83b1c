#include "frit/backends/cpu/packed/separable.h"

#include <algorithm>
#include <random>
#include <string>

#include "absl/strings/str_replace.h"
#include "absl/strings/substitute.h"
#include "frit/backends/cpu/libraries/test_case.h"
#include "frit/passes/pass.h"
#include "frit/passes/testing/testing.h"
#include "frit/runtime/machine.h"

namespace frit::cpu {
namespace {

TEST(Separable, TakesAnyWindowOnAnyNumberOfThreads) {
  std::mt19937 random(1);
  const auto up_to = [&](int most) { return 1 + static_cast<int>(random() % most); };
  // So that an image takes several strips.
  runtime::Machine machine = runtime::ThisMachine();
  machine.caches.l2 = 4096;
  for (int number = 0; number < 36; ++number) {
    const int inputs = up_to(6);
    const int channels = number == 1 ? 400 : up_to(150);
    const Ints taps = {up_to(4), number % 2 == 0 ? 3 : up_to(5)};
    const Ints dilation = {up_to(2), 1 + up_to(4) / 4};
    const Ints before = {up_to(4) - 1, up_to(3) - 1};
    const auto side = [&](int axis, int spare) {
      return std::max<int64_t>(1, (taps[axis] - 1) * dilation[axis] - before[axis] + up_to(spare));
    };
    const Ints image = {up_to(2), side(0, number % 4 == 0 ? 30 : 10), side(1, 28), inputs};
    const Ints stride = {up_to(3), up_to(2)};
    const Ints after = {up_to(4) - 1, up_to(2) - 1};
    const Case test(
        absl::Substitute("%x: f32$0, %w1: f32[$1,$2,1,1], %w2: f32[$1,1,$3,$4], %b: f32[$1], "
                         "%w3: f32[$5,$1,1,1], %c: f32[$5]",
                         ToString(image), channels, inputs, taps[0], taps[1], up_to(20)),
        absl::Substitute("separable_conv2d(x=%x, first=%w1, depthwise=%w2, depthwise_bias=%b, "
                         "first_bias=%b, first_activation='$0', stride=$1, dilation=$2, "
                         "pad_before=$3, pad_after=$4$5)",
                         number % 5 == 0 ? "silu" : "relu", ToString(stride), ToString(dilation),
                         ToString(before), ToString(after),
                         number % 3 == 0 ? "" : ", last=%w3, last_bias=%c"));
    const auto* routines = number % 4 < 2 ? &packed::kAvx2Routines : &packed::kWideAvx2Routines;
    for (int threads : {1, 2, 6}) {
      const hlir::BuildOptions options{.pool = runtime::SharedThreadPool(threads),
                                       .machine = &machine};
      test.ExpectRight(packed::BuildSeparable(test.op(), *routines, options), threads);
    }
  }
}

TEST(Separable, AddsAResidualAtEveryShape) {
  Case("%x: f32[b,h,v,20], %w1: f32[70,20,1,1], %w2: f32[70,1,3,3], %w3: f32[20,70,1,1]",
       "separable_conv2d(x=%x, first=%w1, depthwise=%w2, last=%w3, residual=%x, pad_before=[1,1], "
       "pad_after=[1,1], depthwise_activation='clamp', depthwise_bounds=[0.0, 6.0])")
      .ExpectOneCallFor("separable_convolution", {{1, 1, 1}, {3, 2, 7}, {1, 9, 14}, {1, 43, 5}});
}

TEST(Separable, JoinsOnlyLayersWhoseResultsNothingElseReads) {
  constexpr char kText[] = R"(
    graph(%x: f32[1,4,4,2]):
      %p = constant(value=f32[2,2,1,1]{1, 2, 3, 4})
      %d = constant(value=f32[2,1,1,2]{1, -2, 3, 4})
      %a = conv2d(x=%x, weight=%p, channels_last=True)
      %b = conv2d(x=%a, weight=%d, groups=2, channels_last=True)
      %c = conv2d(x=%b, weight=%p, channels_last=True)
      return (RESULTS))";
  for (const auto& [results, calls] : {std::pair{"%c", 1}, {"%b, %c", 2}, {"%a, %c", 3}}) {
    const auto module = passes::Parse(absl::StrReplaceAll(kText, {{"RESULTS", results}}));
    for (Op* op : module->body().ops()) {
      if (op->Is("conv2d")) op->set_api("packed_convolution");
    }
    passes::GetPass("SeparableConvolution").run(*module, {});
    EXPECT_EQ(std::ranges::count_if(module->body().ops(), &Op::is_custom_call), calls) << results;
  }
}

}  // namespace
}  // namespace frit::cpu
