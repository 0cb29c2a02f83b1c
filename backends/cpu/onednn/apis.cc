// Which library call each matmul and convolution becomes on the CPU.

#include <algorithm>

#include "frit/backends/cpu/onednn/calls.h"
#include "frit/backends/cpu/packed/gemm.h"
#include "frit/backends/cpu/packed/weights.h"
#include "frit/backends/cpu/packed/winograd.h"
#include "frit/hlir/external_api_registry.h"
#include "frit/passes/support.h"

namespace frit::cpu {
namespace {

using Api = std::optional<std::string>;
using hlir::BuildOptions;
using hlir::BuiltKernel;

constexpr std::string_view kTarget = "cpu";
constexpr char kOnednnMatmul[] = "onednn_matmul";
constexpr char kOnednnConvolution[] = "onednn_convolution";
constexpr char kPackedGemm[] = "packed_gemm";
constexpr char kPackedGemmF16[] = "packed_gemm_f16";
constexpr char kWinogradConvolution[] = "winograd_convolution";

// oneDNN waits for weights that are not in the L2 cache, where the packed kernel fetches ahead.
bool StreamsWeights(const gemm::Problem& problem) {
  constexpr int64_t kCachedBytes = 128 << 10;
  return packed::ConstantOf(problem.y.value) && problem.y.value.type().num_bytes() > kCachedBytes;
}

Api ChooseGemm(const Op& op) {
  const gemm::Problem problem = gemm::ProblemOf(op);
  const bool can_pack = packed::CanMultiply(problem);
  if (!can_pack || !StreamsWeights(problem)) {
    const std::optional<onednn::Call> call = onednn::MatmulCall(problem);
    if (call && onednn::IsFast(*call)) return kOnednnMatmul;
  }
  if (!can_pack) return std::nullopt;
  return problem.y.value.dtype() == DType::kF16 ? kPackedGemmF16 : kPackedGemm;
}

Api ChooseGroupedGemm(const Op& op) {
  return std::ranges::all_of(gemm::ProblemsOf(op), packed::CanMultiply) ? Api(kPackedGemm) : Api();
}

Api ChooseConvolution(const Op& op) {
  return onednn::IsFast(onednn::ConvolutionCall(op)) ? Api(kOnednnConvolution) : Api();
}

BuiltKernel BindOnednnMatmul(const Op& op, const BuildOptions& options) {
  const std::optional<onednn::Call> call = onednn::MatmulCall(gemm::ProblemOf(op));
  if (!call) Unsupported(kOnednnMatmul, " takes only whole tensors");
  return onednn::Build(*call, *options.pool);
}

BuiltKernel BindPackedGemm(const Op& op, const BuildOptions& options) {
  return packed::BuildGemms(gemm::ProblemsOf(op), packed::RoutinesFor(options.target),
                            *options.pool);
}

BuiltKernel BindOnednnConvolution(const Op& op, const BuildOptions& options) {
  return onednn::Build(onednn::ConvolutionCall(op), *options.pool);
}

BuiltKernel BindWinograd(const Op& op, const BuildOptions& options) {
  BuiltKernel direct = onednn::Build(onednn::ConvolutionCall(op), *options.pool, /*prepack=*/false);
  return packed::BuildWinograd(op, packed::WinogradTileSize(op), std::move(direct),
                               packed::RoutinesFor(options.target), *options.pool);
}

// A pass and not a choice of API, so that `disable_passes` can ask for the direct algorithm.
bool UseWinograd(Op& op, Rewriter&) {
  if (op.api() != kOnednnConvolution || packed::WinogradTileSize(op) == 0) return false;
  op.set_api(kWinogradConvolution);
  return true;
}

const bool kRegistered = [] {
  using Registry = hlir::ExternalApiRegistry;
  for (std::string_view name : {kMatmul, gemm::kCublasMatmul, gemm::kCublasGemm}) {
    Registry::Register(name, kTarget, ChooseGemm);
  }
  Registry::Register(gemm::kGroupedMatmul, kTarget, ChooseGroupedGemm);
  Registry::Register(kConv2d, kTarget, ChooseConvolution);
  Registry::Register(gemm::kFusedConv2d, kTarget, ChooseConvolution);
  Registry::RegisterBinder(kOnednnMatmul, kTarget, BindOnednnMatmul);
  Registry::RegisterBinder(kPackedGemm, kTarget, BindPackedGemm);
  Registry::RegisterBinder(kPackedGemmF16, kTarget, BindPackedGemm);
  Registry::RegisterBinder(kOnednnConvolution, kTarget, BindOnednnConvolution);
  Registry::RegisterBinder(kWinogradConvolution, kTarget, BindWinograd);
  return passes::RegisterRule(
      "WinogradConvolution", passes::PassKind::kGraph,
      "Computes large 3x3 convolutions on the CPU with fewer multiplications.", UseWinograd);
}();

}  // namespace
}  // namespace frit::cpu
