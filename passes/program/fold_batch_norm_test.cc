#include <gtest/gtest.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "frit/ir/primitives/primitives.h"
#include "frit/passes/manager.h"
#include "frit/passes/testing/testing.h"

namespace frit::passes {
namespace {

std::string Weight(const Shape& shape) {
  std::string elements;
  for (int64_t i = 0; i < NumElements(shape); ++i) absl::StrAppend(&elements, i * 5 % 7 - 3, ",");
  return absl::StrCat("%w = constant(value=f32", ToString(shape), "{", elements, "}) ");
}

constexpr std::string_view kNorm =
    "%y = aten.batch_norm.default(input=%h, weight=%gain, bias=%shift, STATS, training=False, "
    "cudnn_enabled=False)";
constexpr std::string_view kConv = "%h = aten.conv2d.default(input=%image, weight=%w) ";

// Every layer has four output channels.
std::string Graph(std::string_view layer, std::string_view norm, std::string_view results = "%y") {
  return absl::StrCat(
      R"(graph(%image: f32[2,2,4,4], %line: f32[4,2,4], %rows: f32[4,2], %free: f32[4]):
           %b = constant(value=f32[4]{0.5, -1, 2, 0})
           %gain = constant(value=f32[4]{2, -0.5, 1, 0})
           %shift = constant(value=f32[4]{1, 2, 3, 4})
           %mean = constant(value=f32[4]{-1, 0.25, 3, 1})
           %var = constant(value=f32[4]{4, 0.5, 1, 9}) )",
      layer,
      absl::StrReplaceAll(
          norm, {{"STATS", "running_mean=%mean, running_var=%var, momentum=0.1, eps=0.1"}}),
      " return (", results, ")");
}

// What is left is `num_layers` layers whose weights and biases are constants.
void ExpectFolds(const std::string& text, int num_layers = 1) {
  SCOPED_TRACE(text);
  const auto module = Parse(text);
  EXPECT_TRUE(RunPasses(*module, {"FoldBatchNorm"}, {}));
  RunPasses(*module, {"DeadCodeEliminate", "ConstantFolding"}, {});
  const auto computes = [](const Op* op) { return !op->Is(kConstant); };
  EXPECT_EQ(std::ranges::count_if(module->body().ops(), computes), num_layers);
  ExpectSameValues(*module, *Parse(text));
}

TEST(FoldBatchNorm, FoldsIntoEachLayer) {
  const std::string layers[] = {
      Weight({4, 2, 3, 3}) + std::string(kConv),
      Weight({4, 1, 3, 3}) +
          "%h = aten.conv2d.padding(input=%image, weight=%w, bias=%b, "
          "padding='same', groups=2)",
      Weight({4, 2, 2}) + "%h = aten.conv1d.default(input=%line, weight=%w, bias=%b)",
      Weight({2, 4, 2, 2}) + "%h = aten.conv_transpose2d.input(input=%image, weight=%w)",
      Weight({2, 2, 2, 2}) +
          "%h = aten.convolution.default(input=%image, weight=%w, bias=%b, stride=[2,2], "
          "padding=[0,0], dilation=[1,1], transposed=True, output_padding=[0,0], groups=2)",
      Weight({4, 2}) + "%h = aten.linear.default(input=%rows, weight=%w, bias=%b)",
      Weight({2, 4}) + "%h = aten.mm.default(self=%rows, mat2=%w)",
      Weight({4, 2}) +
          "%t = aten.t.default(self=%w) "
          "%h = aten.addmm.default(self=%b, mat1=%rows, mat2=%t, alpha=2)",
  };
  for (const std::string& layer : layers) ExpectFolds(Graph(layer, kNorm));
}

TEST(FoldBatchNorm, FoldsEachSpelling) {
  for (std::string_view norm : {
           "%y, %m, %r = aten._native_batch_norm_legit_no_training.default(input=%h, weight=None, "
           "bias=None, STATS)",
           "%y, %m, %r = aten.native_batch_norm.default(input=%h, weight=%gain, bias=None, STATS, "
           "training=False)",
           "%y, %m, %r, %m2, %v2 = aten._native_batch_norm_legit_functional.default(input=%h, "
           "weight=%gain, bias=%shift, STATS, training=False)",
       }) {
    ExpectFolds(Graph(Weight({4, 2, 3, 3}) + std::string(kConv), norm));
  }
}

TEST(FoldBatchNorm, LeavesASharedWeightAsItWas) {
  const std::string other = "%other = aten.conv2d.default(input=%image, weight=%w, stride=[2,2]) ";
  ExpectFolds(Graph(absl::StrCat(Weight({4, 2, 3, 3}), other, kConv), kNorm, "%y, %other"), 2);
}

TEST(FoldBatchNorm, StaysWhereItWouldBeWrongOrSlower) {
  const std::string conv = Weight({4, 2, 3, 3}) + std::string(kConv);
  const std::string graphs[] = {
      Graph(conv, kNorm, "%y, %h"),
      Graph(conv, absl::StrReplaceAll(kNorm, {{"training=False", "training=True"}})),
      Graph(conv, absl::StrReplaceAll(kNorm, {{"%gain", "%free"}})),
      Graph(absl::StrReplaceAll(conv, {{"constant(", "parameter(names=['w'], "}}), kNorm),
      Graph(conv + " %zero = subtract(x=%gain, y=%gain) %huge = divide(x=%gain, y=%zero) ",
            absl::StrReplaceAll(kNorm, {{"%gain", "%huge"}})),
      // In these two the norm's channels are not the layer's.
      Graph(Weight({4, 2}) + "%t = transpose(x=%line, axes=[0,2,1]) "
                             "%h = aten.linear.default(input=%t, weight=%w)",
            kNorm),
      Graph(Weight({4, 2, 1, 1}) + "%t = reshape(x=%line, shape=[2,4,4]) "
                                   "%h = aten.conv2d.default(input=%t, weight=%w)",
            kNorm),
  };
  for (const std::string& graph : graphs) ExpectNoRewrite("FoldBatchNorm", graph);
}

TEST(FoldBatchNorm, FoldsOnlyWhatTheDtypeHasRoomFor) {
  const auto folds = [](std::string_view dtype, std::string_view weights, std::string_view gains,
                        std::string_view means, std::string_view variances) {
    const std::unique_ptr<Module> module = Parse(absl::StrReplaceAll(
        R"(graph(%x: T[3,2]):
             %w = constant(value=T[2,2]{WEIGHTS})
             %gain = constant(value=T[2]{GAINS})
             %mean = constant(value=T[2]{MEANS})
             %var = constant(value=T[2]{VARIANCES})
             %h = aten.linear.default(input=%x, weight=%w)
             %y = aten.batch_norm.default(input=%h, weight=%gain, bias=None, running_mean=%mean,
                 running_var=%var, momentum=0.1, eps=0.0, training=False, cudnn_enabled=False)
             return (%y))",
        {{"T[", absl::StrCat(dtype, "[")},
         {"WEIGHTS", weights},
         {"GAINS", gains},
         {"MEANS", means},
         {"VARIANCES", variances}}));
    return RunPasses(*module, {"FoldBatchNorm"}, {});
  };
  EXPECT_TRUE(folds("f16", "1, 2, 1e-3, 0", "1, 1", "0, 1", "4, 9"));
  // Weights that underflow or overflow, and a sum that overflows until its mean is taken off.
  EXPECT_FALSE(folds("f16", "1, 2, 1e-4, 2e-4", "1, 1", "0, 0", "1, 6e4"));
  EXPECT_FALSE(folds("f16", "1, 2, 1e3, 1", "1, 1", "0, 0", "1, 1e-4"));
  EXPECT_FALSE(folds("f16", "1, 2, 1, 1", "1, 10", "0, 3e4", "1, 1"));
  EXPECT_FALSE(folds("f32", "1, 2, 1e-25, 1e-25", "1, 1", "0, 0", "1, 1e36"));
  EXPECT_FALSE(folds("bf16", "1, 2, 1e33, 1", "1, 1", "0, 0", "1, 1e-14"));
  EXPECT_TRUE(folds("f32", "1, 2, 1e-4, 2e-4", "1, 1", "0, 0", "1, 6e4"));
  // The second channel has died.
  EXPECT_TRUE(folds("f16", "1, 2, 1e-3, 1e-3", "1, 1e-4", "0, 0", "1, 1"));
}

}  // namespace
}  // namespace frit::passes
