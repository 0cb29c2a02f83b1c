#include "frit/backends/xpu/products.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <span>

#include "frit/backends/xpu/ops.h"
#include "frit/backends/xpu/weights.h"
#include "frit/ir/primitives/views.h"
#include "frit/passes/support.h"

namespace frit::xpu {
namespace {

// Bounds each walk, so that the pass stays linear on a long chain.
constexpr int kMaxChain = 16;

using InputTest = std::function<bool(Value)>;

// Which operand is a weight that the device can take, or -1.
int WeightIndex(const Op& op, std::string_view primitive, const InputTest& is_constant = nullptr) {
  if (!op.Is(primitive) || op.result().dtype() != DType::kF32 || op.result().num_elements() == 0 ||
      op.operand(0).num_elements() == 0 || (op.Is(kConv2d) && WindowOf(op).channels_last)) {
    return -1;
  }
  const bool first = IsConstant(op.operand(0), is_constant);
  const bool second = IsConstant(op.operand(1), is_constant);
  // A product of two constants is folded exactly.
  return first == second ? -1 : second ? 1 : op.Is(kMatmul) ? 0 : -1;
}

bool IsArithmetic(const Op& op) {
  return op.Is(kAdd) || op.Is(kSubtract) || op.Is(kMultiply) || op.Is(kDivide);
}

bool IsReshape(const Op& op) { return op.Is(kReshape) || op.Is(kIdentity); }

bool HoldsProduct(const Op& composite, std::string_view primitive) {
  const auto is_constant = [](Value value) { return IsConstant(value); };
  if (std::ranges::none_of(composite.operands(), is_constant)) return false;
  const std::unique_ptr<Module> parts = Expand(composite);
  return std::ranges::any_of(parts->body().ops(), [&](const Op* part) {
    return WeightIndex(*part, primitive, [&](Value input) {
             return IsConstant(composite.operand(input.index()));
           }) >= 0;
  });
}

// As a view, a bias or a batch norm in eval mode is.
bool IsOnlyArithmetic(const Op& composite) {
  const std::unique_ptr<Module> parts = Expand(composite);
  return std::ranges::all_of(parts->body().ops(), [](const Op* part) {
    return IsArithmetic(*part) || IsReshape(*part) || part->Is(kFillConstant) ||
           part->def().scalar_op == ScalarOp::kSqrt || part->def().scalar_op == ScalarOp::kNegate;
  });
}

bool FollowsProduct(Value value, std::string_view primitive, int steps_left = kMaxChain) {
  const Op* op = value.producer();
  if (op == nullptr || value.num_uses() != 1 || steps_left == 0) return false;
  if (WeightIndex(*op, primitive) >= 0) return true;
  return (IsArithmetic(*op) || IsReshape(*op)) &&
         std::ranges::any_of(op->operands(), [&](Value operand) {
           return FollowsProduct(operand, primitive, steps_left - 1);
         });
}

// In a default pipeline Decomposer has done this already.
bool DecomposeAroundProducts(Op& op, Rewriter& rewriter, std::string_view primitive) {
  if (!op.def().is_composite() || op.is_custom_call() || IsFused(op)) return false;
  const bool follows = std::ranges::any_of(
      op.operands(), [&](Value operand) { return FollowsProduct(operand, primitive); });
  if (!(follows && IsOnlyArithmetic(op)) && !HoldsProduct(op, primitive)) return false;
  passes::Forward(op, op.def().decompose(op), rewriter);
  return true;
}

// `end` is scales·product + shifts, by channel, up to its shape.
class AffineChain {
 public:
  // A channel's elements come in runs of `run`.
  AffineChain(Value product, int64_t channels, int64_t run, double scale)
      : end(product), scales(channels, scale), shifts(channels, 0), run_(run) {}

  void Extend() {
    Value value = end;
    for (int step = 0; step < kMaxChain && value.SoleUser() != nullptr; ++step) {
      const Op& op = *value.SoleUser();
      if (!IsReshape(op)) {
        if (!Absorb(op, value)) return;
        end = op.result();
      }
      value = op.result();
    }
  }

  Value end;
  Floats scales;
  Floats shifts;

 private:
  // Empty unless `other` is a finite constant that varies only with the channel of `value`.
  Floats ByChannel(Value other, Value value) const {
    while (other.ProducerIf(kBroadcastTo) != nullptr) other = other.producer()->operand(0);
    const int64_t channels = std::ssize(scales);
    if (other.num_elements() != 1) {
      const int64_t axis = std::ranges::find(other.shape(), channels) - other.shape().begin();
      if (other.num_elements() != channels || axis == other.rank() ||
          RowMajorStrides(value.shape())[axis + value.rank() - other.rank()] != run_) {
        return {};
      }
    }
    if (!IsConstant(other)) return {};
    Floats numbers = passes::EvaluateConstant(other).ToDoubles();
    numbers.resize(channels, numbers[0]);
    return std::ranges::all_of(numbers, [](double x) { return std::isfinite(x); }) ? numbers
                                                                                   : Floats();
  }

  bool Absorb(const Op& op, Value value) {
    if (!IsArithmetic(op) || op.result().type() != value.type()) return false;
    const bool is_first = op.operand(0) == value;
    const Floats numbers = ByChannel(op.operand(is_first ? 1 : 0), value);
    if (numbers.empty() || (op.Is(kDivide) && (!is_first || std::ranges::count(numbers, 0) > 0))) {
      return false;
    }
    for (size_t channel = 0; channel < numbers.size(); ++channel) {
      const double number = numbers[channel];
      double scale = op.Is(kMultiply) ? number : op.Is(kDivide) ? 1 / number : 1;
      double shift = op.Is(kAdd) ? number : 0;
      if (op.Is(kSubtract))
        std::tie(scale, shift) = is_first ? std::pair(1.0, -number) : std::pair(-1.0, number);
      scales[channel] *= scale;
      shifts[channel] = shifts[channel] * scale + shift;
    }
    return true;
  }

  int64_t run_;
};

bool IsFinite(const Tensor& weight) {
  return std::ranges::all_of(std::span(weight.data<float>(), weight.num_elements()),
                             [](float element) { return std::isfinite(element); });
}

// The one matrix that a batch repeats, with the output channels on its rows. Null if they differ.
Tensor MatrixOf(const Tensor& batch, bool has_channels_on_rows) {
  const int64_t rows = batch.shape()[batch.rank() - 2];
  const int64_t columns = batch.shape()[batch.rank() - 1];
  const int64_t bytes = rows * columns * ByteWidth(batch.dtype());
  if (std::memcmp(batch.data(), batch.data() + bytes, batch.num_bytes() - bytes) != 0) return {};
  return has_channels_on_rows ? batch.CopyOfView({rows, columns}, {columns, 1})
                              : batch.CopyOfView({columns, rows}, {1, columns});
}

NamedArguments WeightArguments(const std::string& name, const Tensor& weight,
                               const AffineChain& chain, WeightQuantiser& quantiser,
                               Module& module) {
  const auto [steps, max] = quantiser.Quantise(weight, chain.scales);
  NamedArguments arguments = {{name, Constant(module, steps)},
                              {name + "_max", Constant(module, max)}};
  if (std::ranges::count(chain.shifts, 0) < std::ssize(chain.shifts)) {
    const TensorType type{DType::kF32, {std::ssize(chain.shifts)}};
    arguments.emplace_back("bias", Constant(module, Tensor::FromDoubles(type, chain.shifts)));
  }
  return arguments;
}

bool FuseMatmul(Op& op, int weight_index, Rewriter& rewriter, WeightQuantiser& quantiser) {
  // w·x is the transpose of xᵀ·wᵀ.
  const bool is_swapped = weight_index == 0;
  const bool transposes_weight = op[is_swapped ? "transpose_x" : "transpose_y"].boolean();
  const bool transposes_x = op[is_swapped ? "transpose_y" : "transpose_x"].boolean();
  Value x = op.operand(1 - weight_index);
  const Value product = op.result();
  const Tensor weight =
      MatrixOf(passes::EvaluateConstant(op.operand(weight_index)), transposes_weight != is_swapped);
  if (!weight || !IsFinite(weight) ||
      x.num_elements() / weight.shape()[1] != product.num_elements() / weight.shape()[0]) {
    return false;
  }
  AffineChain chain(product, weight.shape()[0], is_swapped ? product.size(-1) : 1,
                    MatmulOf(op).alpha);
  chain.Extend();

  if (transposes_x != is_swapped) x = SwapAxes(x, -2, -1);
  NamedArguments arguments = WeightArguments("w", weight, chain, quantiser, op.module());
  arguments.emplace_back("x", x);
  const Value y = op.module().CreateByName(kFc, std::move(arguments)).result();
  rewriter.Replace(*chain.end.producer(),
                   Reshape(is_swapped ? SwapAxes(y, -2, -1) : y, chain.end.shape()));
  return true;
}

bool FuseConv2d(Op& op, Rewriter& rewriter, WeightQuantiser& quantiser) {
  const Tensor filter = passes::EvaluateConstant(op.operand(1));
  if (!IsFinite(filter)) return false;
  const Value product = op.result();
  AffineChain chain(product, product.size(1), product.size(2) * product.size(3), 1);
  chain.Extend();

  NamedArguments arguments = WeightArguments("filter", filter, chain, quantiser, op.module());
  for (const char* name : {"x", "groups", "stride", "pad_before", "pad_after", "dilation"}) {
    arguments.emplace_back(name, op[name]);
  }
  const Value y = op.module().CreateByName(kConv2dXpu, std::move(arguments)).result();
  rewriter.Replace(*chain.end.producer(), Reshape(y, chain.end.shape()));
  return true;
}

}  // namespace

bool QuantiseProducts(Module& module, std::string_view primitive, DType weight_dtype) {
  const bool decomposed = ApplyRule(module, [&](Op& op, Rewriter& rewriter) {
    return DecomposeAroundProducts(op, rewriter, primitive);
  });
  WeightQuantiser quantiser(weight_dtype);
  const bool fused = ApplyRule(module, [&](Op& op, Rewriter& rewriter) {
    const int weight_index = WeightIndex(op, primitive);
    if (weight_index < 0) return false;
    return op.Is(kMatmul) ? FuseMatmul(op, weight_index, rewriter, quantiser)
                          : FuseConv2d(op, rewriter, quantiser);
  });
  return decomposed || fused;
}

bool OnlyRearranges(const Op& op) {
  if (op.num_operands() != 1 || op.results().size() != 1 || op.result().num_elements() == 0) {
    return false;
  }
  if (!op.def().is_composite()) return IsReshape(op) || op.Is(kTranspose) || op.Is(kBroadcastTo);
  const std::unique_ptr<Module> parts = Expand(op);
  return std::ranges::all_of(parts->body().ops(),
                             [](const Op* part) { return OnlyRearranges(*part); });
}

}  // namespace frit::xpu
