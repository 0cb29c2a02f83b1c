// Deliberately wrong passes and kernels, and the checks that must name them.

#include <algorithm>
#include <cmath>

#include "frit/backends/reference_kernel.h"
#include "frit/passes/support.h"
#include "frit/tests/targets.h"

namespace frit {
namespace {

// Right unless it has fused a tanh, and then wrong by 0.01 in one element.
class FaultyKernel : public backends::ReferenceKernel {
 public:
  using ReferenceKernel::ReferenceKernel;

  void Run(const runtime::Launch& launch) const override {
    ReferenceKernel::Run(launch);
    const std::vector<Op*> ops = module().body().ops();
    if (ops.size() > 1 && ops.back()->Is("tanh")) {
      reinterpret_cast<float*>(launch.buffers[module().body().inputs().size()])[2] += 0.01f;
    }
  }
};

class FaultyBackend : public hlir::Backend {
 public:
  bool Accepts(const hlir::Group&, const Target&) const override { return true; }
  std::vector<hlir::BuiltKernel> Build(const std::vector<hlir::Group>& groups,
                                       const hlir::BuildOptions&) const override {
    std::vector<hlir::BuiltKernel> kernels;
    for (const hlir::Group& group : groups) {
      kernels.push_back({.kernel = std::make_shared<FaultyKernel>(group),
                         .reads = group.inputs,
                         .writes = group.outputs});
    }
    return kernels;
  }
};

bool DropExp(Op& op, Rewriter& rewriter) {
  if (!op.Is("exp")) return false;
  rewriter.Replace(op, op.operand(0) + 1);
  return true;
}

bool AssignForNegative(Op& op, Rewriter& rewriter) {
  if (!op.Is("negative")) return false;
  const Value negated = op.operand(0) * -1;
  Assign(op.operand(0), negated);
  rewriter.Replace(op, negated);
  return true;
}

// Right, but it rounds each half of the sum.
bool SplitSum(Op& op, Rewriter& rewriter) {
  if (!op.Is(kReduceSum) || op.operand(0).shape() != Shape{64, 64}) return false;
  const auto half = [&](int64_t first) {
    return ReduceSum(SliceAxis(op.operand(0), 0, first, 32), {0});
  };
  rewriter.Replace(op, half(0) + half(32));
  return true;
}

// Wrong, though by less than a rounding error of the tensor's largest element.
bool DropEpsilon(Op& op, Rewriter& rewriter) {
  if (!op.Is(kAdd) || !FillValueOf(op.operand(1))) return false;
  rewriter.Replace(op, op.operand(0));
  return true;
}

const bool kRegistered[] = {
    passes::RegisterRule("SplitSum", passes::PassKind::kProgram, "Right.", SplitSum),
    passes::RegisterRule("DropEpsilon", passes::PassKind::kProgram, "Wrong.", DropEpsilon),
    passes::RegisterRule("NegateInPlace", passes::PassKind::kProgram, "Wrong.", AssignForNegative),
    hlir::RegisterBackend("faulty", std::make_unique<FaultyBackend>()),
    passes::RegisterRule("LineariseExp", passes::PassKind::kProgram, "Wrong.", DropExp),
};

// The second group's fault is too small to see in the output.
constexpr std::string_view kFused = R"(
  graph(%x: f32[4]):
    %noise = uniform_random(shape=[4]) @group(0)
    %noisy = elementwise_add(x=%x, y=%noise) @group(0)
    %e = exp(x=%noisy) @group(0)
    %n = negative(x=%e) @group(1)
    %t = tanh(x=%n) @group(1)
    %y = reduce_max(x=%t, axes=[0]) @group(2)
    return (%y))";

absl::Status CheckWith(std::string_view text, const std::string& target, const Strings& passes,
                       const CheckOptions& check = {}) {
  return Compile(Parse(text), {.target = {target},
                               .optimize = passes::NamedPassesOptimizeOptions(passes, {target}),
                               .check = check})
      .status();
}

absl::Status RunWithFusionCheck(const std::string& target, const std::string& setting,
                                const std::vector<double>& x = {-1, 0, 1, 2}) {
  return Guard([&] {
    const passes::OptimizeOptions options = passes::NamedPassesOptimizeOptions(
        {"CheckFusionAccuracyPass"}, {target},
        {.use_custom_call = false, .check_fusion_accuracy_pass = setting});
    const auto executable =
        OrThrow(Compile(Parse(kFused), {.target = {target}, .optimize = options}));
    const auto context = OrThrow(runtime::Context::Create(executable));
    OrThrow(context->Run({{"x", Tensor::FromDoubles({DType::kF32, {4}}, x)}}));
  });
}

TEST(Check, NamesAWrongPass) {
  const Strings passes = {"DeadCodeEliminate", "LineariseExp", "AutoBroadcast"};
  ExpectError(CheckWith(kFused, "interpreter", passes),
              "pass LineariseExp diverges: in output 'y', element [] is ");
  ExpectError(CheckWith(R"(
    graph(%x: f32[4]):
      %w = parameter(names=["w"], value=f32[4]{0, 0, 0, 0})
      %e = exp(x=%x)
      assign(parameter=%w, value=%e)
      return (%w))",
                        "interpreter", passes),
              "pass LineariseExp diverges: in parameter 'w'");
}

TEST(Check, NamesAPassThatChangesAWeight) {
  ExpectError(CheckWith(R"(
    graph():
      %w = parameter(names=["w"], value=f32[2]{1, 2})
      %y = negative(x=%w)
      return (%y))",
                        "interpreter", {"NegateInPlace"}),
              "pass NegateInPlace diverges: parameter 'w' is written");
}

TEST(Check, NamesAWrongKernel) {
  const Strings passes = {"BuildNonFusedGroupsPass"};
  ExpectError(CheckWith(kFused, "faulty", passes),
              "kernel negative+tanh f32[4] diverges: in %t of tanh at <text>:7, element [2] is ");
  EXPECT_EQ(CheckWith(kFused, "faulty", passes, {.atol = 0.02}), absl::OkStatus());
}

TEST(Check, ReportsEachStageOfARightCompilation) {
  Strings stages;
  const CheckOptions check{
      .on_agreement = [&](std::string_view stage) { stages.emplace_back(stage); }};
  EXPECT_EQ(CheckWith(kFused, "faulty", {"EmptyPass", "BuildNonFusedGroupsPass"}, check),
            absl::OkStatus());
  EXPECT_EQ(stages, (Strings{"pass BuildNonFusedGroupsPass", "the run kernel by kernel",
                             "the executable"}));
}

// The sums are zero but for rounding, and the division makes them large, as Adam's does.
constexpr std::string_view kMagnifiesNoise = R"(
  graph(%x: f32[64,64]):
    %mean = aten.mean.dim(self=%x, dim=[0])
    %centred = subtract(x=%x, y=%mean)
    %g = reduce_sum(x=%centred, axes=[0])
    %size = abs(x=%g)
    %eps = fill_constant(shape=[], value=1e-8)
    %divisor = elementwise_add(x=%size, y=%eps)
    %y = divide(x=%g, y=%divisor)
    return (%y))";

// So fine that the last bit of a tanh decides many of the steps.
constexpr std::string_view kQuantises = R"(
  graph(%x: f32[4096]):
    %t = tanh(x=%x)
    %steps = fill_constant(shape=[], value=1e6)
    %scaled = elementwise_mul(x=%t, y=%steps)
    %rounded = round(x=%scaled)
    %y = cast(x=%rounded, dtype=i32)
    return (%y))";

TEST(Check, TellsMagnifiedRoundingFromAFault) {
  const Strings fused = {"Decomposer", "AutoBroadcast", "OpFusionPass"};
  const Strings unfused = {"Decomposer", "AutoBroadcast", "BuildNonFusedGroupsPass"};
  for (const auto& [text, target, passes, stage] :
       {std::tuple(kMagnifiesNoise, "interpreter", Strings{"SplitSum"}, "pass SplitSum"),
        {kMagnifiesNoise, "cpu", fused, "the run kernel by kernel"},
        {kMagnifiesNoise, "cpu", unfused, "the run kernel by kernel"},
        {kQuantises, "cpu", fused, "the run kernel by kernel"},
        {kQuantises, "cpu", unfused, "the run kernel by kernel"}}) {
    Strings stages;
    EXPECT_EQ(
        CheckWith(text, target, passes,
                  {.on_agreement = [&](std::string_view name) { stages.emplace_back(name); }}),
        absl::OkStatus());
    const std::string excused = absl::StrCat(stage, ", but for rounding that the model magnifies");
    EXPECT_EQ(std::ranges::count(stages, excused), 1) << text;
    ExpectError(CheckWith(text, target, passes, {.rtol = 1e-4}), "diverges");
  }
}

TEST(Check, NamesASmallFaultThatIsMagnified) {
  ExpectError(CheckWith(R"(
    graph(%x: f32[8]):
      %zero = fill_constant(shape=[], value=0)
      %positive = max(x=%x, y=%zero)
      %eps = fill_constant(shape=[], value=1e-10)
      %sum = elementwise_add(x=%positive, y=%eps)
      %y = log(x=%sum)
      return (%y))",
                        "interpreter", {"DropEpsilon"}),
              "pass DropEpsilon diverges");
}

TEST(CheckFusionAccuracyPass, NamesAWrongFusedKernel) {
  EXPECT_EQ(RunWithFusionCheck("interpreter", "true"), absl::OkStatus());
  ExpectError(
      RunWithFusionCheck("faulty", "Yes"),
      "fused group 1 (negative, tanh) differs from its unfused ops in output %t: element [2]");
}

TEST(CheckFusionAccuracyPass, FollowsItsSettings) {
  EXPECT_EQ(RunWithFusionCheck("faulty", "atol=0.02"), absl::OkStatus());
  ExpectError(RunWithFusionCheck("faulty", " rtol = 1e-3; atol=0;"), "fused group 1");
  testing::internal::CaptureStderr();
  EXPECT_EQ(RunWithFusionCheck("faulty", "only_warning=true"), absl::OkStatus());
  EXPECT_TRUE(testing::internal::GetCapturedStderr().starts_with("warning: fused group 1"));

  const std::vector<double> with_nan = {NAN, 0, 1, 2};
  EXPECT_EQ(RunWithFusionCheck("interpreter", "1", with_nan), absl::OkStatus());
  EXPECT_EQ(RunWithFusionCheck("interpreter", "rtol=1e-3;equal_nan=true", with_nan),
            absl::OkStatus());
  ExpectError(RunWithFusionCheck("interpreter", "rtol=1e-3", with_nan), "fused group 0");
  for (const char* bad : {"maybe", "rtol=x", "rtol=-1", "atol=nan", "equal_nan=2", "tol=1"}) {
    ExpectError(RunWithFusionCheck("interpreter", bad), "cannot read");
  }
}

}  // namespace
}  // namespace frit
