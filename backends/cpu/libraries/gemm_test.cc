#include <algorithm>
#include <cmath>
#include <vector>

#include "absl/strings/substitute.h"
#include "frit/backends/cpu/libraries/test_case.h"

namespace frit::cpu {
namespace {

TEST(Gemm, BothLibrariesAgreeWithTheInterpreterOnOddSizes) {
  const int sizes[][3] = {{1, 1, 1},     {1, 70, 37},    {2, 5, 1},      {5, 1, 19},  {7, 33, 65},
                          {13, 777, 50}, {230, 18, 300}, {24, 131, 203}, {230, 67, 3}};
  for (const auto& [rows, depth, columns] : sizes) {
    for (int flags = 0; flags < 8; ++flags) {
      const auto matrix = [](int first, int second, bool swap) {
        return ToString(swap ? Ints{second, first} : Ints{first, second});
      };
      const char* y = flags & 4 ? "%w" : "%y";
      const Case test(absl::Substitute("%x: f32$0, $1: f32$2", matrix(rows, depth, flags & 1), y,
                                       matrix(depth, columns, flags & 2)),
                      absl::Substitute("matmul(x=%x, y=$0, transpose_x=$1, transpose_y=$2)", y,
                                       flags & 1, flags / 2 & 1));
      test.ExpectRight("onednn_matmul");
      test.ExpectRightWhenPacked();
    }
  }
}

TEST(Gemm, OnednnTakesWholeTensorsWithAnEpilogue) {
  for (const auto& [inputs, call] : std::vector<Text>{
           {"%x: f32[2,3,5,7], %y: f32[2,3,9,7]",
            "matmul(x=%x, y=%y, transpose_y=True, alpha=0.3)"},
           {"%x: f32[2,3,5,7], %y: f32[3,7,9]", "cublas_matmul(x=%x, y=%y)"},
           {"%x: f32[5,7], %w: f32[4,7,9]", "cublas_matmul(x=%x, y=%w)"},
           {"%x: f32[4,1,7], %w: f32[7,9], %b: f32[9]", "cublas_gemm(x=%x, y=%w, bias=%b)"},
           {"%x: f32[3,5,7], %w: f32[7,19], %b: f32[19], %s: f32[3,5,19]",
            "cublas_gemm(x=%x, y=%w, bias=%b, residual=%s, activation='relu')"},
           {"%x: f32[5,7], %y: f32[7,19], %b: f32[19], %s: f32[5,19]",
            "cublas_gemm(x=%x, y=%y, bias=%b, residual=%s, alpha=-2.0, activation='clamp', "
            "bounds=[-1.0, 2.0])"},
           {"%x: f32[5,7], %y: f32[7,19]", "cublas_gemm(x=%x, y=%y, activation='hardswish')"}}) {
    const Case test(inputs, call);
    ASSERT_EQ(test.api(), "onednn_matmul") << call;
    test.ExpectRight("onednn_matmul");
    test.ExpectRightWhenPacked();
  }
}

TEST(Gemm, ThePackedKernelTakesTheRest) {
  for (const auto& [inputs, call] : std::vector<Text>{
           {"%x: f32[2,9,3,3,8]",
            "cublas_matmul(x=%x, y=%x, transpose_y=True, x_shape=[2,3,9,8], "
            "x_strides=[648,8,72,1], y_shape=[2,3,9,8], y_strides=[648,8,72,1], y_offset=24)"},
           {"%x: f32[2,3,9,9], %y: f32[2,3,9,20]", "cublas_matmul(x=%x, y=%y, out_axes=[0,2,1,3])"},
           {"%x: f32[9,5], %w: f32[5,70], %b: f32[70]",
            "cublas_gemm(x=%x, y=%w, bias=%b, out_axes=[1,0])"},
           {"%x: f32[2,3,9,5], %y: f32[2,3,5,17], %b: f32[2,1,1,17], %s: f32[9,1]",
            "cublas_gemm(x=%x, y=%y, bias=%b, residual=%s, alpha=0.5, beta=-3.0)"},
           {"%x: f32[9,40], %w: f32[40,33]", "cublas_gemm(x=%x, y=%w, activation='gelu')"},
           {"%x: f32[9,40], %w: f32[40,33]", "cublas_gemm(x=%x, y=%w, activation='gelu_tanh')"},
           {"%x: f32[9,40], %w: f32[40,33]", "cublas_gemm(x=%x, y=%w, activation='silu')"},
           {"%x: f32[1,600], %w: f16[70,600]", "cublas_matmul(x=%x, y=%w, transpose_y=True)"},
           {"%x: f32[20,600], %y: f16[600,70]", "cublas_matmul(x=%x, y=%y)"}}) {
    const Case test(inputs, call);
    ASSERT_TRUE(test.api().starts_with("packed_gemm")) << call;
    test.ExpectRightWhenPacked();
  }
  Case("%x: f32[9,40], %y: f32[40,33], %w: f32[40,70], %b: f32[70]",
       "grouped_matmul(xs=[%x, %x], ys=[%y, %w], biases=[None, %b])", "%p, %q")
      .ExpectRightWhenPacked();
}

TEST(Gemm, ActivationsHoldOverTheirWholeRange) {
  const float samples[] = {0,  1e-30f, 1e-4f, 0.3f,  1,     2.5f,     4,  7,
                           15, 80,     100,   1e10f, 3e38f, INFINITY, NAN};
  for (const char* activation : {"relu", "gelu", "gelu_tanh", "silu", "hardswish"}) {
    for (float sample : samples) {
      if (sample == 3e38f && activation[0] == 'h') continue;  // x·6 overflows in f32.
      const Case test("%x: f32[2,1], %y: f32[1,1]",
                      absl::Substitute("cublas_gemm(x=%x, y=%y, activation='$0')", activation));
      test.elements(0)[0] = sample;
      test.elements(0)[1] = -sample;
      test.elements(1)[0] = 1;
      test.ExpectRight("packed_gemm");
    }
  }
}

TEST(Gemm, LeavesOutOnlyRowsThatCannotMatter) {
  constexpr int64_t kRows = 610;
  constexpr int64_t kWidth = 150;
  // The first input is the gradient, and the second has a row that meets each of its rows or
  // columns.
  for (const auto& [inputs, call] : std::vector<Text>{
           {"%g: f32[610,150], %y: f32[150,131], %s: f32[610,131], %b: f32[131]",
            "cublas_gemm(x=%g, y=%y, bias=%b, residual=%s, alpha=0.5)"},
           {"%g: f32[610,150], %w: f32[300,150]", "cublas_matmul(x=%g, y=%w, transpose_y=True)"},
           {"%g: f32[610,150], %x: f32[610,131]", "cublas_matmul(x=%g, y=%x, transpose_x=True)"},
           {"%g: f32[610,150], %x: f32[610,131]", "cublas_matmul(x=%x, y=%g, transpose_x=True)"}}) {
    for (const int64_t kept : {0, 1, 25, 60, 61}) {
      for (const float odd : {1.f, NAN}) {
        const Case test(inputs, call);
        for (int64_t row = 0; row < kRows; ++row) {
          if (row % 61 >= kept) std::fill_n(test.elements(0) + row * kWidth, kWidth, 0.f);
        }
        // Zeros at both ends do not make a row of zeros.
        test.elements(0)[500 * kWidth + 7] = 3;
        test.elements(1)[test.inputs()[1].type().num_elements() - 2] = odd;
        test.ExpectRight("packed_gemm_of_gradient");
      }
    }
  }
}

}  // namespace
}  // namespace frit::cpu
