#include "frit/ir/text/text.h"

#include <gtest/gtest.h>

#include <random>

#include "absl/strings/str_replace.h"
#include "frit/ir/core/verifier.h"
#include "frit/ir/error.h"
#include "frit/ir/primitives/primitives.h"
#include "frit/ir/reference/evaluate.h"
#include "frit/ir/text/subgraph_rewriter.h"

namespace frit {
namespace {

const bool kRegistered[] = {
    RegisterOpSymbol("test.by_name"),
    RegisterOp({.schema = "test.shift(Tensor x, Tensor? bias=None, float by=0)",
                .version = 2,
                .decompose = [](const Op& op) { return Values{op.operand(0) + op["by"].real()}; }}),
};

std::unique_ptr<Module> Parse(std::string_view text) {
  return OrThrow(ParseModule(text, "m.frit"));
}

std::string Brief(const Module& module) {
  return PrintModule(module, {.header = false, .result_types = false});
}

constexpr std::string_view kEverything = R"(frit 1 op_versions(test.shift=1)
graph(%x: f32[2,2], %"is it \"on\"?": bool[]):
  %w: f32[2,2] = parameter(names=["a.weight", "b.weight"], value=f32[2,2]{0.1, -0.0, inf, nan}, trainable=False) @loc("m.py:1")
  %y: f32[2,2] = custom_call(api="gemm", original_op="matmul", x=%x, y=%w, alpha=1e-300) @group(3) @loc("")
  %r: f32[2] = uniform_random(shape=[2], stream=7) @loc("a\nb")
  %s: f32[2,2] = test.shift(x=%y, by=nan(0x7ff8000000000123)) @loc("é.py:2")
  %u: i8[], %v: f16[0] = test.by_name.out(a=[None, %x], b=[1.0, -nan], c=bf16, d=None, e=-9223372036854775808) @loc("")
  %z: f32[2,2] = if(condition=%"is it \"on\"?", operands=[%s]) @loc("")
    block(%x: f32[2,2]):
      return (%x)
    block(%x: f32[2,2]):
      %y: f32[2,2] = exp(x=%x) @loc("")
      return (%y)
  assign(parameter=%w, value=%z) @loc("")
  return (%z key logits, %z as "out 2", %x)
)";

TEST(TextIr, RoundTrips) {
  EXPECT_EQ(PrintModule(*Parse(kEverything), {.locations = true}), kEverything);
}

TEST(TextIr, ReadsTheSameHoweverItWasSaved) {
  const std::string messy[] = {
      absl::StrReplaceAll(kEverything, {{"\n", "\r\n"}}),
      absl::StrReplaceAll(kEverything, {{"\n", " # a comment\r"}}),
      absl::StrReplaceAll(kEverything, {{"\n", " \t\n\n// a comment\n"}, {"  ", "\t"}}),
      absl::StrCat("\xEF\xBB\xBF", kEverything),
  };
  for (const std::string& text : messy) {
    EXPECT_EQ(PrintModule(*Parse(text), {.locations = true}), kEverything);
  }
}

TEST(TextIr, KeepsEveryBitOfAConstant) {
  std::mt19937 random(1);
  for (DType dtype : kAllDTypes) {
    for (int64_t size = 0; size < 100; ++size) {
      const Tensor tensor({dtype, {size}});
      for (int64_t i = 0; i < tensor.num_bytes(); ++i) {
        tensor.data<uint8_t>()[i] = random() % (dtype == DType::kBool ? 2 : 256);
      }
      Module module;
      module.SetOutputs({Constant(module, tensor)}, {{"y"}});
      const std::string text = PrintModule(module);
      EXPECT_TRUE(Parse(text)->body().first_op()["value"].tensor() == tensor) << text;
    }
  }
}

TEST(TextIr, MakesNamesUniqueAndElidesOnRequest) {
  Module module;
  const Value x = module.body().AddInput({DType::kF32, {3}}, "1");
  const Value y = Exp(x + Constant(module, Tensor::Full(x.type(), 2)));
  y.set_name("1");
  module.SetOutputs({y}, {{"y"}});
  EXPECT_EQ(PrintModule(module, {.result_types = false, .elide_constants_above = 2}),
            R"(frit 1 op_versions()
graph(%1: f32[3]):
  %2 = constant(value=f32[3]{...})
  %3 = elementwise_add(x=%1, y=%2)
  %1.1 = exp(x=%3)
  return (%1.1 as y)
)");
}

TEST(TextIr, RecordsLinesAndVersions) {
  const std::string graph = "graph(%x: f32[]):\r\n\r\n%y = test.shift(x=%x)\r\nreturn (%y, %y)";
  const auto module = Parse(graph);
  EXPECT_EQ(module->body().first_op().location().text(), "m.frit:3");
  EXPECT_EQ(module->output_names()[1].name, "y.1");
  EXPECT_EQ(Parse(PrintModule(*module))->op_versions().at("test.shift"), 2);
  EXPECT_EQ(Parse("op_versions() " + graph)->op_versions().at("test.shift"), 0);
}

constexpr std::string_view kSymbolic = R"(frit 3 op_versions()
symbol batch in [0, 64] hint 2
symbol seq in [0, inf] hint 16
symbol n in [0, inf] hint 3 of %n
guard batch == 2 from "a test"
guard seq >= 1
guard seq == 2*(seq/2)
graph(%x: f32[batch,seq], %n: i64[]):
  %y: f32[4,seq/2] = reshape(x=%x, shape=[4, seq/2])
  %z: i64[] = size_value(size=min(n, 5) - 1)
  return (%y, %z)
)";

TEST(TextIr, SymbolsAndGuardsSurviveARoundTrip) {
  const std::unique_ptr<Module> module = Parse(kSymbolic);
  EXPECT_EQ(PrintModule(*module), kSymbolic);
  EXPECT_EQ(PrintModule(*module->Clone()), kSymbolic);
  const auto run = [&](const Shape& shape) {
    return Evaluate(*module,
                    {Tensor::Full({DType::kF32, shape}, 1), Tensor::Full({DType::kI64, {}}, 9)});
  };
  EXPECT_EQ(run({2, 6})[0].shape(), (Shape{4, 3}));
  EXPECT_EQ(run({2, 6})[1].Get(0).AsInt(), 4);
  EXPECT_EQ(Guard([&] { run({3, 6}); }).message(),
            "batch is 3, which fails the guard batch == 2 from a test");
  EXPECT_EQ(Guard([&] { run({65, 6}); }).message(),
            "batch is 65, but the model declares batch <= 64");
}

TEST(TextIr, AnInputsTypeDeclaresItsSymbols) {
  const auto module = Parse("graph(%x: f32[size, 2*size+1]): %y = exp(x=%x) return (%y)");
  EXPECT_EQ(Evaluate(*module, {Tensor::Full({DType::kF32, {3, 7}}, 0)})[0].shape(), (Shape{3, 7}));
  EXPECT_EQ(Evaluate(*module, {Tensor::Full({DType::kF32, {0, 1}}, 0)})[0].shape(), (Shape{0, 1}));
  EXPECT_EQ(Guard([&] { Evaluate(*module, {Tensor({DType::kF32, {3, 8}})}); }).message(),
            "input 'x' must be f32[size,2*size + 1], not f32[3,8], since 2*size + 1 is 7");
}

TEST(TextIr, ErrorsNameThePlaceAndTheCause) {
  const auto in_graph = [](std::string_view line) {
    return absl::StrCat("graph(%x: f32[2]):\n", line, "\nreturn (%x)");
  };
  std::string deep = "graph():";
  for (int depth = 0; depth < 100000; ++depth) deep += "if()\nblock():";
  const std::pair<std::string, std::string> cases[] = {
      {"", "1:1: expected 'graph', not the end of the text"},
      {"symbol n symbol n", "1:17: the symbol n is declared twice"},
      {"symbol n in [1, 4] hint 9", "1:8: n is 9, outside its range of 1 to 4"},
      {"symbol n guard m <= 3", "1:16: no symbol is named 'm'"},
      {"symbol n guard n <= 3 graph(): return ()",
       "1:16: the guard n <= 3 does not hold for the symbols' hints"},
      {"graph(%x: f32[n/0]): return ()", "1:15: a size is divided by zero"},
      {"frit 5", "1:6: this is format version 5, and Frit reads 1 to 4"},
      {"graph(%x): return (%x)", "1:7: an input needs a type, as in %x: f32[2,3]"},
      {"graph(%x: f32[-1])", "1:15: expected a size, not '-1'"},
      {"graph(): return () x", "1:20: expected nothing after the graph's 'return', not 'x'"},
      {deep, "66:1: blocks nest deeper than the limit of 64"},
      {in_graph("%y = expo(x=%x)"), "2:6: unknown op 'expo'"},
      {in_graph("%y = exp(%x)"), "2:10: expected a named argument such as x=%x, not '%'"},
      {in_graph("%y = exp(x=%z)"), "2:12: %z is not defined earlier in this block"},
      {in_graph("%y = exp(y=%x)"), "2:6: exp: has no argument 'y'; it takes (x)"},
      {in_graph("%x = exp(x=%x)"), "2:1: %x is defined twice"},
      {in_graph("%y: f32[3] = exp(x=%x)"), "2:1: %y is f32[2], not f32[3]"},
      {in_graph("%y, %z = exp(x=%x)"), "2:10: exp has 1 results, not 2"},
      {in_graph("%y = custom_call(x=%x)"), "2:6: custom_call needs api=\"...\""},
      {in_graph("%y = test.by_name.a()"),
       "2:6: test.by_name.a is not implemented, so its results need written types"},
      {in_graph("%y = arange(size=9223372036854775808)"),
       "2:18: expected an int that fits in 64 bits, not '9223372036854775808'"},
      {in_graph("%y = constant(value=u8[1]{256})"), "2:27: u8 cannot hold 256"},
      {in_graph("%y = constant(value=u8[2]{1})"), "2:26: u8[2] needs 2 elements, not 1"},
      {in_graph("%y = constant(value=u8[2]{\"AA==\"})"), "2:27: u8[2] needs 2 bytes, not 1"},
      {in_graph("%y = constant(value=u8[2]{...})"),
       "2:26: this constant's elements were left out in printing"},
      {in_graph("%y = concat(xs=[%x, 1])"),
       "2:21: a list holds values, numbers or strings, and not a mix"},
      {in_graph("assert(message='a)"), "2:16: this string does not end on its line"},
  };
  for (const auto& [text, message] : cases) {
    EXPECT_EQ(ParseModule(text, "m.frit").status().message(), "m.frit:" + message);
  }
}

TEST(TextIr, RefusesEveryTruncation) {
  for (size_t length = 0; length + 1 < kEverything.size(); ++length) {
    EXPECT_FALSE(ParseModule(kEverything.substr(0, length)).ok()) << length;
  }
}

// `before` and `after` follow the line that declares the inputs %a and %b.
void ExpectRewritten(const SubgraphRewriter& rewriter, const std::string& before,
                     const std::string& after) {
  const std::string inputs = "graph(%a: f32[2], %b: f32[2]):";
  const auto module = Parse(inputs + before);
  EXPECT_EQ(rewriter.Run(*module), before != after);
  EXPECT_EQ(Verify(*module), absl::OkStatus());
  EXPECT_EQ(Brief(*module), Brief(*Parse(inputs + after)));
}

void ExpectUnmatched(const SubgraphRewriter& rewriter, const std::string& text) {
  ExpectRewritten(rewriter, text, text);
}

constexpr std::string_view kTwoAbs = "graph(%x): %h = abs(x=%x) %y = abs(x=%h) return (%y)";
constexpr std::string_view kOneAbs = "graph(%x): %y = abs(x=%x) return (%y)";

TEST(SubgraphRewriter, SkipsOverlapsAndSharedInteriors) {
  const auto rewriter = SubgraphRewriter().Add(kTwoAbs, kOneAbs);
  ExpectRewritten(rewriter, "%p = abs(x=%a) %q = abs(x=%p) %r = abs(x=%q) return (%r)",
                  "%q = abs(x=%a) %r = abs(x=%q) return (%r)");
  ExpectUnmatched(rewriter, "%p = abs(x=%a) %q = abs(x=%p) return (%p, %q)");
  const std::string branch =
      "%c = constant(value=bool[]{True}) %r = if(condition=%c, operands=[%a]) "
      "block(%x: f32[2]): return (%x) block(%x: f32[2]):";
  ExpectRewritten(rewriter, branch + "%p = abs(x=%x) %q = abs(x=%p) return (%q) return (%r)",
                  branch + "%q = abs(x=%x) return (%q) return (%r)");
}

TEST(SubgraphRewriter, BindsLiteralsAndAbsentOptionals) {
  const auto rewriter = SubgraphRewriter().Add(
      R"(graph(%x, %bias, %by):
           %h = torch.ops.test.shift(x=%x, bias=%bias, by=%by)
           %y = test.shift(x=%h)
           return (%y))",
      "graph(%u, %v, %w): %y = test.shift(x=%u, bias=%v, by=%w) return (%y)",
      [](const SubgraphRewriter::Match& match) { return match.at("by").real() > 0; });
  ExpectRewritten(rewriter, "%p = test.shift(x=%a, by=2) %q = test.shift(x=%p) return (%q)",
                  "%q = test.shift(x=%a, by=2) return (%q)");
  ExpectUnmatched(rewriter, "%p = test.shift(x=%a, by=-2) %q = test.shift(x=%p) return (%q)");
  ExpectUnmatched(rewriter, "%p = test.shift(x=%a, by=2) %q = test.shift(x=%p, by=1) return (%q)");
}

TEST(SubgraphRewriter, MatchesRepeatedInputsAndSiblings) {
  const auto rewriter =
      SubgraphRewriter().Add("graph(%x): %y = max(x=%x, y=%x) %z = min(x=%x, y=%x) return (%y, %z)",
                             "graph(%x): %y = identity(x=%x) return (%y, %x)");
  ExpectRewritten(rewriter,
                  "%p = max(x=%a, y=%a) %e = exp(x=%p) %q = min(x=%a, y=%a) return (%e, %q)",
                  "%p = identity(x=%a) %e = exp(x=%p) return (%e, %a as q)");
  ExpectUnmatched(rewriter, "%p = max(x=%a, y=%b) %q = min(x=%a, y=%a) return (%p, %q)");
}

TEST(SubgraphRewriter, ReportsBadPairs) {
  const std::string_view cases[][3] = {
      {kOneAbs, "graph(%x): %y = cast(x=%x, dtype=f64) return (%y)",
       "<replacement>:1:47: the replacement for abs at m.frit:1 is f64[2], not f32[2]"},
      {kOneAbs, "graph(): return ()",
       "<replacement>:1:1: needs as many inputs and results as the pattern"},
      {"graph(%x): %y = abs(self=%x) return (%y)", kOneAbs,
       "<pattern>:1:21: abs has no argument 'self'"},
      {"graph(%x): %y = abs(x=%x) return (%x)", kOneAbs, "<pattern>:1:35: no op makes %x"},
  };
  for (const auto& pair : cases) {
    const auto module = Parse("graph(%a: f32[2]): %y = abs(x=%a) return (%y)");
    const absl::Status status =
        Guard([&] { SubgraphRewriter().Add(pair[0], pair[1]).Run(*module); });
    EXPECT_EQ(status.message(), pair[2]);
  }
}

}  // namespace
}  // namespace frit
