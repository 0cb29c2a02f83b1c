// State that is updated in place, on every target.

#include <algorithm>
#include <numeric>

#include "frit/ir/reference/evaluate.h"
#include "frit/tests/targets.h"

namespace frit {
namespace {

// Each state has 512 floats, and no other value is as large.
constexpr int64_t kStateBytes = 2048;

// Declares a parameter whose elements all differ.
std::string Parameter(std::string_view name, std::string_view shape) {
  std::string elements = "0";
  for (int index = 1; index < 512; ++index) absl::StrAppend(&elements, ", ", index / 256.0);
  return absl::StrCat("\n%", name, " = parameter(names=[\"", name, "\"], value=f32[", shape, "]{",
                      elements, "})");
}

class StateUpdateTest : public TargetTest {
 protected:
  // Every program has these inputs. `rows` is valid in [0, 64), and `late` in [0, 3).
  void Start(std::string_view body) {
    const std::string text =
        absl::StrCat("graph(%rows: i64[2], %late: i64[2], %x: f32[2,8]):", body);
    program_ = Parse(text);
    state_ = {};
    context_ = OrThrow(runtime::Context::Create(
        OrThrow(Compile(Parse(text), {.target = {GetParam()}, .check = CheckOptions()}))));
    outputs_ = OrThrow(context_->executable().AllocateOutputs());
  }

  const runtime::Plan& plan() const { return context_->executable().plan(); }

  Tensors Inputs(const Ints& rows, const Ints& late) {
    std::vector<double> x(16);
    std::iota(x.begin(), x.end(), ++num_runs_);
    for (double& element : x) element /= -16;
    return {Tensor::FromInts({DType::kI64, {2}}, rows), Tensor::FromInts({DType::kI64, {2}}, late),
            Tensor::FromDoubles({DType::kF32, {2, 8}}, x)};
  }

  Tensors States() {
    Tensors values;
    for (const runtime::State& state : plan().states)
      values.push_back(OrThrow(context_->GetParameter(state.names[0])));
    return values;
  }

  void ExpectRightRun(const Ints& rows, const Ints& late = {0, 2}) {
    const Tensors inputs = Inputs(rows, late);
    const Tensors expected = Evaluate(program_.module(), inputs, state_);
    OrThrow(context_->Run(inputs, outputs_));
    const Tolerance tolerance = ToleranceFor(program_.module());
    for (size_t index = 0; index < expected.size(); ++index)
      EXPECT_EQ(FindMismatch(outputs_[index], expected[index], tolerance), std::nullopt);
    for (const auto& [name, value] : state_.parameters) {
      EXPECT_EQ(FindMismatch(OrThrow(context_->GetParameter(name)), value, tolerance), std::nullopt)
          << name;
    }
  }

  void ExpectFailedRun(const Ints& rows, const Ints& late) {
    const Tensors before = States();
    ExpectError(context_->Run(Inputs(rows, late), outputs_), "out of range");
    EXPECT_TRUE(States() == before);
  }

  // A device records its work in the second run, so failures come both before and after that.
  void ExpectRightRunsAndHarmlessFailures() {
    for (const int64_t row : {3, 63, 0}) {
      ExpectFailedRun({row, 64}, {0, 1});
      ExpectFailedRun({row, 9}, {1, 3});
      ExpectRightRun({row, 5});
    }
    ExpectFailedRun({7, 7}, {1, 3});
  }

  // The names of the steps that write a buffer as large as a state, other than the state itself.
  Strings WholeCopies() const {
    Strings names;
    for (const runtime::Step* step : context_->executable().steps()) {
      for (const runtime::Range& write : step->writes) {
        if (write.bytes >= kStateBytes &&
            plan().buffers[write.buffer].kind != runtime::Buffer::kState)
          names.push_back(step->name);
      }
    }
    return names;
  }

  int64_t NumStepsWithUndo() const {
    return std::ranges::count_if(plan().steps, [](const auto& step) { return !step.undo.empty(); });
  }

  // It gives every op a kernel, even a reshape, and leaves composites whole.
  static bool IsInterpreter() { return GetParam() == "interpreter"; }

  frontend::Program program_;
  EvaluationState state_;
  std::unique_ptr<runtime::Context> context_;
  Tensors outputs_;
  int num_runs_ = 0;
};

// A look-up that needs %y, and so comes after it. It fails if `late` is out of range.
constexpr std::string_view kLateLookUp = R"(
    %three = slice(x=%y, starts=[0], sizes=[3], steps=[1])
    %table = cumsum(x=%three, axis=0)
    %z = gather(x=%table, indices=[%late], axes=[0])
    return (%z))";

TEST_P(StateUpdateTest, AScatterIsUndoneIfALaterStepFails) {
  for (const std::string_view combine : {"assign", "add"}) {
    Start(absl::StrCat(Parameter("cache", "64,8"), R"(
      %next = scatter(x=%cache, indices=[%rows], axes=[0], updates=%x, combine=")",
                       combine, R"(")
      assign(parameter=%cache, value=%next)
      %y = reduce_sum(x=%next, axes=[0]))",
                       kLateLookUp));
    EXPECT_EQ(WholeCopies(), Strings());
    EXPECT_EQ(NumStepsWithUndo(), 1);
    ExpectRightRunsAndHarmlessFailures();
  }
}

TEST_P(StateUpdateTest, AFailedScatterIntoAChangedCopyLeavesTheStateAlone) {
  Start(absl::StrCat(Parameter("cache", "64,8"), R"(
    %u = gather(x=%x, indices=[%late], axes=[0])
    %half = aten.mul.Tensor(self=%cache, other=0.5)
    %next = scatter(x=%half, indices=[%rows], axes=[0], updates=%u)
    assign(parameter=%cache, value=%next)
    %y = reduce_sum(x=%next, axes=[0])
    return (%y))"));
  for (const int64_t row : {3, 63, 0}) {
    ExpectFailedRun({row, 64}, {0, 1});
    ExpectFailedRun({row, 9}, {1, 2});
    ExpectRightRun({row, 5}, {1, 0});
  }
}

TEST_P(StateUpdateTest, AScatterOfNoRowsChecksNoIndex) {
  Start(absl::StrCat(Parameter("cache", "64,8"), R"(
    %index = slice(x=%late, starts=[1], sizes=[1], steps=[1])
    %none = broadcast_to(x=%index, shape=[0])
    %nothing = slice(x=%x, starts=[0,0], sizes=[0,8], steps=[1,1])
    %same = scatter(x=%x, indices=[%none], axes=[0], updates=%nothing)
    %next = scatter(x=%cache, indices=[%rows], axes=[0], updates=%same)
    assign(parameter=%cache, value=%next)
    %sum = reduce_sum(x=%next, axes=[0], keep_dims=True)
    %y = scatter(x=%x, indices=[%index], axes=[0], updates=%sum)
    return (%y))"));
  ExpectFailedRun({3, 5}, {0, 2});
  ExpectRightRun({3, 5}, {0, 1});
}

TEST_P(StateUpdateTest, ScattersThatShareTheirIndicesNeedNoUndo) {
  Start(absl::StrCat(Parameter("keys", "64,8"), Parameter("values", "64,8"), R"(
    %u = gather(x=%x, indices=[%late], axes=[0])
    %k = scatter(x=%keys, indices=[%rows], axes=[0], updates=%u)
    %v = scatter(x=%values, indices=[%rows], axes=[0], updates=%x)
    assign(parameter=%keys, value=%k)
    assign(parameter=%values, value=%v)
    %y = matmul(x=%k, y=%v, transpose_x=True)
    return (%y))"));
  EXPECT_EQ(WholeCopies(), Strings());
  const bool can_every_kernel_fail = IsInterpreter() || GetParam() == "recording";
  EXPECT_EQ(NumStepsWithUndo(), can_every_kernel_fail ? 2 : 0);
  for (const int64_t row : {3, 63, 0}) {
    ExpectFailedRun({row, 64}, {0, 1});
    ExpectFailedRun({row, 9}, {1, 2});
    ExpectRightRun({row, 5}, {1, 0});
  }
}

TEST_P(StateUpdateTest, ScattersIntoOneStateAreUndoneLatestFirst) {
  Start(absl::StrCat(Parameter("cache", "64,8"), R"(
    %first = scatter(x=%cache, indices=[%late], axes=[0], updates=%x)
    %seen = reduce_sum(x=%first, axes=[0])
    %u = broadcast_to(x=%seen, shape=[2,8])
    %second = scatter(x=%first, indices=[%rows], axes=[0], updates=%u, combine="max")
    assign(parameter=%cache, value=%second)
    %y = reduce_sum(x=%second, axes=[0]))",
                     kLateLookUp));
  EXPECT_EQ(WholeCopies(), Strings());
  EXPECT_EQ(NumStepsWithUndo(), 2);
  ExpectRightRunsAndHarmlessFailures();
  ExpectFailedRun({0, 1}, {0, 3});
  ExpectFailedRun({0, 1}, {0, 64});
}

TEST_P(StateUpdateTest, ADecodersLayersWriteOnlyTheirRows) {
  // Each layer writes its keys and its values in one of PyTorch's ways, and attends to both.
  const auto attend = [](int layer) {
    return absl::StrCat("\nassign(parameter=%keys", layer, ", value=%k", layer,
                        ")\nassign(parameter=%values", layer, ", value=%v", layer, ")\n%h",
                        layer + 1, " = aten.scaled_dot_product_attention.default(query=%h", layer,
                        ", key=%k", layer, ", value=%v", layer, ")");
  };
  Start(absl::StrCat(Parameter("keys0", "1,1,64,8"), Parameter("values0", "1,1,64,8"),
                     Parameter("keys1", "1,1,64,8"), Parameter("values1", "1,1,64,8"), R"(
    %h0 = reshape(x=%x, shape=[1,1,2,8])
    %k0 = aten.index_copy.default(self=%keys0, dim=2, index=%rows, source=%h0)
    %v0 = aten.index_put.default(self=%values0, indices=[None, None, %rows], values=%h0))",
                     attend(0), R"(
    %column = reshape(x=%rows, shape=[1,1,2,1])
    %places = broadcast_to(x=%column, shape=[1,1,2,8])
    %k1 = aten.scatter.src(self=%keys1, dim=2, index=%places, src=%h1)
    %flat = reshape(x=%values1, shape=[64,8])
    %flat_h1 = reshape(x=%h1, shape=[2,8])
    %flat_v1 = aten.index_copy.default(self=%flat, dim=0, index=%rows, source=%flat_h1)
    %v1 = reshape(x=%flat_v1, shape=[1,1,64,8]))",
                     attend(1), "\n%y = reshape(x=%h2, shape=[16])", kLateLookUp));
  if (!IsInterpreter()) {
    EXPECT_EQ(WholeCopies(), Strings());
  }
  ExpectRightRunsAndHarmlessFailures();
}

TEST_P(StateUpdateTest, AnElementwiseUpdateFollowsTheLastCheck) {
  Start(absl::StrCat(Parameter("w", "64,8"), R"(
    %picked = gather(x=%w, indices=[%rows], axes=[0])
    %sums = reduce_sum(x=%picked, axes=[0])
    %three = slice(x=%sums, starts=[0], sizes=[3], steps=[1])
    %two = gather(x=%three, indices=[%late], axes=[0])
    %scan = cumsum(x=%two, axis=0)
    %step = slice(x=%scan, starts=[1], sizes=[1], steps=[1])
    %next = subtract(x=%w, y=%step)
    assign(parameter=%w, value=%next)
    return (%scan))"));
  EXPECT_EQ(WholeCopies(), Strings());
  ExpectRightRunsAndHarmlessFailures();
}

TEST_P(StateUpdateTest, ALaterReaderOfTheOldStateKeepsTwoCopies) {
  Start(absl::StrCat(Parameter("cache", "64,8"), R"(
    %next = scatter(x=%cache, indices=[%rows], axes=[0], updates=%x)
    assign(parameter=%cache, value=%next)
    %change = subtract(x=%next, y=%cache)
    %y = reduce_sum(x=%change, axes=[0]))",
                     kLateLookUp));
  EXPECT_FALSE(WholeCopies().empty());
  ExpectRightRunsAndHarmlessFailures();
}

INSTANTIATE_TEST_SUITE_P(, StateUpdateTest, EveryTarget(), TargetName);

}  // namespace
}  // namespace frit
