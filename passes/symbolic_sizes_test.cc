// Passes on symbolic sizes. Each expectation also checks the guards, and the values at other
// shapes.

#include <gtest/gtest.h>

#include <random>

#include "absl/strings/str_cat.h"
#include "frit/ir/primitives/primitives.h"
#include "frit/ir/text/text.h"
#include "frit/passes/testing/testing.h"

namespace frit::passes {
namespace {

constexpr std::string_view kFold = "ConstantFolding";

// The hints are equal and 1, which is where a guard is most easily missed or added.
std::string Graph(std::string_view body) {
  return absl::StrCat("symbol b in [1, inf] hint 1\nsymbol s in [1, 16] hint 1\n",
                      "graph(%x: f32[b,s,2]):\n", body);
}

void Fires(std::string_view pass, std::string_view before, std::string_view after) {
  ExpectRewrite(pass, Graph(before), Graph(after));
}

void Stays(std::string_view pass, std::string_view body) { ExpectNoRewrite(pass, Graph(body)); }

void FiresAsForPlainSizes(std::string_view pass, std::string_view body) {
  ExpectRewriteAsForPlainSizes(pass, Graph(body));
}

TEST(SymbolicSizes, ViewsCollapse) {
  FiresAsForPlainSizes(
      "ViewCollapsing,RemoveIdentity",
      "%c = concat(xs=[%x, %x], axis=1) %second = slice(x=%c, starts=[0,s,0], sizes=[b,s,2], "
      "steps=[1,1,1]) "
      "%back = slice(x=%second, starts=[0,s - 1,0], sizes=[b,s,2], steps=[1,-1,1]) "
      "%forth = slice(x=%back, starts=[0,s - 1,0], sizes=[b,s,2], steps=[1,-1,1]) "
      "%flat = reshape(x=%forth, shape=[b*s,2]) %r = reshape(x=%flat, shape=[b,s,2]) "
      "%y = exp(x=%r) return (%y)");
}

TEST(SymbolicSizes, AreNotTakenForOneOrForEachOther) {
  Stays("ViewCollapsing,RemoveIdentity", "%y = transpose(x=%x, axes=[1,0,2]) return (%y)");
  Stays("ViewCollapsing,RemoveIdentity",
        "%first = slice(x=%x, starts=[0,0,0], sizes=[1,s,2], steps=[1,1,1]) "
        "%y = broadcast_to(x=%first, shape=[b,s,2]) %z = reshape(x=%x, shape=[s,b,2]) return (%y, "
        "%z)");
  Stays("CommonSubexpressionEliminationPass,FillConstantFolding",
        "%f = fill_constant(shape=[b], value=1) %g = fill_constant(shape=[s], value=1) "
        "%y = concat(xs=[%f, %g], axis=0) %m = size_value(size=b) %n = size_value(size=s) "
        "%z = subtract(x=%m, y=%n) return (%y, %z)");
  Stays("SingleGroupOptimizePass",
        "%y = slice(x=%x, starts=[0,0,0], sizes=[b,1,2], steps=[1,1,1]) @group(0) return (%y)");
}

TEST(SymbolicSizes, BroadcastsBecomeExplicitAndEqualOpsMerge) {
  FiresAsForPlainSizes(
      "ExpandZeroDim,AutoBroadcast,FillConstantRewriter,CommonSubexpressionEliminationPass",
      "%two = fill_constant(shape=[], value=2) %m = reduce_max(x=%x, axes=[1], keep_dims=True) "
      "%p = subtract(x=%x, y=%m) %q = subtract(x=%x, y=%m) %d = elementwise_mul(x=%p, y=%two) "
      "%y = elementwise_add(x=%d, y=%q) return (%y)");
}

TEST(SymbolicSizes, AContiguousPieceIsAView) {
  FiresAsForPlainSizes(
      "SingleGroupOptimizePass",
      "%last = slice(x=%x, starts=[b - 1,0,0], sizes=[1,s,2], steps=[1,1,1]) @group(0) "
      "%flat = reshape(x=%last, shape=[2*s]) @group(0) %y = exp(x=%flat) @group(1) return (%y)");
}

TEST(SymbolicSizes, ABatchNormFoldsIntoItsConvolution) {
  ExpectRewriteAsForPlainSizes(
      "FoldBatchNorm",
      "graph(%x: f32[n,1,h,w]): %k = constant(value=f32[2,1,1,1]{1, 2}) %v = "
      "constant(value=f32[2]{3, 4}) "
      "%c = aten.conv2d.default(input=%x, weight=%k) "
      "%y = aten.batch_norm.default(input=%c, weight=%v, bias=%v, running_mean=%v, running_var=%v, "
      "training=False, momentum=0.1, eps=1e-5, cudnn_enabled=False) return (%y)");
}

TEST(ConstantFolding, LeavesWhatDependsOnASymbol) {
  Stays(kFold, "%n = arange(size=s) %y = cast(x=%n, dtype=f32) return (%y)");
  Stays(kFold,
        "%f = fill_constant(shape=[s], value=2) %y = reduce_sum(x=%f, axes=[0]) return (%y)");
  Stays(kFold,
        "%c = constant(value=f32[2]{1, 2}) %y = slice(x=%c, starts=[min(s - 1, 1)], sizes=[1], "
        "steps=[1]) return (%y)");
}

TEST(ConstantFolding, FoldsUnderASymbolicBroadcast) {
  Fires(kFold,
        "%c = constant(value=f32[2]{1, 4}) %r = broadcast_to(x=%c, shape=[b,s,2]) %e = sqrt(x=%r) "
        "%f = reshape(x=%e, shape=[b*s,2]) %w = constant(value=f32[2,2]{1, 0, 1, 1}) "
        "%y = matmul(x=%f, y=%w) %z = reduce_sum(x=%y, axes=[1]) return (%y, %z)",
        "%c = constant(value=f32[1,2]{3, 2}) %y = broadcast_to(x=%c, shape=[b*s,2]) "
        "%z = fill_constant(shape=[b*s], value=5.0) return (%y, %z)");
}

TEST(ConstantFolding, LooksUpATokenTypeThatNeverVaries) {
  Fires(kFold,
        "%types = constant(value=i64[3]{1, 1, 1}) "
        "%i = slice(x=%types, starts=[0], sizes=[min(s, 3)], steps=[1]) "
        "%table = constant(value=f32[2,2]{1, 2, 3, 4}) %y = gather(x=%table, indices=[%i], "
        "axes=[0]) return (%y)",
        "%c = constant(value=f32[1,2]{3, 4}) %y = broadcast_to(x=%c, shape=[min(s, 3),2]) return "
        "(%y)");
}

TEST(ConstantFolding, DecidesComparisonsOfPositionsByTheirRanges) {
  const auto check = [](std::string_view limit) {
    return absl::StrCat(
        "%n = arange(size=s) ", limit,
        " %inside = less_than(x=%n, y=%limit) %y = cast(x=%inside, dtype=f32) return (%y)");
  };
  constexpr char kOnes[] = "%y = fill_constant(shape=[s], value=1.0) return (%y)";
  Fires(kFold, check("%limit = fill_constant(shape=[], value=16, dtype=i64)"), kOnes);
  Fires(kFold, check("%limit = size_value(size=s)"), kOnes);
  Stays(kFold, check("%limit = fill_constant(shape=[], value=15, dtype=i64)"));
  Stays(kFold, check("%limit = size_value(size=b)"));
}

// How transformers looks for several sequences that are packed into one row.
TEST(ConstantFolding, FindsNoJumpInPositionsThatCountUp) {
  const auto jumps = [](int step_back) {
    return absl::StrCat(
        "%n = arange(size=s) %rows = broadcast_to(x=%n, shape=[b,s]) "
        "%first = slice(x=%rows, starts=[0,0], sizes=[b,1], steps=[1,1]) "
        "%step = fill_constant(shape=[], value=",
        step_back,
        ", dtype=i64) %before = subtract(x=%first, y=%step) "
        "%all = concat(xs=[%before, %rows], axis=1) "
        "%later = slice(x=%all, starts=[0,1], sizes=[b,s], steps=[1,1]) "
        "%earlier = slice(x=%all, starts=[0,0], sizes=[b,s], steps=[1,1]) "
        "%gap = subtract(x=%later, y=%earlier) %jumps = not_equal(x=%gap, y=%step) "
        "%counts = cast(x=%jumps, dtype=i64) %y = cumsum(x=%counts, axis=1) return (%y)");
  };
  Fires(kFold, jumps(1), "%y = fill_constant(shape=[b,s], value=0, dtype=i64) return (%y)");
  const std::unique_ptr<Module> jumping = Parse(Graph(jumps(2)));
  GetPass(kFold).run(*jumping, {});
  ExpectSameValues(*jumping, *Parse(Graph(jumps(2))));
}

TEST(ConstantFolding, KeepsAGatherWhoseIndexMayBeBad) {
  const auto lookup = [](int size) {
    return absl::StrCat(
        "%table = fill_constant(shape=[", size,
        "], value=True, dtype=bool) "
        "%n = arange(size=s) %y = gather(x=%table, indices=[%n], axes=[0]) return (%y)");
  };
  Fires(kFold, lookup(16), "%y = fill_constant(shape=[s], value=True, dtype=bool) return (%y)");
  Stays(kFold, lookup(15));
}

TEST(ConstantFolding, KnowsNoRangeOfWhatMayWrap) {
  Stays(kFold,
        "%n = arange(size=100*s) %narrow = cast(x=%n, dtype=i8) "
        "%zero = fill_constant(shape=[], value=0, dtype=i8) %y = less_than(x=%narrow, y=%zero) "
        "return "
        "(%y)");
}

// Each value is an i64[s,s] that comes from positions and small numbers.
Value RandomIntegers(Module& module, const Size& s, int depth, std::mt19937& random) {
  const auto pick = [&](int count) { return static_cast<int>(random() % count); };
  if (depth == 0) {
    const Value leaves[] = {Arange(module, s), Reshape(Arange(module, s), {s, 1}),
                            SizeValue(module, s - pick(2)),
                            Fill(module, {}, pick(5) - 2, DType::kI64)};
    return BroadcastTo(leaves[pick(4)], {s, s});
  }
  const Value x = RandomIntegers(module, s, depth - 1, random);
  const Value y = RandomIntegers(module, s, pick(depth), random);
  constexpr ScalarOp kBinary[] = {ScalarOp::kAdd,      ScalarOp::kSubtract,    ScalarOp::kMultiply,
                                  ScalarOp::kMin,      ScalarOp::kMax,         ScalarOp::kEqual,
                                  ScalarOp::kNotEqual, ScalarOp::kLess,        ScalarOp::kLessEqual,
                                  ScalarOp::kGreater,  ScalarOp::kGreaterEqual};
  switch (pick(12)) {
    case 0:
      return SliceAxis(SwapAxes(-x, 0, 1), 1, s - 1, s, -1);
    case 1:
      return SliceAxis(Concat({SliceAxis(x, 1, 0, 1), y}, 1), 1, pick(2), s);
    case 2:
      return SliceAxis(Concat({x, y + s}, 1), 1, 1, s) - y;
    case 3:
      return Cumsum(x, 0);
    case 4:
      return Select(~Cast(x, DType::kBool) | Less(x, y), x, y);
    case 5:
      return BroadcastTo(ReduceMax(x, {1}), {s, s});
    default:
      return Cast(Binary(kBinary[pick(11)], x, y), DType::kI64);
  }
}

TEST(ConstantFolding, KeepsTheValuesOfRandomIntegerPrograms) {
  std::mt19937 random;
  for (int program = 0; program < 300 && !HasFailure(); ++program) {
    Module module;
    const Size s =
        module.symbols().Add({.name = "s", .hint = 1 + program % 2, .least = 1, .most = 9});
    module.body().AddInput(SymbolicType(DType::kF32, {s}), "x");
    module.SetOutputs({RandomIntegers(module, s, 3, random)}, {{"y"}});
    SCOPED_TRACE(PrintModule(module));
    const std::unique_ptr<Module> folded = module.Clone();
    GetPass(kFold).run(*folded, {});
    EXPECT_EQ(folded->symbols().guards().size(), module.symbols().guards().size());
    ExpectSameValues(*folded, module);
  }
}

TEST(ReduceSplit, CutsASymbolicLengthAtAFactor) {
  const auto graph = [](std::string_view body) {
    return absl::StrCat(
        "symbol b in [1, inf] hint 2\nsymbol s in [1, inf] hint 3\ngraph(%x: f32[b,s,256]):\n"
        "%rows = reshape(x=%x, shape=[b*s,256]) ",
        body, " return (%y)");
  };
  ExpectRewrite(
      "ReduceSplit", graph("%y = reduce_sum(x=%rows, axes=[0])"),
      graph(
          "%chunks = reshape(x=%rows, shape=[b,s,256]) %partial = reduce_sum(x=%chunks, axes=[1]) "
          "%y = reduce_sum(x=%partial, axes=[0])"));
}

TEST(ReduceSplit, PadsASymbolicLengthThatHasNoFactor) {
  const auto graph = [](std::string_view body) {
    return absl::StrCat("symbol n in [1, inf] hint 65536\ngraph(%x: f32[n]):\n", body,
                        " return (%y)");
  };
  ExpectRewrite(
      "ReduceSplit", graph("%y = reduce_max(x=%x, axes=[0])"),
      graph("%padded = pad(x=%x, before=[0], after=[4096*((n + 4095)/4096) - n], value=-inf) "
            "%chunks = reshape(x=%padded, shape=[(n + 4095)/4096,4096]) "
            "%partial = reduce_max(x=%chunks, axes=[1]) %y = reduce_max(x=%partial, axes=[0])"));
}

}  // namespace
}  // namespace frit::passes
