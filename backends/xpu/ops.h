#pragma once

#include <string_view>

#include "frit/backends/xpu/device.h"
#include "frit/ir/primitives/primitives.h"

// The device's ops. Each is a composite whose decomposition is its exact arithmetic.
namespace frit::xpu {

inline constexpr std::string_view kFc = "fc_xpu";
inline constexpr std::string_view kConv2dXpu = "conv2d_xpu";
inline constexpr std::string_view kFindMax = "find_max_xpu";

inline bool IsFused(const Op& op) {
  return op.def().name() == kFc || op.def().name() == kConv2dXpu;
}

// The largest integer of a weight's dtype, which a tensor's max maps to.
inline double RangeOf(DType dtype) { return dtype == DType::kI8 ? 127 : 32767; }

// The name of the weight's parameter: "w" or "filter".
std::string WeightName(const Op& fused);
Activation ActivationOf(const Op& fused);

// The dtype of weights that a target's `arch` asks for.
DType WeightDType(std::string_view arch);

}  // namespace frit::xpu
