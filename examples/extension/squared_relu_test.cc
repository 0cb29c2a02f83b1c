#include <cmath>

#include "frit/compiler/compile.h"
#include "frit/frontend/builder.h"
#include "frit/ir/error.h"
#include "gtest/gtest.h"

namespace example {
namespace {

using frit::DType;
using frit::OrThrow;

// Compiles relu(x) * relu(x) with the pass enabled, checks its values, and names its first kernel.
std::string FirstKernel(const frit::Target& target, DType dtype, const std::string& denied = "") {
  const frit::Tensor x = frit::Tensor::FromDoubles({dtype, {5}}, {-2, 0, 1.5, 3, NAN});
  frit::frontend::Builder builder;
  const frit::Value positive = builder.Relu(builder.Input("x", x.type()));
  const frit::Value y = builder.Name(builder.Mul(positive, positive), "y");

  const auto passes = frit::passes::DefaultInferenceOptimizeOptions(
      target, {.custom_call_deny_ops = denied, .enable_passes = "FuseSquaredRelu"});
  const auto executable =
      OrThrow(frit::Compile(OrThrow(builder.Build({y})),
                            {.target = target, .optimize = passes, .check = frit::CheckOptions()}));
  const auto context = OrThrow(frit::runtime::Context::Create(executable));
  std::vector<double> values = OrThrow(context->Run({{"x", x}})).at("y").ToDoubles();
  EXPECT_TRUE(std::isnan(values.back()));
  values.pop_back();
  EXPECT_EQ(values, (std::vector<double>{0, 0, 2.25, 9}));
  return executable->steps()[0]->name;
}

TEST(SquaredRelu, RunsThroughItsApiOnTheCpu) {
  EXPECT_EQ(FirstKernel({"cpu"}, DType::kF32), "example_squared_relu_f32 f32[5]");
}

TEST(SquaredRelu, IsDecomposedWhereTheApiDoesNotApply) {
  EXPECT_TRUE(FirstKernel({"cpu"}, DType::kF64).starts_with("max"));
  EXPECT_TRUE(FirstKernel({"cpu"}, DType::kF32, "example.squared_relu").starts_with("max"));
  EXPECT_TRUE(FirstKernel({"interpreter"}, DType::kF32).starts_with("max"));
}

}  // namespace
}  // namespace example
