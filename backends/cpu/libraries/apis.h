#pragma once

// The names of the CPU's external APIs.
namespace frit::cpu {

inline constexpr char kOnednnMatmul[] = "onednn_matmul";
inline constexpr char kOnednnConvolution[] = "onednn_convolution";
inline constexpr char kOnednnConvolutionGradient[] = "onednn_convolution_gradient";
inline constexpr char kPackedAttention[] = "packed_attention";
inline constexpr char kPackedGemm[] = "packed_gemm";
inline constexpr char kPackedGemmF16[] = "packed_gemm_f16";
inline constexpr char kPackedConvolution[] = "packed_convolution";
inline constexpr char kTapwiseConvolution[] = "tapwise_convolution";
inline constexpr char kWinogradConvolution[] = "winograd_convolution";

}  // namespace frit::cpu
