#include <gtest/gtest.h>

#include "absl/strings/str_cat.h"
#include "frit/ir/reference/evaluate.h"
#include "frit/passes/manager.h"
#include "frit/passes/testing/testing.h"

namespace frit::passes {
namespace {

std::string Graph(std::string_view body) {
  return absl::StrCat(
      "graph(%x: f32[2,3], %v: f32[3], %q: f32[3,3], %s: f32[], %d: f64[], %h: f16[4], "
      "%i: i32[4], %b: bool[]):\n",
      body);
}

void Fires(std::string_view pass, std::string_view before, std::string_view after) {
  ExpectRewrite(pass, Graph(before), Graph(after));
}

void Stays(std::string_view pass, std::string_view body) { ExpectNoRewrite(pass, Graph(body)); }

// `body` reads %x and makes %y, in the second block of an `if`.
std::string InBlock(std::string_view body) {
  return absl::StrCat("%r = if(condition=%b, operands=[%x]) block(%x: f32[2,3]): return (%x) ",
                      "block(%x: f32[2,3]): ", body, " return (%y) return (%r)");
}

TEST(NormalizeOps, RenamesAliases) {
  Fires("NormalizeOps", InBlock("%y = torch.ops.aten.absolute.default(self=%x)"),
        InBlock("%y = aten.abs.default(self=%x)"));
  // Frit 0.1 knew this op only by name, and stored it in this way.
  Stays("NormalizeOps", "%y: f32[] = aten.linalg_det.default(self=%q) return (%y)");
  ExpectRewriteThatStillFails(
      "NormalizeOps", Graph("%y: f32[3] = aten.arccos_.default(self=%v) return (%y)"),
      Graph("%y: f32[3] = aten.acos_.default(self=%v) return (%y)"), "not implemented");
  Stays("NormalizeOps", "%y = aten.abs.default(self=%x) return (%y)");
}

TEST(NormalizeOps, SwapsTensorRsubOnly) {
  Fires("NormalizeOps", "%y = aten.rsub.Tensor(self=%x, other=%v, alpha=2) return (%y)",
        "%y = aten.sub.Tensor(self=%v, other=%x, alpha=2) return (%y)");
  Stays("NormalizeOps", "%y = aten.rsub.Scalar(self=%x, other=1, alpha=2) return (%y)");
}

TEST(NormalizeOps, ComparesBools) {
  Fires("NormalizeOps",
        "%y = aten.__is__.default(self=%b, obj=%b) "
        "%z = aten.__isnot__.default(self=%b, obj=True) return (%y, %z)",
        "%y = aten.eq.Tensor(self=%b, other=%b) "
        "%z = aten.ne.Tensor(self=%b, other=True) return (%y, %z)");
}

TEST(ExpandZeroDim, KeepsRankZeroOutside) {
  Fires("ExpandZeroDim",
        "%c = constant(value=f32[]{2}) %e = aten.exp.default(self=%s) "
        "%y = elementwise_mul(x=%e, y=%c) return (%y)",
        "%s1 = reshape(x=%s, shape=[1]) %e = aten.exp.default(self=%s1) "
        "%c = constant(value=f32[1]{2}) %m = elementwise_mul(x=%e, y=%c) "
        "%y = reshape(x=%m, shape=[]) return (%y)");
}

TEST(ExpandZeroDim, LeavesPromotionAlone) {
  // As f64[1], %d would make the sum f64.
  Stays("ExpandZeroDim", "%y: f16[4] = aten.add.Tensor(self=%h, other=%d) return (%y)");
}

TEST(AutoCast, WidensSumsButNotMatmuls) {
  Fires("AutoCast", "%y = aten.softmax.int(self=%h, dim=0) return (%y)",
        "%w = cast(x=%h, dtype=f32) %e = aten.softmax.int(self=%w, dim=0) "
        "%y = cast(x=%e, dtype=f16) return (%y)");
  Fires("AutoCast", "%y = aten.sum.default(self=%h, dtype=f32) return (%y)",
        "%w = cast(x=%h, dtype=f32) %y = aten.sum.default(self=%w, dtype=f32) return (%y)");
  Stays("AutoCast", "%m = reshape(x=%h, shape=[2,2]) %y = matmul(x=%m, y=%m) return (%y)");
  Stays("AutoCast", "%y = exp(x=%x) return (%y)");
}

TEST(Decomposer, ReachesPrimitivesInBlocks) {
  Fires("Decomposer", InBlock("%y = aten.neg.default(self=%x)"), InBlock("%y = negative(x=%x)"));
  Stays("Decomposer", "%y: f32[3] = aten.acos_.default(self=%v) return (%y)");
}

TEST(Decomposer, KeepsSoftmaxAndVarianceStable) {
  const auto module = Parse(R"(graph():
      %x = constant(value=f32[4]{40000, 40001, 40002, 40003})
      %p = aten.softmax.int(self=%x, dim=0)
      %v = aten.var.correction(self=%x, correction=0)
      return (%p, %v))");
  RunPasses(*module, {"Decomposer"}, {});
  for (const Op* op : module->body().ops()) EXPECT_FALSE(op->def().is_composite());
  const Tensors results = Evaluate(*module, {});
  EXPECT_NEAR(results[0].Get(3).AsDouble(), 0.6439143, 1e-6);
  EXPECT_EQ(results[1].Get(0).AsDouble(), 1.25);
}

TEST(RemoveIdentity, DropsEachKind) {
  for (std::string_view ops : {
           "%t = identity(x=%x)",
           "%t = cast(x=%x, dtype=f32)",
           "%t = transpose(x=%x, axes=[0,1])",
           "%t = concat(xs=[%x], axis=1)",
           "%e = fill_constant(shape=[2,0], value=1) %t = concat(xs=[%e, %x], axis=1)",
           "%t = reshape(x=%x, shape=[2,3])",
           "%t = broadcast_to(x=%x, shape=[2,3])",
           "%t = slice(x=%x, starts=[0,0], sizes=[2,3], steps=[1,1])",
           "%t = pad(x=%x, before=[0,0], after=[0,0])",
           "%c = fill_constant(shape=[], value=1) %t = elementwise_mul(x=%c, y=%x)",
           "%c = fill_constant(shape=[3], value=1) %t = divide(x=%x, y=%c)",
           "%c = fill_constant(shape=[], value=0) %t = subtract(x=%x, y=%c)",
       }) {
    Fires("RemoveIdentity", absl::StrCat(ops, " %y = exp(x=%t) return (%y)"),
          "%y = exp(x=%x) return (%y)");
  }
  Fires("Decomposer,RemoveIdentity",
        "%t = aten.split.Tensor(self=%x, split_size=2) %y = exp(x=%t) return (%y)",
        "%y = exp(x=%x) return (%y)");
}

TEST(RemoveIdentity, KeepsLookalikes) {
  for (std::string_view ops : {
           "%t = slice(x=%v, starts=[2], sizes=[3], steps=[-1])",
           "%t = slice(x=%v, starts=[0], sizes=[3], steps=[0])",
           "%t = transpose(x=%q, axes=[1,0])",
           "%c = fill_constant(shape=[2,3], value=1) %t = elementwise_mul(x=%v, y=%c)",
           "%c = fill_constant(shape=[], value=1) %t = divide(x=%c, y=%x)",
           "%c = fill_constant(shape=[], value=0) %t = elementwise_add(x=%x, y=%c)",
           "%c = fill_constant(shape=[], value=0) %t = elementwise_mul(x=%x, y=%c)",
       }) {
    Stays("RemoveIdentity", absl::StrCat(ops, " %y = exp(x=%t) return (%y)"));
  }
}

TEST(RemoveIdentity, NeverMakesAnOutputAnAlias) {
  Fires("RemoveIdentity",
        "%c = fill_constant(shape=[], value=1) %y = elementwise_mul(x=%x, y=%c) return (%y)",
        "%y = identity(x=%x) return (%y)");
  Fires("RemoveIdentity", "%e = exp(x=%x) %y = identity(x=%e) %z = identity(x=%e) return (%y, %z)",
        "%y = exp(x=%x) %z = identity(x=%y) return (%y, %z)");
}

TEST(CastCollapsing, DropsAWideningRoundTrip) {
  ExpectRewrite("CastCollapsing", R"(
      graph(%x: f16[4]):
        %wide = cast(x=%x, dtype=f32)
        %y = cast(x=%wide, dtype=f64)
        return (%y))",
                R"(
      graph(%x: f16[4]):
        %y = cast(x=%x, dtype=f64)
        return (%y))");
}

TEST(CastCollapsing, KeepsACastThatRounds) {
  Stays("CastCollapsing", "%m = cast(x=%x, dtype=i32) %y = cast(x=%m, dtype=bool) return (%y)");
  Stays("CastCollapsing", "%m = cast(x=%h, dtype=bf16) %y = cast(x=%m, dtype=f32) return (%y)");
  Stays("CastCollapsing", "%m = cast(x=%i, dtype=f32) %y = cast(x=%m, dtype=i64) return (%y)");
}

TEST(CastCollapsing, KeepsValuesForEveryThreeDTypes) {
  for (DType source : kAllDTypes) {
    std::string text = absl::StrCat(
        "graph(): %c = constant(value=f64[12]{-0.2, 2.7, -129, 255, 300, 2049, 65520, 16777217, ",
        "1e-8, -3e9, inf, nan}) %s = cast(x=%c, dtype=", source, ") %t = identity(x=%s) ");
    std::string results;
    for (DType middle : kAllDTypes) {
      absl::StrAppend(&text, "%", middle, " = cast(x=%t, dtype=", middle, ") ");
      for (DType last : kAllDTypes) {
        absl::StrAppend(&text, "%", middle, last, " = cast(x=%", middle, ", dtype=", last, ") ");
        absl::StrAppend(&results, "%", middle, last, ",");
      }
    }
    const auto module = Parse(absl::StrCat(text, "return (", results, ")"));
    const Tensors expected = Evaluate(*module, {});
    EXPECT_TRUE(RunPasses(*module, {"CastCollapsing"}, {}));
    EXPECT_TRUE(Evaluate(*module, {}) == expected) << DTypeName(source);
  }
}

TEST(TransposeCollapsing, ComposesAndKeepsAFetchedMiddle) {
  const std::string cube =
      "%c = broadcast_to(x=%x, shape=[4,2,3]) %m = transpose(x=%c, axes=[1,2,0]) ";
  Fires("TransposeCollapsing", cube + "%y = transpose(x=%m, axes=[0,2,1]) return (%y, %m)",
        cube + "%y = transpose(x=%c, axes=[1,0,2]) return (%y, %m)");
  Fires("TransposeCollapsing",
        InBlock("%m = transpose(x=%x, axes=[1,0]) %y = transpose(x=%m, axes=[1,0])"),
        "%r = if(condition=%b, operands=[%x]) block(%x: f32[2,3]): return (%x) "
        "block(%x: f32[2,3]): return (%x) return (%r)");
  Stays("TransposeCollapsing", "%y = transpose(x=%x, axes=[1,0]) return (%y)");
}

TEST(ViewCollapsing, ComposesEachKind) {
  Fires("ViewCollapsing",
        "%m = reshape(x=%x, shape=[6]) %y = reshape(x=%m, shape=[3,2]) return (%y)",
        "%y = reshape(x=%x, shape=[3,2]) return (%y)");
  Fires("ViewCollapsing",
        "%m = broadcast_to(x=%v, shape=[2,3]) %y = broadcast_to(x=%m, shape=[4,2,3]) return (%y)",
        "%y = broadcast_to(x=%v, shape=[4,2,3]) return (%y)");
  Fires("ViewCollapsing",
        "%m = slice(x=%h, starts=[3], sizes=[4], steps=[-1]) "
        "%y = slice(x=%m, starts=[1], sizes=[2], steps=[2]) return (%y)",
        "%y = slice(x=%h, starts=[2], sizes=[2], steps=[-2]) return (%y)");
  Fires("ViewCollapsing",
        "%m = slice(x=%h, starts=[2], sizes=[1], steps=[9223372036854775807]) "
        "%y = slice(x=%m, starts=[0], sizes=[1], steps=[9223372036854775807]) return (%y)",
        "%y = slice(x=%h, starts=[2], sizes=[1], steps=[1]) return (%y)");
  Fires("ViewCollapsing",
        "%m = broadcast_to(x=%v, shape=[1,3]) %y = transpose(x=%m, axes=[1,0]) return (%y)",
        "%y = reshape(x=%v, shape=[3,1]) return (%y)");
  Stays("ViewCollapsing",
        "%m = transpose(x=%x, axes=[1,0]) %y = reshape(x=%m, shape=[6]) return (%y)");
}

TEST(AutoBroadcast, WidensOnlyElementwiseOperands) {
  Fires("AutoBroadcast", "%y = select(condition=%b, true_value=%x, false_value=%v) return (%y)",
        "%c = broadcast_to(x=%b, shape=[2,3]) %w = broadcast_to(x=%v, shape=[2,3]) "
        "%y = select(condition=%c, true_value=%x, false_value=%w) return (%y)");
  Stays("AutoBroadcast", "%m = matmul(x=%x, y=%q) %y = max(x=%m, y=%x) return (%y)");
}

TEST(FillConstantRewriter, ConvertsTheValue) {
  Fires("FillConstantRewriter",
        "%c = fill_constant(shape=[6], value=2.7) %r = reshape(x=%c, shape=[2,3]) "
        "%k = cast(x=%r, dtype=i32) %f = cast(x=%k, dtype=f32) %n = negative(x=%f) "
        "%t = fill_constant(shape=[], value=3) %m = elementwise_mul(x=%n, y=%t) "
        "%w = broadcast_to(x=%m, shape=[4,2,3]) "
        "%y = slice(x=%w, starts=[0,0,0], sizes=[4,1,1], steps=[1,1,1]) return (%y)",
        "%y = fill_constant(shape=[4,1,1], value=-6.0) return (%y)");
  Fires("FillConstantRewriter",
        "%c = fill_constant(shape=[], value=7, dtype=u8) %n = negative(x=%c) "
        "%y = cast(x=%n, dtype=f32) return (%y)",
        "%y = fill_constant(shape=[], value=249.0) return (%y)");
  Stays("FillConstantRewriter",
        "%c = fill_constant(shape=[2], value=1) %y = pad(x=%c, before=[1], after=[0]) return (%y)");
}

TEST(FillConstantFolding, ComparesBits) {
  const auto pair = [](std::string_view first, std::string_view second) {
    return absl::StrCat("%f = fill_constant(shape=[2], value=", first,
                        ") %g = fill_constant(shape=[2], value=", second,
                        ") %y = atan2(x=%f, y=%g) return (%y)");
  };
  for (const auto& [first, second] : {std::pair{"1", "1.0"}, {"nan", "nan"}}) {
    Fires("FillConstantFolding", pair(first, second),
          absl::StrCat("%f = fill_constant(shape=[2], value=", first,
                       ") %y = atan2(x=%f, y=%f) return (%y)"));
  }
  Stays("FillConstantFolding", pair("0.0", "-0.0"));
  Stays("FillConstantFolding",
        "%y = fill_constant(shape=[2], value=1) %z = fill_constant(shape=[2], value=1) "
        "return (%y, %z)");
}

TEST(DeadCodeEliminate, KeepsEffectsAndFetchedInputs) {
  for (std::string_view pass : {"DeadCodeEliminate", "CleanUpDeadNodes"}) {
    Fires(pass,
          "%e = exp(x=%x) %f = exp(x=%e) %c = equal(x=%v, y=%v) assert(condition=%c) return (%x)",
          "%c = equal(x=%v, y=%v) assert(condition=%c) return (%x)");
    Fires(pass, InBlock("%e = exp(x=%x) %y = abs(x=%x)"), InBlock("%y = abs(x=%x)"));
    Stays(
        pass,
        "%r = if(condition=%b, operands=[%b]) block(%c: bool[]): assert(condition=%c) return (%c) "
        "block(%c: bool[]): return (%c) return (%x)");
  }
}

TEST(EmptyPass, ChangesNothing) { Stays("EmptyPass", "%e = identity(x=%x) return (%x)"); }

TEST(RemoveDetach, ForwardsInBlocksToo) {
  Fires("RemoveDetach", InBlock("%t = aten.detach.default(self=%x) %y = exp(x=%t)"),
        InBlock("%y = exp(x=%x)"));
  Stays("RemoveDetach", "%y = aten.clone.default(self=%x) return (%y)");
}

TEST(FreezeParameters, KeepsAssignedOnes) {
  const std::string rest =
      "%p = parameter(names=['p'], value=f32[]{2}) assign(parameter=%p, value=%w) return (%p)";
  Fires("FreezeParameters", "%w = parameter(names=['w'], value=f32[]{1}) " + rest,
        "%w = constant(value=f32[]{1}) " + rest);
}

}  // namespace
}  // namespace frit::passes
