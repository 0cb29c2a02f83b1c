#pragma once

#include "frit/ir/core/op.h"

// The names of the CPU's external APIs.
namespace frit::cpu {

inline constexpr char kOnednnMatmul[] = "onednn_matmul";
inline constexpr char kOnednnConvolution[] = "onednn_convolution";
inline constexpr char kOnednnConvolutionGradient[] = "onednn_convolution_gradient";
inline constexpr char kPackedAttention[] = "packed_attention";
inline constexpr char kPackedAttentionGradient[] = "packed_attention_gradient";
inline constexpr char kPackedGemm[] = "packed_gemm";
inline constexpr char kPackedGemmF16[] = "packed_gemm_f16";
inline constexpr char kPackedGemmBf16[] = "packed_gemm_bf16";
inline constexpr char kPackedGemmOfGradient[] = "packed_gemm_of_gradient";
inline constexpr char kPackedConvolution[] = "packed_convolution";
inline constexpr char kSeparableConvolution[] = "separable_convolution";
inline constexpr char kTapwiseConvolution[] = "tapwise_convolution";
inline constexpr char kWinogradConvolution[] = "winograd_convolution";

// These are chosen only for ops whose sizes vary.
inline constexpr char kOnednnMatmulAnyShape[] = "onednn_matmul_any_shape";
inline constexpr char kOnednnConvolutionAnyShape[] = "onednn_convolution_any_shape";
inline constexpr char kOnednnConvolutionGradientAnyShape[] =
    "onednn_convolution_gradient_any_shape";
inline constexpr char kPackedGemmOfSlice[] = "packed_gemm_of_slice";
inline constexpr char kDepthwiseConvolution[] = "depthwise_convolution";
inline constexpr char kWinogradConvolution2x2[] = "winograd_convolution_2x2";
inline constexpr char kWinogradConvolution4x4[] = "winograd_convolution_4x4";

bool HasVaryingSizes(const Op& op);
// 0 unless the op is a call of one of Winograd's APIs.
int WinogradTileSizeOf(const Op& call);

}  // namespace frit::cpu
