#include "frit/backends/gemm/activation.h"

#include <algorithm>
#include <cmath>

#include "frit/ir/error.h"
#include "frit/ir/primitives/primitives.h"

namespace frit::gemm {
namespace {

// In the order of `Activation::Kind`.
constexpr std::string_view kNames[] = {"none",      "relu", "clamp",    "gelu",
                                       "gelu_tanh", "silu", "hardswish"};
constexpr std::string_view kAtenGelu = "aten.gelu.default";
constexpr std::string_view kAtenSilu = "aten.silu.default";
constexpr std::string_view kAtenHardSwish = "aten.hardswish.default";

bool IsBound(const Op& op) { return op.Is(kMax) || op.Is(kMin); }

// Which operand of a max or a min is not the fill.
int BoundedIndex(const Op& op) { return FillValueOf(op.operand(1)) ? 0 : 1; }

}  // namespace

Activation ActivationOf(const Op& fused, const std::string& prefix) {
  if (fused.def().schema.Find(prefix + "activation") < 0) return {};
  const std::string& name = fused[prefix + "activation"].string();
  const auto* found = std::ranges::find(kNames, name);
  Require(found != std::end(kNames), "unknown activation '", name, "'");
  const auto kind = static_cast<Activation::Kind>(found - kNames);
  const Floats& bounds = fused[prefix + "bounds"].floats();
  if (kind != Activation::kClamp) {
    Require(bounds.empty(), "only clamp takes bounds");
    return {kind, 0, INFINITY};
  }
  Require(bounds.size() == 2 && bounds[0] <= bounds[1], "clamp needs bounds=[low, high]");
  return {kind, bounds[0], bounds[1]};
}

void AppendArguments(const Activation& activation, NamedArguments& arguments,
                     const std::string& prefix) {
  arguments.emplace_back(prefix + "activation", kNames[activation.kind]);
  if (activation.kind == Activation::kClamp) {
    arguments.emplace_back(prefix + "bounds", Floats{activation.low, activation.high});
  }
}

Value Activate(const Activation& activation, Value x) {
  switch (activation.kind) {
    case Activation::kNone:
      break;
    case Activation::kRelu:
      return Max(x, 0);
    case Activation::kClamp:
      return Min(Max(x, activation.low), activation.high);
    case Activation::kGelu:
      return Call(x.module(), kAtenGelu, {x});
    case Activation::kGeluTanh:
      return Call(x.module(), kAtenGelu, {x, "tanh"});
    case Activation::kSilu:
      return Call(x.module(), kAtenSilu, {x});
    case Activation::kHardSwish:
      return Call(x.module(), kAtenHardSwish, {x});
  }
  return x;
}

Value ActivatedValue(const Op& op) {
  if (op.Is(kAtenGelu) || op.Is(kAtenSilu) || op.Is(kAtenHardSwish)) return op.operand(0);
  if (!IsBound(op) || !IsFloat(op.result().dtype())) return {};
  const Value x = op.operand(BoundedIndex(op));
  const std::optional<Scalar> bound = FillValueOf(op.operand(1 - BoundedIndex(op)));
  return bound && !std::isnan(bound->AsDouble()) &&
                 Same(x.symbolic_type(), op.result().symbolic_type())
             ? x
             : Value();
}

std::optional<Activation> FollowedBy(const Activation& first, const Op& op) {
  const bool is_first = first.kind == Activation::kNone;
  if (!IsBound(op)) {
    if (!is_first) return std::nullopt;
    if (op.Is(kAtenSilu)) return Activation{Activation::kSilu};
    if (op.Is(kAtenHardSwish)) return Activation{Activation::kHardSwish};
    return Activation{op["approximate"].string() == "tanh" ? Activation::kGeluTanh
                                                           : Activation::kGelu};
  }
  if (!is_first && !first.clamps()) return std::nullopt;
  const double bound = FillValueOf(op.operand(1 - BoundedIndex(op)))->AsDouble();
  const auto bounded = [&](double x) {
    return op.Is(kMax) ? std::max(x, bound) : std::min(x, bound);
  };
  const double low = bounded(is_first ? -INFINITY : first.low);
  const double high = bounded(is_first ? INFINITY : first.high);
  const bool is_relu = low == 0 && !std::signbit(low) && high == INFINITY;
  return Activation{is_relu ? Activation::kRelu : Activation::kClamp, low, high};
}

}  // namespace frit::gemm
