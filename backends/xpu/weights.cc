#include "frit/backends/xpu/weights.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "absl/hash/hash.h"
#include "frit/backends/xpu/ops.h"

namespace frit::xpu {
namespace {

// Enough for a weight that is normalised, and then scaled by a batch norm.
constexpr size_t kMaxOps = 128;

bool IsAssigned(Value parameter) {
  return std::ranges::any_of(parameter.users(), [&](const Op* user) {
    return user->Is(kAssign) && user->operand(0) == parameter;
  });
}

}  // namespace

bool IsConstant(Value value, const std::function<bool(Value)>& is_constant_input) {
  Values values = {value};
  for (size_t index = 0; index < values.size(); ++index) {
    const Op* op = values[index].producer();
    if (op == nullptr && is_constant_input && is_constant_input(values[index])) continue;
    if (index >= kMaxOps || op == nullptr || op->Has(kRandom) || !op->blocks().empty() ||
        !op->def().is_implemented() || (op->Is(kParameter) && IsAssigned(op->result()))) {
      return false;
    }
    std::ranges::copy(op->operands(), std::back_inserter(values));
  }
  return true;
}

QuantisedWeight WeightQuantiser::Quantise(const Tensor& weight, const Floats& scales) {
  const int64_t channels = weight.shape()[0];
  const int64_t depth = weight.num_elements() / channels;
  const auto row = [&](int64_t channel) {
    return std::span(weight.data<const float>() + channel * depth, depth);
  };
  const bool is_by_channel = dtype_ == DType::kI8;
  QuantisedWeight made{Tensor({dtype_, weight.shape()}),
                       Tensor::Full({DType::kF32, {is_by_channel ? channels : 1}}, 0)};
  const auto max_of = [&](int64_t channel) -> float& {
    return made.max.data<float>()[is_by_channel ? channel : 0];
  };
  for (int64_t channel = 0; channel < channels; ++channel) {
    float largest = 0;
    for (float element : row(channel)) largest = std::max(largest, std::abs(element));
    max_of(channel) =
        std::max(max_of(channel), static_cast<float>(largest * std::abs(scales[channel])));
  }
  const double range = RangeOf(dtype_);
  for (int64_t channel = 0, position = 0; channel < channels; ++channel) {
    const double max = max_of(channel);
    for (float element : row(channel)) {
      const double steps =
          max == 0 ? 0
                   : std::clamp(std::rint(element * scales[channel] * range / max), -range, range);
      if (is_by_channel) {
        made.steps.data<int8_t>()[position++] = static_cast<int8_t>(steps);
      } else {
        made.steps.data<int16_t>()[position++] = static_cast<int16_t>(steps);
      }
    }
  }

  const size_t hash =
      absl::HashOf(std::string_view(made.steps.data<char>(), made.steps.num_bytes()));
  for (auto [entry, end] = made_.equal_range(hash); entry != end; ++entry) {
    if (entry->second == made.steps) return {entry->second, made.max};
  }
  made_.emplace(hash, made.steps);
  return made;
}

}  // namespace frit::xpu
