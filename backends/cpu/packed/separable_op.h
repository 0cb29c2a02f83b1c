#pragma once

#include <optional>
#include <string_view>

#include "frit/backends/gemm/ops.h"

namespace frit::cpu::packed {

inline constexpr std::string_view kSeparableConv2d = "separable_conv2d";

// NHWC convolutions that follow one another: a pointwise one, a depthwise one, and perhaps another
// pointwise one. Only the first has its `x`, and only the third may have a residual.
struct Separable {
  gemm::Convolution first;
  gemm::Convolution depthwise;
  std::optional<gemm::Convolution> last;
};

Separable SeparableOf(const Op& op);
Op& Create(const Separable& separable);

}  // namespace frit::cpu::packed
