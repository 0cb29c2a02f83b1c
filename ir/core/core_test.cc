#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

#include "frit/ir/core/verifier.h"
#include "frit/ir/error.h"
#include "frit/ir/primitives/primitives.h"
#include "frit/ir/reference/evaluate.h"

namespace frit {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class IrTest : public testing::Test {
 protected:
  Value Literal(DType dtype, const Shape& shape, const Floats& values) {
    return Constant(module, Tensor::FromDoubles({dtype, shape}, values));
  }
  Floats Computed(Value value) {
    module.SetOutputs({value}, {{"y"}});
    OrThrow(Verify(module));
    return Evaluate(*module.Clone(), {})[0].ToDoubles();
  }
  template <typename Body>
  static std::string ErrorOf(Body body) {
    return std::string(Guard([&] { body(); }).message());
  }

  Module module;
};

TEST(DType, KnowsWhichCastsAreLossless) {
  EXPECT_TRUE(HoldsEveryValueOf(DType::kF32, DType::kI16));
  EXPECT_TRUE(HoldsEveryValueOf(DType::kBF16, DType::kU8));
  EXPECT_FALSE(HoldsEveryValueOf(DType::kF32, DType::kI32));
  EXPECT_FALSE(HoldsEveryValueOf(DType::kF16, DType::kBF16));
  EXPECT_FALSE(HoldsEveryValueOf(DType::kU8, DType::kI8));
  EXPECT_FALSE(HoldsEveryValueOf(DType::kI64, DType::kF16));
}

TEST(Scalar, CastsAsPyTorchDoes) {
  EXPECT_EQ(Scalar(2.7).CastTo(DType::kI32), Scalar(2));
  EXPECT_EQ(Scalar(-7).CastTo(DType::kU8), Scalar(249));
  EXPECT_EQ(Scalar(0.1).CastTo(DType::kBool), Scalar(true));
  EXPECT_EQ(Scalar(257.0).CastTo(DType::kBF16), Scalar(256.0));
  EXPECT_EQ(Scalar(65520.0).CastTo(DType::kF16), Scalar(INFINITY));
  EXPECT_NE(Scalar(0.0), Scalar(-0.0));
}

TEST(Tensor, RefusesAViewThatReachesOutside) {
  const Tensor tensor = Tensor::FromInts({DType::kI32, {4}}, {0, 1, 2, 3});
  EXPECT_THAT(tensor.CopyOfView({2}, {-2}, 3).ToInts(), ElementsAre(3, 1));
  EXPECT_THROW(tensor.CopyOfView({3}, {2}), Error);
  EXPECT_THROW(Tensor({DType::kF32, {1 << 30, 1 << 30}}), Error);
}

TEST_F(IrTest, KeepsUseListsThroughEdits) {
  const Value x = module.body().AddInput({DType::kF32, {2}}, "x");
  const Value negated = -x;
  const Value sum = negated + negated;
  EXPECT_EQ(negated.num_uses(), 2);
  negated.producer()->ReplaceWith({x});
  EXPECT_THAT(sum.producer()->operands(), ElementsAre(x, x));
  EXPECT_EQ(x.num_uses(), 2);
  EXPECT_THAT(module.body().ops(), ElementsAre(sum.producer()));
}

TEST_F(IrTest, ABadOpNamesItsLocationAndLeavesNoTrace) {
  const Value x = Literal(DType::kF32, {2}, {1, 2});
  const Value y = Literal(DType::kF32, {3}, {1, 2, 3});
  const InsertionScope scope(module.body(), Location("model.py:7"));
  EXPECT_EQ(ErrorOf([&] { x + y; }),
            "elementwise_add at model.py:7: shapes [2] and [3] do not broadcast");
  EXPECT_EQ(x.num_uses(), 0);
}

TEST_F(IrTest, TheVerifierFindsAUseBeforeItsDefinition) {
  const Value x = Literal(DType::kF32, {}, {1});
  Exp(x).producer()->MoveBefore(*x.producer());
  EXPECT_THAT(Verify(module).message(), HasSubstr("exp: operand 0 is not defined"));
}

TEST_F(IrTest, TheVerifierFindsAResultOfTheWrongType) {
  const Value pair = Literal(DType::kF32, {2}, {1, 2});
  Exp(Literal(DType::kF32, {}, {1})).producer()->SetOperand(0, pair);
  EXPECT_THAT(Verify(module).message(), HasSubstr("is f32[], but its arguments give f32[2]"));
}

TEST_F(IrTest, TheVerifierFindsTwoParametersOfOneName) {
  Parameter(module, {"head", "table"}, Tensor::Full({DType::kF32, {}}, 1), true);
  Parameter(module, {"table"}, Tensor::Full({DType::kF32, {4}}, 2), true);
  EXPECT_THAT(Verify(module).message(), HasSubstr("two parameters are named 'table'"));
}

TEST_F(IrTest, IntegerDivisionNeverTraps) {
  const Value x = Literal(DType::kI32, {3}, {INT32_MIN, 7, -7});
  const Value y = Literal(DType::kI32, {3}, {-1, 0, 2});
  EXPECT_THAT(Computed(x / y), ElementsAre(INT32_MIN, 0, -3));
  EXPECT_THAT(Computed(x % y), ElementsAre(0, 7, -1));
}

TEST_F(IrTest, ViewsCompose) {
  const Value flat = Reshape(Transpose(Literal(DType::kF32, {2, 2}, {1, 2, 3, 4}), {1, 0}), {4, 1});
  EXPECT_THAT(Computed(SliceAxis(Reshape(BroadcastTo(flat, {4, 2}), {8}), 0, 7, 8, -1)),
              ElementsAre(4, 4, 2, 2, 3, 3, 1, 1));
}

TEST_F(IrTest, GatherAndScatterCheckTheirIndices) {
  const Value x = Literal(DType::kF32, {2, 3}, {1, 2, 3, 4, 5, 6});
  const Value twice = Literal(DType::kI64, {2}, {2, 2});
  const Value picked = Gather(x, {twice}, {1});
  EXPECT_THAT(Computed(Scatter(x, {twice}, {1}, picked, "add")), ElementsAre(1, 2, 9, 4, 5, 18));
  EXPECT_THAT(ErrorOf([&] { Computed(Gather(x, {twice}, {0})); }), HasSubstr("index 2 is out of"));
}

TEST_F(IrTest, ContractionsMatchWorkedExamples) {
  const Value x = Literal(DType::kF32, {1, 1, 2, 2}, {1, 2, 3, 4});
  EXPECT_THAT(Computed(Matmul(x, x, true, false, 0.5)), ElementsAre(5, 7, 7, 10));
  const Window window{.size = {2, 2}, .pad_before = {1, 0}};
  EXPECT_THAT(Computed(Conv2d(x, x, window)), ElementsAre(11, 30));
  EXPECT_THAT(Computed(Pool2d(ScalarOp::kMax, -x, window)), ElementsAre(-1, -1));
}

TEST_F(IrTest, AnAssignmentShowsInTheNextRun) {
  const Value count = Parameter(module, {"count"}, Tensor::Full({DType::kI64, {}}, 5), false);
  Assign(count, count + 1);
  module.SetOutputs({count}, {{"count"}});
  EvaluationState state;
  EXPECT_THAT(Evaluate(module, {}, state)[0].ToInts(), ElementsAre(5));
  EXPECT_THAT(Evaluate(module, {}, state)[0].ToInts(), ElementsAre(6));
}

}  // namespace
}  // namespace frit
