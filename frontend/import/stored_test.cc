#include <string>
#include <string_view>
#include <vector>

#include "frit/frontend/import/load.h"
#include "frit/ir/error.h"
#include "frit/ir/proto/serialize.h"
#include "frit/ir/reference/evaluate.h"
#include "frit/ir/text/text.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace frit::frontend {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr std::string_view kText = R"(symbol seq in [1, 512] hint 16
symbol n in [1, inf] hint 3 of %n
graph(%x: f32[seq,2], %n: i64[]):
  %y = elementwise_add(x=%x, y=%x)
  %z = arange(size=n)
  return (%y, %z)
)";

// The parameter is the file's extension.
class StoredFormTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    const std::string contents = GetParam() == ".frit"
                                     ? std::string(kText)
                                     : OrThrow(SerializeModule(*OrThrow(ParseModule(kText))));
    OrThrow(WriteFileAtomically(path_, contents));
  }

  static LoadOptions For(int64_t seq, int64_t n) {
    return {.input_types = {{"x", {DType::kF32, {seq, 2}}}},
            .input_values = {{"n", Tensor::FromInts({DType::kI64, {}}, {n})}}};
  }

  static Tensors Inputs(int64_t seq, int64_t n) {
    return {Tensor::Full({DType::kF32, {seq, 2}}, 1), Tensor::FromInts({DType::kI64, {}}, {n})};
  }

  std::string path_ = testing::TempDir() + "/model" + GetParam();
};

TEST_P(StoredFormTest, TakesItsHintsWithoutInputs) {
  const Program program = OrThrow(LoadProgram(path_));
  EXPECT_FALSE(program.module().has_symbols());
  EXPECT_THAT(program.module().body().inputs()[0].shape(), ElementsAre(16, 2));
}

TEST_P(StoredFormTest, HasPlainSizesForTheGivenInputs) {
  LoadOptions options = For(5, 7);
  Strings needed;
  options.on_value_needed = [&](std::string_view name) { needed.emplace_back(name); };
  const Program program = OrThrow(LoadProgram(path_, options));
  EXPECT_FALSE(program.module().has_symbols());
  EXPECT_THAT(needed, ElementsAre("n"));
  EXPECT_THAT(Evaluate(program.module(), Inputs(5, 7))[1].shape(), ElementsAre(7));
  EXPECT_THAT(Guard([&] { return Evaluate(program.module(), Inputs(5, 8)); }).status().message(),
              HasSubstr("input 'n' must be 7"));
}

TEST_P(StoredFormTest, KeepsItsSymbolsIfAsked) {
  LoadOptions options = For(5, 7);
  options.symbolic = true;
  const Program program = OrThrow(LoadProgram(path_, options));
  EXPECT_THAT(program.module().symbols().hints(), ElementsAre(5, 7));
  const Tensors outputs = Evaluate(program.module(), Inputs(9, 4));
  EXPECT_THAT(outputs[0].shape(), ElementsAre(9, 2));
  EXPECT_THAT(outputs[1].shape(), ElementsAre(4));
}

TEST_P(StoredFormTest, RefusesASizeOutOfRange) {
  EXPECT_THAT(LoadProgram(path_, For(600, 7)).status().message(),
              HasSubstr("seq is 600, but the model declares seq <= 512"));
}

TEST_P(StoredFormTest, DeclaresWhichInputsVary) {
  const std::vector<DeclaredInput> inputs =
      OrThrow(DeclaredInputs(OrThrow(MappedFile::Open(path_))));
  ASSERT_EQ(inputs.size(), 2);
  EXPECT_TRUE(inputs[0].is_symbolic);
  EXPECT_FALSE(inputs[1].is_symbolic);
}

INSTANTIATE_TEST_SUITE_P(, StoredFormTest, testing::Values(".frit", ".fritpb"));

}  // namespace
}  // namespace frit::frontend
