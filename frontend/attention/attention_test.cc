// What the attention ops mean, held to plain loops and to one another.

#include "frit/frontend/attention/attention.h"

#include <cmath>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "frit/ir/error.h"
#include "frit/ir/reference/compare.h"
#include "frit/ir/reference/evaluate.h"
#include "frit/ir/text/text.h"
#include "gmock/gmock.h"

namespace frit::frontend {
namespace {

// `body` has "; " between its lines.
absl::StatusOr<std::unique_ptr<Module>> Parse(std::string_view inputs, std::string_view body) {
  return ParseModule(
      absl::StrCat("graph(", inputs, "):\n", absl::StrReplaceAll(body, {{"; ", "\n"}})));
}

TEST(Attention, IsASoftmaxOverTheKeysInUseOfEachSharedHead) {
  constexpr int64_t kHeads = 4, kQueries = 3, kKeys = 5, kDepth = 2;
  const auto module = OrThrow(
      Parse("%q: f64[4,3,2], %k: f64[2,5,2], %v: f64[2,5,1], %b: f64[5], %n: i64[2]",
            "%y, %l = attention(query=%q, key=%k, value=%v, bias=%b, key_length=%n, scale=0.5, "
            "is_causal=True); return (%y, %l)"));
  Tensors inputs = SeededInputs(*module);
  const Ints lengths = {2, 9};
  inputs[4] = Tensor::FromInts({DType::kI64, {2}}, lengths);
  inputs[1].Set(2 * kDepth, NAN);
  inputs[2].Set(2, NAN);
  const Tensors results = Evaluate(*module, inputs);
  const auto at = [&](int input, int64_t position) {
    return inputs[input].Get(position).AsDouble();
  };
  for (int64_t row = 0; row < kHeads * kQueries; ++row) {
    const int64_t shared = row / kQueries / 2;
    double sum = 0;
    double weighted = 0;
    for (int64_t key = 0; key <= row % kQueries && key < lengths[shared]; ++key) {
      double score = at(3, key);
      for (int64_t i = 0; i < kDepth; ++i) {
        score += 0.5 * at(0, row * kDepth + i) * at(1, (shared * kKeys + key) * kDepth + i);
      }
      sum += std::exp(score);
      weighted += std::exp(score) * at(2, shared * kKeys + key);
    }
    EXPECT_NEAR(results[0].Get(row).AsDouble(), weighted / sum, 1e-12) << row;
    EXPECT_NEAR(results[1].Get(row).AsDouble(), std::log(sum), 1e-12) << row;
  }
}

TEST(Attention, OfNoKeysHasALogSumExpOfMinusInfinity) {
  const auto module = OrThrow(Parse(
      "%q: f16[1,2]",
      "%n = fill_constant(shape=[], value=0, dtype=i64); %y, %l = attention(query=%q, key=%q, "
      "value=%q, key_length=%n, masked_rows_give_zeros=True); return (%y, %l)"));
  const Tensors results = Evaluate(*module, SeededInputs(*module));
  EXPECT_TRUE(results[0] == Tensor::Full({DType::kF16, {1, 2}}, 0));
  EXPECT_TRUE(results[1] == Tensor::Full({DType::kF32, {1}}, -INFINITY));
}

TEST(Attention, TheReleasedOpsKeepTheirMeaning) {
  const auto module = OrThrow(
      Parse("%q: f32[2,2,3,4], %k: f32[2,2,5,4], %b: f32[3,5]",
            "%t = transpose(x=%b, axes=[1,0]); "
            "%y, %l = attention(query=%q, key=%k, value=%k, bias=%b, out_axes=[0,2,1,3]); "
            "%tiled = tiled_attention(query=%q, key=%k, value=%k, bias=%t, out_axes=[0,2,1,3]); "
            "%fused = fused_attention(query=%q, key=%k, value=%k, bias=%b); return (%y, %tiled, "
            "%fused)"));
  const Tensors results = Evaluate(*module, SeededInputs(*module));
  EXPECT_EQ(FindMismatch(results[1], results[0]), std::nullopt);
  EXPECT_EQ(FindMismatch(results[2], results[0]), std::nullopt);
}

TEST(Attention, OfAtenBroadcastsItsOperandsAndItsMaskTogether) {
  const auto module =
      OrThrow(Parse("%q: f32[1,4], %k: f32[2,1,5,4], %m: f32[6,3,5]",
                    "%y = aten.scaled_dot_product_attention.default(query=%q, key=%k, value=%k, "
                    "attn_mask=%m); return (%y)"));
  EXPECT_EQ(module->body().results()[0].shape(), (Shape{2, 6, 3, 4}));
}

TEST(Attention, NamesWhatDoesNotFit) {
  for (const auto& [arguments, message] : std::vector<std::pair<std::string, std::string>>{
           {"key=%three, value=%k", "4 query heads cannot share 3 heads"},
           {"key=%flat, value=%k", "need the same batch axes"},
           {"key=%k, value=%k, bias=%five", "'bias' is f32[5,1,1,1], which does not broadcast"},
           {"key=%k, value=%k, bias=%n", "'bias' must be floats"},
           {"key=%k, value=%k, key_length=%flat", "'key_length' must be i64"},
           {"key=%k, value=%k, key_length=%n",
            "'key_length' is i64[1,1], which does not broadcast"},
           {"key=%k, value=%k, fill=%flat, is_causal=True", "not both"}}) {
    const auto module = Parse(
        "%q: f32[4,2,2], %k: f32[2,2,2], %three: f32[3,2,2], %flat: f32[2,2], %five: f32[5,1,1,1], "
        "%n: i64[1,1]",
        absl::StrCat("%y, %l = attention(query=%q, ", arguments, "); return (%y)"));
    EXPECT_THAT(module.status().message(), testing::HasSubstr(message));
  }
}

}  // namespace
}  // namespace frit::frontend
