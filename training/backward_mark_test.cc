// Autodiff marks where the backward pass starts, and the mark lasts through the pipeline.

#include <gtest/gtest.h>

#include <algorithm>
#include <span>

#include "frit/frontend/autodiff/autodiff.h"
#include "frit/ir/error.h"
#include "frit/ir/primitives/primitives.h"
#include "frit/ir/text/text.h"
#include "frit/passes/optimize.h"
#include "frit/training/step.h"

namespace frit::training {
namespace {

// Stands for a collective: `test.shared` changes nothing in the forward pass, and its gradient
// goes through an op with effects.
constexpr char kAllReduce[] = "test.all_reduce";

const bool kRegistered[] = {
    RegisterOp({.schema = "test.shared(Tensor x)",
                .decompose = [](const Op& op) { return Values{Identity(op.operand(0))}; }}),
    RegisterOp({.schema = "test.all_reduce(Tensor x)",
                .traits = kHasEffects,
                .infer = [](const Op& op) { return Types{op.operand(0).type()}; },
                .evaluate = [](const Op&, const Tensors& x, EvaluationState&) { return x; }}),
    frontend::RegisterGradient(
        "test.shared",
        [](const Op& op, Value g, int) { return Call(op.module(), kAllReduce, {g}); }),
};

// Two layers, with `between` applied to the first one's activations. Those are large enough for
// RecomputeCheapValues, and the second layer's gradient reads them before the gradient of
// `between`.
frontend::Program Model(std::string_view between) {
  return frontend::Program(OrThrow(ParseModule(absl::StrCat(R"(
    graph(%x: f32[16384,2]):
      %w1 = parameter(names=["w1"], value=f32[2,2]{1, 2, 3, 4})
      %w2 = parameter(names=["w2"], value=f32[2,2]{4, 3, 2, 1})
      %h = matmul(x=%x, y=%w1)
      %s = )",
                                                            between, R"((x=%h)
      %a = sin(x=%s)
      %y = matmul(x=%a, y=%w2)
      %loss = reduce_sum(x=%y, axes=[0, 1])
      return (%loss))"))));
}

// The ops before the mark, and those from it on.
struct Phases {
  explicit Phases(const Module& module) {
    const Op* first = module.body().FirstBackwardOp();
    for (const Op* op : module.body().ops()) {
      (op == first || !backward.empty() ? backward : forward).push_back(op);
    }
  }
  std::vector<const Op*> forward;
  std::vector<const Op*> backward;
};

int64_t Count(std::span<const Op* const> ops, std::string_view name) {
  return std::ranges::count_if(ops, [&](const Op* op) { return op->def().name() == name; });
}

int64_t CountProducts(std::span<const Op* const> ops) {
  return std::ranges::count_if(ops, [](const Op* op) { return op->Has(kMultipliesMatrices); });
}

void ExpectMarkAfterTheLoss(const Module& step, int64_t collectives) {
  SCOPED_TRACE(PrintModule(step));
  const Phases phases(step);
  EXPECT_EQ(CountProducts(phases.forward), 2);
  EXPECT_EQ(Count(phases.forward, kAssert), 1);
  EXPECT_EQ(Count(phases.forward, kAssign), 0);
  EXPECT_EQ(CountProducts(phases.backward), 3);
  EXPECT_EQ(Count(phases.backward, kAllReduce), collectives);
}

TEST(BackwardMark, IsSetByDifferentiate) {
  frontend::Program program = Model("identity");
  Block& body = program.module().body();
  const Value loss = body.results()[0];
  const Value seed = ScalarLike(loss, 1);
  const std::vector<Op*> forward = body.ops();
  ASSERT_EQ(body.FirstBackwardOp(), nullptr);

  const Value gradient = frontend::Differentiate({loss}, {seed}, body.inputs())[0];
  EXPECT_TRUE(std::ranges::none_of(forward, &Op::is_backward));
  ASSERT_NE(body.FirstBackwardOp(), nullptr);
  EXPECT_EQ(body.FirstBackwardOp(), seed.producer()->next());
  EXPECT_TRUE(Exp(gradient).producer()->is_backward());
  const std::unique_ptr<Module> clone = program.module().Clone();
  EXPECT_TRUE(Exp(clone->body().inputs()[0]).producer()->is_backward());
}

class TrainingStep : public testing::TestWithParam<bool> {
 protected:
  static int64_t collectives() { return GetParam() ? 1 : 0; }
  const frontend::Program step_ =
      OrThrow(BuildTrainingStep(Model(GetParam() ? "test.shared" : "identity")));
};

TEST_P(TrainingStep, IsMarkedAfterTheLoss) {
  ExpectMarkAfterTheLoss(step_.module(), collectives());
  ExpectMarkAfterTheLoss(*step_.module().Clone(), collectives());
  ExpectMarkAfterTheLoss(*OrThrow(ParseModule(PrintModule(step_.module()))), collectives());
}

TEST_P(TrainingStep, KeepsItsMarkThroughTheDefaultPipeline) {
  const hlir::Graph graph = OrThrow(
      passes::Optimize(step_, {}, {"cpu"}, passes::DefaultTrainingOptimizeOptions({"cpu"})));
  ExpectMarkAfterTheLoss(graph.module(), collectives());
  EXPECT_EQ(Count(Phases(step_.module()).backward, "sin"), 0);
  EXPECT_EQ(Count(Phases(graph.module()).backward, "sin"), 1)
      << "the activations are not recomputed";
}

INSTANTIATE_TEST_SUITE_P(BackwardMark, TrainingStep, testing::Bool(),
                         [](const auto& info) { return info.param ? "WithACollective" : "Plain"; });

}  // namespace
}  // namespace frit::training
