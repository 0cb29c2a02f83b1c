// The kernel behind each of the CPU's APIs.
//
// A call with symbolic sizes is bound again for each shape, as a copy with plain sizes. So whatever
// decides how its weights are packed is in the API's name, and is not worked out from those sizes.

#include <optional>
#include <string_view>

#include "frit/backends/cpu/libraries/apis.h"
#include "frit/backends/cpu/onednn/calls.h"
#include "frit/backends/cpu/packed/attention.h"
#include "frit/backends/cpu/packed/convolution.h"
#include "frit/backends/cpu/packed/depthwise.h"
#include "frit/backends/cpu/packed/gemm.h"
#include "frit/backends/cpu/packed/separable.h"
#include "frit/backends/cpu/packed/tapwise.h"
#include "frit/backends/cpu/packed/winograd.h"
#include "frit/hlir/external_api_registry.h"
#include "frit/ir/error.h"

namespace frit::cpu {
namespace {

using hlir::BuildOptions;
using hlir::BuiltKernel;

onednn::Call MatmulCall(const Op& op) {
  const std::optional<onednn::Call> call = onednn::MatmulCall(gemm::ProblemOf(op));
  if (!call) Unsupported(op.api(), " takes only whole tensors");
  return *call;
}

template <onednn::Call (*kDescribe)(const Op&)>
BuiltKernel BindOnednn(const Op& op, const BuildOptions& options) {
  return onednn::Build(kDescribe(op), options);
}

BuiltKernel BindOnednnMatmulAnyShape(const Op& op, const BuildOptions& options) {
  // Then every shape joins its batch into the rows, and sees the weight as one matrix.
  const gemm::Gemm product = gemm::GemmOf(op);
  const bool prepack = !product.x.transpose && product.y.value.rank() == 2;
  return onednn::BuildForAnyShape(MatmulCall(op), options, prepack);
}

template <onednn::Call (*kDescribe)(const Op&)>
BuiltKernel BindOnednnConvolutionAnyShape(const Op& op, const BuildOptions& options) {
  return onednn::BuildForAnyShape(kDescribe(op), options, /*prepack=*/false);
}

template <bool kPrepack, bool kSkipsZeroRows = false>
BuiltKernel BindPackedGemm(const Op& op, const BuildOptions& options) {
  return packed::BuildGemms(gemm::ProblemsOf(op), packed::RoutinesFor(options.target), options,
                            kPrepack, kSkipsZeroRows);
}

BuiltKernel BindAttention(const Op& op, const BuildOptions& options) {
  return packed::BuildAttention(op, packed::RoutinesFor(options.target),
                                options.pool->num_threads());
}

BuiltKernel BindAttentionGradient(const Op& op, const BuildOptions& options) {
  return packed::BuildAttentionGradient(op, packed::RoutinesFor(options.target),
                                        options.pool->num_threads());
}

BuiltKernel BindPackedConvolution(const Op& op, const BuildOptions& options) {
  return packed::BuildConvolution(op, packed::RoutinesFor(options.target), options);
}

BuiltKernel BindDepthwise(const Op& op, const BuildOptions& options) {
  return packed::BuildDepthwise(op, packed::RoutinesFor(options.target), options);
}

BuiltKernel BindSeparable(const Op& op, const BuildOptions& options) {
  return packed::BuildSeparable(op, packed::RoutinesFor(options.target), options);
}

BuiltKernel BindTapwise(const Op& op, const BuildOptions& options) {
  return packed::BuildTapwise(op, packed::RoutinesFor(options.target), options.pool->num_threads());
}

BuiltKernel BindWinograd(const Op& op, const BuildOptions& options) {
  return packed::BuildWinograd(op, WinogradTileSizeOf(op), packed::RoutinesFor(options.target),
                               options);
}

const bool kRegistered = [] {
  const auto add = [](std::string_view api, BuiltKernel (*bind)(const Op&, const BuildOptions&)) {
    hlir::ExternalApiRegistry::RegisterBinder(api, "cpu", bind);
  };
  add(kOnednnMatmul, BindOnednn<MatmulCall>);
  add(kOnednnConvolution, BindOnednn<onednn::ConvolutionCall>);
  add(kOnednnConvolutionGradient, BindOnednn<onednn::ConvolutionGradientCall>);
  add(kOnednnMatmulAnyShape, BindOnednnMatmulAnyShape);
  add(kOnednnConvolutionAnyShape, BindOnednnConvolutionAnyShape<onednn::ConvolutionCall>);
  add(kOnednnConvolutionGradientAnyShape,
      BindOnednnConvolutionAnyShape<onednn::ConvolutionGradientCall>);
  add(kPackedGemm, BindPackedGemm<true>);
  add(kPackedGemmF16, BindPackedGemm<true>);
  add(kPackedGemmBf16, BindPackedGemm<true>);
  add(kPackedGemmOfGradient, BindPackedGemm<true, true>);
  add(kPackedGemmOfSlice, BindPackedGemm<false>);
  add(kPackedAttention, BindAttention);
  add(kPackedAttentionGradient, BindAttentionGradient);
  add(kPackedConvolution, BindPackedConvolution);
  add(kDepthwiseConvolution, BindDepthwise);
  add(kSeparableConvolution, BindSeparable);
  add(kTapwiseConvolution, BindTapwise);
  for (const char* api : {kWinogradConvolution, kWinogradConvolution2x2, kWinogradConvolution4x4}) {
    add(api, BindWinograd);
  }
  return true;
}();

}  // namespace

int WinogradTileSizeOf(const Op& call) {
  if (call.api() == kWinogradConvolution2x2) return 2;
  if (call.api() == kWinogradConvolution4x4) return 4;
  return call.api() == kWinogradConvolution ? packed::WinogradTileSize(call) : 0;
}

}  // namespace frit::cpu
