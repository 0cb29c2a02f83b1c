#pragma once

#include <array>

#include "frit/backends/gemm/ops.h"

namespace frit::cuda {

inline constexpr std::string_view kFusedAttention = "fused_attention";
inline constexpr std::string_view kAtenAttention = "aten.scaled_dot_product_attention.default";

// softmax(scale·q·kᵀ + bias)·v as [batch, queries, heads, width], the order that models go on with.
struct Attention {
  // q, k and v, each [batch, heads, positions, width]. Several heads of q may share one of k and v.
  std::array<gemm::Gemm::Factor, 3> operands;
  // Null, or [batch or 1, heads or 1, queries, keys].
  Value bias;
  double scale = 1;
  bool is_causal = false;

  gemm::View view(size_t index) const {
    return operands[index].view.value_or(gemm::DenseView(operands[index].value.shape()));
  }
};

Attention AttentionOf(const Op& fused);
Op& Create(const Attention& attention);

// Whether cuDNN has a kernel for these operands. The bias is not looked at.
bool CudnnTakes(const Attention& attention);

}  // namespace frit::cuda
