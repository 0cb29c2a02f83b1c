#include <gtest/gtest.h>

#include <random>

#include "frit/hlir/external_api_registry.h"
#include "frit/ir/error.h"
#include "frit/ir/primitives/primitives.h"
#include "frit/ir/reference/evaluate.h"
#include "frit/ir/text/text.h"
#include "frit/passes/manager.h"
#include "frit/passes/testing/testing.h"

namespace frit::passes {
namespace {

using hlir::ExternalApiRegistry;

constexpr std::string_view kFold = "ConstantFolding";
constexpr std::string_view kCse = "CommonSubexpressionEliminationPass";

std::string Graph(std::string_view body) {
  return absl::StrCat("graph(%a: f32[2], %b: f32[2], %on: bool[], %image: f32[1,2,3,3]):\n", body);
}

void Fires(std::string_view pass, std::string_view before, std::string_view after,
           const PassContext& context = {}) {
  ExpectRewrite(pass, Graph(before), Graph(after), context);
}

void Stays(std::string_view pass, std::string_view body, const PassContext& context = {}) {
  ExpectNoRewrite(pass, Graph(body), context);
}

TEST(ConstantFolding, BuildsAMaskFromArange) {
  Fires(
      kFold,
      "%n = arange(size=2) %r = reshape(x=%n, shape=[2,1]) %rows = broadcast_to(x=%r, shape=[2,2]) "
      "%columns = broadcast_to(x=%n, shape=[2,2]) %past = less_equal(x=%columns, y=%rows) "
      "%heads = broadcast_to(x=%past, shape=[8,2,2]) %zero = fill_constant(shape=[8,2,2], value=0) "
      "%low = fill_constant(shape=[8,2,2], value=-inf) "
      "%y = select(condition=%heads, true_value=%zero, false_value=%low) return (%y)",
      "%c = constant(value=f32[1,2,2]{0, -inf, 0, 0}) %y = broadcast_to(x=%c, shape=[8,2,2]) "
      "return (%y)");
}

TEST(ConstantFolding, MakesNoLargeTensorOfAFillOrABroadcast) {
  Fires(kFold, "%f = fill_constant(shape=[600,600], value=4) %y = sqrt(x=%f) return (%y)",
        "%y = fill_constant(shape=[600,600], value=2.0) return (%y)");
  Stays(kFold,
        "%c = constant(value=f32[2]{1, 2}) %y = broadcast_to(x=%c, shape=[200000,2]) return (%y)");
  Stays(kFold,
        "%f = fill_constant(shape=[200000], value=4) %y = concat(xs=[%f, %f], axis=0) return (%y)");
  Stays(kFold,
        "%f = fill_constant(shape=[300000], value=4) %y = reduce_sum(x=%f, axes=[0]) return (%y)");
}

TEST(ConstantFolding, LeavesParametersRandomOpsAndFailures) {
  Stays(kFold, "%p = parameter(names=['p'], value=f32[]{1}) %y = exp(x=%p) return (%y)");
  Stays(kFold, "%r = uniform_random(shape=[2]) %y = exp(x=%r) return (%y)");
  Stays(kFold,
        "%c = constant(value=f32[2]{1, 2}) %y = aten.dropout.default(input=%c, p=0.5, train=True) "
        "return (%y)");
  Stays(kFold,
        "%c = constant(value=i64[2]{1, 2}) %y = gather(x=%c, indices=[%c], axes=[0]) return (%y)");
}

TEST(ConstantFolding, DropsOnlyAssertionsThatHold) {
  Fires(kFold, "%n = arange(size=3) %c = equal(x=%n, y=%n) assert(condition=%c) return (%a)",
        "return (%a)");
  Stays(kFold, "%c = constant(value=bool[2]{True, False}) assert(condition=%c) return (%a)");
}

TEST(ConstantFolding, PicksTheSideOfAUniformSelect) {
  Fires(kFold,
        "%c = constant(value=bool[2]{False, False}) "
        "%s = select(condition=%c, true_value=%a, false_value=%b) %y = exp(x=%s) return (%y)",
        "%y = exp(x=%b) return (%y)");
}

TEST(ConstantFolding, FoldsALoopsInvariantsButNotItsCarriedValues) {
  const std::string start =
      "%c = constant(value=f32[]{-2}) %y = loop(carried=[%c], invariants=[%c]) "
      "block(%i: f32[], %k: f32[]): ";
  const std::string body =
      "block(%i: f32[], %k: f32[]): %next = abs(x=%i) return (%next) return (%y)";
  Fires(kFold, start + "%n = negative(x=%k) %go = less_than(x=%i, y=%n) return (%go) " + body,
        start +
            "%n = fill_constant(shape=[], value=2.0) %go = less_than(x=%i, y=%n) return (%go) " +
            body);
}

TEST(ConstantFolding, SharesWeights) {
  const auto module = Parse(R"(graph():
      %w = constant(value=f32[2,2]{1, 2, 3, 4})
      %flat = reshape(x=%w, shape=[4])
      %t1 = transpose(x=%w, axes=[1,0])
      %t2 = transpose(x=%w, axes=[1,0])
      return (%flat, %t1, %t2))");
  const Tensor weight = module->body().first_op()["value"].tensor();
  RunPasses(*module, {"ConstantFolding"}, {});
  const Tensors results = Evaluate(*module, {});
  EXPECT_EQ(results[0].data(), weight.data());
  EXPECT_EQ(results[1].data(), results[2].data());
}

// One random step, which keeps the rank at 3.
Value RandomView(Value x, std::mt19937& random) {
  Ints order = Iota(3);
  std::ranges::shuffle(order, random);
  const int64_t axis = order[0];
  Shape shape = x.shape();
  switch (random() % 6) {
    case 0:
      return Transpose(x, order);
    case 1:
      return Reshape(x, Permute(shape, order));
    case 2:
      shape[order[1]] *= std::exchange(shape[axis], 1);
      return Reshape(x, shape);
    case 3:
      if (shape[axis] == 1) shape[axis] = 2 + random() % 2;
      return BroadcastTo(x, shape);
    case 4:
      return SliceAxis(x, axis, shape[axis] - 1, (shape[axis] + 1) / 2,
                       -static_cast<int>(random() % 3));
    default:
      return x - SliceAxis(x, axis, 0, 1) * 3;
  }
}

TEST(ConstantFolding, AgreesWithTheInterpreterOnRandomViews) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 300; ++trial) {
    Module module;
    Value x = Reshape(Arange(module, 6), {2, 1, 3});
    for (int step = 0; step < 8; ++step) x = RandomView(x, random);
    module.SetOutputs({x}, {{"y"}});
    for (const char* pass : {"ConstantFolding", "ViewCollapsing", "TransposeCollapsing"}) {
      const auto copy = module.Clone();
      RunPasses(*copy, {pass}, {});
      ASSERT_TRUE(Evaluate(*copy, {}) == Evaluate(module, {})) << pass << PrintModule(module);
    }
  }
}

TEST(CommonSubexpressionElimination, MergesChainsAndCommutedOperands) {
  Fires(kCse,
        "%p = max(x=%a, y=%b) %q = max(x=%b, y=%a) %e = exp(x=%p) %f = exp(x=%q) "
        "%y = subtract(x=%e, y=%f) return (%y)",
        "%p = max(x=%a, y=%b) %e = exp(x=%p) %y = subtract(x=%e, y=%e) return (%y)");
}

TEST(CommonSubexpressionElimination, KeepsWhatDiffers) {
  for (std::string_view pair : {
           "%p = elementwise_add(x=%a, y=%a) %q = elementwise_add(x=%a, y=%b)",
           "%p = subtract(x=%a, y=%b) %q = subtract(x=%b, y=%a)",
           "%p = uniform_random(shape=[2]) %q = uniform_random(shape=[2])",
           "%p = constant(value=f32[]{0.0}) %q = constant(value=f32[]{-0.0})",
           "%p = pad(x=%a, before=[1], after=[0]) %q = pad(x=%a, before=[0], after=[1])",
           "%p = exp(x=%a) @group(0) %m = exp(x=%a) @group(1) %q = abs(x=%m) @group(1)",
           "assert(condition=%on) assert(condition=%on) %p = exp(x=%a) %q = exp(x=%b)",
       }) {
    Stays(kCse, absl::StrCat(pair, " %y = atan2(x=%p, y=%q) return (%y)"));
  }
}

TEST(CommonSubexpressionElimination, KeepsFetchedDuplicatesApart) {
  Fires(kCse, "%y = exp(x=%a) %z = exp(x=%a) return (%y, %z)",
        "%y = exp(x=%a) %z = identity(x=%y) return (%y, %z)");
  Stays(kCse, "%y = identity(x=%a) %z = identity(x=%a) return (%y, %z)");
}

const bool kRegistered[] = {
    ExternalApiRegistry::Register("exp", "library", "lib_exp"),
    ExternalApiRegistry::Register("expm1", "library", "lib_expm1"),
    ExternalApiRegistry::Register("conv2d", "library",
                                  [](const Op& op) -> std::optional<std::string> {
                                    if (op["stride"].ints() != Ints{1, 1}) return std::nullopt;
                                    return "lib_conv";
                                  }),
};

TEST(TransToCustomCallPass, FollowsTheRegistryAndTheDenyList) {
  const std::string pass = "TransToCustomCallPass";
  Fires(pass, "%e = exp(x=%a) %y = expm1(x=%e) return (%y)",
        "%e = exp(x=%a) %y = custom_call(api='lib_expm1', original_op='expm1', x=%e) return (%y)",
        {{"library"}, {"exp"}});
  Stays(pass, "%y = exp(x=%a) return (%y)", {{"another"}});
  Stays(pass, "%e = exp(x=%a) @group(0) %y = exp(x=%e) @group(0) return (%y)", {{"library"}});

  const std::string convs =
      "%w = fill_constant(shape=[2,2,1,1], value=1) %k = fill_constant(shape=[2,1,1,1], value=2) "
      "%declined = conv2d(x=%image, weight=%w, stride=[2,2]) "
      "%depthwise = conv2d(x=%declined, weight=%k, groups=2) ";
  Fires(pass, convs + "%y = conv2d(x=%depthwise, weight=%w) return (%y)",
        convs +
            "%y = custom_call(api='lib_conv', original_op='conv2d', x=%depthwise, weight=%w) "
            "return (%y)",
        {{"library"}, {"depthwise_conv2d"}});
}

TEST(BuildNonFusedGroupsPass, GroupsWhatIsLeft) {
  const std::string fused = "%p = exp(x=%a) @group(4) %q = exp(x=%p) @group(4) ";
  Fires("BuildNonFusedGroupsPass", fused + "%r = exp(x=%q) %y = exp(x=%r) return (%y)",
        fused + "%r = exp(x=%q) @group(0) %y = exp(x=%r) @group(1) return (%y)");
  Stays("BuildNonFusedGroupsPass", fused + "return (%q)");
}

}  // namespace
}  // namespace frit::passes
