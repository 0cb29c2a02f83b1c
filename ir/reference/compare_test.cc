#include "frit/ir/reference/compare.h"

#include <algorithm>
#include <cmath>

#include "frit/ir/primitives/primitives.h"
#include "frit/ir/reference/evaluate.h"
#include "gtest/gtest.h"

namespace frit {
namespace {

Tensor F32(const std::vector<double>& values) {
  return Tensor::FromDoubles({DType::kF32, {std::ssize(values)}}, values);
}

TEST(SeededInputs, KeepsIndicesInRangeThroughViewsCastsAndOffsets) {
  Module module;
  const Value table = module.body().AddInput({DType::kF32, {30, 2}}, "table");
  const Value ids = module.body().AddInput({DType::kI32, {50, 20}}, "ids");
  const Value rows =
      Cast(Transpose(ids, {1, 0}), DType::kI64) + Reshape(Arange(module, 20), {20, 1});
  module.SetOutputs({Gather(table, {rows}, {0})}, {{"y"}});
  const Tensors inputs = SeededInputs(module);
  EXPECT_EQ(std::ranges::max(inputs[1].ToInts()), 10);
  EXPECT_NO_THROW(Evaluate(module, inputs));
  EXPECT_TRUE(inputs == SeededInputs(module));
  EXPECT_FALSE(inputs == SeededInputs(module, 1));
}

TEST(SeededInputs, LeavesNoRowOfAMaskEmpty) {
  Module module;
  module.body().AddInput({DType::kI64, {100, 2}}, "attention_mask");
  const Ints mask = SeededInputs(module)[0].ToInts();
  for (int row = 0; row < 100; ++row) EXPECT_EQ(mask[2 * row], 1);
  EXPECT_TRUE(Contains(mask, 0));
}

TEST(FindMismatch, ReportsTheWorstElement) {
  const std::string mismatch = FindMismatch(F32({1, 2.5, 4}), F32({1, 2, 3})).value_or("");
  EXPECT_TRUE(mismatch.starts_with("element [2] is 4, not 3 (error 1,")) << mismatch;
  EXPECT_TRUE(mismatch.ends_with("2 of 3 elements differ)")) << mismatch;
}

TEST(FindMismatch, TreatsSpecialValuesExactly) {
  EXPECT_FALSE(FindMismatch(F32({NAN, INFINITY}), F32({NAN, INFINITY})));
  EXPECT_TRUE(FindMismatch(F32({NAN}), F32({NAN}), {.equal_nan = false}));
  EXPECT_TRUE(FindMismatch(F32({NAN}), F32({1})));
  EXPECT_TRUE(FindMismatch(F32({1, INFINITY}), F32({2, INFINITY})));
  const TensorType i64{DType::kI64, {}};
  EXPECT_TRUE(FindMismatch(Tensor::Full(i64, INT64_MAX), Tensor::Full(i64, INT64_MAX - 1)));
}

TEST(FindMismatch, AMaskHidesNoError) {
  constexpr double kMask = std::numeric_limits<float>::lowest();
  EXPECT_TRUE(FindMismatch(F32({1.001, kMask}), F32({1, kMask})));
  EXPECT_TRUE(FindMismatch(F32({1, 0}), F32({1, kMask})));
  EXPECT_FALSE(FindMismatch(F32({1, kMask * (1 - 1e-7)}), F32({1, kMask})));
  const auto f16 = [](double x) { return Tensor::FromDoubles({DType::kF16, {2}}, {x, -65504}); };
  EXPECT_TRUE(FindMismatch(f16(1.5), f16(1)));
}

TEST(FindMismatch, ComparesTypes) {
  EXPECT_TRUE(FindMismatch(F32({1, 1}).Reshaped({1, 2}), F32({1, 1})));
  EXPECT_TRUE(FindMismatch(F32({1}).CastTo(DType::kF64), F32({1})));
}

TEST(FindMismatch, BoundFollowsTheComputation) {
  EXPECT_TRUE(FindMismatch(F32({1.0001}), F32({1})));
  EXPECT_FALSE(FindMismatch(F32({1.0001}), F32({1}), {.reduction_length = 100'000}));
  EXPECT_FALSE(FindMismatch(F32({1.0001}), F32({1}), {.precision = DType::kF16}));
  EXPECT_FALSE(FindMismatch(F32({1.0001, 1000}), F32({1, 1000})));
  EXPECT_TRUE(FindMismatch(F32({1.0001, 1000}), F32({1, 1000}), {.rtol = 1e-5}));
  EXPECT_FALSE(FindMismatch(F32({1.0001}), F32({1}), {.atol = 1e-3}));
}

}  // namespace
}  // namespace frit
