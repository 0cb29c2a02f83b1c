// Attention and its gradient through the default pipelines, against the reference interpreter.

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "frit/frontend/attention/attention.h"
#include "frit/frontend/autodiff/autodiff.h"
#include "frit/ir/reference/evaluate.h"
#include "frit/tests/targets.h"

namespace frit {
namespace {

// `body` has "; " between its lines.
frontend::Program ProgramOf(std::string_view inputs, std::string_view body) {
  return Parse(absl::StrCat("graph(", inputs, "):\n", absl::StrReplaceAll(body, {{"; ", "\n"}})));
}

hlir::Graph Optimized(const frontend::Program& program,
                      const passes::PipelineOptions& options = {}) {
  return OrThrow(passes::Optimize(frontend::Program(program.module().Clone()), {}, {},
                                  passes::DefaultTrainingOptimizeOptions({}, options)));
}

int64_t Count(const hlir::Graph& graph, std::string_view op_name) {
  return std::ranges::count_if(graph.module().body().ops(),
                               [&](const Op* op) { return op->def().name() == op_name; });
}

void ExpectRight(const frontend::Program& program, const hlir::Graph& graph,
                 const Tensors& inputs) {
  const auto context = OrThrow(runtime::Context::Create(OrThrow(Compile(graph))));
  const Tensors outputs = OrThrow(context->executable().AllocateOutputs());
  OrThrow(context->Run(inputs, outputs));
  const Tensors expected = Evaluate(program.module(), inputs);
  for (size_t index = 0; index < expected.size(); ++index) {
    EXPECT_EQ(FindMismatch(outputs[index], expected[index], ToleranceFor(program.module())),
              std::nullopt)
        << "output " << index << " of\n"
        << PrintModule(graph.module());
  }
}

TEST(CpuAttention, ReadsOnlyTheKeysInUseAndGivesTheLogSumExp) {
  for (const char* query : {"f32[2,4,37,8]", "f32[2,4,1,8]"}) {
    for (const char* length : {"i64[]", "i64[2,1]", "i64[2,2]"}) {
      for (const char* more : {"", ", is_causal=True", ", bias=%b, masked_rows_give_zeros=True"}) {
        const frontend::Program program = ProgramOf(
            absl::StrCat("%q: ", query, ", %k: f32[2,2,130,8], %n: ", length, ", %b: f32[4,1,130]"),
            absl::StrCat("%y, %l = attention(query=%q, key=%k, value=%k, key_length=%n", more,
                         "); %t = transpose(x=%y, axes=[0,2,1,3]); return (%t, %l)"));
        const hlir::Graph graph = Optimized(program);
        ASSERT_EQ(Count(graph, frontend::kAttention), 1);
        EXPECT_EQ(Count(graph, kTranspose), 0);
        Tensors inputs = SeededInputs(program.module());
        // The first head's last key, which only the longest lengths reach.
        inputs[1].Set(129 * 8, NAN);
        for (const Ints& counts : {Ints{100, 1, 129, 17}, Ints{0, 130, -3, 1000}}) {
          for (int64_t i = 0; i < inputs[2].num_elements(); ++i) inputs[2].Set(i, counts[i]);
          ExpectRight(program, graph, inputs);
        }
      }
    }
  }
}

TEST(CpuAttention, KeepsAtensOpWholeAndFoldsWhatSurroundsIt) {
  const frontend::Program program = ProgramOf(
      "%q: f32[2,6,5,4], %k: f32[2,2,1,7,4], %m: bool[5,7]",
      "%e = broadcast_to(x=%k, shape=[2,2,3,7,4]); %r = reshape(x=%e, shape=[2,6,7,4]); "
      "%s = aten.mul.Tensor(self=%q, other=0.5); "
      "%y = aten.scaled_dot_product_attention.default(query=%s, key=%r, value=%r, attn_mask=%m); "
      "return (%y)");
  // So the op was never written out and found again.
  EXPECT_EQ(Count(Optimized(program, {.disable_passes = "TileAttention"}), frontend::kAttention),
            1);
  const hlir::Graph graph = Optimized(program);
  const frontend::Attention attention =
      frontend::AttentionOf(*graph.module().body().results()[0].producer());
  EXPECT_EQ(attention.scale, 0.25);
  EXPECT_EQ(attention.ShapeOf(frontend::Attention::kKey), (Shape{2, 2, 7, 4}));
  ExpectRight(program, graph, SeededInputs(program.module()));
  for (const char* denied : {"attention", "tiled_attention", "matmul"}) {
    EXPECT_EQ(Count(Optimized(program, {.custom_call_deny_ops = denied}), frontend::kAttention), 0)
        << denied;
  }
}

TEST(CpuAttention, TakesAKeyAndAValueThatShareHeadsDifferently) {
  for (const char* heads : {"%k: f32[1,9,4], %v: f32[3,9,4]", "%k: f32[2,9,4], %v: f32[6,9,4]"}) {
    const frontend::Program program =
        ProgramOf(absl::StrCat("%q: f32[6,1,4], ", heads),
                  "%y, %l = attention(query=%q, key=%k, value=%v); return (%y, %l)");
    const hlir::Graph graph = Optimized(program);
    EXPECT_EQ(Count(graph, frontend::kAttention), 1);
    ExpectRight(program, graph, SeededInputs(program.module()));
  }
  const frontend::Program unlike =
      ProgramOf("%q: f32[6,2,4], %k: f32[2,9,4], %v: f32[3,9,4]",
                "%y, %l = attention(query=%q, key=%k, value=%v); return (%y, %l)");
  ExpectRight(unlike, Optimized(unlike), SeededInputs(unlike.module()));
}

TEST(CpuAttention, HasOneBackwardOpWhichWithNoKernelReusesTheForwardWeights) {
  frontend::Program program = ProgramOf(
      "%q: f32[2,4,5,3], %k: f32[2,2,7,3], %v: f32[2,2,7,3], %g: f32[2,4,5,3]",
      "%y = aten.scaled_dot_product_attention.default(query=%q, key=%k, value=%v, is_causal=True, "
      "enable_gqa=True); return (%y)");
  Module& module = program.module();
  const Values inputs = module.body().inputs();
  Values outputs = frontend::Differentiate(module.body().results(), {inputs[3]},
                                           {inputs[0], inputs[1], inputs[2]});
  for (Value gradient : outputs) EXPECT_EQ(gradient.producer(), outputs[0].producer());
  EXPECT_TRUE(outputs[0].producer()->Is(frontend::kAttentionBackward));
  outputs.push_back(module.body().results()[0]);
  module.SetOutputs(outputs, {{"dq"}, {"dk"}, {"dv"}, {"y"}});

  const hlir::Graph tiled = Optimized(program, {});
  EXPECT_EQ(Count(tiled, frontend::kAttentionBackward), 1);
  EXPECT_EQ(Count(tiled, "exp"), 0);
  ExpectRight(program, tiled, SeededInputs(module));

  const hlir::Graph graph = Optimized(program, {.custom_call_deny_ops = "attention",
                                                .use_common_subexpression_elimination = false});
  EXPECT_EQ(Count(graph, frontend::kAttention), 0);
  EXPECT_EQ(Count(graph, "exp"), 1);
  ExpectRight(program, graph, SeededInputs(module));
}

}  // namespace
}  // namespace frit
