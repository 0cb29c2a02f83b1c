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

}  // namespace
}  // namespace frit::cpu
