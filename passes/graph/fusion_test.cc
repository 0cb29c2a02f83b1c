#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "absl/strings/str_join.h"
#include "frit/hlir/backend.h"
#include "frit/hlir/kernel/lower.h"
#include "frit/ir/core/verifier.h"
#include "frit/ir/error.h"
#include "frit/ir/primitives/primitives.h"
#include "frit/passes/testing/testing.h"

namespace frit::passes {
namespace {

using testing::ElementsAre;

class FourInputBackend : public hlir::Backend {
 public:
  bool Accepts(const hlir::Group& group, const Target&) const override {
    return group.inputs.size() <= 4 && hlir::LowersWithoutWaste(group);
  }
  std::vector<hlir::BuiltKernel> Build(const std::vector<hlir::Group>&,
                                       const hlir::BuildOptions&) const override {
    Unsupported("this target only fuses");
  }
};

const bool kRegistered = hlir::RegisterBackend("four_inputs", std::make_unique<FourInputBackend>());
const PassContext kContext{.target = {"four_inputs"}};

// Each group as its values' names, where a copy or an added broadcast has none. It also checks
// the values, and that a second run changes nothing.
Strings Fused(std::string_view text, bool merges) {
  const std::unique_ptr<Module> module = Parse(text);
  GetPass("AutoBroadcast").run(*module, kContext);
  EXPECT_TRUE(GetPass("OpFusionPass").run(*module, kContext));
  EXPECT_FALSE(GetPass("OpFusionPass").run(*module, kContext));
  if (merges) GetPass("FusionMergePass").run(*module, kContext);
  EXPECT_EQ(Verify(*module), absl::OkStatus());
  ExpectSameValues(*module, *Parse(text));
  Strings groups;
  for (const hlir::Group& group : hlir::GroupsOf(module->body())) {
    Strings names;
    for (const Op* op : group.ops) {
      if (!op->Is(kBroadcastTo)) {
        names.emplace_back(op->results().empty() || op->result().name().empty()
                               ? op->name()
                               : op->result().name());
      }
    }
    groups.push_back(absl::StrJoin(names, " "));
  }
  return groups;
}

TEST(OpFusionPass, GivesACostlyTableOfPositionsItsOwnKernel) {
  constexpr std::string_view kStart = R"(
      symbol b in [1, inf] hint 1
      symbol s in [1, inf] hint 3
      graph(%x: i64[b,s]):
        %n = arange(size=s) %size = size_value(size=s) %back = subtract(x=%size, y=%n))";
  EXPECT_THAT(Fused(absl::StrCat(kStart, " %y = max(x=%x, y=%back) return (%y)"), true),
              ElementsAre("n size back y"));
  EXPECT_THAT(Fused(absl::StrCat(kStart, R"(
        %near = min(x=%back, y=%n) %minus = negative(x=%near) %table = abs(x=%minus)
        %y = max(x=%x, y=%table) return (%y))"),
                    true),
              ElementsAre("n size back near minus table", "y"));
}

TEST(OpFusionPass, MakesOneKernelOfASoftmax) {
  ExpectRewrite("OpFusionPass", R"(
      graph(%x: f32[4,8]):
        %e = exp(x=%x)
        %sum = reduce_sum(x=%e, axes=[1], keep_dims=True)
        %wide = broadcast_to(x=%sum, shape=[4,8])
        %y = divide(x=%e, y=%wide)
        return (%y))",
                R"(
      graph(%x: f32[4,8]):
        %e = exp(x=%x) @group(0)
        %sum = reduce_sum(x=%e, axes=[1], keep_dims=True) @group(0)
        %wide = broadcast_to(x=%sum, shape=[4,8]) @group(0)
        %y = divide(x=%e, y=%wide) @group(0)
        return (%y))",
                kContext);
}

TEST(OpFusionPass, CopiesASharedViewButNotSharedWork) {
  EXPECT_THAT(Fused(R"(
      graph(%x: f32[4,8]):
        %e = exp(x=%x)
        %t = transpose(x=%e, axes=[1,0])
        %a = abs(x=%t)
        %b = negative(x=%t)
        return (%a, %b))",
                    false),
              ElementsAre("e", "t a", "transpose b"));
}

TEST(OpFusionPass, KeepsReductionsOverOtherAxesApart) {
  EXPECT_THAT(Fused(R"(
      graph(%x: f32[8,8]):
        %columns = reduce_max(x=%x, axes=[0])
        %d = subtract(x=%x, y=%columns)
        %rows = reduce_sum(x=%d, axes=[1])
        return (%rows))",
                    false),
              ElementsAre("columns", "d rows"));
}

TEST(OpFusionPass, DoesNotRepeatCostlyWorkUnderABroadcast) {
  EXPECT_THAT(Fused(R"(
      graph(%x: f32[256,256], %scale: f32[256]):
        %e = exp(x=%scale)
        %y = elementwise_mul(x=%x, y=%e)
        return (%y))",
                    false),
              ElementsAre("e", "y"));
}

TEST(OpFusionPass, DoesNotRepeatCostlyWorkUnderAGather) {
  EXPECT_THAT(Fused(R"(
      graph(%x: f32[16,256], %rows: i64[256]):
        %e = exp(x=%x)
        %y = gather(x=%e, indices=[%rows], axes=[0])
        return (%y))",
                    false),
              ElementsAre("e", "y"));
}

TEST(OpFusionPass, ComputesATableOnceForAllItsGathers) {
  EXPECT_THAT(Fused(R"(
      graph(%x: f32[256,512], %low: i64[512], %high: i64[512]):
        %t = negative(x=%x)
        %a = gather(x=%t, indices=[%low], axes=[0])
        %b = gather(x=%t, indices=[%high], axes=[0])
        %y = elementwise_add(x=%a, y=%b)
        return (%y))",
                    false),
              ElementsAre("t", "a b y"));
}

TEST(OpFusionPass, DoesNotRepeatAGatherUnderABroadcast) {
  EXPECT_THAT(Fused(R"(
      graph(%x: f32[256,256], %table: f32[9], %places: i64[256]):
        %g = gather(x=%table, indices=[%places], axes=[0])
        %y = elementwise_mul(x=%x, y=%g)
        return (%y))",
                    false),
              ElementsAre("g", "y"));
}

TEST(OpFusionPass, ComputesASmallPieceOfAConcatApart) {
  EXPECT_THAT(Fused(R"(
      graph(%cache: f32[100,64], %x: f32[1,64]):
        %key = negative(x=%x)
        %y = concat(xs=[%cache, %key], axis=0)
        return (%y))",
                    false),
              ElementsAre("key", "y"));
}

TEST(OpFusionPass, GivesAMatmulAnEpilogueButNoPrologue) {
  EXPECT_THAT(Fused(R"(
      graph(%x: f32[4,8], %w: f32[8,8]):
        %e = exp(x=%x)
        %product = matmul(x=%e, y=%w)
        %y = tanh(x=%product)
        return (%y))",
                    false),
              ElementsAre("e", "product y"));
}

TEST(FusionMergePass, StoresAValueThatIsAlsoUsedInside) {
  constexpr std::string_view kText = R"(
      graph(%x: f32[4,8], %y: f32[4,8]):
        %sum = elementwise_add(x=%x, y=%y)
        %norm = reduce_max(x=%sum, axes=[1])
        return (%sum, %norm))";
  EXPECT_THAT(Fused(kText, false), ElementsAre("sum", "norm"));
  EXPECT_THAT(Fused(kText, true), ElementsAre("sum norm"));
}

TEST(FusionMergePass, MergesSiblingsAcrossAnotherUser) {
  EXPECT_THAT(Fused(R"(
      graph(%x: f32[4,8]):
        %high = reduce_max(x=%x, axes=[1])
        %running = cumsum(x=%high, axis=0)
        %low = reduce_min(x=%x, axes=[1])
        return (%running, %low))",
                    true),
              ElementsAre("high low", "running"));
}

TEST(FusionMergePass, LeavesABackwardPassItsOwnWork) {
  EXPECT_THAT(Fused(R"(
      graph(%x: f32[4,8], %ok: bool[]):
        %w = parameter(names=["w"], value=f32[]{1})
        %early = exp(x=%x)
        %running = cumsum(x=%early, axis=0)
        assert(condition=%ok, message="bad")
        %late = tanh(x=%x)
        assign(parameter=%w, value=%w)
        return (%running, %late))",
                    true),
              ElementsAre("w", "early", "running", "assert", "late", "assign"));
}

TEST(FusionMergePass, MakesNoCycle) {
  EXPECT_THAT(Fused(R"(
      graph(%x: f32[8]):
        %e = exp(x=%x)
        %running = cumsum(x=%e, axis=0)
        %y = elementwise_add(x=%e, y=%running)
        return (%y))",
                    true),
              ElementsAre("e", "running", "y"));
}

TEST(FusionMergePass, KeepsToTheTargetsArgumentLimit) {
  EXPECT_THAT(Fused(R"(
      graph(%a: f32[8], %b: f32[8], %c: f32[8], %d: f32[8], %e: f32[8]):
        %ab = elementwise_add(x=%a, y=%b)
        %abc = elementwise_add(x=%ab, y=%c)
        %abcd = elementwise_add(x=%abc, y=%d)
        %all = elementwise_add(x=%abcd, y=%e)
        return (%all))",
                    true),
              ElementsAre("ab", "abc abcd all"));
}

// The two consumers have different spaces, so the producer can join neither.
constexpr std::string_view kTwoConsumers = R"(
        %wide = broadcast_to(x=%p, shape=[2,8])
        %a = abs(x=%wide)
        %wider = broadcast_to(x=%p, shape=[3,8])
        %b = abs(x=%wider)
        return (%a, %b))";

TEST(FusionMergePass, RecomputesACheapProducer) {
  EXPECT_THAT(
      Fused(absl::StrCat("      graph(%x: f32[8]):\n        %p = negative(x=%x)", kTwoConsumers),
            true),
      ElementsAre("negative a", "negative b"));
}

TEST(FusionMergePass, NeverRepeatsARandomDraw) {
  EXPECT_THAT(
      Fused(absl::StrCat("      graph():\n        %p = uniform_random(shape=[8])", kTwoConsumers),
            true),
      ElementsAre("p", "a", "b"));
}

TEST(ReduceSplit, SplitsAFullSum) {
  ExpectRewrite("ReduceSplit", R"(
      graph(%x: f32[512,256]):
        %y = reduce_sum(x=%x, axes=[0,1])
        return (%y))",
                R"(
      graph(%x: f32[512,256]):
        %chunks = reshape(x=%x, shape=[32,4096])
        %partial = reduce_sum(x=%chunks, axes=[1])
        %y = reduce_sum(x=%partial, axes=[0])
        return (%y))");
}

TEST(ReduceSplit, PadsAPrimeLengthWithTheIdentity) {
  ExpectRewrite("Decomposer,RemoveIdentity,ReduceSplit", R"(
      graph(%x: f32[65537]):
        %y = aten.amax.default(self=%x, dim=[-1])
        return (%y))",
                R"(
      graph(%x: f32[65537]):
        %padded = pad(x=%x, before=[0], after=[15], value=-inf)
        %chunks = reshape(x=%padded, shape=[16,4097])
        %partial = reduce_max(x=%chunks, axes=[1])
        %y = reduce_max(x=%partial, axes=[0])
        return (%y))");
}

TEST(ReduceSplit, LeavesManyRowsAndShortSumsWhole) {
  ExpectNoRewrite("ReduceSplit", R"(
      graph(%x: f32[64,65536], %y: f32[1000]):
        %a = reduce_sum(x=%x, axes=[1])
        %b = reduce_sum(x=%y, axes=[0])
        return (%a, %b))");
}

TEST(KernelForm, Takes64BitIndicesWhenAFusedOffsetNeedsThem) {
  const auto needs_64_bits = [](int64_t rows) {
    const std::unique_ptr<Module> module = Parse(absl::StrCat(R"(
      graph(%x: f32[)",
                                                              rows, R"(,1]):
        %noise = uniform_random(shape=[)",
                                                              rows, R"(,65536])
        %scaled = elementwise_mul(x=%x, y=%noise)
        %y = reduce_sum(x=%scaled, axes=[1])
        return (%y))"));
    return hlir::Lower(hlir::MakeGroup(module->body().ops()))->form.Needs64BitIndices();
  };
  EXPECT_FALSE(needs_64_bits(32767));
  EXPECT_TRUE(needs_64_bits(32769));
}

}  // namespace
}  // namespace frit::passes
