#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "frit/backends/xpu/ops.h"
#include "frit/compiler/compile.h"
#include "frit/hlir/backend.h"
#include "frit/ir/error.h"
#include "frit/ir/io/files.h"
#include "frit/ir/reference/compare.h"
#include "frit/ir/reference/evaluate.h"
#include "frit/ir/text/text.h"
#include "frit/passes/testing/testing.h"

namespace frit::xpu {
namespace {

using testing::HasSubstr;

const Strings kFusePasses = {"conv2d_xpu_fuse_pass", "fc_xpu_fuse_pass"};
constexpr char kLink[] = "link_xpu_op_max_pass";

// A program whose inputs named `k…` are constants. `body` has "; " between its lines.
struct Model {
  Model(std::string_view signature, std::string_view body, std::string_view results = "%y") {
    Module& module =
        (program = frontend::Program(passes::Parse(absl::StrCat(
             "graph(", signature, "):\n  ", absl::StrReplaceAll(body, {{"; ", "\n  "}}),
             "\n  return (", results, ")"))))
            .module();
    inputs = SeededInputs(module);
    for (Value input : module.body().inputs()) {
      if (!input.name().starts_with("k")) continue;
      const InsertionScope scope(module.body().first_op());
      input.ReplaceAllUsesWith(Constant(module, inputs[input.index()]));
    }
  }

  std::unique_ptr<Module> After(const Strings& names, const std::string& arch = "") const {
    std::unique_ptr<Module> module = program.module().Clone();
    passes::RunPasses(*module, names, {.target = {"xpu", arch}});
    return module;
  }

  Tensors Run(const std::string& arch = "", const passes::PipelineOptions& flags = {},
              int threads = 2) const {
    const Target target{"xpu", arch};
    const auto executable = OrThrow(
        Compile(program, {.target = target,
                          .pool = runtime::SharedThreadPool(threads),
                          .optimize = passes::DefaultInferenceOptimizeOptions(target, flags)}));
    const Tensors outputs = OrThrow(executable->AllocateOutputs());
    OrThrow(OrThrow(runtime::Context::Create(executable))->Run(inputs, outputs));
    return outputs;
  }

  // As a fraction of the largest value of the f32 program's first result.
  double ErrorOf(const Tensors& actual) const {
    const Tensor expected = Evaluate(program.module(), inputs)[0];
    double error = 0;
    for (int64_t i = 0; i < expected.num_elements(); ++i) {
      const double difference = actual[0].Get(i).AsDouble() - expected.Get(i).AsDouble();
      if (!(std::abs(difference) <= error)) error = std::abs(difference);
    }
    return error / LargestFiniteMagnitude(expected);
  }

  // Each kernel is held to its op's decomposition.
  absl::Status Check(const std::string& arch) const {
    return Compile(program, {.target = {"xpu", arch}, .check = CheckOptions()}).status();
  }

  frontend::Program program;
  Tensors inputs;
};

// The ops that compute, with each fused op's activation and optional operands.
std::string Summary(const Module& module) {
  Strings words;
  for (const Op* op : module.body().ops()) {
    if (op->num_operands() == 0 || op->Is(kReshape)) continue;
    std::string& word = words.emplace_back(op->name());
    if (!IsFused(*op)) continue;
    for (const char* name : {"x_max", "bias", "branch", "branch_max"}) {
      if (op->def().schema.Find(name) >= 0 && !(*op)[name].is_none())
        word += absl::StrCat("+", name);
    }
    if ((*op)["activation"].string() != "linear") word += ":" + (*op)["activation"].string();
  }
  return absl::StrJoin(words, " ");
}

void ExpectFusion(const Model& model, std::string_view summary) {
  SCOPED_TRACE(PrintModule(model.program.module()));
  const std::unique_ptr<Module> fused = model.After(kFusePasses);
  EXPECT_EQ(Summary(*fused), summary);
  EXPECT_LT(model.ErrorOf(Evaluate(*fused, model.inputs)), 1e-3);
  EXPECT_LT(model.ErrorOf(model.Run()), 1e-3);
  EXPECT_EQ(model.Check("int16"), absl::OkStatus());
  EXPECT_EQ(model.Check("int8"), absl::OkStatus());
}

int64_t Count(const std::string& counter) { return hlir::GetBackend("xpu").Counters().at(counter); }

const std::string kRows = "%x: f32[2,9,7], %kw: f32[5,7], %kb: f32[5]";
const std::string kLinear = "%h = aten.linear.default(input=%x, weight=%kw, bias=%kb); ";
const std::string kImage = "%x: f32[2,4,7,6], %kw: f32[4,4,3,3], %kb: f32[4], %r: f32[2,4,7,6]";
const std::string kConv = "%h = aten.conv2d.default(input=%x, weight=%kw, padding=[1,1]); ";
const std::string kNorm =
    "%v = exp(x=%kb); %n = aten.batch_norm.default(input=%h, weight=%kb, bias=%v, "
    "running_mean=%kb, running_var=%v, training=False, momentum=0.1, eps=1e-05, "
    "cudnn_enabled=False); ";

TEST(Fusion, TakesEveryActivation) {
  for (const auto& [call, name] : {
           std::pair("relu.default(self=%h)", "relu"),
           {"relu6.default(self=%h)", "relu6"},
           {"hardtanh.default(self=%h, min_val=0.0, max_val=6.0)", "relu6"},
           {"sigmoid.default(self=%h)", "sigmoid"},
           {"tanh.default(self=%h)", "tanh"},
           {"gelu.default(self=%h)", "gelu"},
           {"leaky_relu.default(self=%h, negative_slope=0.3)", "leaky_relu"},
           {"hardswish.default(self=%h)", "hard_swish"},
           {"hardsigmoid.default(self=%h)", "hard_sigmoid"},
           {"silu.default(self=%h)", "swish"},
       }) {
    ExpectFusion({kRows, kLinear + "%y = aten." + call}, absl::StrCat("fc_xpu+bias:", name));
    ExpectFusion({kImage, kConv + "%y = aten." + call}, absl::StrCat("conv2d_xpu:", name));
  }
}

TEST(Fusion, LeavesActivationsThatTheDeviceLacks) {
  ExpectFusion({kRows, kLinear + "%y = aten.gelu.default(self=%h, approximate=\"tanh\")"},
               "fc_xpu+bias aten.gelu.default");
  ExpectFusion({kImage, kConv + "%y = aten.hardtanh.default(self=%h, min_val=0, max_val=5)"},
               "conv2d_xpu aten.hardtanh.default");
}

TEST(Fusion, FoldsBatchNormScaleAndResidual) {
  ExpectFusion(
      {kImage, kConv + kNorm +
                   "%s = aten.mul.Tensor(self=%n, other=-0.5); "
                   "%t = aten.add.Tensor(self=%r, other=%s); %y = aten.relu.default(self=%t)"},
      "conv2d_xpu+bias+branch:relu");
  ExpectFusion({"%x: f32[3,7], %kw: f32[5,7], %kb: f32[5]",
                kLinear + kNorm + "%y = aten.rsub.Scalar(self=%n, other=2)"},
               "fc_xpu+bias");
}

TEST(Fusion, FoldsOnlyWhatVariesByChannel) {
  // Axis 1 has as many elements as there are channels, and is not theirs.
  ExpectFusion({"%x: f32[2,5,7], %kw: f32[5,7], %kb: f32[5], %ks: f32[5,1]",
                kLinear + "%y = elementwise_mul(x=%h, y=%ks)"},
               "fc_xpu+bias elementwise_mul");
  ExpectFusion({kImage + ", %s: f32[4,1,1]", kConv + "%y = elementwise_add(x=%h, y=%s)"},
               "conv2d_xpu elementwise_add");
  ExpectFusion({kImage, kConv + "%y = elementwise_add(x=%h, y=%h)"}, "conv2d_xpu elementwise_add");
}

TEST(Fusion, TakesEachFormOfProduct) {
  ExpectFusion(
      {"%x: f32[2,7,33], %kw: f32[7,4]", "%y = matmul(x=%x, y=%kw, transpose_x=True, alpha=3)"},
      "transpose fc_xpu");
  ExpectFusion({"%x: f32[2,7,3], %kw: f32[4,7]", "%y = matmul(x=%kw, y=%x)"},
               "transpose fc_xpu transpose");
  ExpectFusion({"%x: f32[2,3,7], %kw: f32[7,4]",
                "%w = broadcast_to(x=%kw, shape=[2,7,4]); %y = matmul(x=%x, y=%w)"},
               "fc_xpu");
  ExpectFusion({"%x: f32[2,3,7], %kw: f32[2,7,4]", "%y = matmul(x=%x, y=%kw)"}, "matmul");
  ExpectFusion({"%x: f32[3,7], %w: f32[7,4]", "%y = matmul(x=%x, y=%w)"}, "matmul");
  for (const char* filter : {"f32[12,1,3,2]", "f32[4,3,1,1]", "f32[7,6,2,3]"}) {
    const int groups = 6 / (filter[4] == '1' ? 1 : filter[6] - '0');
    ExpectFusion(
        {absl::StrCat("%x: f32[2,6,13,11], %kw: ", filter),
         absl::StrCat("%y = conv2d(x=%x, weight=%kw, groups=", groups,
                      ", stride=[2,1], pad_before=[2,0], pad_after=[1,3], dilation=[1,2])")},
        "conv2d_xpu");
  }
}

TEST(Fusion, KeepsAFetchedIntermediate) {
  const Model model(kImage, kConv + "%y = aten.relu.default(self=%h)", "%h, %y");
  ExpectFusion(model, "conv2d_xpu aten.relu.default");
}

TEST(Fusion, QuantisesASharedWeightOnceAndLeavesItsOtherUsers) {
  const Model model(
      kRows + ", %z: f32[3,7]",
      kLinear + "%g = aten.linear.default(input=%z, weight=%kw); %n = negative(x=%kw)",
      "%h, %g, %n");
  std::vector<const std::byte*> weights;
  const std::unique_ptr<Module> fused = model.After(kFusePasses);
  for (const Op* op : fused->body().ops()) {
    if (op->Is(kFc)) weights.push_back((*(*op)["w"].value().producer())["value"].tensor().data());
  }
  ASSERT_EQ(weights.size(), 2u);
  EXPECT_EQ(weights[0], weights[1]);
  EXPECT_TRUE(model.Run()[2] == Evaluate(model.program.module(), model.inputs)[2]);
}

TEST(Fusion, LeavesAWeightThatIsAssignedOrNotFinite) {
  passes::ExpectNoRewrite("fc_xpu_fuse_pass", R"(
      graph(%x: f32[1,2]):
        %w = parameter(names=["w"], value=f32[2,1]{1, 2})
        %y = matmul(x=%x, y=%w)
        %next = negative(x=%w)
        assign(parameter=%w, value=%next)
        %v = constant(value=f32[2,1]{1, inf})
        %z = matmul(x=%x, y=%v)
        return (%y, %z))");
}

const std::string kBlock = kConv +
                           "%a = aten.relu.default(self=%h); "
                           "%b = aten.conv2d.default(input=%r, weight=%kw, padding=[1,1]); "
                           "%c = aten.conv2d.default(input=%a, weight=%kw, padding=[1,1]); "
                           "%y = elementwise_add(x=%c, y=%b)";

TEST(Linking, GivesEachOperandItsOwnMax) {
  for (const auto& [x_scale, branch_scale] : {std::pair(1.0, 1000.0), std::pair(1000.0, 1.0)}) {
    Model model(kImage, kBlock);
    for (const auto& [input, scale] : {std::pair(0, x_scale), std::pair(3, branch_scale)}) {
      Tensor& tensor = model.inputs[input];
      for (int64_t i = 0; i < tensor.num_elements(); ++i) tensor.data<float>()[i] *= scale;
    }
    const std::unique_ptr<Module> linked = model.After({kFusePasses[0], kLink});
    Op& last = *linked->body().results()[0].producer();
    const Value x_max = last["x_max"].value();
    const Value branch_max = last["branch_max"].value();
    EXPECT_EQ(x_max, last["x"].value().producer()->result(1));
    EXPECT_EQ(branch_max, last["branch"].value().producer()->result(1));
    EXPECT_LT(model.ErrorOf(model.Run()), 1e-3);

    // The simulator uses the maxes that it is handed.
    last.SetArgument("x_max", branch_max);
    last.SetArgument("branch_max", x_max);
    Model swapped = model;
    swapped.program = frontend::Program(linked->Clone());
    EXPECT_GT(model.ErrorOf(swapped.Run()), 0.5);
  }
}

TEST(Linking, ChangesNoBitAndSavesScans) {
  const Model model(kImage, kBlock);
  for (const char* arch : {"int16", "int8"}) {
    const int64_t scans = Count("scans");
    const int64_t saved = Count("scans_saved");
    const Tensors unlinked = model.Run(arch, {.disable_passes = kLink}, 1);
    EXPECT_EQ(Count("scans") - scans, 4);
    EXPECT_TRUE(model.Run(arch, {}, 3) == unlinked);
    EXPECT_EQ(Count("scans") - scans, 6);
    EXPECT_EQ(Count("scans_saved") - saved, 2);
  }
}

TEST(Linking, SeesThroughViewsAndSharesAScan) {
  const std::string tail =
      "%p = matmul(x=%v, y=%km); %t = transpose(x=%v, axes=[1,0]); %q = matmul(x=%t, y=%km); "
      "%y = elementwise_mul(x=%p, y=%q)";
  const auto linked = [&](const std::string& head) {
    const Model model("%x: f32[4,7], %kw: f32[9,7], %kb: f32[9], %km: f32[6,6]",
                      kLinear + head + tail);
    EXPECT_TRUE(model.Run() == model.Run("", {.disable_passes = kLink}));
    return Summary(*model.After({kFusePasses[1], kLink}));
  };
  EXPECT_EQ(linked("%u = aten.t.default(self=%h); %v = reshape(x=%u, shape=[6,6]); "),
            "fc_xpu+bias aten.t.default fc_xpu+x_max transpose fc_xpu+x_max elementwise_mul");
  // A slice may leave the largest element out.
  EXPECT_EQ(
      linked("%u = aten.slice.Tensor(self=%h, dim=1, end=1); %s = reshape(x=%u, shape=[4,1]); "
             "%v = pad(x=%s, before=[1,2], after=[1,3], value=0); "),
      "fc_xpu+bias aten.slice.Tensor pad find_max_xpu fc_xpu+x_max transpose fc_xpu+x_max "
      "elementwise_mul");
}

TEST(Linking, SkipsPersistableTensors) {
  const Model model(kImage + ", %kr: f32[2,4,7,6]",
                    kConv +
                        "%a = elementwise_add(x=%h, y=%kr); "
                        "%b = aten.conv2d.default(input=%a, weight=%kw, padding=[1,1]); "
                        "%y = elementwise_add(x=%b, y=%kr)");
  EXPECT_EQ(Summary(*model.After({kFusePasses[0], kLink})),
            "conv2d_xpu+branch conv2d_xpu+x_max+branch");
}

TEST(Linking, ReportsItsLinksAndIsIdempotent) {
  const std::unique_ptr<Module> module = Model(kImage, kBlock).After(kFusePasses);
  Strings lines;
  const passes::PassHook timer =
      passes::PassTimer([&](std::string_view line) { lines.emplace_back(line); });
  EXPECT_TRUE(passes::RunPasses(*module, {kLink}, {}, {timer}));
  const std::string once = PrintModule(*module);
  EXPECT_FALSE(passes::RunPasses(*module, {kLink}, {}, {timer}));
  EXPECT_EQ(PrintModule(*module), once);
  EXPECT_THAT(lines, testing::ElementsAre(HasSubstr("2 links"), HasSubstr("0 links")));
}

TEST(Linking, RefusesAnotherVersionOfAnOp) {
  const std::unique_ptr<Module> module = Model(kImage, kBlock).After(kFusePasses);
  module->op_versions()["conv2d_xpu"] = 1;
  EXPECT_THAT(Guard([&] { return passes::RunPasses(*module, {kLink}, {}); }).status().message(),
              HasSubstr("it accepts conv2d_xpu of version == 0, but the program has version 1"));
}

TEST(Simulator, GivesTheBiasForZerosAndNanForWhatIsNotFinite) {
  Model model(kRows, kLinear + "%y = identity(x=%h)");
  model.inputs[0] = Tensor::Full(model.inputs[0].type(), 0);
  EXPECT_EQ(model.ErrorOf(model.Run()), 0);
  for (double value : {NAN, INFINITY}) {
    model.inputs[0].Set(3, value);
    EXPECT_THAT(model.Run()[0].ToDoubles(), testing::Each(testing::IsNan()));
    EXPECT_THAT(Evaluate(*model.After(kFusePasses), model.inputs)[0].ToDoubles(),
                testing::Each(testing::IsNan()));
  }
  const Model zero_weight(
      "%x: f32[2,3]",
      "%w = fill_constant(shape=[3,2], value=0, dtype=f32); %y = matmul(x=%x, y=%w)");
  for (const char* arch : {"int16", "int8"}) {
    EXPECT_THAT(zero_weight.Run(arch)[0].ToDoubles(), testing::Each(0));
  }
}

TEST(Simulator, RoundsHalfToEvenAndClamps) {
  Model model("%x: f32[5,1], %m: f32[1]",
              "%w = constant(value=i8[1,1]{127}); %one = constant(value=f32[1]{1}); "
              "%y, %max = fc_xpu(x=%x, x_max=%m, w=%w, w_max=%one)",
              "%y, %max");
  model.inputs = {Tensor::FromDoubles({DType::kF32, {5, 1}}, {0.5, 1.5, 2.5, -3.5, -200}),
                  Tensor::Full({DType::kF32, {1}}, 127)};
  const Tensors outputs = model.Run();
  EXPECT_THAT(outputs[0].ToDoubles(), testing::ElementsAre(0, 2, 2, -4, -127));
  EXPECT_THAT(outputs[1].ToDoubles(), testing::ElementsAre(127));
}

TEST(Simulator, SumsInSixtyFourBits) {
  Model model("%x: f32[1,140001]",
              "%w = fill_constant(shape=[140001,1], value=-1, dtype=f32); %y = matmul(x=%x, y=%w)");
  for (double value : {1, -1}) {
    model.inputs[0] = Tensor::Full(model.inputs[0].type(), value);
    EXPECT_THAT(model.Run()[0].ToDoubles(), testing::ElementsAre(-140001 * value));
  }
}

TEST(Check, MeasuresEachFusedOp) {
  const Model model(kImage, kBlock);
  std::vector<Approximation> found;
  CheckOptions check{.on_approximation = [&](const Approximation& one) { found.push_back(one); }};
  EXPECT_EQ(Compile(model.program, {.target = {"xpu", "int8"}, .check = check}).status(),
            absl::OkStatus());
  ASSERT_EQ(found.size(), 4u);
  EXPECT_EQ(std::ranges::count(found, true, &Approximation::is_output), 1);
  for (const Approximation& one : found) {
    EXPECT_TRUE(one.error > 1e-3 && one.error < 5e-2) << one.what << " " << one.error;
  }
  check.atol = 1e-4;
  EXPECT_THAT(
      Compile(model.program, {.target = {"xpu", "int8"}, .check = check}).status().message(),
      HasSubstr("pass conv2d_xpu_fuse_pass diverges"));
}

TEST(Manual, ShowsWhatThePassesDo) {
  const MappedFile page = OrThrow(MappedFile::Open("docs/xpu.md"));
  Strings examples = absl::StrSplit(page.contents(), "```frit\n");
  ASSERT_EQ(examples.size(), 3u);
  const auto module = [&](int index) {
    return passes::Parse(examples[index].substr(0, examples[index].find("```")));
  };
  const std::unique_ptr<Module> before = module(1);
  passes::RunPasses(*before, {kFusePasses[0], kFusePasses[1], kLink}, {});
  EXPECT_EQ(PrintModule(*before), PrintModule(*module(2)));
}

}  // namespace
}  // namespace frit::xpu
