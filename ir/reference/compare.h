#pragma once

#include <optional>
#include <string>
#include <vector>

#include "frit/ir/primitives/views.h"

// What is needed to compare two computations: inputs for both, and a fair tolerance.
namespace frit {

// One tensor for each input of the body, the same for the same seed. Floats have mean 0 and
// variance 1. An integer that ends up as an index stays in range. A mask, which is a bool input or
// one with "mask" in its name, holds zeros and ones, and each of its rows starts with a one.
Tensors SeededInputs(const Module& module, uint64_t seed = 0);

// Integers and bools must be equal. How far floats may differ is set here.
struct Tolerance {
  // If either is given, the bound is atol + rtol·|expected|, and the other is 1e-5 or 1e-8.
  std::optional<double> rtol;
  std::optional<double> atol;
  bool equal_nan = true;

  // Without those, the bound is a fraction of the largest finite expected value, and follows from
  // the fields below. `precision` is the narrowest float dtype in the computation, if that is
  // narrower than the tensors' own.
  DType precision = DType::kF64;
  int64_t reduction_length = 1;
  int64_t num_ops = 1;
  // Used in place of the largest value if that is smaller, as it is when a sum cancels.
  double least_scale = 0;
  // Added to the default bound, for a computation that is lossy by design.
  double noise = 0;
};

struct FloatFormat {
  // The gap between 1 and the next number.
  double epsilon;
  double smallest_normal;
  double largest;
};
FloatFormat FormatOf(DType dtype);

// The default bound for what these ops compute, looking into composites and blocks.
Tolerance ToleranceFor(const std::vector<Op*>& ops);
Tolerance ToleranceFor(const Module& module);

// Nothing if the tensors agree. Otherwise a description of the worst element, such as
// "element [1,2] is 0.5, not 0.25 (error 0.25, allowed 1e-06; 3 of 8 elements differ)".
std::optional<std::string> FindMismatch(const Tensor& actual, const Tensor& expected,
                                        const Tolerance& tolerance = {});

// If a value is a sum (looking through views, casts and a constant factor within its group), the
// terms of that sum. They may cancel and leave only their rounding errors, so their size gives the
// value its `least_scale`.
struct SummedTerms {
  Values terms;
  double factor = 1;

  // The size that each of `count` sums has when this term's elements do not happen to cancel.
  double ScaleOf(const Tensor& term, int64_t count) const;
};
SummedTerms SummedTermsOf(Value value);

// Leaves out masks, which are within 1% of the dtype's lowest number. Zero if nothing is left.
double LargestFiniteMagnitude(const Tensor& tensor);

}  // namespace frit
