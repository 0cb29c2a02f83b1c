#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "frit/backends/gemm/activation.h"
#include "frit/frontend/quantized/ops.h"

// The composites that stand for one call of the CPU's kernels for quantised weights.
namespace frit::cpu::quantized {

inline constexpr std::string_view kGroupedLinear = "grouped_linear";
inline constexpr std::string_view kGroupedEmbedding = "grouped_embedding";
inline constexpr std::string_view kIntegerLayer = "integer_layer";

// Layers that read one matrix x. Each gives alpha·x·weightᵀ + bias + residual.
struct GroupedLinear {
  struct Member {
    // They all have the same `bits`, `size` and `is_rotated`.
    frontend::Groups weight;
    // Null unless x is rounded.
    Value factors;
    // Each is null, or broadcasts to the result.
    Value bias;
    Value residual;
  };

  Value x;
  std::vector<Member> members;
  // Whether x goes through `round_blocks`, in the weights' basis.
  bool rounds_x = false;
  double alpha = 1;
  // Of the first member only, as a gated layer has it.
  gemm::Activation activation;
};
GroupedLinear GroupedLinearOf(const Op& op);
Op& Create(const GroupedLinear& linear);

// The rows of `weight` that `indices` pick.
struct GroupedEmbedding {
  frontend::Groups weight;
  Value indices;
};
GroupedEmbedding GroupedEmbeddingOf(const Op& op);
Op& Create(const GroupedEmbedding& embedding);

// A matmul or an NHWC convolution over bytes, with what follows it. The stages apply in the order
// of the fields, and each operand but the first two may be null.
struct IntegerLayer {
  // What a byte means: (byte - zero)·scale.
  struct Steps {
    bool operator==(const Steps&) const = default;
    Value Dequantize(Value bytes) const;

    double scale = 1;
    int64_t zero = 0;
    DType dtype = DType::kU8;
  };

  // [rows, depth], or [batch, height, width, channels].
  Value x;
  // i8 [outputs, depth], or [outputs, height, width, channels of a group].
  Value weight;
  Window window;
  int64_t groups = 1;
  // A number, or a tensor of rank 0.
  Argument x_zero = 0;
  // i8 [outputs].
  Value weight_zero;
  // i32 [outputs], which is added to the sums.
  Value offsets;
  // f32 [outputs], times the rank-0 `x_scale`. Without it the sums are the result.
  Value scale;
  Value x_scale;
  // f32 [outputs].
  Value bias;
  // Rounds what there is so far to these steps, as a file that quantises both terms of a sum does.
  std::optional<Steps> rounding;
  // Of the result's shape: f32, or bytes with the steps below.
  Value residual;
  Steps residual_steps;
  gemm::Activation activation;
  // Makes the result bytes. It multiplies by the inverse of the scale.
  std::optional<Steps> result_steps;

  bool is_convolution() const { return x.rank() == 4; }
};
IntegerLayer IntegerLayerOf(const Op& op);
Op& Create(const IntegerLayer& layer);

}  // namespace frit::cpu::quantized
