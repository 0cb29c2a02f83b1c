#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "frit/backends/gemm/activation.h"
#include "frit/hlir/backend.h"

namespace frit::cpu::onednn {

// A value as oneDNN is to see it. Strides count elements.
struct Operand {
  Value value;
  Shape shape;
  Ints strides;
  // If not empty, the value has these strides instead, and each run converts it.
  Ints stored_strides;
  // Where a convolution's weight, or its gradient, starts in the value. The rest has no effect,
  // or is zero.
  int64_t offset = 0;
};

// out = activation(alpha·product(x, weight) + bias + addends), as one oneDNN primitive.
struct Call {
  // With these the product is a convolution, in NCHW terms, and without them a matmul.
  struct Convolution {
    // For kBackwardData, `x` is the result's gradient and `out` the image's. For kBackwardFilter,
    // `weight` is the result's gradient and `out` the weight's.
    enum Direction { kForward, kBackwardData, kBackwardFilter } direction = kForward;
    Ints stride;
    // 0 is no dilation.
    Ints gaps;
    Ints pad_before;
    Ints pad_after;
  };

  std::optional<Convolution> convolution;
  Operand x;
  Operand weight;
  // One element for each column or channel. Its value may be null, and is if `alpha` is not 1.
  Operand bias;
  std::vector<Operand> addends;
  Operand out;
  double alpha = 1;
  gemm::Activation activation;
  // Whether oneDNN's reference code will do, where it has nothing better.
  bool may_be_slow = false;

  Convolution::Direction direction() const {
    return convolution ? convolution->direction : Convolution::kForward;
  }
};

// Whether oneDNN has an optimised implementation of the call for this machine.
bool IsFast(const Call& call);

// A constant weight becomes the kernel's one constant, in the layout that suits this shape best.
hlir::BuiltKernel Build(const Call& call, const hlir::BuildOptions& options);

// For one shape of an op that `IsFast` at another. With `prepack`, which is only for a matmul with
// no batch, a constant weight gets a layout that does not depend on the number of rows.
hlir::BuiltKernel BuildForAnyShape(Call call, const hlir::BuildOptions& options, bool prepack);

}  // namespace frit::cpu::onednn
