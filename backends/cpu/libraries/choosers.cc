// Which library call each matmul, convolution and attention becomes on the CPU.
//
// oneDNN generates code for each shape. So an op whose sizes vary goes to Frit's own kernels if
// they can do it at all. The choice then holds for every shape, and costs are judged at the hints.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "frit/backends/cpu/constant_weights.h"
#include "frit/backends/cpu/libraries/apis.h"
#include "frit/backends/cpu/libraries/convolution_cost.h"
#include "frit/backends/cpu/onednn/calls.h"
#include "frit/backends/cpu/packed/attention.h"
#include "frit/backends/cpu/packed/convolution.h"
#include "frit/backends/cpu/packed/depthwise.h"
#include "frit/backends/cpu/packed/gemm.h"
#include "frit/backends/cpu/packed/separable.h"
#include "frit/backends/cpu/packed/separable_op.h"
#include "frit/backends/cpu/packed/tapwise.h"
#include "frit/frontend/attention/attention.h"
#include "frit/hlir/external_api_registry.h"
#include "frit/ir/primitives/views.h"
#include "frit/runtime/machine.h"

namespace frit::cpu {
namespace {

using Api = std::optional<std::string>;

// Whether a weight is small enough to stay in the L2 cache beside the activations.
bool StaysCached(Value weight) {
  // The other layers of a model evict a larger weight between runs, even from a large cache.
  constexpr int64_t kMostBytes = 128 << 10;
  return weight.type().num_bytes() <= std::min(runtime::ThisMachine().caches.l2 / 4, kMostBytes);
}

// oneDNN waits for weights that are not in the L2 cache, where the packed kernel fetches ahead.
bool Streams(Value weight) { return ConstantOf(weight) && !StaysCached(weight); }

// Whether packing `y` on each run costs little beside the product.
bool RepaysPacking(const gemm::Problem& problem) {
  return problem.rows >= 32 || ConstantOf(problem.y.value) || StaysCached(problem.y.value);
}

bool PrefersPacked(const gemm::Problem& problem) {
  // oneDNN reads a `y` that varies in place, which is slow once its rows are pages apart.
  const bool has_long_rows = problem.y.row_stride > 1024 && !ConstantOf(problem.y.value);
  return Streams(problem.y.value) || (has_long_rows && RepaysPacking(problem));
}

// Whether each shape reads another part of a constant, so that no one packed copy would serve.
bool ReadsAVaryingSlice(const gemm::SymbolicProblem& problem) {
  const gemm::SymbolicProblem::Matrices& y = problem.y;
  if (ConstantOf(y.value) == nullptr) return false;
  Sizes read = {problem.depth, problem.columns, y.offset, y.row_stride, y.column_stride};
  for (size_t axis = 0; axis < problem.batch.size(); ++axis) {
    if (Same(y.batch_strides[axis], 0)) continue;
    read.insert(read.end(), {problem.batch[axis], y.batch_strides[axis]});
  }
  return !read.is_static();
}

// oneDNN's own test is at the hints, and some of its kernels compute addresses in 32 bits.
Api OnednnForAnyShape(const Op& op, const onednn::Call& at_hints, const char* api) {
  const auto fits = [](Value value) { return value.symbolic_type().num_bytes() <= INT32_MAX; };
  return onednn::IsFast(at_hints) && std::ranges::all_of(op.operands(), fits) && fits(op.result())
             ? Api(api)
             : Api();
}

Api PackedGemmFor(Value y) {
  return y.dtype() == DType::kF32   ? kPackedGemm
         : y.dtype() == DType::kF16 ? kPackedGemmF16
                                    : kPackedGemmBf16;
}

Api ChooseVaryingGemm(const Op& op) {
  const gemm::SymbolicProblem problem = gemm::SymbolicProblemsOf(op).front();
  if (packed::CanMultiply(problem)) {
    return ReadsAVaryingSlice(problem) ? kPackedGemmOfSlice : PackedGemmFor(problem.y.value);
  }
  const std::optional<onednn::Call> call = onednn::MatmulCallForAnyShape(op);
  return call ? OnednnForAnyShape(op, *call, kOnednnMatmulAnyShape) : Api();
}

Api ChooseGemm(const Op& op) {
  if (HasVaryingSizes(op)) return ChooseVaryingGemm(op);
  const gemm::Problem problem = gemm::ProblemOf(op);
  // A generated kernel does a vector of such products at once, where a library makes a call for
  // each.
  constexpr int64_t kFewMultiplies = 64;
  if (NumElements(problem.batch) >= kFewMultiplies &&
      problem.x.value.dtype() == problem.y.value.dtype() &&
      problem.rows * problem.columns <= kFewMultiplies / std::max<int64_t>(problem.depth, 1)) {
    return {};
  }
  const bool can_pack = packed::CanMultiply(problem);
  if (!can_pack || !PrefersPacked(problem)) {
    const std::optional<onednn::Call> call = onednn::MatmulCall(problem);
    if (call && onednn::IsFast(*call)) return kOnednnMatmul;
  }
  return can_pack ? PackedGemmFor(problem.y.value) : Api();
}

Api ChooseGroupedGemm(const Op& op) {
  const bool can_pack =
      std::ranges::all_of(gemm::SymbolicProblemsOf(op), packed::CanMultiply<gemm::SymbolicProblem>);
  return can_pack &&
                 (HasVaryingSizes(op) || std::ranges::all_of(gemm::ProblemsOf(op), RepaysPacking))
             ? Api(kPackedGemm)
             : Api();
}

Api ChooseAttention(const Op& op) { return packed::CanAttend(op) ? Api(kPackedAttention) : Api(); }

Api ChooseAttentionGradient(const Op& op) {
  return packed::CanDifferentiateAttention(op) ? Api(kPackedAttentionGradient) : Api();
}

bool PrefersTapwise(const Op& op) {
  if (!packed::CanConvolveTapwise(op)) return false;
  const Conv2dView layer = Conv2dOf(op);
  // It suits only small images, so only their number may vary.
  const Sizes image(layer.x.sizes().begin() + 1, layer.x.sizes().end());
  // Other calls can pack a constant weight ahead of time, which this one cannot.
  return image.is_static() && layer.weight.is_static() && ConstantOf(layer.weight) == nullptr &&
         TapwiseIsFaster(layer, packed::RoutinesFor({}), runtime::ThisMachine());
}

// oneDNN skips the taps that fall on padding, of which a widely dilated window has many.
bool MeetsMuchPadding(const Op& op) {
  constexpr double kMostlyInside = 0.7;
  const packed::Patches patches = packed::PatchesOf(op);
  double inside = 1;
  for (const packed::Slide& slide : {patches.down, patches.across}) {
    const int64_t reach = (slide.taps - 1) * slide.dilation;
    if (slide.dilation == 1 || slide.pad_before == 0) continue;
    // Each tap misses as many pixels as it lies from the window's middle.
    inside *= std::max(1 - static_cast<double>(reach) / 3 / static_cast<double>(slide.image), 0.0);
  }
  return inside < kMostlyInside;
}

Api ChooseConvolution(const Op& op) {
  if (PrefersTapwise(op)) return kTapwiseConvolution;
  if (HasVaryingSizes(op)) {
    if (packed::CanConvolveDepthwise(op)) return kDepthwiseConvolution;
    if (packed::CanConvolve(op)) return kPackedConvolution;
    return OnednnForAnyShape(op, onednn::ConvolutionCall(op), kOnednnConvolutionAnyShape);
  }
  // With fewer channels, copying the patches costs more than streaming the weight gains.
  constexpr int64_t kLeastChannels = 16;
  const gemm::Convolution convolution = gemm::ConvolutionOf(op);
  const bool can_pack = convolution.weight.size(1) >= kLeastChannels && convolution.groups == 1 &&
                        packed::CanConvolve(op) && !MeetsMuchPadding(op);
  if (can_pack && Streams(convolution.weight)) return kPackedConvolution;
  if (onednn::IsFast(onednn::ConvolutionCall(op))) return kOnednnConvolution;
  // These two have the activations that oneDNN's calls lack.
  if (ConstantOf(convolution.weight) == nullptr) return {};
  constexpr int64_t kLeastLanes = 8;
  if (packed::CanConvolveDepthwise(op) && convolution.groups % kLeastLanes == 0)
    return kDepthwiseConvolution;
  return can_pack ? Api(kPackedConvolution) : Api();
}

Api ChooseSeparable(const Op& op) {
  return packed::CanConvolveSeparably(op) ? Api(kSeparableConvolution) : Api();
}

Api ChooseConvolutionGradient(const Op& op) {
  if (PrefersTapwise(op)) return kTapwiseConvolution;
  const onednn::Call call = onednn::ConvolutionGradientCall(op);
  if (HasVaryingSizes(op)) return OnednnForAnyShape(op, call, kOnednnConvolutionGradientAnyShape);
  return onednn::IsFast(call) ? Api(kOnednnConvolutionGradient) : Api();
}

const bool kRegistered = [] {
  const auto add = [](std::initializer_list<std::string_view> names, Api (*choose)(const Op&)) {
    for (std::string_view name : names) hlir::ExternalApiRegistry::Register(name, "cpu", choose);
  };
  add({kMatmul, gemm::kCublasMatmul, gemm::kCublasGemm}, ChooseGemm);
  add({gemm::kGroupedMatmul}, ChooseGroupedGemm);
  add({frontend::kAttention, frontend::kTiledAttention}, ChooseAttention);
  add({frontend::kAttentionBackward}, ChooseAttentionGradient);
  add({kConv2d, gemm::kFusedConv2d}, ChooseConvolution);
  add({packed::kSeparableConv2d}, ChooseSeparable);
  add({kConv2dBackwardData, kConv2dBackwardFilter}, ChooseConvolutionGradient);
  return true;
}();

}  // namespace

bool HasVaryingSizes(const Op& op) {
  return !std::ranges::all_of(op.operands(), &Value::is_static) ||
         !std::ranges::all_of(op.results(), &Value::is_static) ||
         std::ranges::any_of(op.arguments(), &Argument::is_symbolic);
}

}  // namespace frit::cpu
