#include <map>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "frit/ir/error.h"
#include "frit/ir/primitives/primitives.h"
#include "frit/ir/text/text.h"
#include "frit/tests/fuzz/pool.h"

namespace frit::fuzz {
namespace {

// Each is the text IR's inputs, and then its ops. In both, T is a dtype, `$a` a size, `$4a` four
// times that, `$u` a unique number, and `<x|y>` a choice, which is the same wherever those words
// are. An input named w… is a weight, and one named i… an index below $a.
constexpr std::pair<std::string_view, std::string_view> kPatterns[] = {
    {"%x: T[<$n,|>$a,$b], %w: T[$c,$b], %wb: T[$c], %r: T[<$n,|><$a|1>,$c]",
     R"(%h = aten.linear.default(input=%x, weight=%w<, bias=%wb|>)
        %s = aten.<mul|div|add>.Tensor(self=%h, other=<2|0.125|-3|1|%r|%r|%wb>)
        %y = aten.<relu|gelu|silu|hardswish|relu6|tanh|sigmoid|hardsigmoid|leaky_relu>.default(self=<%s|%h>))"},
    {"%x: T[$n,$a,$b], %z: T[<$n|1>,$c,$b], %r: T[$n,$c,$a]",
     R"(%t = transpose(x=%z, axes=[0,2,1])
        %s = aten.mul.Tensor(self=%x, other=<0.5|1|4>)
        %p = matmul(x=<%s|%x>, y=%t, alpha=<1|1|0.25>)
        %u = transpose(x=%p, axes=<[0,2,1]|[0,2,1]|[1,0,2]|[0,1,2]>)
        %v = transpose(x=%p, axes=[0,2,1])
        %y = aten.<add|sub>.Tensor(self=%v, other=%r))"},
    {"%x: T[$a,$b], %w: T[$b,$c], %r: T[<$a,$c|$c|$a,1|1>]",
     "%y = aten.addmm.default(self=%r, mat1=%x, mat2=%w, beta=<1|0|0.5>, alpha=<1|2>)"},
    {"%x: T[$n,$a,$2b], %wq: T[$2c,$2b], %wk: T[$2c,$2b], %wv: T[$2c,$2b], %wb: T[$2c], %m: "
     "<bool|T>[<$n|1>,1,$a,$a]",
     R"(%q = aten.linear.default(input=%x, weight=%wq, bias=%wb)
        %k = aten.linear.default(input=%x, weight=%wk<, bias=%wb|>)
        %v = aten.linear.default(input=%x, weight=%wv, bias=%wb)
        %q2 = reshape(x=%q, shape=[$n,$a,2,$c]) %q3 = transpose(x=%q2, axes=[0,2,1,3])
        %k2 = reshape(x=%k, shape=[$n,$a,2,$c]) %k3 = transpose(x=%k2, axes=[0,2,1,3])
        %v2 = reshape(x=%v, shape=[$n,$a,2,$c]) %v3 = transpose(x=%v2, axes=[0,2,1,3])
        %o = aten.scaled_dot_product_attention.default(query=%q3, key=%k3, value=%v3<|, attn_mask=%m|, is_causal=True|, scale=0.5>)
        %y = transpose(x=%o, axes=[0,2,1,3]))"},
    {"%x: T[$n,$a,$3b], %m: T[$a,$a]",
     R"(%q, %k, %v = aten.split.Tensor(self=%x, split_size=$b, dim=2)
        %p = matmul(x=%q, y=%k, transpose_y=True)
        %s = aten.<mul|div>.Tensor(self=%p, other=2)
        %t = elementwise_add(x=%s, y=%m)
        %w = aten.<softmax.int|_safe_softmax.default>(self=<%t|%s>, dim=<-1|-1|1>)
        %y = matmul(x=%w, y=%v))"},
    // Heads that share their keys, and masks that hide whole runs of keys.
    {"%q: <f32|f32|T>[$n,4,<$a|1|70>,$b], %k: <f32|f32|T>[$n,2,<$c|$16n|130>,$b], %m: "
     "<f32|f32|T>[<$n,1|4|1 >,<$a|1|70>,<$c|$16n|130>]",
     R"(%u = aten.unsqueeze.default(self=%k, dim=2) %e = aten.expand.default(self=%u, size=[-1,-1,2,-1,-1])
        %r = aten.flatten.using_ints(self=%e, start_dim=1, end_dim=2)
        %c = aten.ones_like.default(self=%m, dtype=bool) %d = aten.<triu|tril>.default(self=%c, diagonal=<1|20|-3>)
        %f = aten.masked_fill.Scalar(self=%m, mask=%d, value=<-inf|-3.4e38|-100>)
        %p = matmul(x=%q, y=%r, transpose_y=True, alpha=0.25) %a = elementwise_add(x=%p, y=<%f|%m>)
        %s = aten.masked_fill.Scalar(self=<%p|%a>, mask=%d, value=<-inf|-3.4e38|-100>) %t = elementwise_add(x=%s, y=%m)
        %w = aten.<softmax.int|_safe_softmax.default>(self=<%a|%s|%t>, dim=-1)
        <%y = matmul(x=%w|%n = not_equal(x=%w, y=%w) %g = aten.masked_fill.Scalar(self=%w, mask=%n, value=0) %y = matmul(x=%g>, y=%r))"},
    {"%q: f32[$n,4,<$a|1>,$b], %k: f32[$n,2,$c,$b], %m: <bool|f32>[<$a|1>,$c]",
     R"(%y = aten.scaled_dot_product_attention.default(query=%q, key=%k, value=%k, enable_gqa=True<|, attn_mask=%m|, is_causal=True>))"},
    {"%q: <f32|f32|T>[$n,4,<$a|1|70>,$b], %k: <f32|f32|T>[$n,<1|2|4>,<$c|130>,$b], %m: "
     "<f32|f32|T>[<$c|130>]",
     R"(%n = constant(value=i64[]{<1|3|100>})
        %o, %l = attention(query=%q, key=%k, value=%k<|, key_length=%n><|, bias=%m|, is_causal=True>)
        %y = <identity(x=%l)|transpose(x=%o, axes=[0,2,1,3])>)"},
    {"%x: T[$n,2,$a,$b], %w: T[2,2,<2,2|4,2>]",
     R"(%h = aten.conv_transpose2d.input(input=%x, weight=%w, stride=[2], padding=[<0|1>]) %c = conv2d(x=%h, weight=%w)
        %u = aten.upsample_<nearest2d.vec(|bilinear2d.vec(align_corners=False, >input=%c, output_size=None, scale_factors=[2.0, 1.5])
        %y = aten.cat.default(tensors=[%u, %u], dim=1))"},
    {"%x: T[$n,$2a,$b,$c], %w: T[$2a,<$2a|$a|1>,<3,3|1,1|2,3>], %wb: T[$2a], %wv: T[$2a]",
     R"(%h = aten.conv2d.default(input=%x, weight=%w<, bias=%wb|>, stride=<[1,1]|[1,1]|[2,1]>, padding=[1,1], groups=<1|2|$2a>)
        %e = exp(x=%wv)
        %n = aten.batch_norm.default(input=%h, weight=<%wb|None>, bias=%wv, running_mean=%wb, running_var=%e,
                                     training=<False|False|True>, momentum=0.1, eps=0.001, cudnn_enabled=False)
        %s = aten.add.Tensor(self=%n, other=<%x|%h|1>)
        %a = aten.<relu|relu6|hardswish|silu>.default(self=<%s|%n>)
        %y = aten.<max|avg>_pool2d.default(self=%a, kernel_size=[2,2], stride=<[1,1]|[2,2]>, padding=[1,1]))"},
    {"%x: T[1,$16n,<12,12|9,14>], %w: T[<32|19|64>,$16n,3,3], %wb: T[<32|19|64>]",
     R"(%h = aten.conv2d.default(input=%x, weight=%w, bias=%wb, padding=<[1,1]|[0,1]>)
        %y = aten.relu.default(self=%h))"},
    {"%x: T[$a,$b], %w: T[$c,$b], %wb: T[$c], %wv: T[$c]",
     R"(%h = aten.linear.default(input=%x, weight=%w)
        %e = exp(x=%wv)
        %y, %m, %r = aten._native_batch_norm_legit_no_training.default(input=%h, weight=%wb, bias=None,
            running_mean=%wv, running_var=%e, momentum=0.1, eps=0.001))"},
    {"%x: T[$a,$b]",
     R"(%p = cast(x=%x, dtype=<f64|f32|f16|i64|i8|bool>) %q = cast(x=%p, dtype=<T|f32|bf16|i32|u8>))"},
    {"%x: T[$n,$a,$b]",
     R"(%p = transpose(x=%x, axes=<[1,2,0]|[0,2,1]|[2,1,0]>) %q = transpose(x=%p, axes=<[2,0,1]|[1,2,0]|[0,2,1]|[0,1,2]>)
        %r = aten.flatten.using_ints(self=%q, start_dim=<0|1>)
        %s = aten.slice.Tensor(self=%r, start=<0|1>, step=<1|2>) %t = aten.flip.default(self=%s, dims=[0])
        %y = aten.slice.Tensor(self=%t, start=<1|0>, step=<2|1>))"},
    {"%x: T[$a,$b]",
     R"(%c = fill_constant(shape=[<|1|$b|1,1,1>], value=<0|1|-0.0|2>, dtype=T)
        %y = <elementwise_add|elementwise_mul|subtract|divide|max>(<x=%x, y=%c|x=%c, y=%x>))"},
    {"%x: T[$a,$b]",
     R"(%p = aten.sum.dim_IntList(self=%x, dim=[<0|1>]) %q = aten.sum.dim_IntList(self=%x, dim=[<0|1|1>])
        %e = aten.sub.Tensor(self=%x, other=1) %f = aten.rsub.Scalar(self=%x, other=1)
        %g = aten.mul.Tensor(self=%e, other=%f) %h = aten.mul.Tensor(self=%f, other=%e)
        %y = aten.<sub|div>.Tensor(self=%g, other=%h))"},
    {"%x: T[<70001|3,33000|33000,2>]", "%y = reduce_<sum|max>(x=%x, axes=<[0]|[1]|[0]>)"},
    {"%x: T[$a,$b], %w: T[$b]",
     R"(%m = aten.mean.dim(self=%x, dim=[1], keepdim=True) %c = subtract(x=%x, y=%m)
        %v = aten.var.correction(self=%c, dim=[<1|0>], correction=0, keepdim=True)
        %s = aten.add.Scalar(self=%v, other=0.5) %r = aten.rsqrt.default(self=%s)
        %n = elementwise_mul(x=%c, y=%r) %y = elementwise_mul(x=%n, y=%w))"},
    {"%w: T[$a,$b], %i: i64[$n,$c], %u: T[$n,$c,$b]",
     R"(%g = gather(x=%w, indices=[%i], axes=[0]) %s = elementwise_add(x=%g, y=%u)
        %y = scatter(x=%w, indices=[%i], axes=[0], updates=%s, combine="<add|assign|max|min|mul>"))"},
    {"%x: T[<2|1|3|2|1>,$b,$c], %wi: T[<$4n|$3n|$n|$n>,$c], %wh: T[<$4n|$3n|$n|$n>,$n], %h: "
     "T[1,$b,$n]",
     R"(<%y, %p, %q = aten.lstm.input(hx=[%h, %h]|%y, %p = aten.gru.input(hx=%h|%y, %p = aten.rnn_tanh.input(hx=%h|%y, %p = aten.rnn_relu.input(hx=%h>,
        input=%x, params=[%wi, %wh], has_biases=False, num_layers=1, dropout=0, train=False, bidirectional=False, batch_first=False))"},
    {"%x: T[$b,$c], %wi: T[<$4n|$3n|$n|$n>,$c], %wh: T[<$4n|$3n|$n|$n>,$n], %h: T[$b,$n]",
     R"(<%y, %p = aten.lstm_cell.default(hx=[%h, %h]|%y = aten.gru_cell.default(hx=%h|%y = aten.rnn_tanh_cell.default(hx=%h|%y = aten.rnn_relu_cell.default(hx=%h>,
        input=%x, w_ih=%wi, w_hh=%wh))"},
    {"%x: f32[$a,$b], %w: f32[$c,$b]",
     "%h = aten.linear.default(input=%x, weight=%w) %y = aten.relu.default(self=%h)"},
    {"%x: <f16|bf16>[$n,<5|8>,2,<8|16>], %m: bool[<5|8>,<5|8>]",
     R"(%q = transpose(x=%x, axes=[0,2,1,3])
        %y = aten.scaled_dot_product_attention.default(query=%q, key=%q, value=%q<|, attn_mask=%m|, is_causal=True>))"},
    // Only a large one is padded for tensor cores.
    {"%x: f16[<9|9|9|9|9|9|9|9|9|9|9|410>,409], %w: f16[409,<9|9|9|9|9|9|9|9|9|9|9|410>]",
     "%y = matmul(x=%x, y=%w)"},
    // The form of a training step: a value from before the check of the loss is read after it.
    {"%x: f32[130,1], %z: f32[130]",
     R"(%p = elementwise_mul(x=%x, y=%z) %h = <abs|tanh|negative>(x=%p) %l = reduce_max(x=%h, axes=[0,1])
        %e = equal(x=%l, y=%l) assert(condition=%e, message="loss")
        %u = elementwise_mul(x=%h, y=%l) %g = reduce_sum(x=%u, axes=[0,1])
        %w = parameter(names=["total$u"], value=f32[] {0}) assign(parameter=%w, value=%g))"},
    {"%x: T[$a,$b], %v: T[$b], %r: T[<$a|1>]",
     "%y = aten.addmv.default(self=%r, mat=%x, vec=%v, beta=<1|0|0.5>, alpha=<1|2>)"},
    {"%x: T[$n,$a,$b], %z: T[$n,$b,$c], %r: T[<$n,$a,$c|$c|$a,1>]",
     "%y = aten.baddbmm.default(self=%r, batch1=%x, batch2=%z, beta=<1|0|0.5>, alpha=<1|2>)"},
    {"%x: T[$n,4,<$b|$b,5|3,4,$n>], %w: T[4,<4|2>,<2|3,2|2,1,2>], %wb: T[4]",
     R"(%y = aten.<conv1d.default|conv2d.default|conv3d.default>(input=%x, weight=%w, stride=[<1|2>], padding=[<0|1|2|1>], dilation=[<2|1>], groups=<1|2 >)
        %s = aten.<conv1d|conv2d|conv3d>.padding(input=%x, weight=%w, bias=%wb, padding="same", dilation=[<2|1>], groups=<1|2 >)
        %t = aten.<conv_transpose1d.default|conv_transpose2d.input|conv_transpose3d.input>(input=%x, weight=%w, stride=[2],
            padding=[<0|1>], output_padding=[<1|0>], groups=<1|2 >))"},
    {"%x: T[$n,4,$a,$b], %w: T[4,<4|2>,<3,3|1,2>], %wb: T[4]",
     R"(%y = aten.convolution.default(input=%x, weight=%w, bias=%wb, stride=<[1,1]|[2,1]|[2,2]>, padding=[1,1], dilation=[1,1],
            transposed=<False|False|True>, output_padding=[0,0], groups=<1|2>)
        %p, %q, %r = aten.convolution_backward.default(grad_output=%y, input=%x, weight=%w, bias_sizes=[4], stride=<[1,1]|[2,1]|[2,2]>,
            padding=[1,1], dilation=[1,1], transposed=<False|False|True>, output_padding=[0,0], groups=<1|2>, output_mask=[1,1,1]))"},
    {"%x: T[<$n|$16n>,<16|3>,<$a|2>,<$n|2>], %w: T[<16|5>,<16|3>,3,3]",
     R"(%y = conv2d(x=%x, weight=%w, stride=[<1|1|2>,1], pad_before=[1,1], pad_after=[1,<1|2>])
        %p = conv2d_backward_data(grad=%y, weight=%w, shape=[<$n|$16n>,<16|3>,<$a|2>,<$n|2>], stride=[<1|1|2>,1], pad_before=[1,1], pad_after=[1,<1|2>])
        %q = conv2d_backward_filter(grad=%y, x=%x, shape=[<16|5>,<16|3>,3,3], stride=[<1|1|2>,1], pad_before=[1,1], pad_after=[1,<1|2>]))"},
    {"%x: T[$n,2,<|4,>$a,$b]",
     R"(%y = aten.avg_pool<2|3>d.default(self=%x, kernel_size=[<2|3|3>], stride=[<1|2>], padding=[1], ceil_mode=<True|False>)
        %g = aten.avg_pool<2|3>d_backward.default(grad_output=%y, self=%x, kernel_size=[<2|3|3>], stride=[<1|2>], padding=[1],
            ceil_mode=<True|False>, count_include_pad=<True|False|True>, divisor_override=<None|None|3>))"},
    {"%x: T[$n,2,<|3,>$a,$b], %z: T[$n,2,<|2,>3,<2|3>]",
     R"(%y = aten.<grid_sampler|grid_sampler_3d>.default(input=%x, grid=%z, interpolation_mode=<0|1|2>, padding_mode=<0|1|2|0|1>, align_corners=<True|False|True>))"},
    {"%x: T[$n,2,$a,$b], %z: T[$n,2,3,2], %g: T[$n,2,2,3]",
     R"(%p, %q = aten.grid_sampler_2d_backward.default(grad_output=%g, input=%x, grid=%z, interpolation_mode=<0|1|2>,
            padding_mode=<0|1|2|0|1>, align_corners=<True|False>, output_mask=[1,1]))"},
    {"%x: T[$n,$2a,$b], %g: T[$n,$2a,$b], %w: T[$2a], %wl: T[$b]",
     R"(%y, %m, %r = aten.native_group_norm.default(input=%x, weight=%w, bias=%w, N=$n, C=$2a, HxW=$b, group=2, eps=0.01)
        %p, %q, %s = aten.native_group_norm_backward.default(grad_out=%g, input=%x, mean=%m, rstd=%r, weight=%w, N=$n, C=$2a, HxW=$b, group=2, output_mask=[1,1,1])
        %l, %lm, %lr = aten.native_layer_norm.default(input=%x, normalized_shape=[$b], weight=%wl, bias=%wl, eps=0.01)
        %t, %u, %v = aten.native_layer_norm_backward.default(grad_out=%g, input=%x, normalized_shape=[$b], mean=%lm, rstd=%lr, weight=%wl, bias=%wl, output_mask=[1,1,1]))"},
    {"%w: T[$a,$b], %i: i64[7], %g: T[7,$b]",
     R"(%o = constant(value=i64[3]{0, <2|0|4>, <4|7>})
        %y, %p, %q, %r = aten.embedding_bag.padding_idx(weight=%w, indices=%i, offsets=%o, scale_grad_by_freq=False, mode=<0|1|2>, sparse=False,
            per_sample_weights=None, include_last_offset=False, padding_idx=<None|0>)
        %e = aten.embedding_dense_backward.default(grad_output=%g, indices=%i, num_weights=$a, padding_idx=<-1|0>, scale_grad_by_freq=<False|True|False>))"},
    {"%x: T[$n,$a,$b], %w: T[$b,$c], %wb: T[$c], %r: T[$n,$a,$c]",
     R"(%y = cublas_gemm(x=%x, y=%w, bias=%wb<, residual=%r|>, alpha=<1|0.5|1>, activation="<none|relu|gelu|gelu_tanh|silu|hardswish>")
        %p, %q = grouped_matmul(xs=[%x, %x], ys=[%w, %w], biases=[%wb, None]))"},
    {"%x: T[$n,$a,$b,$c], %w: T[3,$a,1,1], %wb: T[3]",
     R"(%y = fused_conv2d(x=%x, weight=%w, bias=%wb, activation="<none|relu|gelu|silu|hardswish>"))"},
    {"%x: T[$n,$a,$b], %g: T[<$n,1,1|1,$a,1|1,1,$b>]",
     R"(%y = aten._weight_norm.default(v=%x, g=%g, dim=<0|1|2>) %p, %q = aten._weight_norm_interface.default(v=%x, g=%g, dim=<0|1|2>))"},
    {"%x: T[$a], %z: T[$n,$b]",
     R"(%s, %i = aten.sort.default(self=%x)
        %y = aten.searchsorted.Tensor(sorted_sequence=%s, self=%z, right=<True|False>) %b = aten.bucketize.Tensor(self=%x, boundaries=%s, right=<True|False>))"},
    {"%x: f32[<$a|1|19>,64], %wc: u8[<$c|40>,<32|64>], %ws: <f32|bf16>[<$c|40>,2], %wz: "
     "u8[<$c|40>,2], %i: i64[$n], %wb: f32[<$c|40>]",
     R"(%w = dequantize_groups(codes=%wc, scales=%ws<|, zeros=%wz|, rotated=True>, bits=<4|8>)
        %h = aten.linear.default(input=%x, weight=%w<, bias=%wb|>) %y = aten.<relu|silu|abs>.default(self=%h)
        %z = aten.clamp.default(self=%i, max=0) %g = gather(x=%w, indices=[%z], axes=[0]))"},
    {"%x: f32[<$a|1|19>,64], %wc: u8[$c,<32|64>], %ws: bf16[$c,2]",
     R"(%w = dequantize_groups(codes=%wc, scales=%ws, bits=<4|8>, rotated=<True|False|False>)
        %r = round_blocks(x=%x, rotated=<True|False|False>) %y = matmul(x=%r, y=%w, transpose_y=True))"},
    {"%x: <u8|i8>[<$n,|>$a,$b], %w: <i8|u8|i8>[$b,$c], %z: <u8|i8>[], %wz: <i8|u8|i8>[$c], %ws: "
     "f32[$c]",
     R"(%s = integer_matmul(x=%x, y=%w<, x_zero=%z|><|, y_zero=%wz>) %f = cast(x=%s, dtype=f32) %y = elementwise_mul(x=%f, y=%ws))"},
    {"%x: u8[$n,$2a,$b,$c], %w: i8[$2a,<$2a|$a|1>,<3,3|1,1|2,3>], %z: u8[]",
     R"(%y = integer_conv2d(x=%x, weight=%w<, x_zero=%z|>, pad_before=[1,1], pad_after=[1,<1|2>], stride=[<1|2>,1], groups=<1|2|$2a>))"},
    // Its scales are powers of two, so that no rounding before the last could move a byte.
    {"%x: u8[$n,$2a,$b,$c], %w: i8[$2a,<$2a|$a|1>,<3,3|1,1|1,1>]",
     R"(%s = constant(value=f32[]{0.25}) %t = constant(value=f32[]{<8|64>}) %z = constant(value=u8[]{<0|5|128>})
        %d = dequantize(x=%x, scale=%s, zero=%z) %v = dequantize(x=%w, scale=%s)
        %h = aten.conv2d.padding(input=%d, weight=%v, padding="same", groups=<1|2|$2a>) %a = elementwise_add(x=%h, y=%d)
        %r = aten.relu.default(self=<%h|%a>) %y = quantize(x=<%r|%r|%h>, scale=%t, zero=%z))"},
    // Weights that are too large for the cache go to other kernels.
    {"%x: T[<$a|1|19>,<401|130>], %w: T[<90|256>,<401|130>], %wb: T[<90|256>]",
     R"(%h = aten.linear.default(input=%x, weight=%w, bias=%wb) %y = aten.<relu|gelu|silu|abs>.default(self=%h))"},
    {"%x: T[$n,$a,$b], %z: T[$b,$c]",
     R"(%y = aten.einsum.default(equation="<nab,bc-$>nac|nab,bc-$>cn|...b,bc|nab,bc-$>b>", tensors=[%x, %z]))"},
};

// Half of the time a choice follows `shared`, so that those with as many options go together.
std::string Choose(std::string_view text, int64_t shared, Dice& dice,
                   std::map<std::string, std::string>& made) {
  std::string result;
  for (size_t open; (open = text.find('<')) != std::string_view::npos;) {
    size_t close = open;
    do close = text.find('>', close + 1);
    while (text[close - 1] == '$');
    const std::string choice(text.substr(open + 1, close - open - 1));
    const Strings options = absl::StrSplit(choice, '|');
    const auto [entry, is_new] = made.try_emplace(choice);
    if (is_new)
      entry->second = dice.OneIn(2) ? dice.Pick(options) : options[shared % std::ssize(options)];
    absl::StrAppend(&result, text.substr(0, open), entry->second);
    text.remove_prefix(close + 1);
  }
  return absl::StrCat(result, text);
}

}  // namespace

int64_t NumPatterns() { return std::ssize(kPatterns); }

void AddPattern(int64_t index, Pool& pool) {
  Dice& dice = pool.dice;
  const Value recent = pool.Recent();
  std::map<std::string, std::string> words = {{"T[", absl::StrCat(recent.dtype(), "[")},
                                              {"dtype=T", absl::StrCat("dtype=", recent.dtype())},
                                              {"$>", ">"}};
  // The last axes of a recent value give the sizes, so that it is likely to fit.
  Shape sizes = {1 + dice.Below(3), pool.Size(), pool.Size(), pool.Size()};
  if (pool.style().marks_sizes && dice.OneIn(2)) sizes[0] = kMarkedSizes[0];
  if (recent.rank() == 2 || recent.rank() == 3)
    std::ranges::copy(recent.shape(), sizes.begin() + 3 - recent.rank());
  for (size_t letter = 0; letter < sizes.size(); ++letter) {
    for (const int64_t times : {1, 2, 3, 4, 16}) {
      words[absl::StrCat("$", times == 1 ? "" : absl::StrCat(times),
                         std::string(1, "nabc"[letter]))] = absl::StrCat(times * sizes[letter]);
    }
  }
  words["$u"] = absl::StrCat(dice.Below(int64_t{1} << 40));
  std::map<std::string, std::string> made;
  const auto& [inputs, ops] = kPatterns[index];
  const std::string text = Choose(absl::StrCat("graph(", inputs, "):\n", ops, "\nreturn ()"),
                                  dice.Below(5040), dice, made);
  const std::unique_ptr<Module> pattern = OrThrow(ParseModule(absl::StrReplaceAll(text, words)));

  absl::flat_hash_map<Value, Value> copies;
  for (Value input : pattern->body().inputs()) {
    if (input.num_uses() == 0) continue;
    copies[input] = input.name().starts_with('w') ? pool.Leaf(input.type(), Pool::kWeight)
                    : input.name().starts_with('i')
                        ? pool.Leaf(input.type(), Pool::kAny, std::max<int64_t>(sizes[1], 1))
                    : input.name() == "x" && input.type() == recent.type()
                        ? recent
                        : pool.OfType(input.type());
  }
  for (const Op* op : pattern->body().ops()) {
    Require(!op->Is(kParameter) || &pool.block() == &pool.module().body(), "in a nested block");
    Values operands = op->operands();
    for (Value& operand : operands) operand = copies.at(operand);
    const Op& copy = pool.module().CreateCopy(*op, operands);
    for (Value result : op->results()) (copies[result] = copy.result(result.index())).set_name("");
  }
}

}  // namespace frit::fuzz
