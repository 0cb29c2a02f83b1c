#include <cmath>
#include <limits>
#include <vector>

#include "absl/strings/substitute.h"
#include "frit/backends/cpu/libraries/test_case.h"
#include "frit/backends/cpu/packed/attention.h"

namespace frit::cpu {
namespace {

void ExpectRightAttention(const Case& test) {
  ASSERT_EQ(test.api(), "packed_attention");
  test.ExpectRight("packed_attention");
  for (const auto* routines : {&packed::kAvx2Routines, &packed::kWideAvx2Routines}) {
    test.ExpectRight(packed::BuildAttention(test.op(), *routines, 2), 2);
  }
}

TEST(Attention, AgreesWithTheInterpreter) {
  for (const auto& [inputs, call] : std::vector<Text>{
           {"%q: f32[1,1], %k: f32[1,1]", "tiled_attention(query=%q, key=%k, value=%k)"},
           {"%q: f32[2,3,83,19], %k: f32[2,3,211,19], %v: f32[2,3,211,33], %b: f32[3,211,83]",
            "tiled_attention(query=%q, key=%k, value=%v, bias=%b, scale=0.3, out_axes=[0,2,1,3])"},
           {"%q: f32[2,5,8], %k: f32[2,40,8], %b: f32[2,40,1], %c: f32[5]",
            "tiled_attention(query=%q, key=%k, value=%k, bias=%b, fill=%c)"},
           {"%q: f32[2,3,1,8], %k: f32[2,8,100], %b: f32[3,100,1]",
            "tiled_attention(query=%q, key=%k, value=%k, bias=%b, key_shape=[2,3,100,8], "
            "key_strides=[800,0,1,100], value_shape=[2,3,100,7], value_strides=[800,0,8,1], "
            "value_offset=1)"},
           {"%q: f32[2,83,8], %k: f32[2,130,8], %b: f32[130,1]",
            "tiled_attention(query=%q, key=%k, value=%k, bias=%b, is_causal=True)"},
           {"%q: f32[3,1,8], %k: f32[40,8]",
            "tiled_attention(query=%q, key=%k, value=%k, is_causal=True, key_shape=[3,40,8], "
            "key_strides=[0,8,1], value_shape=[3,40,8], value_strides=[0,8,1])"},
           {"%q: f32[130,8], %k: f32[19,8]",
            "tiled_attention(query=%q, key=%k, value=%k, is_causal=True)"}}) {
    ExpectRightAttention(Case(inputs, call));
  }
}

TEST(Attention, SkipsOnlyKeysThatCannotMatter) {
  constexpr int64_t kTokens = 70;
  constexpr float kLowest = std::numeric_limits<float>::lowest();
  for (const char* form : {"fill=%m", "bias=%m", "bias=%m, masked_rows_give_zeros=True",
                           "bias=%m, nan_rows_give_zeros=True"}) {
    for (float masked : {-INFINITY, kLowest, -1e30f}) {
      // In turn: nothing odd; an odd query, key and value; a query that is masked everywhere.
      for (int oddity = -1; oddity < 4; ++oddity) {
        const Case test("%q: f32[70,4], %k: f32[70,4], %v: f32[70,4], %m: f32[70,70]",
                        absl::Substitute("tiled_attention(query=%q, key=%k, value=%v, $0)", form));
        for (int64_t index = 0; index < kTokens * kTokens; ++index) {
          const int64_t key = index / kTokens;
          const int64_t query = index % kTokens;
          test.elements(3)[index] = key > query || (oddity == 3 && query == 2) ? masked : 0;
        }
        if (oddity == 0) test.elements(0)[0] = NAN;
        if (oddity == 1 || oddity == 2) test.elements(oddity)[kTokens * 4 - 1] = NAN;
        ExpectRightAttention(test);
      }
    }
  }
}

TEST(Attention, DropsTheWeightsThatTheInterpreterDrops) {
  for (const char* sizes :
       {"%q: f32[2,4,83,8], %k: f32[2,2,211,8]", "%q: f32[2,4,1,8], %k: f32[2,1,40,8]",
        "%q: f32[300,8], %k: f32[300,8]"}) {
    for (const char* rest : {"dropout=0.3", "dropout=0.1, is_causal=True", "dropout=1"}) {
      ExpectRightAttention(
          Case(absl::StrCat(sizes, ", %s: i64[]"),
               absl::StrCat("attention(query=%q, key=%k, value=%k, seed=%s, ", rest, ")"),
               "%r, %unused"));
    }
  }
}

// The kernel reads neither of the forward op's results, so any will do.
Case Gradient(std::string_view inputs, std::string_view rest) {
  return Case(inputs,
              absl::StrCat("attention_backward(grad=%g, query=%q, key=%k, value=%v, result=%g, "
                           "log_sum_exp=%l, ",
                           rest, ")"),
              "%of_q, %of_k, %of_v, %unused");
}

void ExpectRightGradient(const Case& test) {
  ASSERT_EQ(test.api(), "packed_attention_gradient");
  for (const auto* routines : {&packed::kAvx2Routines, &packed::kWideAvx2Routines}) {
    const auto on = [&](int threads) {
      return test.ExpectRight(packed::BuildAttentionGradient(test.op(), *routines, threads),
                              threads);
    };
    EXPECT_EQ(on(1), on(3));
  }
}

TEST(AttentionGradient, AgreesWithTheInterpreterOnAnyThreads) {
  for (const auto& [inputs, rest] : std::vector<Text>{
           {"%q: f32[1,1], %k: f32[1,1], %v: f32[1,1], %g: f32[1,1], %l: f32[1]", "scale=1"},
           {"%q: f32[2,3,83,19], %k: f32[2,3,211,19], %v: f32[2,3,211,33], %g: f32[2,83,3,33], "
            "%l: f32[2,3,83], %b: f32[3,83,211]",
            "bias=%b, scale=0.3, out_axes=[0,2,1,3]"},
           {"%q: f32[2,6,70,8], %k: f32[2,2,45,8], %v: f32[2,2,45,8], %g: f32[2,6,70,8], "
            "%l: f32[2,6,70], %b: f32[2,1,1,45], %s: i64[]",
            "bias=%b, is_causal=True, dropout=0.25, seed=%s"},
           {"%q: f32[3,1,8], %k: f32[1,40,8], %v: f32[1,40,8], %g: f32[3,1,8], %l: f32[3,1], %b: "
            "f32[1,1]",
            "bias=%b"},
           {"%q: f32[5,2,9,8], %k: f32[5,2,40,8], %v: f32[5,2,40,4], %g: f32[5,2,9,4], %l: "
            "f32[5,2,9], "
            "%n: i64[5,1]",
            "key_length=%n, masked_rows_give_zeros=True"},
           {"%q: f32[2,30,8], %k: f32[8,50], %v: f32[2,50,8], %g: f32[2,30,8], %l: f32[2,30]",
            "key_shape=[2,50,8], key_strides=[0,1,50]"},
           // Long enough that each head is dealt into parts.
           {"%q: f32[4,790,4], %k: f32[2,600,4], %v: f32[2,600,4], %g: f32[4,790,4], %l: "
            "f32[4,790], "
            "%s: i64[]",
            "is_causal=True, dropout=0.5, seed=%s"}}) {
    ExpectRightGradient(Gradient(inputs, rest));
  }
}

TEST(AttentionGradient, SkipsOnlyKeysThatCannotMatter) {
  constexpr int64_t kTokens = 230;
  for (const char* form :
       {"bias=%m", "bias=%m, masked_rows_give_zeros=True", "bias=%m, is_causal=True"}) {
    for (float masked : {-INFINITY, std::numeric_limits<float>::lowest()}) {
      // In turn: nothing odd; an odd query, key, value and gradient; a query masked everywhere.
      for (int oddity = -1; oddity < 5; ++oddity) {
        const Case test = Gradient(
            "%q: f32[230,2], %k: f32[230,2], %v: f32[230,2], %g: f32[230,2], %m: f32[230,230], %l: "
            "f32[230]",
            form);
        for (int64_t index = 0; index < kTokens * kTokens; ++index) {
          const int64_t query = index / kTokens;
          const int64_t key = index % kTokens;
          const bool is_seen = key <= query && key > query - 70 && !(oddity == 4 && query == 2);
          test.elements(4)[index] = is_seen ? 0 : masked;
        }
        if (oddity >= 0 && oddity < 4)
          test.elements(oddity)[oddity % 3 == 0 ? 0 : kTokens * 2 - 1] = NAN;
        ExpectRightGradient(test);
      }
    }
  }
}

}  // namespace
}  // namespace frit::cpu
