// Runs each C++ block of the docs, to see that it does what its page says. blocks.py extracts the
// blocks and gives them the names that these tests have.

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "frit/compiler/create_model.h"
#include "frit/frontend/autodiff/autodiff.h"
#include "frit/ir/io/files.h"
#include "frit/tests/targets.h"

// The blocks define these.
absl::StatusOr<frit::NamedTensors> RunModel(const std::string& path,
                                            const frit::NamedTensors& inputs);
absl::StatusOr<frit::frontend::Program> BuildRunningSums();
absl::Status RunOnStream(frit::Session& session, int gpu, void* stream, float* x, float* y,
                         int64_t rows);
bool IsDepthwise(const frit::Op& op);
absl::StatusOr<std::vector<double>> Train(frit::frontend::Program model,
                                          const std::vector<frit::NamedTensors>& batches);

namespace frit {
namespace {

Tensor F32(const Shape& shape, const Floats& values) {
  return Tensor::FromDoubles({DType::kF32, shape}, values);
}

Floats YOf(frontend::Program program, const Tensor& x, const std::string& target = "cpu") {
  const auto executable = OrThrow(Compile(std::move(program), {.target = {target}}));
  return OrThrow(OrThrow(runtime::Context::Create(executable))->Run({{"x", x}}))
      .at("y")
      .ToDoubles();
}

// Runs the default inference pipeline with `pass` enabled, and returns the text of the module just
// after that pass. It is empty if the pass changed nothing.
std::string AfterPass(const std::string& pass, std::string_view text) {
  std::string after;
  passes::OptimizeOptions options =
      passes::DefaultInferenceOptimizeOptions({"cpu"}, {.enable_passes = pass});
  options.hooks.push_back({.after = [&](const passes::Pass& ran, const Module& module,
                                        const passes::PassOutcome& outcome) {
    if (ran.name != pass || !outcome.changed) return;
    after = PrintModule(module, {.header = false, .result_types = false});
  }});
  OrThrow(passes::Optimize(Parse(text), {}, {"cpu"}, options));
  return after;
}

TEST(Snippet, library) {
  const std::string path = testing::TempDir() + "/model.frit";
  OrThrow(WriteFileAtomically(path, "graph(%x: f32[2]): %y = negative(x=%x) return (%y)"));
  EXPECT_EQ(OrThrow(RunModel(path, {{"x", F32({2}, {1, -2})}})).at("y").ToDoubles(),
            (Floats{-1, 2}));
  ExpectError(RunModel(path + ".absent.frit", {}).status(), "absent.frit");
}

// //tests/cuda has such calls on the cuda target.
TEST(Snippet, cuda_device_tensors) {
  Session session(
      OrThrow(CreateModel(Parse("graph(%x: f32[1,256]): %y = negative(x=%x) return (%y)"))));
  std::vector<float> x(256, 1), y(256);
  ExpectError(RunOnStream(session, 1, nullptr, x.data(), y.data(), 1), "on device 1");
}

TEST(Snippet, ops_building_a_program_in_cpp) {
  EXPECT_EQ(YOf(OrThrow(BuildRunningSums()), F32({2, 3}, {1, -2, 3, -4, 5, 6})),
            (Floats{1, 1, 4, 0, 5, 11}));
}

TEST(Snippet, ops_adding_a_composite) {
  const Tensor x = F32({3}, {-3, 0, 1});
  frontend::Program program = Parse("graph(%x: f32[3]): %y = example.softsign(x=%x) return (%y)");
  for (const std::string& target : hlir::TargetKeys()) {
    EXPECT_EQ(YOf(program, x, target), (Floats{-0.75, 0, 0.5})) << target;
  }
  Module& module = program.module();
  const Value seed = Fill(module, {3}, 1, DType::kF32);
  module.SetOutputs(
      frontend::Differentiate(module.body().results(), {seed}, module.body().inputs()), {{"y"}});
  EXPECT_EQ(YOf(program, x), (Floats{0.0625, 1, 0.25}));
}

TEST(Snippet, ops_typed_views) {
  const frontend::Program program = Parse(R"(
    graph(%x: f32[1,2,4,4], %thin: f32[2,1,1,1], %full: f32[2,2,1,1]):
      %plain = conv2d(x=%x, weight=%thin, groups=2)
      %fused = fused_conv2d(x=%x, weight=%thin, groups=2, activation="relu")
      %call = custom_call(api="any", original_op="conv2d", x=%x, weight=%thin, groups=2)
      %of_data = conv2d_backward_data(grad=%x, weight=%thin, shape=[1,2,4,4], groups=2)
      %of_filter = conv2d_backward_filter(grad=%x, x=%x, shape=[2,1,1,1], groups=2)
      %dense = conv2d(x=%x, weight=%full)
      %other = exp(x=%x)
      return ())");
  Strings found;
  for (const Op* op : program.module().body().ops()) {
    if (IsDepthwise(*op)) found.push_back(op->result().name());
  }
  EXPECT_EQ(found, (Strings{"plain", "fused", "call", "of_data", "of_filter"}));
}

TEST(Snippet, passes_writing_a_pass) {
  EXPECT_EQ(AfterPass("DropDoubleNegation", R"(
    graph(%x: f32[4]):
      %once = aten.neg.default(self=%x)
      %twice = aten.neg.default(self=%once)
      %y = aten.exp.default(self=%twice)
      return (%y))"),
            "graph(%x: f32[4]):\n  %y = exp(x=%x)\n  return (%y)\n");
  EXPECT_EQ(AfterPass("DropDoubleNegation", "graph(%x: f32[4]): %y = negative(x=%x) return (%y)"),
            "");
}

TEST(Snippet, passes_patterns_as_text) {
  const auto after = [](std::string_view dtype) {
    return AfterPass("FuseSilu", absl::StrCat("graph(%x: ", dtype, R"([4]):
      %s = aten.sigmoid.default(self=%x)
      %y = aten.mul.Tensor(self=%x, other=%s)
      return (%y))"));
  };
  EXPECT_EQ(after("f32"), "graph(%x: f32[4]):\n  %y = aten.silu.default(self=%x)\n  return (%y)\n");
  EXPECT_EQ(after("f64"), "");
}

TEST(Snippet, training_from_cpp) {
  const frontend::Program model = Parse(R"(
    graph(%x: f32[2]):
      %w = parameter(names=["w"], value=f32[2]{1, 2})
      %loss = aten.mse_loss.default(self=%w, target=%x)
      return (%loss))");
  const Floats losses = OrThrow(Train(model, {3, {{"x", F32({2}, {0, 0})}}}));
  ASSERT_EQ(losses.size(), 3u);
  EXPECT_EQ(losses[0], 2.5);
  EXPECT_LT(losses[1], losses[0]);
  EXPECT_LT(losses[2], losses[1]);
}

}  // namespace
}  // namespace frit
