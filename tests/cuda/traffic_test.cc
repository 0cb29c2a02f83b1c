// The passes and schedules that save memory traffic: that each applies, and changes no result.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

#include "absl/strings/substitute.h"
#include "frit/ir/error.h"
#include "frit/ir/reference/compare.h"
#include "frit/ir/text/text.h"
#include "frit/passes/optimize.h"
#include "frit/tests/cuda/caller.h"

namespace frit::cuda {
namespace {

using testing::HasSubstr;
using testing::Not;

const Target kTarget{"cuda", "sm_90"};

std::string Optimized(const frontend::Program& program) {
  return PrintModule(OrThrow(passes::Optimize(program, {}, kTarget,
                                              passes::DefaultInferenceOptimizeOptions(kTarget)))
                         .module());
}

std::string FaultOnGpu(const frontend::Program& program, const Tensors& inputs) {
  const auto executable = CompileForGpu(program);
  const Tensors outputs = OrThrow(executable->AllocateOutputs());
  OrThrow(OrThrow(runtime::Context::Create(executable))->Run(inputs, outputs));
  return Fault(outputs[0], program, inputs);
}

std::string FaultOnGpu(const frontend::Program& program) {
  return FaultOnGpu(program, SeededInputs(program.module()));
}

TEST(LongRows, KeepInfinitiesAndNans) {
  // The first fits in registers, and the second does not.
  for (const int64_t classes : {50257, 140001}) {
    for (const char* op :
         {"aten.softmax.int(self=%x, dim=1)", "aten.log_softmax.int(self=%x, dim=1)",
          "aten.logsumexp.default(self=%x, dim=[1])"}) {
      const frontend::Program program = ProgramOf(absl::Substitute("%x: f32[6,$0]", classes),
                                                  absl::StrCat("%y = ", op, "; return (%y)"));
      const Tensors inputs = SeededInputs(program.module());
      float* const x = inputs[0].data<float>();
      std::fill_n(x, 2 * classes - 3, -INFINITY);
      x[2 * classes + 77] = NAN;
      x[3 * classes + 9000] = INFINITY;
      // Each thread's maximum keeps growing, far past where exp overflows.
      for (int64_t index = 0; index < classes; ++index)
        x[4 * classes + index] = static_cast<float>(index) / 64;
      EXPECT_EQ(FaultOnGpu(program, inputs), "") << op << " of " << classes;
    }
  }
}

TEST(OneHotSums, PickTheTermOrZero) {
  const frontend::Program program =
      ProgramOf("%target: i64[4,1], %term: f32[4,1]",
                "%classes = aten.arange.default(end=5000); %is = aten.eq.Tensor(self=%target, "
                "other=%classes); "
                "%hot = aten.where.ScalarOther(condition=%is, self=%term, other=0); %y = "
                "aten.sum.dim_IntList(self=%hot, dim=[1]); return (%y)");
  EXPECT_THAT(Optimized(program), Not(HasSubstr("[4,5000]")));
  EXPECT_EQ(FaultOnGpu(program, {Tensor::FromInts({DType::kI64, {4, 1}}, Ints{0, 4999, 5000, -100}),
                                 Tensor::FromDoubles({DType::kF32, {4, 1}}, Floats{1, 2, NAN, 4})}),
            "");
}

TEST(UnfoldCounting, LeavesNoListOfClassesInMemory) {
  const frontend::Program program =
      ProgramOf("%target: i64[4,1]",
                "%classes = aten.arange.default(end=5000); %y = aten.eq.Tensor(self=%target, "
                "other=%classes); return (%y)");
  EXPECT_EQ(CompileForGpu(program)->constant_bytes(), 0);
  EXPECT_EQ(FaultOnGpu(program), "");
}

TEST(Rematerialize, StoresNoWideCopyOfANarrowValue) {
  const frontend::Program program =
      ProgramOf("%x: bf16[1024,512]",
                "%w = cast(x=%x, dtype=f32); %s = elementwise_mul(x=%w, y=%w); %m = "
                "aten.mean.dim(self=%s, dim=[0], keepdim=True); "
                "%c = aten.sub.Tensor(self=%s, other=%m); %y = aten.amax.default(self=%c, "
                "dim=[1]); return (%y)");
  const auto workspace = [&](const char* disabled) {
    return CompileForGpu(program, {.optimize = passes::DefaultInferenceOptimizeOptions(
                                       kTarget, {.disable_passes = disabled})})
        ->workspace_bytes();
  };
  EXPECT_GT(workspace("Rematerialize"), 2 << 20);
  EXPECT_LT(workspace(""), 1 << 20);
  EXPECT_EQ(FaultOnGpu(program), "");
}

frontend::Program Attending(const std::string& mask, const std::string& more_inputs = "") {
  return ProgramOf("%q: bf16[2,2,12,16], %k: bf16[2,2,12,16], %v: bf16[2,2,12,16]" + more_inputs,
                   mask +
                       "; %y = aten.scaled_dot_product_attention.default(query=%q, key=%k, "
                       "value=%v, attn_mask=%m); return (%y)");
}

TEST(AttentionMaskFolding, DropsOnlyAMaskThatIsCausal) {
  for (const int diagonal : {0, 1, -1}) {
    const frontend::Program program =
        Attending(absl::Substitute("%all = fill_constant(shape=[2,1,12,12], value=True, "
                                   "dtype=bool); %m = aten.tril.default(self=%all, diagonal=$0)",
                                   diagonal));
    const std::string graph = Optimized(program);
    EXPECT_THAT(graph, HasSubstr("cudnn_attention"));
    EXPECT_EQ(graph.find("bias=") == std::string::npos, diagonal == 0) << graph;
    EXPECT_EQ(FaultOnGpu(program), "");
  }
}

TEST(AttentionMaskFolding, KeepsPaddingAsOneRow) {
  const frontend::Program program = Attending(
      "%m = aten.expand.default(self=%kept, size=[2,2,12,12])", ", %kept: bool[2,1,1,12]");
  EXPECT_THAT(Optimized(program), Not(HasSubstr(",12,12]")));
  EXPECT_EQ(FaultOnGpu(program), "");
}

TEST(AttentionMaskFolding, AddsNothingToAMaskThatCannotShrink) {
  for (const int rows : {1, 12}) {
    frontend::Program program = ProgramOf(
        absl::Substitute("%q: bf16[2,2,12,16], %b: bf16[$0,12]", rows),
        "%z = fill_constant(shape=[12,12], value=0, dtype=bf16); %w = broadcast_to(x=%b, "
        "shape=[12,12]); %m = min(x=%w, y=%z); %y, %l = attention(query=%q, key=%q, value=%q, "
        "bias=%m, scale=0.25, masked_rows_give_zeros=True); return (%y)");
    const std::string before = PrintModule(program.module());
    EXPECT_EQ(passes::GetPass("AttentionMaskFolding").run(program.module(), {.target = kTarget}),
              rows == 1);
    EXPECT_EQ(PrintModule(program.module()) == before, rows != 1);
  }
}

}  // namespace
}  // namespace frit::cuda
