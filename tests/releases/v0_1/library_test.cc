// A program against the C++ API of release 0.1, through its public targets and stable headers.
// It must keep compiling and passing as it is.

#include <atomic>
#include <cstring>

#include "frit/backends/compile.h"
#include "frit/backends/compiled_file.h"
#include "frit/backends/xpu/device.h"
#include "frit/frontend/autodiff/autodiff.h"
#include "frit/frontend/builder.h"
#include "frit/frontend/import/load.h"
#include "frit/frontend/program.h"
#include "frit/hlir/artifacts.h"
#include "frit/hlir/backend.h"
#include "frit/hlir/external_api_registry.h"
#include "frit/ir/error.h"
#include "frit/ir/evaluate.h"
#include "frit/ir/io/safetensors.h"
#include "frit/ir/module.h"
#include "frit/ir/primitives.h"
#include "frit/ir/proto/serialize.h"
#include "frit/ir/text/subgraph_rewriter.h"
#include "frit/ir/text/text.h"
#include "frit/ir/verifier.h"
#include "frit/passes/flags.h"
#include "frit/passes/optimize.h"
#include "frit/passes/pass.h"
#include "frit/passes/support.h"
#include "frit/training/schedule.h"
#include "frit/training/trainer.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace {

using frit::DType;
using frit::NamedTensors;
using frit::OrThrow;
using frit::Tensor;
using frit::TensorType;
using frit::Value;
using frit::Values;
using frit::frontend::Builder;
using frit::frontend::Program;
using frit::runtime::Context;
using frit::runtime::Executable;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
namespace hlir = frit::hlir;
namespace passes = frit::passes;
namespace training = frit::training;

const TensorType kPair{DType::kF32, {2}};
const frit::Target kCpu{.key = "cpu", .arch = ""};

Tensor Pair(double first, double second) { return Tensor::FromDoubles(kPair, {first, second}); }
Program Parse(std::string_view text) { return Program(OrThrow(frit::ParseModule(text, "test"))); }
std::string Temporary(std::string_view name) { return absl::StrCat(testing::TempDir(), name); }

std::vector<double> YOf(const absl::StatusOr<std::shared_ptr<const Executable>>& executable,
                        const Tensor& x = Pair(1, -2)) {
  const std::unique_ptr<Context> context = OrThrow(Context::Create(OrThrow(executable)));
  return OrThrow(context->Run({{"x", x}})).at("y").ToDoubles();
}

// y = relu(x * w), with w = [3, 4].
Program Scaled() {
  Builder b;
  const Value product = b.Name(b.Mul(b.Input("x", kPair), b.Parameter("w", Pair(3, 4))), "product");
  return OrThrow(b.Build({b.Name(b.Relu(product), "y")}));
}

// ---- What a user adds: an op, its gradient, passes, a library call, an importer and a target ----

class Doubling : public frit::runtime::Kernel {
 public:
  void Prepare() const override {}
  int64_t scratch_bytes() const override { return 8; }
  void Run(const frit::runtime::Launch& launch) const override {
    std::memcpy(launch.scratch, launch.buffers[0], 8);
    launch.pool.ParallelFor(2, [&](int i) {
      reinterpret_cast<float*>(launch.buffers[1])[i] =
          2 * reinterpret_cast<const float*>(launch.scratch)[i];
    });
  }
};

// Gives each op its own step, and borrows the kernels of the cpu target.
class Unfused : public hlir::Backend {
 public:
  std::vector<std::string> PassesAt(hlir::PipelinePoint point, bool) const override {
    if (point == hlir::PipelinePoint::kBeforeDecomposer) return {"FindDoubling"};
    return {};
  }
  bool KeepsWhole(const frit::Op&) const override { return false; }
  bool RunsProgramsAsGiven() const override { return false; }
  bool Accepts(const hlir::Group& group, const frit::Target&) const override {
    return group.ops.size() == 1;
  }
  std::vector<hlir::BuiltKernel> Build(const std::vector<hlir::Group>& groups,
                                       const hlir::BuildOptions& options) const override {
    return hlir::GetBackend("cpu").Build(
        groups, {.target = kCpu, .pool = options.pool, .artifacts = hlir::NoArtifacts()});
  }
  std::shared_ptr<frit::runtime::Device> device() const override {
    return frit::runtime::HostDevice();
  }
  std::string DefaultArch() const override { return "any"; }
  std::map<std::string, int64_t> Counters() const override { return {{"none", 0}}; }
};

class CountingPool : public frit::runtime::ThreadPool {
 public:
  int num_threads() const override { return 1; }
  void ParallelFor(int count, absl::FunctionRef<void(int)> task) override {
    ++calls;
    for (int index = 0; index < count; ++index) task(index);
  }
  std::atomic<int> calls = 0;
};

// Its memory is the host's, and it has none of the fused ops.
class EmptyXpu : public frit::xpu::Device {
 public:
  std::shared_ptr<std::byte> Allocate(int64_t bytes) override {
    return frit::runtime::HostDevice()->Allocate(bytes);
  }
  void Copy(Direction, std::byte* to, const std::byte* from, int64_t bytes) override {
    std::memcpy(to, from, bytes);
  }
  void FindMax(const float*, int64_t, float*) override { frit::Unsupported("no scans"); }
  void Fc(const frit::xpu::FcCall&, frit::runtime::ThreadPool&) override { frit::Fail("no fc"); }
  void Conv2d(const frit::xpu::Conv2dCall&, frit::runtime::ThreadPool&) override {
    frit::Fail("no convolutions");
  }
  int64_t WorkspaceBytes(const frit::xpu::FcCall& call, int) const override { return call.rows; }
  int64_t WorkspaceBytes(const frit::xpu::Conv2dCall&, int) const override { return 0; }
};

bool FindDoubling(frit::Module& module, const passes::PassContext& context) {
  context.note("looked");
  return frit::SubgraphRewriter()
      .Add("graph(%x): %y = elementwise_add(x=%x, y=%x) return (%y)",
           "graph(%x): %y = user.twice(x=%x) return (%y)",
           [](const frit::SubgraphRewriter::Match& match) { return match.contains("x"); })
      .Run(module);
}

bool DropNegations(frit::Op& op, frit::Rewriter& rewriter) {
  const frit::Op* inner = op.Is("negative") ? op.operand(0).ProducerIf("negative") : nullptr;
  if (inner != nullptr) passes::Forward(op, {inner->operand(0)}, rewriter);
  return inner != nullptr;
}

const bool kRegistered[] = {
    frit::RegisterOp({.schema = "user.twice(Tensor x)",
                      .decompose = [](const frit::Op& op) { return Values{op["x"].value() * 2}; }}),
    frit::frontend::RegisterGradient("user.twice",
                                     [](const frit::Op&, Value g, int) { return g * 5; }),
    passes::RegisterPass({.name = "FindDoubling",
                          .kind = passes::PassKind::kProgram,
                          .description = "Finds x + x.",
                          .run = FindDoubling}),
    passes::RegisterRule("DropNegations", passes::PassKind::kProgram, "Drops --x.", DropNegations),
    hlir::ExternalApiRegistry::Register("user.twice", "cpu", std::string("user_twice")),
    hlir::ExternalApiRegistry::RegisterBinder("user_twice", "cpu",
                                              [](const frit::Op& op, const hlir::BuildOptions&) {
                                                return hlir::BuiltKernel{
                                                    .kernel = std::make_shared<Doubling>(),
                                                    .reads = op.operands(),
                                                    .writes = op.results()};
                                              }),
    frit::frontend::RegisterImporter(
        {.extension = ".user",
         .description = "text under another name",
         .import = [](const frit::MappedFile& file,
                      const frit::frontend::LoadOptions&) { return Parse(file.contents()); }}),
    hlir::RegisterBackend("unfused", std::make_unique<Unfused>()),
};

constexpr char kSum[] = "graph(%x: f32[2]): %y = elementwise_add(x=%x, y=%x) return (%y)";

TEST(Release, Tensors) {
  Tensor x = Tensor::FromInts({DType::kI32, {2, 2}}, {1, 2, 3, 4});
  x.Set(0, 7);
  EXPECT_EQ(x.data<int32_t>()[0], 7);
  EXPECT_EQ(x.Get(1).AsDouble(), 2);
  EXPECT_THAT(x.CopyOfView({2}, {2}, 1).ToInts(), ElementsAre(2, 4));
  EXPECT_EQ(x.Reshaped({4}).CastTo(DType::kF64).num_bytes(), 32);
  EXPECT_EQ(x.Clone(), x);
  EXPECT_EQ(frit::ToString(x.type()), "i32[2,2]");
  const std::vector<int64_t> shape = frit::BroadcastShapes(x.shape(), {3, 1, 1});
  EXPECT_EQ(frit::NumElements(shape), 12);

  OrThrow(frit::WriteSafetensors(Temporary("x.safetensors"), {{"x", x}}));
  EXPECT_EQ(OrThrow(frit::ReadSafetensors(Temporary("x.safetensors"))).at("x"), x);
}

TEST(Release, BuildsAndRunsOnEachTarget) {
  for (const char* target : {"cpu", "interpreter", "xpu", "unfused"}) {
    EXPECT_THAT(hlir::TargetKeys(), Contains(target));
    EXPECT_THAT(YOf(frit::Compile(Scaled(), {.target = {target}})), ElementsAre(3, 0)) << target;
  }
  ASSERT_TRUE(frit::xpu::RegisterTarget("empty_xpu", std::make_shared<EmptyXpu>()));
  EXPECT_THAT(YOf(frit::Compile(Scaled(), {.target = {"empty_xpu"}})), ElementsAre(3, 0));
}

TEST(Release, BuildsLayersAndControlFlow) {
  Builder b;
  const Value x = b.Input("x", kPair);
  const Value ones = b.Constant(Tensor::Full({DType::kF32, {2, 2}}, 1));
  const Value row = b.Reshape(x, {1, -1});
  const Value products = b.Add(b.Linear(row, ones), b.Matmul(row, b.Permute(ones, {1, 0})));
  const Value image = b.Conv2d(b.Reshape(products, {1, 2, 1, 1}), b.Reshape(ones, {2, 2, 1, 1}));
  const Value total = b.Sub(b.Sum(image), b.Sum(b.Softmax(ones, 1)));
  const Value branch = b.If(
      b.Less(total, 0), [&] { return Values{b.Div(total, 2)}; }, [&] { return Values{total}; })[0];
  const Value last = b.Loop(
      {branch}, [&](const Values& carried) { return b.Less(carried[0], 0); },
      [&](const Values& carried) { return Values{b.Add(carried[0], 4)}; })[0];
  const Value sorted = b.CallTuple("aten.sort.default", {{"self", x}})[0];
  const Value sums = b.Call("aten.cumsum.default", {{"self", sorted}, {"dim", 0}});
  const Value y = b.Cast(b.Where(b.Less(sums, -1.5), last, sums), DType::kF64);
  ASSERT_TRUE(b.status().ok()) << b.status();
  EXPECT_THAT(YOf(frit::Compile(OrThrow(b.Build({b.Name(y, "y")})))), ElementsAre(3, -1));

  b.Matmul(row, row);
  EXPECT_EQ(b.Build({}).status().code(), absl::StatusCode::kInvalidArgument);
}

TEST(Release, ReplacesWeightsAndFetches) {
  Program program = Scaled();
  OrThrow(program.ReplaceWeights({{"w", Pair(5, -1)}}));
  EXPECT_THAT(YOf(frit::Compile(program)), ElementsAre(5, 2));
  OrThrow(program.Fetch({"product"}));
  EXPECT_EQ(program.module().output_names().at(0).name, "product");
}

TEST(Release, RunsIntoTheCallersTensorsWithState) {
  auto module = std::make_unique<frit::Module>();
  const Value total = frit::Parameter(*module, {"total"}, Pair(0, 0), false);
  const Value sum = total + module->body().AddInput(kPair, "x");
  frit::Assign(total, sum);
  module->SetOutputs({sum * 1}, {{.name = "y"}});
  OrThrow(frit::Verify(*module));

  const auto executable = OrThrow(frit::Compile(
      Program(std::move(module)),
      {.pool = frit::runtime::SharedThreadPool(frit::runtime::DefaultThreadCount())}));
  EXPECT_EQ(executable->inputs().at(0).name, "x");
  EXPECT_EQ(executable->outputs().at(0).type, kPair);
  EXPECT_GE(executable->arena_bytes() + executable->constant_bytes(), 0);
  const auto context = OrThrow(Context::Create(executable));
  float data[] = {1, 2};
  const std::vector<Tensor> inputs = {Tensor(kPair, data)};
  const std::vector<Tensor> outputs = OrThrow(executable->AllocateOutputs());
  frit::runtime::Profiler profiler(*executable);
  OrThrow(context->SetParameter("total", Pair(10, 20)));
  context->set_random_counter(4);
  EXPECT_EQ(context->random_counter(), 4u);
  OrThrow(context->Run(inputs, outputs, &profiler));
  EXPECT_THAT(outputs[0].ToDoubles(), ElementsAre(11, 22));
  EXPECT_EQ(OrThrow(context->GetParameter("total")), Pair(11, 22));
  EXPECT_NE(context->random_counter(), 4u);
  EXPECT_FALSE(context->has_device_memory());
  EXPECT_GE(profiler.Report().at(0).median_ms, 0);
}

TEST(Release, CompilesWithOptions) {
  std::vector<std::string> stages;
  frit::CompileOptions options{
      .target = {"cpu", "avx2"},
      .dump_dir = Temporary("kernels"),
      .optimize = passes::DefaultInferenceOptimizeOptions(kCpu, {.use_op_fusion = false}),
      .check = frit::CheckOptions{.inputs = NamedTensors{{"x", Pair(1, 2)}},
                                  .rtol = 1e-5,
                                  .on_agreement = [&](auto stage) { stages.emplace_back(stage); },
                                  .on_approximation = [](const frit::Approximation&) {}},
      .allow_tf32 = false,
      .cache_dir = Temporary("cache")};
  EXPECT_THAT(YOf(frit::Compile(Scaled(), options)), ElementsAre(3, 0));
  EXPECT_THAT(stages, Contains("the executable"));
  setenv("FRIT_CACHE_DIR", "/cache", 1);
  EXPECT_EQ(frit::DefaultCacheDir(), "/cache/kernels");
}

TEST(Release, RunsPasses) {
  passes::PipelineOptions pipeline = OrThrow(passes::PipelineOptionsFromFlags());
  pipeline.enable_passes = "FindDoubling";
  pipeline.disable_passes = "DenseMergePass";
  passes::OptimizeOptions options = passes::DefaultTrainingOptimizeOptions(kCpu, pipeline);
  EXPECT_THAT(options.program_passes, Contains("Decomposer"));
  EXPECT_THAT(options.graph_passes, Contains(passes::DefaultOpFusionPasses().at(0)));
  std::string times;
  options.hooks.push_back(passes::PassTimer([&](std::string_view line) { times += line; }));
  const hlir::Graph graph = OrThrow(passes::Optimize(Parse(kSum), {"y"}, kCpu, options));
  hlir::CheckReadyToCompile(graph);
  EXPECT_THAT(times, HasSubstr("FindDoubling"));
  EXPECT_EQ(hlir::GroupsOf(graph.module().body()).at(0).ops.at(0)->api(), "user_twice");
  EXPECT_THAT(passes::ToGraphviz(graph.module()), HasSubstr("digraph"));
  const auto pool = std::make_shared<CountingPool>();
  EXPECT_THAT(YOf(frit::Compile(graph, {.pool = pool})), ElementsAre(2, -4));
  EXPECT_GT(pool->calls, 0);

  const Program negated =
      Parse("graph(%x: f32[2]): %n = negative(x=%x) %y = negative(x=%n) return (%y)");
  const Program dropped = OrThrow(passes::OptimizeProgram(
      negated, {}, kCpu, passes::NamedPassesOptimizeOptions({"DropNegations"}, kCpu)));
  EXPECT_THAT(frit::PrintModule(dropped.module(), {.header = false}), Not(HasSubstr("%y = neg")));
  EXPECT_THAT(YOf(frit::Compile(OrThrow(passes::Optimize(negated, {}, kCpu, {"OpFusionPass"})))),
              ElementsAre(1, -2));
  Program program = negated;
  EXPECT_TRUE(passes::RunPasses(program.module(), {"DropNegations"}, {.target = kCpu}));
  EXPECT_THAT(passes::AllPasses(), Contains(&passes::GetPass("AutoBroadcast")));
}

TEST(Release, StoresAndLoads) {
  const std::string bytes = OrThrow(frit::SerializeModule(Scaled().module()));
  EXPECT_EQ(frit::Evaluate(*OrThrow(frit::DeserializeModule(bytes)), {Pair(1, 1)}).at(0),
            Pair(3, 4));
  const std::string text = frit::PrintModule(Scaled().module(), {.locations = true});
  for (const auto& [name, contents] :
       {std::pair{"m.fritpb", bytes}, {"m.frit", text}, {"m.user", text}}) {
    OrThrow(frit::WriteFileAtomically(Temporary(name), contents));
    const frit::MappedFile file = OrThrow(frit::MappedFile::Open(Temporary(name)));
    EXPECT_EQ(OrThrow(frit::frontend::DeclaredInputs(file)).at(0).name, "x");
    const auto program = frit::frontend::LoadProgram(file.path(), {.input_types = {{"x", kPair}}});
    EXPECT_THAT(YOf(frit::Compile(OrThrow(program))), ElementsAre(3, 0));
  }
  OrThrow(frit::CompileToFile(Scaled(), Temporary("m.fritx")));
  EXPECT_THAT(YOf(frit::LoadCompiledFile(Temporary("m.fritx"), {.warn = [](std::string_view) {}})),
              ElementsAre(3, 0));
  EXPECT_FALSE(frit::Guard([] { OrThrow(frit::frontend::LoadProgram("absent.onnx")); }).ok());
}

TEST(Release, Differentiates) {
  frit::Module module;
  const Value x = module.body().AddInput(kPair, "x");
  const Value y = frit::Call(module, "user.twice", {x * x});
  const Value seed = frit::Fill(module, {2}, 1, DType::kF32);
  module.SetOutputs(frit::frontend::Differentiate({y}, {seed}, {x}), {{.name = "dx"}});
  frit::EvaluationState state;
  EXPECT_EQ(frit::Evaluate(module, {Pair(1, 3)}, state).at(0), Pair(10, 30));
}

TEST(Release, Trains) {
  Builder b;
  const Value scaled = b.Mul(b.Input("x", kPair), b.Parameter("w", Pair(3, 4)));
  const Program model = OrThrow(b.Build({b.Sum(b.Add(scaled, b.Parameter("bias", Pair(0, 0))))}));
  const training::TrainingOptions options{.optimizer = training::Optimizer::kSgd,
                                          .hyperparameters = {.momentum = 0.5},
                                          .groups = {{.patterns = {"b*"}, .is_frozen = true}},
                                          .accumulation_steps = 1,
                                          .max_gradient_norm = 100,
                                          .precision = training::Precision::kF32};
  const Program step = OrThrow(training::BuildTrainingStep(model, options));
  EXPECT_EQ(step.module().body().inputs().back().name(), training::kLearningRateInput);

  const training::LearningRateSchedule schedule{.peak = 1, .warmup_steps = 2};
  const auto first = OrThrow(training::Trainer::Create(model, options));
  first->Seed(1);
  EXPECT_EQ(OrThrow(first->StepByName({{"x", Pair(2, 4)}}, schedule.At(0))), 22);
  const auto second = OrThrow(training::Trainer::Create(model, options, {.target = kCpu}));
  OrThrow(second->Resume(OrThrow(first->Checkpoint())));
  EXPECT_EQ(OrThrow(second->Step(std::vector{Pair(2, 4)}, schedule.At(1))), 12);
  EXPECT_EQ(second->steps_done(), 2);
  EXPECT_EQ(second->inputs().size(), 1u);
  EXPECT_EQ(training::WeightsOf(OrThrow(second->Checkpoint())),
            (NamedTensors{{"bias", Pair(0, 0)}, {"w", Pair(-1, -4)}}));
}

}  // namespace
