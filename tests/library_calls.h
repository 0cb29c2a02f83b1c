#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "frit/ir/primitives/primitives.h"
#include "frit/tests/targets.h"

// For each of the CPU's library APIs, small programs that the default pipeline turns into its
// calls.
namespace frit {

// Each input whose name starts with `w` is replaced by a constant with seeded elements.
inline frontend::Program ParseWithWeights(std::string_view inputs, std::string_view lines) {
  frontend::Program program = Parse(absl::StrCat("graph(", inputs, "):\n", lines, "\nreturn (%y)"));
  Module& module = program.module();
  const Tensors seeded = SeededInputs(module);
  const InsertionScope scope(module.body().first_op());
  for (Value input : module.body().inputs()) {
    if (!input.name().starts_with("w")) continue;
    input.ReplaceAllUsesWith(Constant(module, seeded[input.index()]));
  }
  return program;
}

struct LibraryCall {
  std::string_view api;
  std::string_view inputs;
  std::string_view lines;

  frontend::Program program() const { return ParseWithWeights(inputs, lines); }

  bool IsIn(const runtime::Executable& executable) const {
    return std::ranges::any_of(executable.steps(), [&](const runtime::Step* step) {
      return step->name.starts_with(absl::StrCat(api, " "));
    });
  }
};

// Each has enough work to be divided among dozens of threads.
inline constexpr LibraryCall kLibraryCalls[] = {
    {"onednn_matmul", "%x: f32[700,48], %w: f32[48,130]",
     "%p = matmul(x=%x, y=%w)\n%y = aten.relu.default(self=%p)"},
    {"onednn_convolution", "%x: f32[3,3,42,38], %w: f32[24,3,3,3]",
     "%c = conv2d(x=%x, weight=%w)\n%y = aten.relu.default(self=%c)"},
    {"onednn_convolution_gradient", "%g: f32[3,16,30,30], %k: f32[16,8,3,3]",
     "%y = conv2d_backward_data(grad=%g, weight=%k, shape=[3,8,32,32])"},
    {"onednn_convolution_gradient", "%g: f32[3,16,30,30], %x: f32[3,8,32,32]",
     "%y = conv2d_backward_filter(grad=%g, x=%x, shape=[16,8,3,3])"},
    {"packed_attention", "%q: f32[5,7,70,16], %k: f32[5,7,70,16], %v: f32[5,7,70,16]",
     "%y = aten.scaled_dot_product_attention.default(query=%q, key=%k, value=%v, is_causal=True)"},
    // One query, so that tasks share the keys.
    {"packed_attention", "%q: f32[1,3,1,32], %k: f32[1,3,1500,32], %v: f32[1,3,1500,32]",
     "%y = aten.scaled_dot_product_attention.default(query=%q, key=%k, value=%v)"},
    {"packed_attention_gradient", "%q: f32[5,7,70,16], %g: f32[5,7,70,16], %l: f32[5,7,70]",
     "%y, %k, %v, %s = attention_backward(grad=%g, query=%q, key=%q, value=%q, result=%g, "
     "log_sum_exp=%l, is_causal=True)"},
    {"packed_gemm_of_gradient", "%x: f32[250,300], %w: f32[300,260]",
     "%y = custom_call(api=\"packed_gemm_of_gradient\", original_op=\"matmul\", x=%x, y=%w)"},
    {"packed_gemm", "%x: f32[250,70], %w: f32[70,260]",
     "%p = matmul(x=%x, y=%w)\n%y = aten.gelu.default(self=%p)"},
    // Few rows, so that tasks share the depth.
    {"packed_gemm", "%x: f32[2,3000], %w: f32[3000,130]", "%y = matmul(x=%x, y=%w)"},
    {"packed_gemm_f16", "%x: f32[3,300], %w: f16[300,2100]", "%y = cublas_matmul(x=%x, y=%w)"},
    {"packed_gemm_bf16", "%x: f32[3,300], %w: bf16[300,2100]", "%y = cublas_matmul(x=%x, y=%w)"},
    {"grouped_linear", "%x: f32[20,128], %w: u8[2100,64], %ws: bf16[2100,4]",
     "%g = dequantize_groups(codes=%w, scales=%ws, bits=4)\n%r = round_blocks(x=%x)\n"
     "%y = matmul(x=%r, y=%g, transpose_y=True)"},
    {"grouped_embedding", "%i: i64[900], %w: u8[300,512], %ws: bf16[300,16]",
     "%g = dequantize_groups(codes=%w, scales=%ws)\n%y = gather(x=%g, indices=[%i], axes=[0])"},
    {"integer_layer", "%x: u8[250,70], %w: i8[70,260]", "%y = integer_matmul(x=%x, y=%w)"},
    {"integer_layer", "%x: u8[2,130,40,40], %w: i8[130,1,3,3]",
     "%y = integer_conv2d(x=%x, weight=%w, groups=130)"},
    {"packed_convolution", "%x: f32[1,130,10,14], %w: f32[260,130,2,2]",
     "%y = conv2d(x=%x, weight=%w, stride=[2,2])"},
    {"depthwise_convolution", "%x: f32[2,48,30,21], %w: f32[48,1,3,3]",
     "%c = conv2d(x=%x, weight=%w, groups=48)\n%y = aten.silu.default(self=%c)"},
    {"separable_convolution",
     "%x: f32[1,8,30,21], %w1: f32[136,8,1,1], %w2: f32[136,1,3,3], %w3: f32[12,136,1,1]",
     "%a = conv2d(x=%x, weight=%w1)\n%b = conv2d(x=%a, weight=%w2, groups=136)\n"
     "%y = conv2d(x=%b, weight=%w3)"},
    {"tapwise_convolution", "%x: f32[24,64,2,2], %k: f32[128,64,3,3]",
     "%y = conv2d(x=%x, weight=%k, pad_before=[1,1], pad_after=[1,1])"},
    {"tapwise_convolution", "%g: f32[24,128,2,2], %k: f32[128,64,3,3]",
     "%y = conv2d_backward_data(grad=%g, weight=%k, shape=[24,64,2,2], pad_before=[1,1], "
     "pad_after=[1,1])"},
    {"tapwise_convolution", "%g: f32[24,128,2,2], %x: f32[24,64,2,2]",
     "%y = conv2d_backward_filter(grad=%g, x=%x, shape=[128,64,3,3], pad_before=[1,1], "
     "pad_after=[1,1])"},
    {"winograd_convolution", "%x: f32[2,32,15,19], %w: f32[70,32,3,3]",
     "%y = conv2d(x=%x, weight=%w)"},
    // Few tiles, so that tasks share the points of each.
    {"winograd_convolution", "%x: f32[1,192,12,12], %w: f32[192,192,3,3]",
     "%y = conv2d(x=%x, weight=%w, pad_before=[1,1], pad_after=[1,1])"},
};

}  // namespace frit
