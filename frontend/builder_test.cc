#include "frit/frontend/builder.h"

#include <gtest/gtest.h>

#include <stdexcept>

#include "frit/ir/error.h"
#include "frit/ir/reference/evaluate.h"

namespace frit::frontend {
namespace {

Tensor F32(const Shape& shape, const Floats& values) {
  return Tensor::FromDoubles({DType::kF32, shape}, values);
}

Floats Computed(Builder& builder, Value output, const Tensors& inputs) {
  return Evaluate(OrThrow(builder.Build({output})).module(), inputs)[0].ToDoubles();
}

TEST(Builder, BuildsALayerWhoseWeightsAndValuesHaveNames) {
  Builder b;
  const Value x = b.Input("x", {DType::kF32, {1, 2}});
  const Value weight = b.Parameter("weight", F32({2, 2}, {1, 2, -3, -4}));
  const Value hidden = b.Name(b.Linear(x, weight, b.Constant(F32({2}, {10, 0}))), "hidden");
  const Value y = b.Name(b.Relu(hidden), "y");
  Program program = OrThrow(b.Build({y, y, b.Name(x, "echo")}));
  EXPECT_EQ(program.module().output_names(),
            (std::vector<OutputName>{{"y"}, {"output_1"}, {"echo"}}));
  EXPECT_EQ(program.module().body().inputs()[0].name(), "x");
  EXPECT_EQ(Evaluate(program.module(), {F32({1, 2}, {1, 1})})[0].ToDoubles(), (Floats{13, 0}));

  OrThrow(program.ReplaceWeights({{"weight", F32({2, 2}, {0, 0, -1, 0})}}));
  OrThrow(program.Fetch({"hidden"}));
  EXPECT_EQ(Evaluate(program.module(), {F32({1, 2}, {1, 1})})[0].ToDoubles(), (Floats{10, -1}));
}

TEST(Builder, HasAMethodForEachCommonOp) {
  Builder b;
  const Value x = b.Constant(Tensor::FromInts({DType::kI32, {2, 2}}, {1, 2, 3, 4}));
  const Value image = b.Reshape(b.Cast(x, DType::kF32), {1, 1, 2, -1});
  const std::pair<Value, Floats> cases[] = {
      {b.Div(b.Sub(10, b.Mul(x, 2)), 4), {2, 1.5, 1, 0.5}},
      {b.Where(b.Less(x, 3), b.Add(x, 0.5), 0), {1.5, 2.5, 0, 0}},
      {b.Matmul(x, b.Permute(x, {1, 0})), {5, 11, 11, 25}},
      {b.Sum(x), {10}},
      {b.Sum(x, {0}), {4, 6}},
      {b.Softmax(b.Mul(x, 1e14), -1), {0, 1, 0, 1}},
      {b.Conv2d(image, image), {30}},
      {b.Call("aten.cat.default", {{"tensors", Values{x, x}}, {"dim", 1}}),
       {1, 2, 1, 2, 3, 4, 3, 4}},
      {b.CallTuple("aten.max.dim", {{"self", x}, {"dim", 0}})[1], {1, 1}},
  };
  for (const auto& [value, expected] : cases) EXPECT_EQ(Computed(b, value, {}), expected);
}

TEST(Builder, CapturesOuterValuesThroughNestedBlocks) {
  Builder b;
  const Value limit = b.Input("limit", {DType::kF32, {}});
  const Value step = b.Input("step", {DType::kF32, {}});
  const Results last = b.Loop(
      {step}, [&](const Values& carried) { return b.Less(carried[0], limit); },
      [&](const Values& carried) {
        const Value n = carried[0];
        const auto grow = [&] { return Values{b.Mul(n, b.Parameter("rate", F32({}, {2})))}; };
        return b.If(b.Less(n, 10), grow, [&] { return Values{b.Add(n, step)}; }).all();
      });
  // 3, 6, 12, 15, 18.
  EXPECT_EQ(Computed(b, last[0], {F32({}, {16}), F32({}, {3})}), Floats{18});
}

TEST(Builder, KeepsTheFirstErrorWithItsCallersLine) {
  Builder b;
  const Value x = b.Input("x", {DType::kF32, {2, 3}});
  const int line = __LINE__ + 1;
  const Value product = b.Matmul(x, x);
  EXPECT_FALSE(product);
  EXPECT_FALSE(b.Relu(x));
  EXPECT_FALSE(b.If(product, nullptr, nullptr)[0]);
  const std::string message(b.Build({x}).status().message());
  EXPECT_TRUE(message.starts_with(absl::StrCat("aten.matmul.default at ", __FILE__, ":", line)))
      << message;
}

TEST(Builder, ReportsMisuse) {
  using Misuse = Value (*)(Builder&, Value);
  const std::pair<Misuse, std::string_view> cases[] = {
      {[](Builder& b, Value x) { return b.Call("aten.nothing.default", {{"self", x}}); },
       "unknown op"},
      {[](Builder& b, Value x) { return b.Call("aten.sort.default", {{"self", x}}); },
       "use CallTuple"},
      {[](Builder& b, Value) { return b.Relu({}); }, "must be Tensor"},
      {[](Builder& b, Value) { return b.Name({}, "y"); }, "can be named"},
      {[](Builder& b, Value) { return b.Input("y", {DType::kF32, {-1}}); }, "negative size"},
      {[](Builder& b, Value x) { return b.Input("x", x.type()); }, "'x'"},
      {[](Builder&, Value) { return Value(); }, "output 0 is null"},
      {[](Builder& b, Value) { return b.Relu(Builder().Input("z", {})); }, "another builder"},
      {[](Builder& b, Value x) {
         Value leaked;
         b.If(x, [&] { return Values{leaked = b.Add(x, x)}; }, [&] { return Values{x}; });
         return leaked;
       },
       "finished block"},
      {[](Builder& b, Value x) {
         return b.If(x, [&] { return Values{x}; }, [&] { return Values{b.Add(x, 1)}; })[0];
       },
       "the else branch's results"},
      {[](Builder& b, Value x) {
         return b.If(
             x, []() -> Values { throw std::runtime_error("from the caller"); }, nullptr)[0];
       },
       "from the caller"},
  };
  for (const auto& [misuse, reason] : cases) {
    Builder b;
    const absl::Status status = b.Build({misuse(b, b.Input("x", {DType::kBool, {}}))}).status();
    EXPECT_NE(status.message().find(reason), std::string::npos) << reason << ": " << status;
  }
}

}  // namespace
}  // namespace frit::frontend
