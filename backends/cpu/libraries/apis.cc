// Which library call each matmul and convolution becomes on the CPU.

#include "frit/backends/cpu/libraries/apis.h"

#include <algorithm>

#include "frit/backends/cpu/constant_weights.h"
#include "frit/backends/cpu/libraries/convolution_cost.h"
#include "frit/backends/cpu/onednn/calls.h"
#include "frit/backends/cpu/packed/attention.h"
#include "frit/backends/cpu/packed/gemm.h"
#include "frit/backends/cpu/packed/tapwise.h"
#include "frit/backends/cpu/packed/winograd.h"
#include "frit/frontend/attention/attention.h"
#include "frit/hlir/external_api_registry.h"
#include "frit/ir/error.h"
#include "frit/ir/primitives/views.h"
#include "frit/runtime/machine.h"

namespace frit::cpu {
namespace {

using Api = std::optional<std::string>;
using hlir::BuildOptions;
using hlir::BuiltKernel;

constexpr std::string_view kTarget = "cpu";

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

Api ChooseGemm(const Op& op) {
  const gemm::Problem problem = gemm::ProblemOf(op);
  const bool can_pack = packed::CanMultiply(problem);
  if (!can_pack || !PrefersPacked(problem)) {
    const std::optional<onednn::Call> call = onednn::MatmulCall(problem);
    if (call && onednn::IsFast(*call)) return kOnednnMatmul;
  }
  if (!can_pack) return std::nullopt;
  return problem.y.value.dtype() == DType::kF16 ? kPackedGemmF16 : kPackedGemm;
}

Api ChooseGroupedGemm(const Op& op) {
  for (const gemm::Problem& problem : gemm::ProblemsOf(op)) {
    if (!packed::CanMultiply(problem) || !RepaysPacking(problem)) return std::nullopt;
  }
  return kPackedGemm;
}

Api ChooseAttention(const Op& op) { return packed::CanAttend(op) ? Api(kPackedAttention) : Api(); }

bool PrefersTapwise(const Op& op) {
  // Other calls can pack a constant weight ahead of time, which this one cannot.
  return packed::CanConvolveTapwise(op) && ConstantOf(Conv2dOf(op).weight) == nullptr &&
         TapwiseIsFaster(Conv2dOf(op), packed::RoutinesFor({}), runtime::ThisMachine());
}

Api ChooseConvolution(const Op& op) {
  // Patches are gathered tap by tap, which is slow for a few channels.
  constexpr int64_t kLeastChannels = 16;
  const Value weight = op.operand(1);
  if (PrefersTapwise(op)) return kTapwiseConvolution;
  if (Streams(weight) && weight.size(1) >= kLeastChannels && packed::CanConvolve(op)) {
    return kPackedConvolution;
  }
  return onednn::IsFast(onednn::ConvolutionCall(op)) ? Api(kOnednnConvolution) : Api();
}

Api ChooseConvolutionGradient(const Op& op) {
  if (PrefersTapwise(op)) return kTapwiseConvolution;
  if (!onednn::IsFast(onednn::ConvolutionGradientCall(op))) return std::nullopt;
  return kOnednnConvolutionGradient;
}

BuiltKernel BindOnednnConvolutionGradient(const Op& op, const BuildOptions& options) {
  return onednn::Build(onednn::ConvolutionGradientCall(op), options);
}

BuiltKernel BindOnednnMatmul(const Op& op, const BuildOptions& options) {
  const std::optional<onednn::Call> call = onednn::MatmulCall(gemm::ProblemOf(op));
  if (!call) Unsupported(kOnednnMatmul, " takes only whole tensors");
  return onednn::Build(*call, options);
}

BuiltKernel BindPackedGemm(const Op& op, const BuildOptions& options) {
  return packed::BuildGemms(gemm::ProblemsOf(op), packed::RoutinesFor(options.target), options);
}

BuiltKernel BindAttention(const Op& op, const BuildOptions& options) {
  return packed::BuildAttention(op, packed::RoutinesFor(options.target),
                                options.pool->num_threads());
}

BuiltKernel BindOnednnConvolution(const Op& op, const BuildOptions& options) {
  return onednn::Build(onednn::ConvolutionCall(op), options);
}

BuiltKernel BindPackedConvolution(const Op& op, const BuildOptions& options) {
  return packed::BuildConvolution(op, packed::RoutinesFor(options.target), options);
}

BuiltKernel BindTapwise(const Op& op, const BuildOptions& options) {
  return packed::BuildTapwise(op, packed::RoutinesFor(options.target), options.pool->num_threads());
}

BuiltKernel BindWinograd(const Op& op, const BuildOptions& options) {
  BuiltKernel direct = onednn::Build(onednn::ConvolutionCall(op), options, /*prepack=*/false);
  return packed::BuildWinograd(op, packed::WinogradTileSize(op), std::move(direct),
                               packed::RoutinesFor(options.target), options);
}

const bool kRegistered = [] {
  using Registry = hlir::ExternalApiRegistry;
  for (std::string_view name : {kMatmul, gemm::kCublasMatmul, gemm::kCublasGemm}) {
    Registry::Register(name, kTarget, ChooseGemm);
  }
  Registry::Register(gemm::kGroupedMatmul, kTarget, ChooseGroupedGemm);
  for (std::string_view name : {frontend::kAttention, frontend::kTiledAttention}) {
    Registry::Register(name, kTarget, ChooseAttention);
  }
  Registry::Register(kConv2d, kTarget, ChooseConvolution);
  Registry::Register(gemm::kFusedConv2d, kTarget, ChooseConvolution);
  for (std::string_view name : {kConv2dBackwardData, kConv2dBackwardFilter}) {
    Registry::Register(name, kTarget, ChooseConvolutionGradient);
  }
  Registry::RegisterBinder(kOnednnConvolutionGradient, kTarget, BindOnednnConvolutionGradient);
  Registry::RegisterBinder(kOnednnMatmul, kTarget, BindOnednnMatmul);
  Registry::RegisterBinder(kPackedGemm, kTarget, BindPackedGemm);
  Registry::RegisterBinder(kPackedGemmF16, kTarget, BindPackedGemm);
  Registry::RegisterBinder(kPackedAttention, kTarget, BindAttention);
  Registry::RegisterBinder(kOnednnConvolution, kTarget, BindOnednnConvolution);
  Registry::RegisterBinder(kPackedConvolution, kTarget, BindPackedConvolution);
  Registry::RegisterBinder(kTapwiseConvolution, kTarget, BindTapwise);
  Registry::RegisterBinder(kWinogradConvolution, kTarget, BindWinograd);
  return true;
}();

}  // namespace
}  // namespace frit::cpu
