#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "absl/strings/substitute.h"
#include "frit/ir/error.h"
#include "frit/passes/testing/testing.h"

namespace frit::passes {
namespace {

// A forward pass, the check of its loss, and a marked backward pass that gives %next.
std::string Step(std::string_view forward, std::string_view backward,
                 std::string_view results = "") {
  return absl::StrCat("graph(%x: f32[128,128], %ok: bool[]):\n",
                      "%w = parameter(names=['w'], value=f32[]{1}) ", forward,
                      " assert(condition=%ok, message='bad') backward: ", backward,
                      " assign(parameter=%w, value=%next) return (", results, ")");
}

constexpr char kRecompute[] = "RecomputeCheapValues";

TEST(RecomputeCheapValues, KeepsAnActivationsInputAndNotItsResult) {
  constexpr std::string_view kForward =
      "%h = matmul(x=%x, y=%x) %a = tanh(x=%h) %y = matmul(x=%a, y=%x) ";
  ExpectRewrite(kRecompute,
                Step(absl::StrCat(kForward, "%flat = reshape(x=%a, shape=[1,128,128])"),
                     "%g = matmul(x=%y, y=%h) %d = matmul(x=%flat, y=%g) "
                     "%next = reduce_max(x=%d, axes=[0,1,2])"),
                Step(kForward,
                     "%g = matmul(x=%y, y=%h) %b = tanh(x=%h) "
                     "%flat = reshape(x=%b, shape=[1,128,128]) %d = matmul(x=%flat, y=%g) "
                     "%next = reduce_max(x=%d, axes=[0,1,2])"));
}

TEST(RecomputeCheapValues, DrawsTheSameMaskAgain) {
  constexpr std::string_view kForward =
      "%mask = uniform_random(shape=[128,128], stream=3) %y = matmul(x=%mask, y=%x)";
  ExpectRewrite(kRecompute,
                Step(kForward, "%d = matmul(x=%y, y=%mask) %next = reduce_max(x=%d, axes=[0,1])"),
                Step(kForward,
                     "%again = uniform_random(shape=[128,128], stream=3) "
                     "%d = matmul(x=%y, y=%again) %next = reduce_max(x=%d, axes=[0,1])"));
}

TEST(RecomputeCheapValues, LeavesWhatWouldSaveNothing) {
  // The input would be saved in its place.
  ExpectNoRewrite(kRecompute, Step("%h = matmul(x=%x, y=%x) %a = tanh(x=%h)",
                                   "%next = reduce_max(x=%a, axes=[0,1])"));
  ExpectNoRewrite(kRecompute, Step("%small = exp(x=%w)", "%next = tanh(x=%small)"));
  ExpectNoRewrite(kRecompute,
                  "graph(%x: f32[128,128], %ok: bool[]):\n %a = tanh(x=%x) "
                  "assert(condition=%ok, message='bad') %y = exp(x=%a) return (%y)");
}

TEST(RecomputeForMemory, RepeatsOnlyWhatTheBudgetAsksFor) {
  // Eight layers that each save a megabyte inside, and pass on a tenth of that.
  std::string forward = "graph(%h0: f32[500,50], %up: f32[50,500], %down: f32[500,50]):\n";
  std::string backward = "backward: %g8 = tanh(x=%h8)\n";
  for (int layer = 0; layer < 8; ++layer) {
    absl::SubstituteAndAppend(&forward,
                              "%a$0 = matmul(x=%h$0, y=%up) %b$0 = tanh(x=%a$0) "
                              "%h$1 = matmul(x=%b$0, y=%down, alpha=0.02)\n",
                              layer, layer + 1);
    absl::SubstituteAndAppend(&backward,
                              "%d$0 = matmul(x=%b$0, y=%g$1, alpha=0.02) %g$0 = tanh(x=%d$0)\n",
                              7 - layer, 8 - layer);
  }
  const std::string step = forward + backward + "return (%g0)";
  const auto repeated_layers = [&](int64_t budget) {
    const std::unique_ptr<Module> module = Parse(step);
    GetPass("RecomputeForMemory").run(*module, {.memory_budget = budget});
    ExpectSameValues(*module, *Parse(step));
    return std::ranges::count(module->body().ops(), "tanh", &Op::name) - 17;
  };
  EXPECT_EQ(repeated_layers(13), 0);
  EXPECT_THAT(repeated_layers(10), testing::AllOf(testing::Ge(3), testing::Le(4)));
  EXPECT_GE(repeated_layers(0), 6);
}

TEST(BucketCollectives, JoinsSmallNeighboursOfOneKind) {
  constexpr char kBucket[] = "BucketCollectives";
  constexpr std::string_view kInputs = "graph(%a: f32[1,3], %b: f32[1,2,2]):\n";
  ExpectRewrite(
      kBucket,
      absl::StrCat(kInputs,
                   "%s = reduce_scatter(x=%a) %e = exp(x=%b) %t = reduce_scatter(x=%e) "
                   "%later = tanh(x=%a) %u = exp(x=%s) return (%u, %t, %later)"),
      absl::StrCat(kInputs,
                   "%e = exp(x=%b) %f = reshape(x=%e, shape=[1,4]) "
                   "%all = concat(xs=[%a, %f], axis=1) %sum = reduce_scatter(x=%all) "
                   "%later = tanh(x=%a) %s = slice(x=%sum, starts=[0], sizes=[3], steps=[1]) "
                   "%u = exp(x=%s) %part = slice(x=%sum, starts=[3], sizes=[4], steps=[1]) "
                   "%t = reshape(x=%part, shape=[2,2]) return (%u, %t, %later)"));
  for (const char* apart : {"%s = all_reduce(x=%a) %t = all_gather(x=%b)",
                            "%s = all_reduce(x=%a) %e = exp(x=%s) %t = all_reduce(x=%e)",
                            "%s = all_reduce(x=%a) %big = arange(size=600000) "
                            "%f = cast(x=%big, dtype=f64) %g = cast(x=%f, dtype=f32) "
                            "%all = concat(xs=[%g, %g], axis=0) %t = all_reduce(x=%all)"}) {
    ExpectNoRewrite(kBucket, absl::StrCat(kInputs, apart, " return (%s, %t)"));
  }
}

TEST(OrderForMemory, UpdatesAfterTheGradientAndTheOtherReaders) {
  constexpr std::string_view kGradient = "%g = matmul(x=%x, y=%x) ";
  constexpr std::string_view kReader = "%wide = broadcast_to(x=%w, shape=[128,128]) ";
  constexpr std::string_view kLater = "%later = exp(x=%x) ";
  constexpr std::string_view kSum = "%sum = reduce_max(x=%g, axes=[0,1]) ";
  constexpr std::string_view kUpdate = "%next = subtract(x=%w, y=%sum) ";
  constexpr std::string_view kResults = "%wide, %later";
  const std::string ordered =
      Step("", absl::StrCat(kGradient, kSum, kReader, kUpdate, kLater), kResults);
  ExpectRewrite("OrderForMemory",
                Step("", absl::StrCat(kGradient, kReader, kLater, kSum, kUpdate), kResults),
                ordered);
  ExpectNoRewrite("OrderForMemory", ordered);
}

TEST(OrderForMemory, MovesNothingBeforeTheCheck) {
  ExpectNoRewrite("OrderForMemory", Step("%y = matmul(x=%x, y=%x)", "%next = exp(x=%w)"));
}

TEST(ChannelsLast, CarriesThroughAConvolutionsGradients) {
  ExpectRewrite("ChannelsLast", R"(
    graph(%g: f32[2,4,5,5], %w: f32[4,3,1,1]):
      %d = conv2d_backward_data(grad=%g, weight=%w, shape=[2,3,5,5])
      %dw = conv2d_backward_filter(grad=%g, x=%d, shape=[4,3,1,1])
      return (%dw))",
                R"(
    graph(%g: f32[2,4,5,5], %w: f32[4,3,1,1]):
      %t = transpose(x=%g, axes=[0,2,3,1])
      %d = conv2d_backward_data(grad=%t, weight=%w, shape=[2,5,5,3], channels_last=True)
      %dw = conv2d_backward_filter(grad=%t, x=%d, shape=[4,3,1,1], channels_last=True)
      return (%dw))");
}

TEST(MixedPrecision, LeavesAnOuterProductExact) {
  ExpectNoRewrite("MixedPrecision", R"(
    graph(%frequencies: f32[8,1], %positions: f32[1,1024]):
      %angles = aten.matmul.default(self=%frequencies, other=%positions)
      return (%angles))");
}

TEST(MixedPrecision, ReachesIntoCompositesAndLeavesOtherDTypes) {
  const std::unique_ptr<Module> module =
      Parse("graph(%x: f32[2,2]):\n %y = aten.linear.default(input=%x, weight=%x) return (%y)");
  ASSERT_TRUE(GetPass("MixedPrecision").run(*module, {}));
  Types products;
  for (const Op* op : module->body().ops()) {
    if (op->Is("matmul")) products.push_back(op->operand(0).type());
  }
  EXPECT_EQ(products, (Types{{DType::kBF16, {2, 2}}}));
  EXPECT_EQ(module->body().results()[0].dtype(), DType::kF32);
  ExpectNoRewrite("MixedPrecision", "graph(%x: f64[2,2]):\n %y = matmul(x=%x, y=%x) return (%y)");
}

}  // namespace
}  // namespace frit::passes
