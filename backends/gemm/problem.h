#pragma once

#include <type_traits>
#include <vector>

#include "frit/backends/gemm/ops.h"

namespace frit::gemm {

// A GEMM as a library sees it: sizes and strides, with no transposes, views or broadcasts left.
template <typename Number>
struct BasicProblem {
  using List = std::conditional_t<std::is_same_v<Number, Size>, Sizes, Ints>;

  // Strides count elements. They are 0 along an axis that is broadcast or has one element.
  struct Matrices {
    // Null if the GEMM lacks this operand.
    Value value;
    Number offset = 0;
    List batch_strides;
    Number row_stride = 0;
    Number column_stride = 0;
  };

  // As few axes as the strides allow. Batch axes over one shared `y` have become rows.
  List batch;
  Number rows = 0;
  Number columns = 0;
  Number depth = 0;
  Matrices x;
  Matrices y;
  Matrices bias;
  Matrices residual;
  Matrices out;
  double alpha = 1;
  double beta = 1;
  Activation activation;

  bool is_empty() const { return Same(NumElements(batch) * rows * columns, 0) || Same(depth, 0); }
};

// For a binder, whose sizes are plain.
using Problem = BasicProblem<int64_t>;
// For a chooser. Its axes are joined only where they can be in every call.
using SymbolicProblem = BasicProblem<Size>;

// One for each result of a `matmul` or of a GEMM composite.
std::vector<SymbolicProblem> SymbolicProblemsOf(const Op& op);
// Pins.
std::vector<Problem> ProblemsOf(const Op& op);
inline Problem ProblemOf(const Op& op) { return ProblemsOf(op).front(); }

}  // namespace frit::gemm
