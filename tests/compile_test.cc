// What `Compile` does with custom calls, views and constants.

#include "frit/hlir/external_api_registry.h"
#include "frit/tests/targets.h"

namespace frit {
namespace {

// Gives the constant that it was built with, by way of its scratch memory.
class PackedKernel : public runtime::Kernel {
 public:
  static constexpr int64_t kBytes = 8;
  void Run(const runtime::Launch& launch) const override {
    launch.stream.Copy(launch.scratch, launch.buffers[0], kBytes);
    launch.stream.Copy(launch.buffers[1], launch.scratch, kBytes);
  }
  int64_t scratch_bytes() const override { return kBytes; }
};

const bool kRegistered = hlir::ExternalApiRegistry::RegisterBinder(
    "packed_copy", "recording", [](const Op& op, const hlir::BuildOptions&) {
      Require(op.operand(0).ProducerIf("constant") != nullptr, "needs a constant");
      return hlir::BuiltKernel{.kernel = std::make_shared<PackedKernel>(),
                               .constants = {(*op.operand(0).producer())["value"].tensor().Clone()},
                               .writes = op.results()};
    });

hlir::Graph GraphOf(std::string_view lines) {
  return hlir::Graph(
      Parse(absl::StrCat("graph(%x: f32[2,2]):\n", lines, "\nreturn (%y)")).TakeModule());
}

Strings StepNames(const runtime::Executable& executable) {
  Strings names;
  for (const runtime::Step* step : executable.steps()) names.push_back(step->name);
  return names;
}

TEST(Compile, KeepsNoConstantThatNoStepReads) {
  std::shared_ptr<const runtime::Executable> executable;
  std::weak_ptr<std::byte> unread;
  {
    const hlir::Graph graph = GraphOf(R"(
      %w = constant(value=f32[2]{1, 2})
      %y = custom_call(api="view", original_op="slice", x=%w, starts=[0], sizes=[0], steps=[1]))");
    unread = graph.module().body().first_op()["value"].tensor().storage();
    executable = OrThrow(Compile(graph, {.target = {"interpreter"}}));
  }
  EXPECT_TRUE(unread.expired());
  EXPECT_EQ(executable->constant_bytes(), 0);
}

TEST(Compile, GivesACustomCallItsOwnConstantsAndScratch) {
  const hlir::Graph graph = GraphOf(R"(
    %w = constant(value=f32[2]{1, 2})
    %y = custom_call(api="packed_copy", original_op="identity", x=%w))");
  const auto executable = OrThrow(Compile(graph, {.target = {"recording"}}));
  EXPECT_EQ(StepNames(*executable), Strings{"packed_copy f32[2]"});
  EXPECT_EQ(executable->constant_bytes(), PackedKernel::kBytes);
  const NamedTensors outputs = OrThrow(
      OrThrow(runtime::Context::Create(executable))->Run({{"x", SeededInputs(graph.module())[0]}}));
  EXPECT_EQ(outputs.at("y").ToDoubles(), (std::vector<double>{1, 2}));
}

TEST(Compile, WritesAnOutputInPlaceThroughAView) {
  const auto executable = OrThrow(Compile(GraphOf(R"(
    %e = exp(x=%x)
    %unused = tanh(x=%x)
    %y = custom_call(api="view", original_op="reshape", x=%e, shape=[4]))"),
                                          {.target = {"interpreter"}}));
  EXPECT_EQ(StepNames(*executable), Strings{"exp f32[2,2]"});
  EXPECT_EQ(executable->arena_bytes(), 0);
}

TEST(Compile, RefusesToWriteOverAWeight) {
  const hlir::Graph graph = GraphOf("%y = constant(value=f32[2]{1, 2})");
  const auto context =
      OrThrow(runtime::Context::Create(OrThrow(Compile(graph, {.target = {"interpreter"}}))));
  const Tensors weight = {graph.module().body().first_op()["value"].tensor()};
  ExpectError(context->Run(SeededInputs(graph.module()), weight), "output 'y' overlaps a weight");
}

TEST(Compile, NamesWhatItCannotCompile) {
  const std::pair<std::string_view, std::string_view> cases[] = {
      {R"(%y = custom_call(api="view", original_op="transpose", x=%x, axes=[1, 0]))",
       "cannot be a view"},
      {R"(%y = custom_call(api="memcpy", original_op="exp", x=%x))", "cannot be a memcpy"},
      {R"(%y = custom_call(api="memset", original_op="fill_constant", shape=[2], value=-0.0))",
       "cannot be a memset"},
      {R"(%y = custom_call(api="nowhere", original_op="exp", x=%x))", "has no API 'nowhere'"},
      {R"(%y = custom_call(api="packed_copy", original_op="exp", x=%x))",
       "<text>:2: needs a constant"},
      {"%c = constant(value=f32[]{1}) @group(0) %y = exp(x=%c) @group(0)", "cannot share a group"},
      {"%c = arange(size=2) %f = cast(x=%c, dtype=f32) %y = max(x=%x, y=%f)",
       "needs AutoBroadcast"},
  };
  for (const auto& [lines, message] : cases) {
    ExpectError(Compile(GraphOf(lines), {.target = {"recording"}}).status(), message);
  }
  ExpectError(Compile(Parse("graph(): return ()"), {.target = {"tpu"}}).status(),
              "unknown target 'tpu'");
}

}  // namespace
}  // namespace frit
