#include "frit/passes/optimize.h"

#include <gflags/gflags.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>

#include "frit/hlir/external_api_registry.h"
#include "frit/ir/io/files.h"
#include "frit/passes/flags.h"
#include "frit/passes/support.h"
#include "frit/passes/testing/testing.h"

namespace frit::passes {
namespace {

// Keeps two composites whole, and has an API for one of them.
class ToyBackend : public hlir::Backend {
 public:
  Strings PassesAt(hlir::PipelinePoint point, bool) const override {
    return point == hlir::PipelinePoint::kGemmRewriting ? Strings{"ToyGemm"} : Strings();
  }
  bool KeepsWhole(const Op& op) const override {
    return op.Is("aten.gelu.default") || op.Is("aten.silu.default");
  }
  bool Accepts(const hlir::Group&, const Target&) const override { return true; }
  std::vector<hlir::BuiltKernel> Build(const std::vector<hlir::Group>&,
                                       const hlir::BuildOptions&) const override {
    Unsupported("the toy target builds nothing");
  }
};

bool RegisterIdlePass(std::string name, std::vector<Capability> capabilities = {}) {
  return RegisterPass({.name = std::move(name),
                       .run = [](Module&, const PassContext&) { return false; },
                       .capabilities = std::move(capabilities)});
}

const bool kRegistered[] = {
    hlir::RegisterBackend("toy", std::make_unique<ToyBackend>()),
    hlir::ExternalApiRegistry::Register("aten.gelu.default", "toy", "toy_gelu"),
    RegisterIdlePass("ToyGemm"),
    RegisterIdlePass("Is1", {{"exp", Capability::kEqual, 1}}),
    RegisterIdlePass("IsNot1", {{"exp", Capability::kNotEqual, 1}}),
    RegisterIdlePass("AtMost1", {{"exp", Capability::kAtMost, 1}}),
    RegisterIdlePass("AtLeast1", {{"exp", Capability::kAtLeast, 1}}),
    RegisterPass({.name = "Scrambler",
                  .run =
                      [](Module& module, const PassContext&) {
                        module.body().first_op().MoveBefore(module.body().return_op());
                        return true;
                      }}),
};

const Target kToy{"toy"};

constexpr std::string_view kModel = R"(graph(%x: f32[2,3], %s: f32[]):
    %w = parameter(names=["w"], value=f32[3]{1, 2, 3})
    %e = exp(x=%w)
    %g = aten.gelu.default(self=%x)
    %h = aten.multiply.Tensor(self=%g, other=%e)
    %k = aten.silu.default(self=%h)
    %y = aten.rsub.Tensor(self=%k, other=%s)
    return (%y))";

frontend::Program Model() { return frontend::Program(Parse(kModel)); }

int64_t Count(const Module& module, std::string_view op_name) {
  return std::ranges::count(module.body().AllOps(), op_name, &Op::name);
}

Strings Names(const OptimizeOptions& options) {
  EXPECT_EQ(options.status, absl::OkStatus());
  Strings names = options.program_passes;
  names.insert(names.end(), options.graph_passes.begin(), options.graph_passes.end());
  return names;
}

bool Runs(const PipelineOptions& options, std::string_view pass) {
  return std::ranges::count(Names(DefaultTrainingOptimizeOptions(kToy, options)), pass) > 0;
}

hlir::Graph ReadyGraph(const OptimizeOptions& options) {
  hlir::Graph graph = OrThrow(Optimize(Model(), {}, kToy, options));
  hlir::CheckReadyToCompile(graph);
  EXPECT_EQ(std::ranges::count(graph.module().body().AllOps(), kNoGroup, &Op::group), 0);
  ExpectSameValues(graph.module(), *Parse(kModel));
  return graph;
}

TEST(Pipeline, KeepsTheFixedOrder) {
  const Strings names = Names(DefaultTrainingOptimizeOptions(kToy));
  auto position = names.begin();
  for (std::string_view name : {"NormalizeOps",
                                "ExpandZeroDim",
                                "AutoCast",
                                "Decomposer",
                                "RemoveIdentity",
                                "CastCollapsing",
                                "TransposeCollapsing",
                                "RemoveIdentity",
                                "ToyGemm",
                                "AutoBroadcast",
                                "FillConstantRewriter",
                                "FillConstantFolding",
                                "RemoveIdentity",
                                "DeadCodeEliminate",
                                "ConstantFolding",
                                "DenseMergePass",
                                "TransToCustomCallPass",
                                "CommonSubexpressionEliminationPass",
                                "ReduceSplit",
                                "OpFusionPass",
                                "FusionMergePass",
                                "SingleGroupOptimizePass"}) {
    position = std::find(position, names.end(), name);
    ASSERT_NE(position++, names.end()) << name;
  }
}

TEST(Pipeline, FoldsWeightsOnlyForInference) {
  EXPECT_EQ(Count(ReadyGraph(DefaultTrainingOptimizeOptions(kToy)).module(), kParameter), 1);
  EXPECT_EQ(Count(ReadyGraph(DefaultInferenceOptimizeOptions(kToy)).module(), kParameter), 0);
  EXPECT_FALSE(Runs({}, "RemoveDetach"));
}

TEST(Pipeline, DecomposesWhatNoApiTakes) {
  const auto num_calls = [](const PipelineOptions& options) {
    const hlir::Graph graph = ReadyGraph(DefaultTrainingOptimizeOptions(kToy, options));
    return std::ranges::count(graph.module().body().ops(), "toy_gelu", &Op::api);
  };
  EXPECT_EQ(num_calls({}), 1);
  EXPECT_EQ(num_calls({.use_custom_call = false}), 0);
  EXPECT_EQ(num_calls({.custom_call_deny_ops = " exp ; aten.gelu.default"}), 0);
  EXPECT_EQ(num_calls({.disable_passes = "TransToCustomCallPass"}), 0);
}

TEST(Pipeline, EachOptionSwitchesItsPass) {
  const std::pair<PipelineOptions, std::string_view> switches[] = {
      {{.use_custom_call = false}, "TransToCustomCallPass"},
      {{.use_custom_call = false}, "ToyGemm"},
      {{.custom_call_deny_ops = "matmul"}, "ToyGemm"},
      {{.custom_call_deny_ops = "conv2d; cublas_gemm"}, "ToyGemm"},
      {{.use_fill_constant_folding = false}, "FillConstantFolding"},
      {{.use_common_subexpression_elimination = false}, "CommonSubexpressionEliminationPass"},
      {{.use_op_fusion = false}, "OpFusionPass"},
      {{.use_op_fusion = false}, "BuildNonFusedGroupsPass"},
      {{.use_dense_merge_pass = false}, "DenseMergePass"},
      {{.use_reduce_split_pass = false}, "ReduceSplit"},
      {{.check_fusion_accuracy_pass = "YES"}, "CheckFusionAccuracyPass"},
      {{.check_fusion_accuracy_pass = "rtol=1e-3"}, "CheckFusionAccuracyPass"},
      {{.enable_passes = "LinearDynamicFp16UnpackedWeight"}, "LinearDynamicFp16UnpackedWeight"},
      {{.enable_passes = "EmptyPass, RemoveDetach"}, "RemoveDetach"},
      {{.enable_passes = "EmptyPass, RemoveDetach"}, "EmptyPass"},
      {{.disable_passes = "RemoveIdentity"}, "RemoveIdentity"},
  };
  for (const auto& [options, pass] : switches) {
    EXPECT_NE(Runs(options, pass), Runs({}, pass)) << pass;
    ReadyGraph(DefaultTrainingOptimizeOptions(kToy, options));
  }
  EXPECT_FALSE(Runs({.check_fusion_accuracy_pass = "No"}, "CheckFusionAccuracyPass"));
  EXPECT_TRUE(Runs({.custom_call_deny_ops = "conv2d"}, "ToyGemm"));
}

TEST(Optimize, ReportsBadNames) {
  const auto error = [](const OptimizeOptions& options) {
    return std::string(Optimize(Model(), {}, kToy, options).status().message());
  };
  const std::string misspelt = "unknown pass 'decomposr'; did you mean 'Decomposer'?";
  EXPECT_EQ(Optimize(Model(), {}, kToy, {"decomposr"}).status().message(), misspelt);
  EXPECT_EQ(error(DefaultTrainingOptimizeOptions(kToy, {.enable_passes = "decomposr"})), misspelt);
  EXPECT_EQ(error(DefaultTrainingOptimizeOptions(kToy, {.disable_passes = "decomposr"})), misspelt);
  EXPECT_TRUE(error(DefaultTrainingOptimizeOptions(kToy, {.custom_call_deny_ops = "matmu"}))
                  .starts_with("cinn_custom_call_deny_ops: unknown op 'matmu'"));
  EXPECT_TRUE(error(DefaultTrainingOptimizeOptions({"gpu"})).starts_with("unknown target 'gpu'"));
  EXPECT_EQ(error({.program_passes = {"ConstantFolding"}}),
            "ConstantFolding is a graph pass, not a program pass");
  EXPECT_EQ(Optimize(Model(), {"z"}, kToy, {}).status().message(),
            "cannot fetch 'z': no value has that name");
}

TEST(Optimize, SortsNamesAndGroupsEveryOp) {
  ReadyGraph(NamedPassesOptimizeOptions({"ConstantFolding", "Decomposer", "AutoBroadcast"}, kToy));
  EXPECT_EQ(Names(NamedPassesOptimizeOptions({}, kToy)),
            Names(DefaultTrainingOptimizeOptions(kToy)));
  for (const auto& [names, missing] :
       {std::pair{Strings{"EmptyPass"}, "needs Decomposer"},
        {Strings{"Decomposer", "ConstantFolding"}, "needs AutoBroadcast"}}) {
    const hlir::Graph graph = OrThrow(Optimize(Model(), {}, kToy, names));
    EXPECT_TRUE(Guard([&] { hlir::CheckReadyToCompile(graph); }).message().ends_with(missing));
  }
}

TEST(Optimize, FetchesAnyValueAndLeavesTheProgram) {
  const frontend::Program program = Model();
  const Strings ids = {"h", "s", "w"};
  const hlir::Graph graph = OrThrow(Optimize(program, ids, kToy, {}));
  ExpectSameValues(graph.module(), OrThrow(OptimizeProgram(program, ids, kToy, {})).module());
  EXPECT_EQ(graph.module().output_names().size(), 3u);
  EXPECT_EQ(Count(program.module(), "aten.multiply.Tensor"), 1);
}

TEST(PassManager, NamesThePassThatBreaksTheIr) {
  EXPECT_EQ(Optimize(Model(), {}, kToy, {"EmptyPass", "Scrambler"}).status().message(),
            "pass Scrambler left invalid IR: exp at <text>:3: operand 0 is not defined before this "
            "use");
}

TEST(PassManager, ChecksOpVersions) {
  const auto run = [](const std::string& pass, std::string_view header) {
    return Guard([&] { RunPasses(*Parse(absl::StrCat(header, kModel)), {pass}, {}); });
  };
  for (int version : {0, 1, 2}) {
    const std::string header = absl::StrCat("op_versions(exp=", version, ")");
    EXPECT_EQ(run("Is1", header).ok(), version == 1);
    EXPECT_EQ(run("IsNot1", header).ok(), version != 1);
    EXPECT_EQ(run("AtMost1", header).ok(), version <= 1);
    EXPECT_EQ(run("AtLeast1", header).ok(), version >= 1);
  }
  EXPECT_EQ(run("Is1", "").message(),
            "pass Is1: it accepts exp of version == 1, but the program has version 0");
  EXPECT_FALSE(RunPasses(*Parse("graph(): return ()"), {"Is1"}, {}));
}

TEST(PassManager, TimesAndCountsOps) {
  Strings lines;
  RunPasses(*Parse("graph(%x: f32[]): %y = exp(x=%x) return (%x)"),
            {"EmptyPass", "CleanUpDeadNodes"}, {},
            {PassTimer([&](std::string_view line) { lines.emplace_back(line); })});
  ASSERT_EQ(lines.size(), 2u);
  EXPECT_TRUE(lines[0].starts_with("EmptyPass") && lines[0].ends_with("1 ops (no change)"));
  EXPECT_TRUE(lines[1].ends_with(" 1 ->       0 ops")) << lines[1];
}

TEST(PassPrinter, WritesTextAndGraphviz) {
  const std::string dir = testing::TempDir() + "dumps/nested";
  const frontend::Program program(
      Parse(R"(graph(%"a\"];\\": f32[]): %y = exp(x=%"a\"];\\") return (%y))"));
  OrThrow(Optimize(program, {}, kToy,
                   NamedPassesOptimizeOptions({"EmptyPass"}, kToy, {.pass_visualize_dir = dir})));
  const auto read = [&](const std::string& name) {
    return std::string(OrThrow(MappedFile::Open(dir + "/" + name)).contents());
  };
  ExpectSameValues(*Parse(read("01_EmptyPass.before.frit")), program.module());
  EXPECT_EQ(read("02_BuildNonFusedGroupsPass.after.dot"), R"(digraph frit {
n0 [label="a\"];\\: f32[]", shape=oval];
subgraph cluster_1 {
label="group 0";
n2 [label="exp\ny: f32[]", shape=box];
}
n3 [label="y", shape=oval];
n0 -> n2;
n2 -> n3;
}
)");
}

TEST(Flags, TakeTheirDefaultsFromTheEnvironment) {
  const gflags::FlagSaver saver;
  EXPECT_EQ(Names(DefaultTrainingOptimizeOptions(kToy, OrThrow(PipelineOptionsFromFlags()))),
            Names(DefaultTrainingOptimizeOptions(kToy)));
  setenv("FLAGS_cinn_use_op_fusion", "perhaps", 1);
  EXPECT_EQ(PipelineOptionsFromFlags().status().message(),
            "the environment variable FLAGS_cinn_use_op_fusion must be a bool, not 'perhaps'");
  setenv("FLAGS_cinn_use_op_fusion", "0", 1);
  setenv("FLAGS_disable_passes", "AutoCast", 1);
  gflags::SetCommandLineOption("disable_passes", "");
  const PipelineOptions options = OrThrow(PipelineOptionsFromFlags());
  EXPECT_FALSE(options.use_op_fusion);
  EXPECT_EQ(options.disable_passes, "");
  unsetenv("FLAGS_cinn_use_op_fusion");
  unsetenv("FLAGS_disable_passes");
}

}  // namespace
}  // namespace frit::passes
