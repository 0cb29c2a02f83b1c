#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "frit/ir/core/op.h"

namespace frit::gemm {

// The function that a library call applies to its result. Each keeps NaN, as PyTorch's does.
struct Activation {
  enum Kind : uint8_t { kNone, kRelu, kClamp, kGelu, kGeluTanh, kSilu, kHardSwish };
  Kind kind = kNone;
  // For kRelu and kClamp, which are min(max(x, low), high).
  double low = 0;
  double high = 0;

  bool clamps() const { return kind == kRelu || kind == kClamp; }
};

// How a fused op's schema spells an activation.
inline constexpr std::string_view kActivationParameters =
    "str activation='none', float[] bounds=[]";
// An op with several activations puts a prefix before each one's parameters.
Activation ActivationOf(const Op& fused, const std::string& prefix = "");
void AppendArguments(const Activation& activation, NamedArguments& arguments,
                     const std::string& prefix = "");

// Adds the ops that compute it.
Value Activate(const Activation& activation, Value x);

// If `op` is an activation, the value that it is applied to.
Value ActivatedValue(const Op& op);
// The one activation that equals `first` and then `op`, which has an `ActivatedValue`.
std::optional<Activation> FollowedBy(const Activation& first, const Op& op);

}  // namespace frit::gemm
