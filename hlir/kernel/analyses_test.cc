#include <gtest/gtest.h>

#include <string_view>
#include <vector>

#include "frit/hlir/kernel/accept.h"
#include "frit/hlir/kernel/generic_form.h"
#include "frit/hlir/kernel/overwriting.h"
#include "frit/hlir/kernel/product.h"
#include "frit/hlir/kernel/split.h"
#include "frit/hlir/kernel/stages.h"
#include "frit/ir/error.h"
#include "frit/ir/text/text.h"

namespace frit::hlir {
namespace {

using Positions = std::vector<int>;

// The form of all the ops as one group.
GenericForm FormOf(std::string_view text) {
  const auto module = OrThrow(ParseModule(text));
  return LowerGeneric(MakeGroup(module->body().ops())).value().form;
}

constexpr std::string_view kTwoReductions = R"(
  graph(%x: f32[4,64]):
    %max = reduce_max(x=%x, axes=[1], keep_dims=True)
    %wide_max = broadcast_to(x=%max, shape=[4,64])
    %shifted = subtract(x=%x, y=%wide_max)
    %sum = reduce_sum(x=%shifted, axes=[1], keep_dims=True)
    %wide_sum = broadcast_to(x=%sum, shape=[4,64])
    %y = elementwise_mul(x=%shifted, y=%wide_sum)
    return (%sum, %y))";

constexpr std::string_view kSumOfSquares = R"(
  graph(%x: f32[3,96]):
    %squares = elementwise_mul(x=%x, y=%x)
    %sum = reduce_sum(x=%squares, axes=[1])
    %norm = sqrt(x=%sum)
    return (%squares, %norm))";

constexpr std::string_view kBatchedMatmul = R"(
  graph(%x: f32[2,3,7], %y: f32[2,7,5]):
    %z = matmul(x=%x, y=%y)
    return (%z))";

TEST(Stages, AReductionWaitsForThoseThatItsTermsNeed) {
  const GenericForm form = FormOf(kTwoReductions);
  EXPECT_FALSE(form.IsFull(form.stores[0]));
  EXPECT_TRUE(form.IsFull(form.stores[1]));
  const auto [passes, row_stores] = StagesOf(form);
  ASSERT_EQ(passes.size(), 3);
  EXPECT_EQ(form.nodes[passes[0].reductions.at(0)].op, ScalarOp::kMax);
  EXPECT_EQ(form.nodes[passes[1].reductions.at(0)].op, ScalarOp::kAdd);
  EXPECT_EQ(RootsOf(form, passes[2]), std::vector{form.stores[1].value});
  EXPECT_EQ(row_stores, Positions{0});
}

TEST(Stages, AFullStoreSharesThePassOfAReduction) {
  const Stages stages = StagesOf(FormOf(kSumOfSquares));
  ASSERT_EQ(stages.passes.size(), 1);
  EXPECT_EQ(stages.passes[0].reductions.size(), 1);
  EXPECT_EQ(stages.passes[0].stores, Positions{0});
}

TEST(Product, FindsRowsColumnsAndBatch) {
  const GenericForm form = FormOf(kBatchedMatmul);
  const Product product = ProductOf(form).value();
  EXPECT_EQ(form.Extent(product.batch_axes), 2);
  EXPECT_EQ(form.Extent(product.factors[0].own_axes), 3);
  EXPECT_EQ(form.Extent(product.factors[1].own_axes), 5);
  EXPECT_EQ(ReuseOf(form, product.factors[0].node), 5);
}

TEST(Product, ASumOfSquaresHasFactorsButIsNoMatrixProduct) {
  const GenericForm form = FormOf(kSumOfSquares);
  EXPECT_TRUE(FactorsOf(form, StagesOf(form).passes[0].reductions[0]));
  EXPECT_FALSE(ProductOf(form));
  const GenericForm other = FormOf(kTwoReductions);
  for (NodeId id = 0; id < std::ssize(other.nodes); ++id) EXPECT_FALSE(FactorsOf(other, id));
}

TEST(Split, EachCostLimitsTheChunks) {
  const SplitCosts costs{.enough_tasks = 8,
                         .least_steps = 100,
                         .least_total_steps = 200,
                         .least_steps_in_chunk = 10,
                         .most_chunks = 50,
                         .most_tasks = 120};
  EXPECT_EQ(ChunksWanted(8, 1000, costs), 1);
  EXPECT_EQ(ChunksWanted(4, 99, costs), 1);
  EXPECT_EQ(ChunksWanted(1, 199, costs), 1);
  EXPECT_EQ(ChunksWanted(1, 200, costs), 20);
  EXPECT_EQ(ChunksWanted(1, 1000, costs), 50);
  EXPECT_EQ(ChunksWanted(6, 1000, costs), 20);
  EXPECT_EQ(ChunksWanted(1, 1000, SplitCosts()), 1);
}

TEST(Split, PassesPartialResultsBetweenTwoForms) {
  const auto [chunks, totals, partials] = SplitReduction(FormOf(kSumOfSquares), 7).value();
  // The most chunks that divide 96.
  EXPECT_EQ(partials, (SymbolicTypes{{DType::kF32, {6, 3}}}));
  EXPECT_EQ(chunks.form.Extent(chunks.form.parallel_axes()), 3 * 6);
  EXPECT_EQ(chunks.form.Extent(chunks.form.reduction_axes()), 16);
  EXPECT_EQ(totals.form.Extent(totals.form.reduction_axes()), 6);
  // The whole form's buffers are x, the squares and the norm. The partial sums follow them.
  EXPECT_EQ(chunks.origins, (Positions{0, 1, 3}));
  EXPECT_EQ(totals.origins, (Positions{3, 2}));
}

TEST(Split, KeepsVectorsWhole) {
  const GenericForm form = FormOf(kSumOfSquares);
  EXPECT_EQ(SplitReduction(form, 7, /*vector_axis=*/1, /*lanes=*/32).value().partials[0].shape[0],
            3);
  EXPECT_FALSE(SplitReduction(form, 2, /*vector_axis=*/1, /*lanes=*/32));
}

TEST(Split, RefusesAResultThatIsNeededAlongTheReduction) {
  EXPECT_FALSE(SplitReduction(FormOf(kTwoReductions), 4));
}

TEST(Overwriting, OnlyAReadAtTheStoresOwnElement) {
  EXPECT_EQ(OverwritesOf(FormOf(R"(
    graph(%x: f32[4,4], %y: f32[4,4]):
      %t = transpose(x=%x, axes=[1,0])
      %z = subtract(x=%t, y=%y)
      return (%z))")),
            (std::vector<Overwrite>{{.read = 1, .write = 0}}));
  EXPECT_TRUE(OverwritesOf(FormOf(kTwoReductions)).empty());
}

TEST(Accept, CountsBuffers) {
  const auto module = OrThrow(ParseModule(kSumOfSquares));
  const Group group = MakeGroup(module->body().ops());
  EXPECT_TRUE(MakesAGoodKernel(group, {.most_buffers = 3}));
  EXPECT_FALSE(MakesAGoodKernel(group, {.most_buffers = 2}));
}

}  // namespace
}  // namespace frit::hlir
