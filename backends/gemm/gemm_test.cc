#include <gtest/gtest.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "frit/backends/gemm/problem.h"
#include "frit/frontend/attention/attention.h"
#include "frit/hlir/external_api_registry.h"
#include "frit/passes/testing/testing.h"

namespace frit::gemm {
namespace {

// A library that takes f32, with any activation but SiLU.
const bool kRegistered = [] {
  for (std::string_view name :
       {kCublasMatmul, kCublasGemm, kGroupedMatmul, kFusedConv2d, frontend::kAttention}) {
    hlir::ExternalApiRegistry::Register(name, "blas", [](const Op& op) {
      const bool takes =
          op.result().dtype() == DType::kF32 && ActivationOf(op).kind != Activation::kSilu;
      return takes ? std::optional<std::string>("blas") : std::nullopt;
    });
  }
  return true;
}();

// A body has `;` between its lines, and returns %r unless it ends with a return of its own.
struct Row {
  const char* inputs;
  const char* before;
  // Null if the passes must change nothing.
  const char* after = nullptr;
};

std::string Text(std::string_view inputs, std::string_view body) {
  return absl::StrCat("graph(", inputs, "):\n  ", absl::StrReplaceAll(body, {{"; ", "\n  "}}),
                      body.find("return") == body.npos ? "\n  return (%r)" : "");
}

void Expect(std::string_view names, const std::vector<Row>& rows,
            const passes::PassContext& context = {.target = {"blas"}}) {
  for (const auto& [inputs, before, after] : rows) {
    after ? passes::ExpectRewrite(names, Text(inputs, before), Text(inputs, after), context)
          : passes::ExpectNoRewrite(names, Text(inputs, before), context);
  }
}

constexpr char kSquares[] = "%a: f32[3,3], %b: f32[3,3], %c: f32[3,3], %v: f32[3]";
constexpr char kStacks[] = "%a: f32[3,3,3], %b: f32[3,3,3]";

TEST(TransposeFoldingInput, FoldsSwapsScalesAndBatchBroadcasts) {
  Expect("TransposeFoldingInput",
         {{kStacks,
           "%s = fill_constant(shape=[], value=4.0); %t = transpose(x=%a, axes=[0,2,1]); "
           "%x = elementwise_mul(x=%s, y=%t); %u = divide(x=%b, y=%s); %w = divide(x=%u, y=%s); "
           "%y = transpose(x=%w, axes=[0,2,1]); %r = matmul(x=%x, y=%y, transpose_y=True)",
           "%r = matmul(x=%a, y=%b, transpose_x=True, alpha=0.25)"},
          {"%a: f32[5,2,3], %b: f32[3,4]",
           "%y = broadcast_to(x=%b, shape=[5,3,4]); %r = matmul(x=%a, y=%y)",
           "%r = matmul(x=%a, y=%b)"},
          {"%a: f32[2,3,4,5], %b: f32[2,3,4,5]",
           "%t = transpose(x=%b, axes=[0,1,3,2]); %x = reshape(x=%a, shape=[6,4,5]); "
           "%y = reshape(x=%t, shape=[6,5,4]); %r = matmul(x=%x, y=%y)",
           "%p = matmul(x=%a, y=%b, transpose_y=True); %r = reshape(x=%p, shape=[6,4,4])"},
          {kSquares, "%t = transpose(x=%a, axes=[1,0]); %r = matmul(x=%t, y=%b); return (%r, %t)",
           "%t = transpose(x=%a, axes=[1,0]); %r = matmul(x=%a, y=%b, transpose_x=True); "
           "return (%r, %t)"}});
}

TEST(TransposeFoldingInput, LeavesWhatWouldChangeTheProduct) {
  Expect("TransposeFoldingInput",
         {{kSquares, "%t = transpose(x=%a, axes=[0,1]); %r = matmul(x=%t, y=%b)"},
          {kStacks, "%t = transpose(x=%a, axes=[1,2,0]); %r = matmul(x=%t, y=%b)"},
          {kStacks, "%t = transpose(x=%a, axes=[1,0,2]); %r = matmul(x=%t, y=%b)"},
          {"%a: f32[1,1,0]",
           "%x = reshape(x=%a, shape=[2,1,0]); %r = matmul(x=%x, y=%x, transpose_y=True)"},
          {"%a: f32[3,3], %b: f16[3,3]",
           "%s = fill_constant(shape=[], value=3.0); %m = elementwise_mul(x=%a, y=%s); "
           "%x = cast(x=%m, dtype=f16); %r = matmul(x=%x, y=%b)"},
          {"%a: i32[3,3]",
           "%s = fill_constant(shape=[], value=2, dtype=i32); %x = divide(x=%a, y=%s); "
           "%r = matmul(x=%x, y=%a)"},
          {kSquares,
           "%s = fill_constant(shape=[], value=2.0); %x = divide(x=%s, y=%a); %r = matmul(x=%x, "
           "y=%b)"},
          {kSquares,
           "%s = fill_constant(shape=[], value=0.0); %x = elementwise_mul(x=%a, y=%s); %r = "
           "matmul(x=%x, y=%b)"},
          {kSquares,
           "%s = fill_constant(shape=[], value=1e-30); %x = elementwise_mul(x=%a, y=%s); %r = "
           "matmul(x=%x, y=%b)"},
          {kSquares,
           "%s = fill_constant(shape=[2,1,1], value=2.0); %x = elementwise_mul(x=%a, y=%s); %r = "
           "matmul(x=%x, y=%b)"},
          {kSquares, "%y = broadcast_to(x=%b, shape=[5,3,3]); %r = matmul(x=%a, y=%y)"},
          {"%a: f32[3,3], %b: f32[1,3]",
           "%y = broadcast_to(x=%b, shape=[3,3]); %r = matmul(x=%a, y=%y)"}});
}

TEST(GemmRewriter, FusesAddsAndActivations) {
  Expect(
      "GemmRewriter",
      {{kSquares, "%r = matmul(x=%a, y=%b, alpha=2.0)",
        "%r = cublas_matmul(x=%a, y=%b, alpha=2.0)"},
       {kSquares,
        "%p = matmul(x=%a, y=%b); %s = fill_constant(shape=[], value=0.5); "
        "%h = elementwise_mul(x=%c, y=%s); %r = elementwise_add(x=%h, y=%p)",
        "%r = cublas_gemm(x=%a, y=%b, bias=%c, beta=0.5)"},
       {kSquares,
        "%p = matmul(x=%a, y=%b); %q = elementwise_add(x=%p, y=%v); "
        "%s = elementwise_add(x=%c, y=%q); %z = fill_constant(shape=[], value=0.0); %r = max(x=%s, "
        "y=%z)",
        "%r = cublas_gemm(x=%a, y=%b, bias=%v, residual=%c, activation='relu')"},
       {kSquares,
        "%p = matmul(x=%a, y=%b); %l = fill_constant(shape=[], value=-1.0); %q = max(x=%l, y=%p); "
        "%h = fill_constant(shape=[], value=0.5); %r = min(x=%q, y=%h)",
        "%r = cublas_gemm(x=%a, y=%b, activation='clamp', bounds=[-1.0, 0.5])"},
       {"%a: f32[6,3], %b: f32[3,4], %v: f32[4]",
        "%p = matmul(x=%a, y=%b); %q = reshape(x=%p, shape=[2,3,4]); "
        "%s = elementwise_add(x=%q, y=%v); %r = aten.gelu.default(self=%s, approximate='tanh')",
        "%g = cublas_gemm(x=%a, y=%b, bias=%v, activation='gelu_tanh'); %r = reshape(x=%g, "
        "shape=[2,3,4])"},
       {"%a: f32[2,3], %b: f16[3,4]", "%w = cast(x=%b, dtype=f32); %r = matmul(x=%a, y=%w)",
        "%r = cublas_matmul(x=%a, y=%b)"},
       {"%a: f32[2,3], %b: f32[3,4], %c: f32[4,2]",
        "%p = matmul(x=%a, y=%b); %t = transpose(x=%c, axes=[1,0]); %r = elementwise_add(x=%p, "
        "y=%t)",
        "%t = transpose(x=%c, axes=[1,0]); %r = cublas_gemm(x=%a, y=%b, bias=%t)"}});
}

TEST(GemmRewriter, LeavesWhatIsNoEpilogue) {
  Expect("GemmRewriter",
         {{"%a: f64[3,3]", "%r = matmul(x=%a, y=%a)"},
          {"%a: f32[3,3], %b: f32[3,1], %c: f32[1,4]",
           "%p = cublas_matmul(x=%a, y=%b); %r = elementwise_add(x=%p, y=%c)"},
          {kSquares,
           "%p = cublas_matmul(x=%a, y=%b); %r = elementwise_add(x=%p, y=%c); return (%r, %p)"},
          {kSquares, "%p = cublas_matmul(x=%a, y=%b); %r = elementwise_add(x=%p, y=%p)"},
          {kSquares, "%p = cublas_matmul(x=%a, y=%b); %r = aten.silu.default(self=%p)"},
          {kSquares,
           "%p = cublas_gemm(x=%a, y=%b, activation='relu'); %r = elementwise_add(x=%p, y=%c)"},
          {kSquares,
           "%p = cublas_gemm(x=%a, y=%b, activation='relu'); %r = aten.gelu.default(self=%p)"},
          {kSquares,
           "%p = cublas_matmul(x=%a, y=%b, out_axes=[1,0]); %r = elementwise_add(x=%p, y=%v)"},
          {kSquares,
           "%p = cublas_matmul(x=%a, y=%b); %z = fill_constant(shape=[2,1,1], value=0.0); %r = "
           "max(x=%p, y=%z)"},
          {"%a: f32[6,3], %b: f32[3,4], %c: f32[3,4]",
           "%p = cublas_matmul(x=%a, y=%b); %q = reshape(x=%p, shape=[2,3,4]); %r = "
           "elementwise_add(x=%q, y=%c)"},
          {"%a: f32[2,3], %b: f64[3,4]",
           "%w = cast(x=%b, dtype=f32); %r = cublas_matmul(x=%a, y=%w)"}});
  Expect("GemmRewriter", {{kSquares, "%r = matmul(x=%a, y=%b)"}}, {.target = {"no library"}});
}

TEST(TransposeFoldingOutput, FoldsTransposesAndScales) {
  Expect("TransposeFoldingOutput",
         {{kSquares,
           "%p = cublas_gemm(x=%a, y=%b, bias=%v); %t = transpose(x=%p, axes=[1,0]); "
           "%s = fill_constant(shape=[], value=2.0); %r = divide(x=%t, y=%s)",
           "%r = cublas_gemm(x=%a, y=%b, bias=%v, out_axes=[1,0], alpha=0.5, beta=0.5)"},
          {"%a: f32[2,3,4], %b: f32[2,4,5]",
           "%p = cublas_matmul(x=%a, y=%b); %q = reshape(x=%p, shape=[1,2,3,5]); %r = "
           "transpose(x=%q, axes=[0,2,1,3])",
           "%p = cublas_matmul(x=%a, y=%b, out_axes=[1,0,2]); %r = reshape(x=%p, shape=[1,3,2,5])"},
          {kStacks,
           "%p = cublas_matmul(x=%a, y=%b, out_axes=[1,0,2]); %r = transpose(x=%p, axes=[2,1,0])",
           "%r = cublas_matmul(x=%a, y=%b, out_axes=[2,0,1])"},
          {kSquares,
           "%p = cublas_matmul(x=%a, y=%b); %r = transpose(x=%p, axes=[1,0]); return (%r, %p)"},
          {kStacks, "%p = cublas_matmul(x=%a, y=%b); %r = transpose(x=%p, axes=[1,2,0])"},
          {kStacks,
           "%p = cublas_matmul(x=%a, y=%b); %q = reshape(x=%p, shape=[9,3]); %r = transpose(x=%q, "
           "axes=[1,0])"},
          {kSquares,
           "%p = cublas_gemm(x=%a, y=%b, activation='relu'); %s = fill_constant(shape=[], "
           "value=-2.0); "
           "%r = elementwise_mul(x=%p, y=%s)"},
          {kSquares,
           "%p = cublas_gemm(x=%a, y=%b, bias=%v, residual=%c); %s = fill_constant(shape=[], "
           "value=2.0); "
           "%r = elementwise_mul(x=%p, y=%s)"}});
}

TEST(GemmViewFolding, ReadsHeadsInPlace) {
  Expect("GemmViewFolding",
         {{"%a: f32[5,12], %b: f32[2,3,4]",
           "%s = slice(x=%a, starts=[0,6], sizes=[5,6], steps=[1,1]); %h = reshape(x=%s, "
           "shape=[5,2,3]); "
           "%x = transpose(x=%h, axes=[1,0,2]); %r = cublas_matmul(x=%x, y=%b)",
           "%r = cublas_matmul(x=%a, y=%b, x_shape=[2,5,3], x_strides=[3,12,1], x_offset=6)"},
          {kSquares,
           "%x = slice(x=%a, starts=[2,0], sizes=[3,3], steps=[-1,1]); %r = cublas_matmul(x=%x, "
           "y=%b)"},
          {kStacks, "%x = transpose(x=%a, axes=[2,0,1]); %r = cublas_matmul(x=%x, y=%b)"},
          {"%a: f32[2,6], %b: f32[4,2]",
           "%t = transpose(x=%a, axes=[1,0]); %x = reshape(x=%t, shape=[3,4]); %r = "
           "cublas_matmul(x=%x, y=%b)"}});
}

TEST(ConvolutionRewriter, FusesBiasResidualAndActivation) {
  constexpr char kImages[] = "%x: f32[1,3,3,3], %w: f32[3,3,1,1], %b: f32[3,1,1], %v: f32[3]";
  Expect(
      "ConvolutionRewriter",
      {{kImages,
        "%c = conv2d(x=%x, weight=%w); %d = elementwise_add(x=%c, y=%b); %e = "
        "elementwise_add(x=%x, y=%d); "
        "%z = fill_constant(shape=[], value=0.0); %r = max(x=%e, y=%z)",
        "%f = reshape(x=%b, shape=[3]); %r = fused_conv2d(x=%x, weight=%w, bias=%f, residual=%x, "
        "activation='relu')"},
       {kImages,
        "%c = conv2d(x=%x, weight=%w, channels_last=True); %r = elementwise_add(x=%c, y=%v)",
        "%r = fused_conv2d(x=%x, weight=%w, bias=%v, channels_last=True)"},
       {kImages, "%c = conv2d(x=%x, weight=%w); %r = elementwise_add(x=%c, y=%v)"},
       {kImages,
        "%c = conv2d(x=%x, weight=%w, channels_last=True); %r = elementwise_add(x=%c, y=%b)"},
       {kImages, "%c = conv2d(x=%x, weight=%w); %r = elementwise_add(x=%c, y=%b); return (%r, %c)"},
       {kImages, "%c = conv2d(x=%x, weight=%w, stride=[3,3]); %r = elementwise_add(x=%c, y=%x)"},
       {kImages,
        "%c = fused_conv2d(x=%x, weight=%w, activation='relu'); %r = elementwise_add(x=%c, "
        "y=%x)"}});
}

TEST(DecomposeUnclaimed, TakesApartTheFusedFormsOfADeniedOp) {
  constexpr char kImages[] = "%x: f32[1,2,3,3], %w: f32[2,1,1,1], %u: f32[2,2,1,1]";
  const Row depthwise = {
      kImages, "%r = fused_conv2d(x=%x, weight=%w, residual=%x, groups=2)",
      "%c = conv2d(x=%x, weight=%w, groups=2); %r = elementwise_add(x=%c, y=%x)"};
  Expect("DecomposeUnclaimed",
         {depthwise, {kImages, "%r = fused_conv2d(x=%x, weight=%u, residual=%x)"}},
         {.target = {"blas"}, .custom_call_deny_ops = {"depthwise_conv2d"}});
  Expect("DecomposeUnclaimed",
         {depthwise, {kSquares, "%r = cublas_matmul(x=%a, y=%b)", "%r = matmul(x=%a, y=%b)"}},
         {.target = {"blas"}, .custom_call_deny_ops = {"conv2d", "matmul"}});
}

TEST(TileAttention, TakesMasksAndHeadsThatShareAKey) {
  Expect("TileAttention,ViewCollapsing,RemoveIdentity",
         {{"%q: f32[2,3,4], %k: f32[2,5,4], %m: bool[3,5], %b: f32[5]",
           "%p = cublas_matmul(x=%q, y=%k, transpose_y=True, alpha=0.5); "
           "%n = fill_constant(shape=[], value=-inf); "
           "%s = select(condition=%m, true_value=%p, false_value=%n); "
           "%a = elementwise_add(x=%b, y=%s); %w = softmax(x=%a, axes=[2]); "
           "%r = cublas_matmul(x=%w, y=%k, out_axes=[1,0,2])",
           "%z = fill_constant(shape=[], value=0); %n = fill_constant(shape=[], value=-inf); "
           "%f = select(condition=%m, true_value=%z, false_value=%n); "
           "%c = reshape(x=%b, shape=[5,1]); %t = transpose(x=%f, axes=[1,0]); "
           "%r, %l = attention(query=%q, key=%k, value=%k, fill=%t, bias=%c, scale=0.5, "
           "transposed_masks=True, out_axes=[1,0,2])"}});
  const auto module = passes::Parse(
      Text("%q: f32[6,3,4], %k: f32[2,1,5,4]",
           "%e = broadcast_to(x=%k, shape=[2,3,5,4]); %y = reshape(x=%e, shape=[6,5,4]); "
           "%p = cublas_matmul(x=%q, y=%y, transpose_y=True); %w = softmax(x=%p, axes=[2]); "
           "%r = cublas_matmul(x=%w, y=%y)"));
  for (const char* name : {"TileAttention", "ViewCollapsing", "AttentionViewFolding"}) {
    passes::GetPass(name).run(*module, {.target = {"blas"}});
  }
  const Op& call = *module->body().inputs()[1].users()[0];
  ASSERT_TRUE(call.Is(frontend::kAttention));
  EXPECT_EQ(call["key_strides"].ints(), (Ints{20, 0, 4, 1}));
}

#define SCORES "%p = cublas_matmul(x=%a, y=%b); "

TEST(TileAttention, TakesTheGuardsThatExportersAdd) {
#define SOFTMAX SCORES "%w = softmax(x=%p, axes=[1]); %z = fill_constant(shape=[], value=0.0); "
#define MIX \
  "%g = select(condition=%n, true_value=%z, false_value=%w); %r = cublas_matmul(x=%g, y=%c)"
#define CALL "%k = transpose(x=%b, axes=[1,0]); %r, %u = attention(query=%a, key=%k, value=%c, "
  Expect("TileAttention",
         {{kSquares, SOFTMAX "%n = not_equal(x=%w, y=%w); " MIX, CALL "nan_rows_give_zeros=True)"},
          {kSquares,
           SOFTMAX "%i = fill_constant(shape=[], value=-inf); %e = equal(x=%p, y=%i); "
                   "%l = bitwise_not(x=%e); %s = reduce_max(x=%l, axes=[1], keep_dims=True); "
                   "%n = bitwise_not(x=%s); " MIX,
           CALL "masked_rows_give_zeros=True)"},
          {kSquares, SOFTMAX "%n = not_equal(x=%w, y=%c); " MIX}});
}

TEST(TileAttention, LeavesWhatIsNoAttention) {
  Expect("TileAttention",
         {{kSquares, SCORES "%w = softmax(x=%p, axes=[0]); %r = cublas_matmul(x=%w, y=%c)"},
          {kSquares, SCORES "%w = softmax(x=%p, axes=[1]); %r = cublas_matmul(x=%c, y=%w)"},
          {kSquares, SCORES "%w = softmax(x=%p, axes=[1]); %r = cublas_gemm(x=%w, y=%c, bias=%v)"},
          {kSquares, SCORES "%w = softmax(x=%p, axes=[1]); "
                            "%r = cublas_matmul(x=%w, y=%c, transpose_x=True)"},
          {kSquares, SCORES "%w = softmax(x=%p, axes=[1]); %r = cublas_matmul(x=%w, y=%c); "
                            "return (%r, %w)"},
          {"%a: f32[3,3], %b: f32[3,3], %m: bool[3]",
           SCORES "%z = fill_constant(shape=[], value=0.0); "
                  "%s = select(condition=%m, true_value=%p, false_value=%z); "
                  "%w = softmax(x=%s, axes=[1]); %r = cublas_matmul(x=%w, y=%b)"}});
}

TEST(ChannelsLast, CarriesThroughResampling) {
  Expect(
      "ChannelsLast",
      {{"%x: f32[2,3,5,4], %w: f32[3,3,1,1], %i: i64[3]",
        "%c = conv2d(x=%x, weight=%w); %g = gather(x=%c, indices=[%i], axes=[3]); "
        "%r = transpose(x=%g, axes=[1,2,3,0])",
        "%t = transpose(x=%x, axes=[0,2,3,1]); %c = conv2d(x=%t, weight=%w, channels_last=True); "
        "%g = gather(x=%c, indices=[%i], axes=[2]); %h = transpose(x=%g, axes=[1,2,0,3]); "
        "%r = transpose(x=%h, axes=[0,3,1,2])"}});
}

TEST(ChannelsLast, LeavesBeforeAnImageGrowsForTheLastTime) {
  Expect(
      "ChannelsLast",
      {{"%x: f32[2,3,5,4], %w: f32[3,3,1,1], %i: i64[7]",
        "%c = conv2d(x=%x, weight=%w); %g = gather(x=%c, indices=[%i], axes=[3]); "
        "%r = transpose(x=%g, axes=[1,2,3,0])",
        "%t = transpose(x=%x, axes=[0,2,3,1]); %c = conv2d(x=%t, weight=%w, channels_last=True); "
        "%u = transpose(x=%c, axes=[0,3,1,2]); %g = gather(x=%u, indices=[%i], axes=[3]); "
        "%r = transpose(x=%g, axes=[1,2,3,0])"}});
}

TEST(ChannelsLast, SumsAGroupOverItsPixelsAndThenItsChannels) {
  Expect(
      "ChannelsLast",
      {{"%x: f32[2,3,5,4], %w: f32[6,3,1,1]",
        "%c = conv2d(x=%x, weight=%w); %g = reshape(x=%c, shape=[2,3,2,20]); "
        "%r = reduce_sum(x=%g, axes=[2,3])",
        "%t = transpose(x=%x, axes=[0,2,3,1]); %c = conv2d(x=%t, weight=%w, channels_last=True); "
        "%s = reduce_sum(x=%c, axes=[1,2]); %g = reshape(x=%s, shape=[2,3,2,1]); "
        "%r = reduce_sum(x=%g, axes=[2,3])"}});
}

#define NUMBERS                                                                             \
  "%one = fill_constant(shape=[], value=1.0); %half = fill_constant(shape=[], value=0.5); " \
  "%root = fill_constant(shape=[], value=1.4142135623730951); "

TEST(RaiseActivations, TakesAnyArrangementOfTheFormula) {
  constexpr char kRow[] = "%x: f32[5]";
  Expect(
      "RaiseActivations",
      {{kRow,
        NUMBERS "%s = divide(x=%x, y=%root); %e = erf(x=%s); %p = elementwise_add(x=%one, y=%e); "
                "%h = elementwise_mul(x=%p, y=%half); %r = elementwise_mul(x=%x, y=%h)",
        "%r = aten.gelu.default(self=%x)"},
       {kRow,
        "%one = fill_constant(shape=[], value=1.0); "
        "%n = negative(x=%x); %e = exp(x=%n); %p = elementwise_add(x=%e, y=%one); "
        "%r = divide(x=%x, y=%p)",
        "%r = aten.silu.default(self=%x)"}});
}

TEST(RaiseActivations, LeavesOtherFormulas) {
  Expect("RaiseActivations",
         {{"%x: f32[5]",
           NUMBERS "%s = elementwise_mul(x=%x, y=%root); %e = erf(x=%s); "
                   "%p = elementwise_add(x=%one, y=%e); %h = elementwise_mul(x=%p, y=%half); "
                   "%r = elementwise_mul(x=%x, y=%h)"},
          {"%x: f32[5], %y: f32[5]",
           "%one = fill_constant(shape=[], value=1.0); %n = negative(x=%y); %e = exp(x=%n); "
           "%p = elementwise_add(x=%e, y=%one); %r = divide(x=%x, y=%p)"}});
}

TEST(ChannelsLast, TransposesOnlyAtARegionsEnds) {
  constexpr char kImages[] = "%x: f32[2,3,5,4], %w: f32[3,3,1,1], %b: f32[3,1,1]";
  Expect(
      "ChannelsLast",
      {{kImages,
        "%c = conv2d(x=%x, weight=%w); %d = elementwise_add(x=%c, y=%b); %e = concat(xs=[%d, %x], "
        "axis=1); "
        "%f = pad(x=%e, before=[0,0,1,0], after=[0,1,0,0]); %g = pool2d(x=%f, combine='max', "
        "size=[2,1]); "
        "%h = slice(x=%g, starts=[0,1,0,0], sizes=[2,3,5,2], steps=[1,2,1,1]); "
        "%m = reduce_max(x=%h, axes=[1], keep_dims=True); %n = broadcast_to(x=%m, "
        "shape=[2,3,5,2]); "
        "%r = conv2d(x=%n, weight=%w); %s = reduce_sum(x=%r, axes=[3]); return (%r, %s)",
        "%t = transpose(x=%x, axes=[0,2,3,1]); %c = conv2d(x=%t, weight=%w, channels_last=True); "
        "%b4 = reshape(x=%b, shape=[1,1,1,3]); "
        "%d = elementwise_add(x=%c, y=%b4); %e = concat(xs=[%d, %t], axis=3); "
        "%f = pad(x=%e, before=[0,1,0,0], after=[0,0,0,1]); "
        "%g = pool2d(x=%f, combine='max', size=[2,1], channels_last=True); "
        "%h = slice(x=%g, starts=[0,0,0,1], sizes=[2,5,2,3], steps=[1,1,1,2]); "
        "%m = reduce_max(x=%h, axes=[3], keep_dims=True); %n = broadcast_to(x=%m, "
        "shape=[2,5,2,3]); "
        "%o = conv2d(x=%n, weight=%w, channels_last=True); %r = transpose(x=%o, axes=[0,3,1,2]); "
        "%u = reduce_sum(x=%o, axes=[2]); %s = transpose(x=%u, axes=[0,2,1]); return (%r, %s)"},
       {"%x: f32[2,5,4,3], %w: f32[3,3,1,1]",
        "%t = transpose(x=%x, axes=[0,3,1,2]); %c = conv2d(x=%t, weight=%w); %r = transpose(x=%c, "
        "axes=[0,2,3,1])",
        "%r = conv2d(x=%x, weight=%w, channels_last=True)"},
       {"%x: f32[2,1,1,1], %w: f32[1,1,1,1]", "%c = conv2d(x=%x, weight=%w); %r = exp(x=%c)",
        "%c = conv2d(x=%x, weight=%w, channels_last=True); %e = exp(x=%c); %r = identity(x=%e)"},
       {kImages, "%r = pool2d(x=%x, combine='max', size=[2,2])"}});
}

#define WEIGHTS "%k = constant(value=f32[1,2] {1, 2}); %l = constant(value=f32[2,2] {3, 4, 5, 6}); "

TEST(DenseMergePass, JoinsWeightsThatNeverChange) {
  Expect(
      "DenseMergePass",
      {{"%x: f32[1,3,2]",
        WEIGHTS
        "%b = constant(value=f32[2] {7, 8}); %x1 = reshape(x=%x, shape=[3,2]); "
        "%p = cublas_matmul(x=%x1, y=%k, transpose_y=True); %x2 = reshape(x=%x, shape=[3,2]); "
        "%q = cublas_gemm(x=%x2, y=%l, bias=%b, transpose_y=True); return (%p, %q)",
        "%x1 = reshape(x=%x, shape=[3,2]); %w = constant(value=f32[3,2] {1, 2, 3, 4, 5, 6}); "
        "%b = constant(value=f32[3] {0, 7, 8}); %m = cublas_gemm(x=%x1, y=%w, bias=%b, "
        "transpose_y=True); "
        "%p = slice(x=%m, starts=[0,0], sizes=[3,1], steps=[1,1]); "
        "%q = slice(x=%m, starts=[0,1], sizes=[3,2], steps=[1,1]); return (%p, %q)"},
       {"%x: f32[2,3]", WEIGHTS "%p = matmul(x=%k, y=%x); %q = matmul(x=%l, y=%x); return (%p, %q)",
        "%w = constant(value=f32[3,2] {1, 2, 3, 4, 5, 6}); %m = matmul(x=%w, y=%x); "
        "%p = slice(x=%m, starts=[0,0], sizes=[1,3], steps=[1,1]); "
        "%q = slice(x=%m, starts=[1,0], sizes=[2,3], steps=[1,1]); return (%p, %q)"},
       {"%x: f32[3,2]", WEIGHTS
        "%p = matmul(x=%x, y=%k, transpose_y=True); %q = matmul(x=%x, y=%l); return (%p, %q)"}});
}

TEST(DenseMergePass, SeesOneOperandBehindEqualCasts) {
  Expect(
      "DenseMergePass",
      {{"%x: f16[3,3], %b: f32[3,3], %c: f32[3,3]",
        "%s = cast(x=%x, dtype=f32); %t = cast(x=%x, dtype=f32); %p = cublas_matmul(x=%s, y=%b); "
        "%q = cublas_matmul(x=%t, y=%c); return (%p, %q)",
        "%s = cast(x=%x, dtype=f32); %p, %q = custom_call(api='blas', "
        "original_op='grouped_matmul', xs=[%s, %s], ys=[%b, %c], biases=[None, None]); "
        "return (%p, %q)"}});
}

TEST(DenseMergePass, GroupsOtherWeightsWithoutCopyingThem) {
  Expect(
      "DenseMergePass",
      {{"%x: f32[3,1], %y: f32[1,2]",
        "%p = cublas_matmul(x=%x, y=%y); %w = parameter(names=['w'], value=f32[1,2] {1, 2}); "
        "%q = cublas_matmul(x=%x, y=%w); assign(parameter=%w, value=%y); return (%p, %q)",
        "%w = parameter(names=['w'], value=f32[1,2] {1, 2}); %p, %q = custom_call(api='blas', "
        "original_op='grouped_matmul', xs=[%x, %x], ys=[%y, %w], biases=[None, None]); "
        "assign(parameter=%w, value=%y); return (%p, %q)"},
       {kSquares, "%p = matmul(x=%a, y=%b); %e = tanh(x=%p); %r = matmul(x=%a, y=%e)"},
       {kSquares, "%p = matmul(x=%a, y=%b); %r = cublas_gemm(x=%a, y=%c, bias=%p)"},
       {kSquares, "%p = matmul(x=%a, y=%b); %q = matmul(x=%a, y=%c, alpha=2.0); return (%p, %q)"}});
  Expect("DenseMergePass",
         {{kSquares, "%p = matmul(x=%a, y=%b); %q = matmul(x=%a, y=%c); return (%p, %q)"}},
         {.target = {"blas"}, .custom_call_deny_ops = {"matmul"}});
}

TEST(LinearDynamicFp16, PacksF32WeightsWithOrWithoutBias) {
  // Rounding leaves these weights as they are, so that the values can be compared.
  constexpr char kInputs[] = "%x: f32[4,3,2], %b: f32[2]";
#define WEIGHT "%w = constant(value=f32[2,2] {3, -4, 0.5, 6}); "
  Expect(
      "LinearReluDynamicFp16UnpackedWeight,LinearDynamicFp16UnpackedWeight",
      {{kInputs,
        WEIGHT
        "%h = aten.linear.default(input=%x, weight=%w, bias=%b); %r = aten.relu.default(self=%h)",
        WEIGHT "%p = quantized.linear_prepack_fp16.default(W=%w, B=%b); "
               "%r = quantized.linear_relu_dynamic_fp16.default(X=%x, W_prepack=%p)"},
       {kInputs,
        WEIGHT "%h = quantized.linear_dynamic_fp16_unpacked_weight.default(X=%x, weight=%w); "
               "%r = aten.relu.default(self=%h); return (%r, %h)",
        WEIGHT "%p = quantized.linear_prepack_fp16.default(W=%w); "
               "%h = quantized.linear_dynamic_fp16.default(X=%x, W_prepack=%p); "
               "%r = aten.relu.default(self=%h); return (%r, %h)"},
       {"%x: f64[2,2]", "%r = aten.linear.default(input=%x, weight=%x)"}});
  Expect(
      "LinearDynamicFp16UnpackedWeight,Decomposer,ViewCollapsing,GemmRewriter,ConstantFolding",
      {{"%x: f32[3,2], %b: f32[2]", WEIGHT "%r = aten.linear.default(input=%x, weight=%w, bias=%b)",
        "%w = constant(value=f16[2,2] {3, -4, 0.5, 6}); %r = cublas_gemm(x=%x, y=%w, bias=%b, "
        "transpose_y=True)"}});
}

void ExpectAsForPlainSizes(std::string_view names, std::string_view inputs, std::string_view body) {
  passes::ExpectRewriteAsForPlainSizes(names, Text(inputs, body), {.target = {"blas"}});
}

constexpr char kGemmPipeline[] =
    "Decomposer,ViewCollapsing,TransposeFoldingInput,GemmRewriter,TransposeFoldingOutput,"
    "GemmRewriter,TileAttention,ViewCollapsing,DenseMergePass,GemmViewFolding,AttentionViewFolding";

TEST(SymbolicSizes, LeaveAGemmItsEpilogueAndItsViews) {
  ExpectAsForPlainSizes(kGemmPipeline, "%x: f32[b,s,2], %v: f32[2], %m: f32[s,2]",
                        WEIGHTS
                        "%f = reshape(x=%x, shape=[b*s,2]); %p = matmul(x=%f, y=%l); %u = "
                        "reshape(x=%p, shape=[b,s,2]); "
                        "%a = elementwise_add(x=%u, y=%v); %c = elementwise_add(x=%a, y=%x); "
                        "%z = fill_constant(shape=[], value=0.0); %d = max(x=%c, y=%z); "
                        "%q = matmul(x=%x, y=%k, transpose_y=True); %r = elementwise_add(x=%q, "
                        "y=%m); return (%d, %r)");
  ExpectAsForPlainSizes(kGemmPipeline, "%x: f32[b,s,3], %w: f32[2,4]",
                        "%l = slice(x=%x, starts=[0,s - 1,1], sizes=[b,1,2], steps=[1,1,1]); "
                        "%p = matmul(x=%l, y=%w); %r = transpose(x=%p, axes=[2,1,0])");
}

TEST(SymbolicSizes, LeaveProjectionsMergedAndTheirHeadsReadInPlace) {
  ExpectAsForPlainSizes(
      kGemmPipeline, "%x: f32[b,s,1], %m: f32[b,1,1,s]",
      "%k = constant(value=f32[1,4] {1, 0.5, -1, 0}); %l = constant(value=f32[1,4] {0, 1, 2, -1}); "
      "%p = matmul(x=%x, y=%k); %p4 = reshape(x=%p, shape=[b,s,2,2]); "
      "%q = matmul(x=%x, y=%l); %q4 = reshape(x=%q, shape=[b,s,2,2]); "
      "%query = transpose(x=%p4, axes=[0,2,1,3]); %key = transpose(x=%q4, axes=[0,2,1,3]); "
      "%y, %u = attention(query=%query, key=%key, value=%key, bias=%m); "
      "%r = transpose(x=%y, axes=[0,2,1,3])");
}

TEST(SymbolicSizes, LeaveWrittenOutAttentionRaised) {
  constexpr char kRaising[] = "TileAttention,ViewCollapsing,AttentionViewFolding";
  // As core ATen has it, with the batch and the heads as one axis.
  ExpectAsForPlainSizes(
      kRaising, "%q: f32[2*b,s,3], %k: f32[2*b,t,3], %m: f32[b,1,1,t]",
      "%p = cublas_matmul(x=%q, y=%k, transpose_y=True); %h = reshape(x=%p, shape=[b,2,s,t]); "
      "%a = elementwise_add(x=%h, y=%m); %w = softmax(x=%a, axes=[3]); "
      "%f = reshape(x=%w, shape=[2*b,s,t]); %r = cublas_matmul(x=%f, y=%k)");
  // Causal, with two heads stacked as rows over one key.
  ExpectAsForPlainSizes(
      kRaising, "%q: f32[b,2*s,3], %k: f32[b,s,3]",
      "%p = cublas_matmul(x=%q, y=%k, transpose_y=True); %h = reshape(x=%p, shape=[b,2,s,s]); "
      "%n = arange(size=s); %c = reshape(x=%n, shape=[s,1]); %e = less_equal(x=%n, y=%c); "
      "%i = fill_constant(shape=[], value=-inf); "
      "%a = select(condition=%e, true_value=%h, false_value=%i); %w = softmax(x=%a, axes=[3]); "
      "%f = reshape(x=%w, shape=[b,2*s,s]); %r = cublas_matmul(x=%f, y=%k, out_axes=[1,0,2])");
  ExpectAsForPlainSizes(
      kRaising, "%q: f32[b,4,s,3], %k: f32[b,2,1,t,3]",
      "%c = broadcast_to(x=%k, shape=[b,2,2,t,3]); %h = reshape(x=%c, shape=[b,4,t,3]); "
      "%r, %u = attention(query=%q, key=%h, value=%h)");
}

TEST(SymbolicSizes, LeaveAConvolutionItsLayoutAndItsEpilogue) {
  ExpectAsForPlainSizes("ChannelsLast,ConvolutionRewriter",
                        "%x: f32[n,3,h,w], %k: f32[3,3,3,3], %b: f32[3,1,1]",
                        "%c = conv2d(x=%x, weight=%k, pad_before=[1,1], pad_after=[1,1]); "
                        "%d = elementwise_add(x=%c, y=%b); %e = elementwise_add(x=%d, y=%x); "
                        "%f = pad(x=%e, before=[0,0,0,0], after=[0,0,w,0]); "
                        "%g = slice(x=%f, starts=[0,0,h,0], sizes=[n,2,w,w], steps=[1,1,1,1]); "
                        "%r = reduce_sum(x=%g, axes=[3])");
}

TEST(Problem, JoinsSymbolicAxesOnlyIfEveryCallCan) {
  const auto sizes = [](const char* inputs) {
    const auto module = passes::Parse(Text(inputs, "%r = cublas_gemm(x=%x, y=%y, bias=%b)"));
    const size_t num_guards = module->symbols().guards().size();
    const SymbolicProblem problem = SymbolicProblemsOf(module->body().first_op())[0];
    EXPECT_EQ(module->symbols().guards().size(), num_guards);
    return absl::StrCat(ToString(problem.batch), " of ", problem.rows);
  };
  EXPECT_EQ(sizes("%x: f32[n,s,5], %y: f32[5,6], %b: f32[6]"), "[] of n*s");
  EXPECT_EQ(sizes("%x: f32[n,s,5], %y: f32[5,6], %b: f32[s,6]"), "[n] of s");
}

TEST(Problem, TurnsBatchesOverOneWeightIntoRows) {
  const auto sizes = [](const char* inputs) {
    const auto module = passes::Parse(Text(inputs, "%r = cublas_gemm(x=%x, y=%y, bias=%b)"));
    const Problem problem = ProblemOf(module->body().first_op());
    return std::pair(problem.batch, problem.rows);
  };
  EXPECT_EQ(sizes("%x: f32[2,3,4,5], %y: f32[5,6], %b: f32[6]"), std::pair(Shape{}, 24L));
  EXPECT_EQ(sizes("%x: f32[2,3,4,5], %y: f32[5,6], %b: f32[4,6]"), std::pair(Shape{6}, 4L));
  EXPECT_EQ(sizes("%x: f32[2,3,4,5], %y: f32[2,1,5,6], %b: f32[6]"), std::pair(Shape{2}, 12L));
}

}  // namespace
}  // namespace frit::gemm
