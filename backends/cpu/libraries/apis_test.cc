// What holds for all the CPU's APIs alike.

#include <cmath>
#include <thread>
#include <vector>

#include "frit/backends/cpu/libraries/test_case.h"
#include "frit/ir/primitives/primitives.h"

namespace frit::cpu {
namespace {

using hlir::BuiltKernel;

TEST(Libraries, DeclineWhatGeneratedKernelsDoBetter) {
  for (const auto& [inputs, call] : std::vector<Text>{
           {"%x: i32[4,4]", "matmul(x=%x, y=%x)"},
           {"%x: f64[4,4]", "matmul(x=%x, y=%x)"},
           {"%x: f64[4,4]", "tiled_attention(query=%x, key=%x, value=%x)"},
           {"%x: f32[4,4]", "tiled_attention(query=%x, key=%x, value=%x, out_axes=[1,0])"},
           {"%x: f32[4,4]", "tiled_attention(query=%x, key=%x, value=%x, scale=1e39)"},
           {"%x: bf16[2,6,4,4], %w: bf16[6,3,3,3]", "conv2d(x=%x, weight=%w, groups=2)"},
           {"%x: bf16[2,3,4,4], %w: bf16[6,3,1,1]", "conv2d(x=%x, weight=%w)"},
           {"%g: bf16[2,3,4,4], %w: bf16[3,6,1,1]",
            "conv2d_backward_data(grad=%g, weight=%w, shape=[2,6,4,4])"},
           {"%x: f32[4,0], %y: f32[0,4]", "matmul(x=%x, y=%y)"},
           {"%x: f32[0,4,4], %y: f32[4,4]", "matmul(x=%x, y=%y)"},
           {"%x: f64[1,2,4,4], %y: f64[2,2,1,1]", "conv2d(x=%x, weight=%y)"},
           {"%x: f32[0,2,4,4], %y: f32[2,2,1,1]", "conv2d(x=%x, weight=%y)"}}) {
    EXPECT_EQ(Case(inputs, call).api(), "none") << inputs;
  }
}

TEST(Libraries, KeepEachNanAndInfinityWhereItBelongs) {
  const std::pair<const char*, Text> cases[] = {
      {"winograd_convolution", kWinogradCase},
      {"onednn_convolution", kWinogradCase},
      {"onednn_convolution",
       {"%x: f32[1,9,8,16], %w: f32[16,1,3,3]",
        "fused_conv2d(x=%x, weight=%w, groups=16, channels_last=True, activation='clamp', "
        "bounds=[0.0, 6.0])"}},
      {"depthwise_convolution",
       {"%x: f32[1,9,8,19], %w: f32[19,1,3,3]",
        "fused_conv2d(x=%x, weight=%w, groups=19, channels_last=True, activation='relu')"}},
      {"packed_convolution",
       {"%x: f32[1,19,18,3], %w: f32[16,3,3,3]",
        "fused_conv2d(x=%x, weight=%w, channels_last=True, activation='relu')"}},
      {"packed_gemm",
       {"%x: f32[5,99], %y: f32[70,99]",
        "cublas_gemm(x=%x, y=%y, transpose_y=True, activation='relu')"}},
      {"onednn_matmul",
       {"%x: f32[99,64], %w: f32[64,99]", "cublas_gemm(x=%x, y=%w, activation='relu')"}},
      {"packed_gemm",
       {"%x: f32[99,64], %w: f32[64,99]", "cublas_gemm(x=%x, y=%w, activation='relu')"}}};
  for (const auto& [api, text] : cases) {
    for (float special : {NAN, -INFINITY}) {
      const Case test(text.first, text.second);
      test.elements(0)[test.op().operand(0).num_elements() - 300] = special;
      test.ExpectRight(api);
    }
  }
}

TEST(Libraries, RunOneKernelFromSeveralThreadsAtOnce) {
  const Case test("%x: f32[1,9,9,16], %w: f32[16,16,3,3]",
                  "conv2d(x=%x, weight=%w, channels_last=True)");
  const BuiltKernel built = test.Bind("onednn_convolution", 2);
  std::vector<std::jthread> callers;
  while (callers.size() < 4) {
    callers.emplace_back([&] {
      for (int run = 0; run < 20; ++run) test.ExpectRight(built, 2);
    });
  }
}

TEST(Libraries, PackASharedWeightOnceUntilItChanges) {
  for (const char* api : {"onednn_matmul", "packed_gemm"}) {
    const Case test("%x: f32[9,40], %w: f32[40,33]", "matmul(x=%x, y=%w)");
    Identity(test.op().operand(1));
    const BuiltKernel first = test.Bind(api, 1);
    EXPECT_EQ(first.reads.size(), 1);
    EXPECT_EQ(test.Bind(api, 1).constants[0].data(), first.constants[0].data());
    test.elements(1)[7] = 100;
    test.ExpectRight(api);
  }
}

}  // namespace
}  // namespace frit::cpu
