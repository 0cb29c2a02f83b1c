#pragma once

#include "frit/backends/gemm/ops.h"

namespace frit::gemm {

// A GEMM as a library sees it: sizes and strides, with no transposes, views or broadcasts left.
struct Problem {
  // Strides count elements. They are 0 along an axis that is broadcast or has one element.
  struct Matrices {
    // Null if the GEMM lacks this operand.
    Value value;
    int64_t offset = 0;
    Ints batch_strides;
    int64_t row_stride = 0;
    int64_t column_stride = 0;
  };

  // As few axes as the strides allow. Batch axes over one shared `y` have become rows.
  Shape batch;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  Matrices x;
  Matrices y;
  Matrices bias;
  Matrices residual;
  Matrices out;
  double alpha = 1;
  double beta = 1;
  Activation activation;

  bool is_empty() const { return NumElements(batch) * rows * columns == 0 || depth == 0; }
};

// One for each result of a `matmul` or of a GEMM composite.
std::vector<Problem> ProblemsOf(const Op& op);
inline Problem ProblemOf(const Op& op) { return ProblemsOf(op).front(); }

}  // namespace frit::gemm
