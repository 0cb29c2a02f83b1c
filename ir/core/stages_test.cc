#include "frit/ir/core/stages.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "frit/ir/error.h"
#include "frit/ir/primitives/primitives.h"
#include "frit/ir/proto/serialize.h"
#include "frit/ir/reference/evaluate.h"
#include "frit/ir/text/text.h"

namespace frit {
namespace {

// Two counts that need only the input, and a third that needs the first.
std::unique_ptr<Module> Counting() {
  auto module = std::make_unique<Module>();
  const Value x = module->body().AddInput(TensorType{DType::kI64, {2}}, "x");
  const Value first = Arange(*module, ReadSize(ReduceMax(x, {0}), 1));
  const Value second = Arange(*module, ReadSize(ReduceMin(x, {0}), 0));
  const Value third = Arange(*module, ReadSize(ReduceSum(first, {0}), 0));
  module->SetOutputs({second, third, x * 2}, {{"second"}, {"third"}, {"twice"}});
  return module;
}

TEST(Stages, AreAsFewAsTheReadsAllow) {
  const auto stages = CutIntoStages(*Counting());
  ASSERT_EQ(stages.size(), 3);
  EXPECT_EQ(stages[1]->symbols().list().size(), 2);
  EXPECT_THAT(PrintModule(*stages[2]), testing::HasSubstr("elementwise_mul"));
}

TEST(Stages, AreStoredInVersion4AndRunByTheInterpreter) {
  const std::string text = PrintModule(*Counting());
  EXPECT_THAT(text, testing::StartsWith("frit 4 "));
  const auto module =
      OrThrow(DeserializeModule(OrThrow(SerializeModule(*OrThrow(ParseModule(text))))));
  EXPECT_EQ(PrintModule(*module), text);
  const Tensors results = Evaluate(*module, {Tensor::FromInts({DType::kI64, {2}}, {3, 0})});
  EXPECT_EQ(results[0].shape(), Shape{0});
  EXPECT_EQ(results[1].ToInts(), (Ints{0, 1, 2}));
}

TEST(Stages, CannotStartInsideABlock) {
  Module module;
  Block& block = module.NewBlock();
  const InsertionScope scope(block);
  const Value count = block.AddInput(TensorType{DType::kI64, {}});
  EXPECT_THAT(Guard([&] { ReadSize(count); }).message(), testing::HasSubstr("inside a branch"));
}

}  // namespace
}  // namespace frit
