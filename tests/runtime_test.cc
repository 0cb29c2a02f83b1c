// The runtime's contract, on every target.

#include <thread>

#include "frit/ir/reference/evaluate.h"
#include "frit/tests/targets.h"

namespace frit {
namespace {

Tensor F32(const std::vector<double>& values) {
  return Tensor::FromDoubles({DType::kF32, {std::ssize(values)}}, values);
}
Tensor I64(int64_t value) { return Tensor::Full({DType::kI64, {}}, value); }
Tensor Bool(bool value) { return Tensor::Full({DType::kBool, {}}, value); }

class RuntimeTest : public TargetTest {
 protected:
  // Makes the runs in turn, in one context, and holds each to the reference interpreter.
  void ExpectSameAsReference(std::string_view text, const std::vector<Tensors>& runs) {
    const frontend::Program program = Parse(text);
    const auto context = NewContext(text);
    const Tensors outputs = OrThrow(context->executable().AllocateOutputs());
    EvaluationState state;
    for (const Tensors& inputs : runs) {
      const Tensors expected = Evaluate(program.module(), inputs, state);
      OrThrow(context->Run(inputs, outputs));
      for (size_t index = 0; index < outputs.size(); ++index) {
        EXPECT_EQ(FindMismatch(outputs[index], expected[index], ToleranceFor(program.module())),
                  std::nullopt)
            << "output " << index << " of run " << &inputs - runs.data();
      }
    }
  }
};

constexpr std::string_view kLookUpAndCount = R"(
  graph(%i: i64[]):
    %table = constant(value=f32[3]{10, 20, 30})
    %total = parameter(names=["total", "tied"], value=f32[]{1})
    %one = fill_constant(shape=[], value=1)
    %next = elementwise_add(x=%total, y=%one)
    assign(parameter=%total, value=%next)
    %item = gather(x=%table, indices=[%i], axes=[0])
    %y = elementwise_add(x=%total, y=%item)
    return (%y))";

constexpr std::string_view kSumAndProduct = R"(
  graph(%a: f32[2], %b: f32[2]):
    %sum = elementwise_add(x=%a, y=%b)
    %product = elementwise_mul(x=%sum, y=%b)
    return (%sum, %product))";

TEST_P(RuntimeTest, BranchesReturnComputedPassedAndRepeatedValues) {
  ExpectSameAsReference(R"(
    graph(%c: bool[], %x: f32[3]):
      %e = exp(x=%x)
      %p, %q = if(condition=%c, operands=[%x, %e])
        block(%a: f32[3], %b: f32[3]):
          %s = elementwise_add(x=%a, y=%b)
          return (%s, %s)
        block(%a: f32[3], %b: f32[3]):
          %k = constant(value=f32[3]{1, 2, 3})
          return (%b, %k)
      %r = subtract(x=%q, y=%e)
      return (%p, %r))",
                        {{Bool(true), F32({1, 2, 3})}, {Bool(false), F32({-1, 0, 1})}});
}

TEST_P(RuntimeTest, LoopsSwapCarriedValuesAndKeepInvariants) {
  const Tensor x = F32({1, 2});
  ExpectSameAsReference(R"(
    graph(%n: i64[], %x: f32[2]):
      %zero = fill_constant(shape=[], value=0, dtype=i64)
      %t = tanh(x=%x)
      %i, %p, %q, %same = loop(carried=[%zero, %x, %t, %x], invariants=[%n, %t])
        block(%i: i64[], %p: f32[2], %q: f32[2], %same: f32[2], %n: i64[], %t: f32[2]):
          %more = less_than(x=%i, y=%n)
          return (%more)
        block(%i: i64[], %p: f32[2], %q: f32[2], %same: f32[2], %n: i64[], %t: f32[2]):
          %one = fill_constant(shape=[], value=1, dtype=i64)
          %j = elementwise_add(x=%i, y=%one)
          %u = elementwise_mul(x=%q, y=%t)
          %v = elementwise_add(x=%u, y=%p)
          return (%j, %v, %p, %same)
      return (%i, %p, %q, %same))",
                        {{I64(0), x}, {I64(1), x}, {I64(6), x}});
}

TEST_P(RuntimeTest, ALoopKeepsACarriedValueThatAScatterStartsFrom) {
  ExpectSameAsReference(R"(
    graph(%x: f32[3], %at: i64[4]):
      %a, %b, %old = scan(carried=[%x, %x], sequences=[%at])
        block(%a: f32[3], %b: f32[3], %i: i64[]):
          %grown = elementwise_add(x=%a, y=%b)
          %one = fill_constant(shape=[], value=1)
          %marked = scatter(x=%grown, indices=[%i], axes=[0], updates=%one)
          return (%grown, %marked, %b)
      return (%a, %b, %old))",
                        {{F32({2, 3, 4}), Tensor::FromInts({DType::kI64, {4}}, {2, 0, 0, 1})}});
}

TEST_P(RuntimeTest, ARecurrentLayerIsOneLoopThatCopiesNoSequence) {
  const auto layer = [](int length) {
    return absl::StrCat("graph(%x: f32[", length, R"(,2,3], %h: f32[1,2,4], %u: f32[16,3],
                                 %v: f32[16,4]):
      %y, %p, %q = aten.lstm.input(input=%x, hx=[%h, %h], params=[%u, %v], has_biases=False,
          num_layers=1, dropout=0, train=False, bidirectional=False, batch_first=False)
      return (%y, %p, %q))");
  };
  ExpectSameAsReference(layer(5), {SeededInputs(Parse(layer(5)).module())});
  if (GetParam() != "cpu") return;
  const auto executable = CompileText(layer(50000));
  EXPECT_LT(executable->steps().size(), 20);
  const runtime::Steps& steps = executable->plan().steps;
  const auto loop = std::ranges::find(steps, runtime::Step::kLoop, &runtime::Step::kind);
  ASSERT_NE(loop, steps.end());
  for (const runtime::Step& step : loop->blocks[1]) {
    EXPECT_FALSE(step.name.starts_with("memcpy")) << step.name;
    // Only the scatter into the outputs writes anything large.
    if (step.writes[0].bytes > 1000) {
      EXPECT_EQ(step.writes[0], step.reads[0]) << step.name;
    }
  }
}

TEST_P(RuntimeTest, DrawsTheReferenceRandomNumbersInAndAfterNestedLoops) {
  ExpectSameAsReference(R"(
    graph(%x: f32[1]):
      %before = uniform_random(shape=[5])
      %y = loop(carried=[%x])
        block(%y: f32[1]):
          %noise = uniform_random(shape=[1])
          %noisy = elementwise_add(x=%y, y=%noise)
          %limit = fill_constant(shape=[1], value=12)
          %more = less_than(x=%noisy, y=%limit)
          return (%more)
        block(%y: f32[1]):
          %zero = fill_constant(shape=[1], value=0)
          %z = loop(carried=[%zero])
            block(%z: f32[1]):
              %limit = fill_constant(shape=[1], value=2)
              %more = less_than(x=%z, y=%limit)
              return (%more)
            block(%z: f32[1]):
              %step = uniform_random(shape=[1])
              %next = elementwise_add(x=%z, y=%step)
              return (%next)
          %extra = uniform_random(shape=[1])
          %sum = elementwise_add(x=%z, y=%extra)
          %next = elementwise_add(x=%y, y=%sum)
          return (%next)
      %after = uniform_random(shape=[5])
      return (%before, %y, %after))",
                        {{F32({0})}, {F32({0})}, {F32({20})}});
}

TEST_P(RuntimeTest, ParametersSwapAndTheLastAssignmentWins) {
  const Tensors x = {F32({5, 7})};
  ExpectSameAsReference(R"(
    graph(%x: f32[2]):
      %a = parameter(names=["a"], value=f32[2]{1, 2})
      %b = parameter(names=["b"], value=f32[2]{3, 4})
      %sum = elementwise_add(x=%a, y=%x)
      assign(parameter=%a, value=%x)
      assign(parameter=%a, value=%b)
      assign(parameter=%b, value=%sum)
      return (%a, %b, %sum))",
                        {x, x, x, x});
}

TEST_P(RuntimeTest, OutputsMayBeInputsWeightsViewsRepeatedOrEmpty) {
  ExpectSameAsReference(R"(
    graph(%x: f32[4], %none: f32[0]):
      %w = constant(value=f32[2]{8, 9})
      %e = exp(x=%x)
      %square = reshape(x=%e, shape=[2, 2])
      %tail = slice(x=%e, starts=[1], sizes=[3], steps=[1])
      %nothing = exp(x=%none)
      %zero = reduce_sum(x=%nothing, axes=[0])
      return (%x, %w, %square, %e, %e as again, %tail, %nothing, %zero))",
                        {{F32({1, 2, 3, 4}), F32({})}});
}

TEST_P(RuntimeTest, AFailedRunLeavesTheParametersAndTheContextUsable) {
  const auto context = NewContext(kLookUpAndCount);
  const auto run = [&](int64_t index) { return context->Run({{"i", I64(index)}}); };
  EXPECT_EQ(OrThrow(run(0))["y"].Get(0).AsDouble(), 11);
  ExpectError(run(3).status(), "out of range");
  ExpectError(run(-1).status(), "gather at <text>:8");
  EXPECT_EQ(OrThrow(run(1))["y"].Get(0).AsDouble(), 22);
  EXPECT_EQ(OrThrow(context->GetParameter("tied")).Get(0).AsDouble(), 3);

  OrThrow(context->SetParameter("total", F32({100}).Reshaped({})));
  EXPECT_EQ(OrThrow(run(2))["y"].Get(0).AsDouble(), 130);
  ExpectError(context->SetParameter("total", F32({1})), "must be f32[], not f32[1]");
  ExpectError(context->GetParameter("table").status(), "no parameter named 'table'");
}

TEST_P(RuntimeTest, AFailedAssertionEndsAnEndlessLoop) {
  const auto context = NewContext(R"(
    graph(%i: i64[]):
      %j = loop(carried=[%i])
        block(%i: i64[]):
          %always = fill_constant(shape=[], value=True, dtype=bool)
          return (%always)
        block(%i: i64[]):
          %limit = fill_constant(shape=[], value=100, dtype=i64)
          %small = less_than(x=%i, y=%limit)
          assert(condition=%small, message="too large")
          %j = elementwise_add(x=%i, y=%i)
          return (%j)
      return (%j))");
  ExpectError(context->Run({{"i", I64(1)}}).status(), "too large");
}

TEST_P(RuntimeTest, RefusesBadArguments) {
  const auto context = NewContext(kSumAndProduct);
  const Tensor x = F32({1, 2});
  const Tensor memory = F32({0, 0, 0, 0});
  const auto at = [&](int byte) { return Tensor(x.type(), memory.data() + byte); };
  const auto run = [&](const Tensors& in, const Tensors& out) { return context->Run(in, out); };
  ExpectError(run({x}, {at(0), at(8)}), "expected 2 inputs, not 1");
  ExpectError(run({x, memory}, {at(0), at(8)}), "input 'b' must be f32[2], not f32[4]");
  ExpectError(run({x, x}, {at(0), Tensor()}), "output 'product' is null");
  ExpectError(run({x, x}, {at(0), at(4)}), "output 'product' overlaps output 'sum'");
  ExpectError(run({x, x}, {x, at(0)}), "output 'sum' overlaps input");
  ExpectError(run({at(1), x}, {F32({0, 0}), F32({0, 0})}), "input 'a' is not aligned");
  ExpectError(context->Run({{"a", x}}).status(), "input 'b' is missing");
  ExpectError(context->Run({{"a", x}, {"b", x}, {"c", x}}).status(), "no input is named 'c'");
  OrThrow(run({x, x}, {at(0), at(8)}));
  EXPECT_TRUE(memory == F32({2, 4, 2, 8}));
  EXPECT_TRUE(x == F32({1, 2}));
}

TEST_P(RuntimeTest, ThreadsShareAnExecutableAndNotItsState) {
  const auto executable = CompileText(kLookUpAndCount);
  std::vector<std::thread> threads;
  for (int index = 0; index < 3; ++index) {
    threads.emplace_back([&, index] {
      const auto context = OrThrow(runtime::Context::Create(executable));
      for (int run = 0; run < 200; ++run) {
        const Tensor y = OrThrow(context->Run({{"i", I64(index)}}))["y"];
        ASSERT_EQ(y.Get(0).AsDouble(), 1 + run + 10 * (index + 1));
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
}

TEST_P(RuntimeTest, ChecksAllowForASumThatCancels) {
  const frontend::Program program = Parse(R"(
    graph(%x: f32[4096]):
      %square = aten.mul.Tensor(self=%x, other=%x)
      %mean = aten.mean.default(self=%square)
      %centred = aten.sub.Tensor(self=%square, other=%mean)
      %y = aten.mean.default(self=%centred)
      return (%y))");
  const Target target{GetParam()};
  const auto passes =
      passes::DefaultInferenceOptimizeOptions(target, {.check_fusion_accuracy_pass = "true"});
  EXPECT_EQ(
      Compile(program, {.target = target, .optimize = passes, .check = CheckOptions()}).status(),
      absl::OkStatus());
}

TEST_P(RuntimeTest, ProfilesEachKernel) {
  const auto context = NewContext(kSumAndProduct);
  runtime::Profiler profiler(context->executable());
  const Tensors outputs = OrThrow(context->executable().AllocateOutputs());
  OrThrow(context->Run(Tensors(2, F32({1, 2})), outputs, &profiler));
  const std::vector<runtime::KernelTime> times = profiler.Report();
  ASSERT_EQ(times.size(), context->executable().steps().size());
  EXPECT_TRUE(times[0].name.starts_with("elementwise_add")) << times[0].name;
  EXPECT_GT(times[0].median_ms, 0);
}

INSTANTIATE_TEST_SUITE_P(, RuntimeTest, EveryTarget(), TargetName);

}  // namespace
}  // namespace frit
