#pragma once

#include <optional>
#include <string_view>

#include "frit/backends/gemm/activation.h"
#include "frit/ir/primitives/primitives.h"
#include "frit/ir/strided/view.h"

// The composites that stand for one call of a GEMM or convolution library, on any target.
namespace frit::gemm {

inline constexpr std::string_view kCublasMatmul = "cublas_matmul";
inline constexpr std::string_view kCublasGemm = "cublas_gemm";
inline constexpr std::string_view kGroupedMatmul = "grouped_matmul";
inline constexpr std::string_view kFusedConv2d = "fused_conv2d";

// transpose(activation(alpha·x·y + beta·bias + residual), out_axes). It is a `cublas_matmul` if it
// has no bias, residual or activation, and else a `cublas_gemm`.
struct Gemm {
  struct Factor {
    Value value;
    // If set, the factor is this view of `value`.
    std::optional<SymbolicView> view;
    // Swaps the last two axes, after the view.
    bool transpose = false;
  };

  Factor x;
  // Its dtype may be narrower than x's, to which it is cast.
  Factor y;
  double alpha = 1;
  // Each may be null, and broadcasts to the product's shape.
  Value bias;
  Value residual;
  // Never 0.
  double beta = 1;
  Activation activation;
  // Empty means no transpose.
  Ints out_axes;
};

inline bool IsGemm(const Op& op) { return op.Is(kCublasMatmul) || op.Is(kCublasGemm); }
// Also of a `matmul`, and of a custom call that stands for any of the three.
Gemm GemmOf(const Op& op);
Op& Create(const Gemm& gemm);
// One for each result. A `grouped_matmul` is several independent GEMMs in one call.
std::vector<Gemm> GemmsOf(const Op& op);

// activation(conv2d(x, weight) + bias + residual).
struct Convolution {
  Value x;
  Value weight;
  Window window;
  int64_t groups = 1;
  // Null, or one element for each output channel.
  Value bias;
  // Null, or of the result's type.
  Value residual;
  Activation activation;
};

// Of a `conv2d` or a `fused_conv2d`.
Convolution ConvolutionOf(const Op& op);
Op& Create(const Convolution& convolution);

}  // namespace frit::gemm
