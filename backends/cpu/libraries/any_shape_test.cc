// One choice of API for an op with symbolic sizes, bound at many shapes.

#include <tuple>
#include <vector>

#include "absl/strings/str_cat.h"
#include "frit/backends/cpu/libraries/test_case.h"

namespace frit::cpu {
namespace {

using Call = std::tuple<const char*, const char*, const char*>;

TEST(AnyShape, ProductsGoToThePackedKernel) {
  for (const auto& [api, inputs, call] : std::vector<Call>{
           {"packed_gemm", "%x: f32[b,n,40], %w: f32[40,70], %c: f32[70], %s: f32[b,n,70]",
            "cublas_gemm(x=%x, y=%w, bias=%c, residual=%s, activation='relu')"},
           {"packed_gemm", "%x: f32[b,9,n], %w: f32[9,33]", "matmul(x=%x, y=%w, transpose_x=True)"},
           {"packed_gemm", "%x: f32[b,2,n,9], %w: f32[2,9,5]", "cublas_matmul(x=%x, y=%w)"},
           // A linear layer in training, and its two gradients.
           {"packed_gemm", "%x: f32[b,n,70], %y: f32[66,70]",
            "cublas_matmul(x=%x, y=%y, transpose_y=True)"},
           {"packed_gemm", "%g: f32[b,n,40], %y: f32[40,200]", "cublas_matmul(x=%g, y=%y)"},
           {"packed_gemm", "%g: f32[b,n,20], %x: f32[b,n,200]",
            "matmul(x=%g, y=%x, transpose_x=True)"},
           {"packed_gemm", "%q: f32[b,3,n,8]", "matmul(x=%q, y=%q, transpose_y=True)"},
           {"packed_gemm_f16", "%x: f32[b,n,40], %w: f16[40,70]", "cublas_matmul(x=%x, y=%w)"},
           {"packed_gemm_of_slice", "%x: f32[b,n,8], %w: f32[100,8]",
            "cublas_matmul(x=%x, y=%w, transpose_y=True, y_shape=[n,8], y_strides=[8,1])"},
           {"packed_attention", "%q: f32[b,4,n,8], %k: f32[b,2,n,8]",
            "tiled_attention(query=%q, key=%k, value=%k, out_axes=[0,2,1,3])"},
           {"packed_attention", "%q: f32[b,n,8], %m: f32[b,1,n]",
            "tiled_attention(query=%q, key=%q, value=%q, bias=%m)"}}) {
    Case(inputs, call).ExpectOneCallFor(api, {{1, 1}, {3, 1}, {1, 5}, {2, 11}, {3, 3}, {3, 79}});
  }
}

TEST(AnyShape, ConvolutionsGoToFritsOwnKernels) {
  for (const auto& [api, inputs, arguments] : std::vector<Call>{
           {"packed_convolution", "%x: f32[b,h,v,3], %w: f32[20,3,3,3]", "weight=%w, stride=[2,2]"},
           {"packed_convolution", "%x: f32[b,h,v,8], %y: f32[20,8,3,3]", "weight=%y"},
           {"packed_convolution", "%x: f32[b,h,v,8], %w: f32[20,4,1,3]", "weight=%w, groups=2"},
           {"depthwise_convolution", "%x: f32[b,h,v,70], %w: f32[70,1,3,3]",
            "weight=%w, groups=70"},
           {"depthwise_convolution", "%x: f32[b,h,v,9], %y: f32[9,1,3,3]", "weight=%y, groups=9"},
           {"winograd_convolution_4x4", "%x: f32[b,h,v,32], %w: f32[32,32,3,3]", "weight=%w"}}) {
    Case(inputs, absl::StrCat("conv2d(x=%x, ", arguments,
                              ", pad_before=[1,1], pad_after=[1,1], channels_last=True)"))
        .ExpectOneCallFor(api, {{1, 1, 1}, {2, 1, 7}, {1, 5, 5}, {3, 9, 2}, {1, 11, 29}});
  }
  Case("%x: f32[b,4,4,48], %w: f32[48,48,3,3]", "conv2d(x=%x, weight=%w, channels_last=True)")
      .ExpectOneCallFor("winograd_convolution_2x2", {{1}, {7}});
  Case("%x: f32[b,2,2,64], %y: f32[64,64,3,3]",
       "conv2d(x=%x, weight=%y, pad_before=[1,1], pad_after=[1,1], channels_last=True)")
      .ExpectOneCallFor("tapwise_convolution", {{1}, {7}});
}

TEST(AnyShape, OnednnTakesTheRest) {
  for (const auto& [api, inputs, call] : std::vector<Call>{
           {"onednn_convolution_any_shape", "%x: f32[b,3,n,n], %w: f32[20,3,3,3]",
            "fused_conv2d(x=%x, weight=%w, pad_before=[1,1], pad_after=[1,1], activation='relu')"},
           {"onednn_convolution_gradient_any_shape", "%g: f32[b,n,n,20], %w: f32[20,16,3,3]",
            "conv2d_backward_data(grad=%g, weight=%w, shape=[b,n,n,16], pad_before=[1,1], "
            "pad_after=[1,1], channels_last=True)"},
           {"onednn_convolution_gradient_any_shape", "%g: f32[b,n,n,20], %x: f32[b,n,n,16]",
            "conv2d_backward_filter(grad=%g, x=%x, shape=[20,16,3,3], pad_before=[1,1], "
            "pad_after=[1,1], channels_last=True)"}}) {
    Case(inputs, call).ExpectOneCallFor(api, {{1, 1}, {2, 2}, {3, 13}});
  }
}

TEST(AnyShape, HalvesGoWhereTheyDoWithPlainSizes) {
  if (Case("%x: bf16[64,64]", "matmul(x=%x, y=%x)").api() == "none") {
    EXPECT_EQ(Case("%x: bf16[n,n]", "matmul(x=%x, y=%x)").api(), "none");
    return;
  }
  for (const auto& [inputs, call] : std::vector<Text>{
           {"%x: bf16[b,n,41], %w: bf16[41,70], %c: bf16[70], %s: bf16[b,n,70]",
            "cublas_gemm(x=%x, y=%w, bias=%c, residual=%s, activation='relu')"},
           {"%x: bf16[b,n,40], %w: bf16[70,40]", "cublas_matmul(x=%x, y=%w, transpose_y=True)"},
           {"%x: bf16[b,9,n], %w: bf16[9,33]", "cublas_matmul(x=%x, y=%w, transpose_x=True)"},
           {"%q: bf16[b,3,n,8]", "matmul(x=%q, y=%q, transpose_y=True)"}}) {
    Case(inputs, call)
        .ExpectOneCallFor("onednn_matmul_any_shape", {{1, 1}, {3, 1}, {1, 5}, {3, 79}});
  }
  // oneDNN would take this mask only where there is one row.
  EXPECT_EQ(
      Case("%q: bf16[b,n,8], %m: bf16[b,1,n]", "cublas_gemm(x=%q, y=%q, bias=%m, transpose_y=True)")
          .api(),
      "none");
}

}  // namespace
}  // namespace frit::cpu
