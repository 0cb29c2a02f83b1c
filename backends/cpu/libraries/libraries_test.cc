#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <thread>

#include "absl/strings/substitute.h"
#include "frit/backends/cpu/onednn/calls.h"
#include "frit/backends/cpu/packed/attention.h"
#include "frit/backends/cpu/packed/gemm.h"
#include "frit/backends/cpu/packed/tapwise.h"
#include "frit/backends/cpu/packed/winograd.h"
#include "frit/hlir/external_api_registry.h"
#include "frit/ir/reference/compare.h"
#include "frit/ir/reference/evaluate.h"
#include "frit/passes/testing/testing.h"

namespace frit::cpu {
namespace packed {
extern const Routines kWideAvx2Routines;
}
namespace {

using hlir::BuiltKernel;
using Registry = hlir::ExternalApiRegistry;

// One op over seeded inputs. An input named `w` becomes a constant.
class Case {
 public:
  Case(std::string_view inputs, std::string_view call, std::string_view results = "%r")
      : text_(absl::Substitute("graph($0):\n  $2 = $1\n  return ($2)", inputs, call, results)),
        module_(passes::Parse(text_)),
        inputs_(SeededInputs(*module_)),
        op_(module_->body().first_op()) {
    const InsertionScope scope(op_);
    for (Value input : module_->body().inputs()) {
      if (input.name() == "w") input.ReplaceAllUsesWith(Constant(*module_, inputs_[input.index()]));
    }
  }

  Op& op() const { return op_; }
  float* elements(int input) const { return inputs_[input].data<float>(); }
  std::string api() const { return Registry::Choose(op_, "cpu").value_or("none"); }

  BuiltKernel Bind(const std::string& api, int threads) const {
    op_.set_api(api);
    return Registry::Bind(op_, {.pool = runtime::SharedThreadPool(threads)});
  }

  void ExpectRight(const BuiltKernel& built, int threads) const {
    std::vector<std::byte*> buffers;
    for (Value read : built.reads) {
      const Op* constant = read.producer();
      buffers.push_back((constant ? (*constant)["value"].tensor() : inputs_[read.index()]).data());
    }
    for (const Tensor& constant : built.constants) buffers.push_back(constant.data());
    Tensors results;
    for (Value write : built.writes) {
      buffers.push_back(results.emplace_back(Tensor::Full(write.type(), 12345)).data());
    }
    // An arena holds anything, and a kernel must stay inside its part of it.
    const int64_t bytes = built.kernel->scratch_bytes();
    const runtime::DeviceMemory scratch = runtime::HostDevice()->Allocate(bytes + 256);
    std::memset(scratch.get(), 0xFF, bytes + 256);
    built.kernel->Run({buffers.data(), scratch.get(), nullptr, 0,
                       *runtime::HostDevice()->NewStream(), *runtime::SharedThreadPool(threads)});
    EXPECT_EQ(std::count(scratch.get() + bytes, scratch.get() + bytes + 256, std::byte{0xFF}), 256);
    const Tensors expected = Evaluate(*module_, inputs_);
    for (size_t index = 0; index < expected.size(); ++index) {
      EXPECT_EQ(FindMismatch(results[index], expected[index], ToleranceFor(*module_)), std::nullopt)
          << text_ << "\non " << threads << " threads by " << op_.api();
    }
  }

  void ExpectRight(const std::string& api) const {
    for (int threads : {1, 3}) ExpectRight(Bind(api, threads), threads);
  }

  // With this machine's routines, AVX2's, and those that have AVX-512's sizes.
  void ExpectRightWhenPacked() const {
    const hlir::BuildOptions options{.pool = runtime::SharedThreadPool(2)};
    const bool is_convolution = op_.def().name().ends_with("conv2d");
    const int tile_size = is_convolution ? packed::WinogradTileSize(op_) : 0;
    ExpectRight(is_convolution ? "packed_convolution" : "packed_gemm");
    if (tile_size != 0) ExpectRight("winograd_convolution");
    for (const auto* routines : {&packed::kAvx2Routines, &packed::kWideAvx2Routines}) {
      ExpectRight(is_convolution ? packed::BuildConvolution(op_, *routines, options)
                                 : packed::BuildGemms(gemm::ProblemsOf(op_), *routines, options),
                  2);
      if (tile_size == 0) continue;
      const BuiltKernel direct = onednn::Build(onednn::ConvolutionCall(op_), options, false);
      ExpectRight(packed::BuildWinograd(op_, tile_size, direct, *routines, options), 2);
    }
  }

 private:
  std::string text_;
  std::unique_ptr<Module> module_;
  Tensors inputs_;
  Op& op_;
};

using Text = std::pair<const char*, const char*>;

TEST(Gemm, BothLibrariesAgreeWithTheInterpreterOnOddSizes) {
  const int sizes[][3] = {{1, 1, 1},   {1, 70, 37},   {2, 5, 1},     {5, 1, 19},
                          {7, 33, 65}, {13, 777, 50}, {230, 18, 300}};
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

TEST(Convolution, AgreesWithTheInterpreter) {
  for (const auto& [inputs, call] : std::vector<Text>{
           {"%x: f32[2,3,9,11], %w: f32[5,3,3,2]", "conv2d(x=%x, weight=%w, stride=[2,1])"},
           {"%x: f32[2,3,9,11], %y: f32[3,3,1,1], %b: f32[3]",
            "fused_conv2d(x=%x, weight=%y, bias=%b, residual=%x, activation='relu')"},
           {"%x: f32[1,15,15,3], %w: f32[20,3,7,7], %b: f32[20]",
            "fused_conv2d(x=%x, weight=%w, bias=%b, stride=[2,2], pad_before=[3,3], "
            "pad_after=[3,3], channels_last=True, activation='relu')"},
           {"%x: f32[2,7,6,19], %y: f32[21,19,1,1], %b: f32[21], %s: f32[2,7,6,21]",
            "fused_conv2d(x=%x, weight=%y, bias=%b, residual=%s, channels_last=True)"},
           {"%x: f32[2,9,8,19], %w: f32[19,1,3,3], %b: f32[19]",
            "fused_conv2d(x=%x, weight=%w, bias=%b, groups=19, pad_before=[1,1], pad_after=[1,1], "
            "channels_last=True, activation='clamp', bounds=[0.0, 1.5])"},
           {"%x: f32[1,9,8,12], %y: f32[18,4,3,3]",
            "fused_conv2d(x=%x, weight=%y, groups=3, pad_before=[0,2], pad_after=[1,0], "
            "dilation=[2,1], channels_last=True, activation='hardswish')"},
           {"%x: f32[1,3,3,8], %w: f32[8,8,2,2], %b: f32[8], %s: f32[1,8,8,8]",
            "fused_conv2d(x=%x, weight=%w, bias=%b, residual=%s, pad_before=[3,3], "
            "pad_after=[3,3], channels_last=True, activation='relu')"}}) {
    const Case test(inputs, call);
    ASSERT_EQ(test.api(), "onednn_convolution") << call;
    test.ExpectRight("onednn_convolution");
    if (packed::CanConvolve(test.op())) test.ExpectRightWhenPacked();
  }
}

struct Layer {
  const char *x, *weight, *grad, *window;
};

TEST(Convolution, HasBothGradientsAndSkipsTapsThatOnlyMeetPadding) {
  for (const auto& [x, weight, grad, window] : std::vector<Layer>{
           {"[2,9,8,19]", "[21,19,3,3]", "[2,9,8,21]",
            "pad_before=[1,1], pad_after=[1,1], channels_last=True"},
           {"[2,3,10,11]", "[5,3,3,2]", "[2,5,4,10]", "stride=[2,1]"},
           {"[2,9,8,16]", "[32,8,3,3]", "[2,5,6,32]",
            "groups=2, dilation=[2,1], channels_last=True"},
           {"[3,1,1,16]", "[24,16,3,3]", "[3,1,1,24]",
            "pad_before=[1,1], pad_after=[1,1], channels_last=True"},
           {"[3,2,2,16]", "[24,16,3,3]", "[3,1,1,24]",
            "stride=[2,2], pad_before=[1,1], pad_after=[1,1], channels_last=True"},
           {"[3,1,7,16]", "[24,16,5,3]", "[3,1,5,24]",
            "pad_before=[4,0], pad_after=[4,0], dilation=[2,1], channels_last=True"}}) {
    for (const char* name : {"%w", "%y"}) {
      Case(absl::Substitute("%x: f32$0, $1: f32$2", x, name, weight),
           absl::Substitute("conv2d(x=%x, weight=$0, $1)", name, window))
          .ExpectRight("onednn_convolution");
      Case(absl::Substitute("%g: f32$0, $1: f32$2", grad, name, weight),
           absl::Substitute("conv2d_backward_data(grad=%g, weight=$0, shape=$1, $2)", name, x,
                            window))
          .ExpectRight("onednn_convolution_gradient");
    }
    // With AVX2 alone, oneDNN has no dilated form of this one.
    if (std::strstr(window, "dilation") != nullptr) continue;
    Case(absl::Substitute("%g: f32$0, %x: f32$1", grad, x),
         absl::Substitute("conv2d_backward_filter(grad=%g, x=%x, shape=$0, $1)", weight, window))
        .ExpectRight("onednn_convolution_gradient");
  }
}

TEST(Convolution, TinyImagesGoTapByTap) {
  for (const auto& [x, weight, grad, window] : std::vector<Layer>{
           {"[13,2,3,35]", "[41,35,3,3]", "[13,2,3,41]", "pad_before=[1,1], pad_after=[1,1]"},
           {"[12,1,1,400]", "[33,400,3,3]", "[12,1,1,33]", "pad_before=[1,1], pad_after=[1,1]"},
           {"[12,4,5,32]", "[70,32,1,2]", "[12,2,2,70]",
            "stride=[2,3], dilation=[1,2], pad_before=[0,1]"}}) {
    for (const auto& [call, shape] : std::vector<std::pair<const char*, std::string>>{
             {"conv2d(x=%x, weight=%y", ""},
             {"conv2d_backward_data(grad=%g, weight=%y, shape=", x},
             {"conv2d_backward_filter(grad=%g, x=%x, shape=", weight}}) {
      const Case test(absl::Substitute("%x: f32$0, %y: f32$1, %g: f32$2", x, weight, grad),
                      absl::StrCat(call, shape, ", ", window, ", channels_last=True)"));
      ASSERT_EQ(test.api(), "tapwise_convolution") << call;
      test.ExpectRight("tapwise_convolution");
      test.ExpectRight(packed::BuildTapwise(test.op(), packed::kWideAvx2Routines, 2), 2);
    }
  }
}

TEST(Convolution, LargeWeightsGoToThePackedKernel) {
  for (const auto& [inputs, call] : std::vector<Text>{
           {"%x: f32[2,3,5,500], %w: f32[70,500,1,1]",
            "conv2d(x=%x, weight=%w, channels_last=True)"},
           {"%x: f32[1,2,2,500], %w: f32[70,500,1,1]",
            "conv2d(x=%x, weight=%w, stride=[2,2], pad_after=[1,1], channels_last=True)"},
           {"%x: f32[2,7,9,90], %w: f32[70,90,3,2]",
            "conv2d(x=%x, weight=%w, stride=[2,3], dilation=[1,2], pad_before=[1,2], "
            "channels_last=True)"}}) {
    const Case test(inputs, call);
    ASSERT_EQ(test.api(), "packed_convolution") << call;
    test.ExpectRightWhenPacked();
  }
}

constexpr Text kWinogradCase = {
    "%x: f32[2,13,18,32], %w: f32[70,32,3,3], %b: f32[70], %s: f32[2,13,17,70]",
    "fused_conv2d(x=%x, weight=%w, bias=%b, residual=%s, pad_before=[1,0], pad_after=[1,1], "
    "channels_last=True, activation='relu')"};

TEST(Winograd, AgreesWithTheInterpreterWithBothTiles) {
  const Case large(kWinogradCase.first, kWinogradCase.second);
  EXPECT_EQ(packed::WinogradTileSize(large.op()), 4);
  large.ExpectRightWhenPacked();
  const Case small(
      "%x: f32[1,8,8,96], %w: f32[96,96,3,3]",
      "conv2d(x=%x, weight=%w, pad_before=[1,1], pad_after=[1,1], channels_last=True)");
  EXPECT_EQ(packed::WinogradTileSize(small.op()), 2);
  small.ExpectRightWhenPacked();
}

TEST(Libraries, KeepEachNanAndInfinityWhereItBelongs) {
  const std::pair<const char*, Text> cases[] = {
      {"winograd_convolution", kWinogradCase},
      {"onednn_convolution", kWinogradCase},
      {"onednn_convolution",
       {"%x: f32[1,9,8,16], %w: f32[16,1,3,3]",
        "fused_conv2d(x=%x, weight=%w, groups=16, channels_last=True, activation='clamp', "
        "bounds=[0.0, 6.0])"}},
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
