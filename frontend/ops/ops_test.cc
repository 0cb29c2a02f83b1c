// What the comparison with PyTorch in tests/ops cannot see: the form of a decomposition, the values
// that Frit documents for itself, and refusals.

#include <gtest/gtest.h>

#include <string>

#include "absl/strings/str_join.h"
#include "frit/ir/core/rewriter.h"
#include "frit/ir/error.h"
#include "frit/ir/primitives/primitives.h"
#include "frit/ir/reference/evaluate.h"
#include "frit/ir/text/text.h"

namespace frit {
namespace {

absl::StatusOr<std::unique_ptr<Module>> Parse(std::string_view inputs, std::string_view call) {
  return ParseModule(absl::StrCat("graph(", inputs, "):\n  %y = aten.", call, "\n  return (%y)\n"));
}

// The names of the primitives, other than fills, that an op decomposes to in the end.
void CollectPrimitives(const Op& op, Strings& names) {
  if (op.def().is_composite()) {
    const auto expanded = Expand(op);
    // What only an unused result needs is dropped, as Decomposer drops it.
    const Values all = expanded->body().results();
    Values used;
    for (Value result : op.results()) {
      if (result.num_uses() > 0) used.push_back(all[result.index()]);
    }
    expanded->body().SetResults(used);
    for (Value result : all) {
      if (result.producer() != nullptr) EraseIfDead(*result.producer());
    }
    for (const Op* part : expanded->body().ops()) CollectPrimitives(*part, names);
  } else if (!op.Is(kFillConstant)) {
    names.emplace_back(op.name());
  }
}

std::string PrimitivesOf(std::string_view inputs, std::string_view call) {
  Strings names;
  CollectPrimitives(OrThrow(Parse(inputs, call))->body().first_op(), names);
  return absl::StrJoin(names, " ");
}

TEST(Decompositions, HaveTheFormThatGeneratesFastCode) {
  constexpr std::string_view kMatrices = "%a: f32[4,4], %b: f32[4]";
  constexpr std::string_view kImage = "%x: f32[2,4,4,4], %w: f32[4,4,1,1], %b: f32[4]";
  constexpr std::string_view kCases[][3] = {
      {"%x: f32[2,3,4], %w: f32[5,4], %b: f32[5]", "linear.default(input=%x, weight=%w, bias=%b)",
       "reshape matmul elementwise_add reshape"},
      {kMatrices, "addmm.default(self=%b, mat1=%a, mat2=%a)", "matmul elementwise_add"},
      {kMatrices, "addmm.default(self=%b, mat1=%a, mat2=%a, beta=0)", "matmul"},
      {kMatrices, "pow.Tensor_Scalar(self=%a, exponent=2)", "elementwise_mul"},
      {kMatrices, "pow.Tensor_Scalar(self=%a, exponent=0.5)", "sqrt"},
      {kMatrices, "relu6.default(self=%a)", "max min"},
      {kMatrices, "detach.default(self=%a)", "identity"},
      {kMatrices, "slice.Tensor(self=%a, start=0, end=9223372036854775807)", ""},
      {kMatrices, "permute.default(self=%a, dims=[0, 1])", ""},
      {kMatrices, "dropout.default(input=%a, p=0.5, train=False)", ""},
      {kImage, "conv2d.default(input=%x, weight=%w, bias=%b)", "conv2d reshape elementwise_add"},
      {kImage, "max_pool2d.default(self=%x, kernel_size=[3, 3], ceil_mode=True)", "pool2d"},
      {kImage, "scaled_dot_product_attention.default(query=%x, key=%x, value=%x)",
       "matmul reduce_max subtract exp reduce_sum divide elementwise_mul matmul"},
  };
  for (const auto& [inputs, call, primitives] : kCases) {
    EXPECT_EQ(PrimitivesOf(inputs, call), primitives) << call;
  }
}

TEST(Composites, DivideIntegersWithoutTrapping) {
  const TensorType type{DType::kI32, {3}};
  const Tensors operands = {Tensor::FromInts(type, {INT32_MIN, -7, 7}),
                            Tensor::FromInts(type, {-1, 0, 0})};
  const std::pair<std::string_view, Ints> cases[] = {
      {"floor_divide.default(self=%a, other=%b)", {INT32_MIN, 0, 0}},
      {"div.Tensor_mode(self=%a, other=%b, rounding_mode=\"trunc\")", {INT32_MIN, 0, 0}},
      {"remainder.Tensor(self=%a, other=%b)", {0, -7, 7}},
      {"fmod.Tensor(self=%a, other=%b)", {0, -7, 7}},
  };
  for (const auto& [call, expected] : cases) {
    const auto module = OrThrow(Parse("%a: i32[3], %b: i32[3]", call));
    EXPECT_EQ(Evaluate(*module, operands)[0].ToInts(), expected) << call;
  }
}

TEST(Composites, SliceByAStepThatWouldOverflow) {
  const auto module =
      OrThrow(Parse("%x: i64[875]", "slice.Tensor(self=%x, start=449, step=9223372036854775807)"));
  EXPECT_EQ(Evaluate(*module, {Tensor::FromInts({DType::kI64, {875}}, Iota(875))})[0].ToInts(),
            Ints{449});
}

TEST(Composites, AddManyHalvesToOneElementInF32) {
  const auto module = OrThrow(Parse("%x: bf16[1], %i: i64[1024], %u: bf16[1024]",
                                    "index_add.default(self=%x, dim=0, index=%i, source=%u)"));
  const Tensors operands = {Tensor::Full({DType::kBF16, {1}}, 0),
                            Tensor::Full({DType::kI64, {1024}}, 0),
                            Tensor::Full({DType::kBF16, {1024}}, 1)};
  EXPECT_EQ(Evaluate(*module, operands)[0].ToInts(), Ints{1024});
}

TEST(Composites, CompareTheIdentityOfBools) {
  const Tensor flags = Tensor::FromInts({DType::kBool, {2}}, {0, 1});
  const auto is = OrThrow(Parse("%x: bool[2]", "__is__.default(self=%x, obj=True)"));
  const auto is_not = OrThrow(Parse("%x: bool[2]", "__isnot__.default(self=%x, obj=True)"));
  EXPECT_EQ(Evaluate(*is, {flags})[0].ToInts(), (Ints{0, 1}));
  EXPECT_EQ(Evaluate(*is_not, {flags})[0].ToInts(), (Ints{1, 0}));
}

TEST(Composites, ThatExportDoesNotEmit) {
  const Tensor x = Tensor::FromInts({DType::kI64, {3}}, {5, 6, 7});
  const auto pairs = OrThrow(Parse("%x: i64[3]", "combinations.default(self=%x)"));
  EXPECT_EQ(Evaluate(*pairs, {x})[0].ToInts(), (Ints{5, 6, 5, 7, 6, 7}));
  EXPECT_EQ(Evaluate(*OrThrow(Parse("%x: i64[3]", "_conj.default(self=%x)")), {x})[0], x);
}

TEST(Composites, RefuseWithTheReason) {
  constexpr std::string_view kCases[][2] = {
      {"view.default(self=%x, size=[4, -1])", "cannot arrange 6 elements as [4,-1]"},
      {"sum.dim_IntList(self=%x, dim=[1, -1])", "named twice"},
      {"amax.default(self=%empty, dim=[0])", "empty axis"},
      {"einsum.default(equation=\"ij,jk\", tensors=[%x, %x])", "do not broadcast"},
      {"as_strided.default(self=%x, size=[4], stride=[2])", "reaches outside"},
      {"max_pool1d.default(self=%x, kernel_size=[2], stride=[0])", "'stride' needs"},
      {"layer_norm.default(input=%x, normalized_shape=[2])", "does not end in"},
      {"adaptive_avg_pool1d.default(self=%x, output_size=[1000000000])", "the limits are"},
      {"_weight_norm.default(v=%x, g=%empty)", "'g' must be [2,1]"},
      {"embedding.default(weight=%empty, indices=%i)", "must be a matrix"},
      {"_embedding_bag.default(weight=%x, indices=%i, offsets=%i, per_sample_weights=%one)",
       "the indices' shape"},
      {"cross_entropy_loss.default(self=%x, target=%i, label_smoothing=-1)", "from 0 to 1"},
  };
  for (const auto& [call, reason] : kCases) {
    const absl::Status status =
        Parse("%x: f32[2,3], %mask: bool[2,3], %empty: f32[0], %i: i64[2], %one: f32[]", call)
            .status();
    EXPECT_NE(status.message().find(reason), std::string::npos) << call << ": " << status;
  }
}

TEST(Aliases, NameInPlaceFormsToo) {
  EXPECT_EQ(CanonicalOpName("torch.ops.aten.true_divide_.Tensor"), "aten.div_.Tensor");
  EXPECT_EQ(CanonicalOpName("aten.inverse.default"), "aten.linalg_inv.default");
  EXPECT_TRUE(IsDeclaredByName("aten.linalg_inv.default"));
  EXPECT_TRUE(Parse("%x: f32[2,2]", "inverse.default(self=%x)").ok());
}

}  // namespace
}  // namespace frit
