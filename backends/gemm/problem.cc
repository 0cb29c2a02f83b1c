#include "frit/backends/gemm/problem.h"

#include <algorithm>

namespace frit::gemm {
namespace {

using Matrices = Problem::Matrices;

View ViewOf(const Gemm::Factor& factor) {
  View view = factor.view.value_or(DenseView(factor.value.shape()));
  if (factor.transpose) {
    std::swap(view.shape.end()[-1], view.shape.end()[-2]);
    std::swap(view.strides.end()[-1], view.strides.end()[-2]);
  }
  return view;
}

Matrices MatricesOf(Value value, const View& view, Shape batch, int64_t rows, int64_t columns) {
  batch.insert(batch.end(), {rows, columns});
  const Ints strides = Broadcast(view, batch).strides;
  return {value, view.offset, Ints(strides.begin(), strides.end() - 2), strides.end()[-2],
          strides.back()};
}

// Joins batch axis `axis` to the next, or to the rows, if every operand's strides allow it.
void TryToJoin(Problem& problem, size_t axis) {
  Matrices* const operands[] = {&problem.x, &problem.y, &problem.bias, &problem.residual,
                                &problem.out};
  const bool into_rows = axis + 1 == problem.batch.size();
  int64_t& inner_size = into_rows ? problem.rows : problem.batch[axis + 1];
  int64_t stride_of_y_along_rows = 0;
  const auto inner_stride = [&](Matrices* operand) -> int64_t& {
    if (!into_rows) return operand->batch_strides[axis + 1];
    return operand == &problem.y ? stride_of_y_along_rows : operand->row_stride;
  };
  if (problem.batch[axis] != 1) {
    if (into_rows && problem.y.batch_strides[axis] != 0) return;
    for (Matrices* operand : operands) {
      if (inner_size == 1) inner_stride(operand) = operand->batch_strides[axis];
      if (operand->batch_strides[axis] != inner_stride(operand) * inner_size) return;
    }
    inner_size *= problem.batch[axis];
  }
  problem.batch.erase(problem.batch.begin() + axis);
  for (Matrices* operand : operands) {
    operand->batch_strides.erase(operand->batch_strides.begin() + axis);
  }
}

Problem ProblemFor(const Gemm& gemm, Value out) {
  View product = DenseView(out.shape());
  if (!gemm.out_axes.empty()) product = Transposed(product, InversePermutation(gemm.out_axes));
  const View x = ViewOf(gemm.x);
  const Shape batch(product.shape.begin(), product.shape.end() - 2);
  const int64_t rows = product.shape.end()[-2];
  const int64_t columns = product.shape.back();
  const int64_t depth = x.shape.back();
  const auto addend = [&](Value value) {
    return MatricesOf(value, value ? DenseView(value.shape()) : View(), batch, rows, columns);
  };
  Problem problem{.batch = batch,
                  .rows = rows,
                  .columns = columns,
                  .depth = depth,
                  .x = MatricesOf(gemm.x.value, x, batch, rows, depth),
                  .y = MatricesOf(gemm.y.value, ViewOf(gemm.y), batch, depth, columns),
                  .bias = addend(gemm.bias),
                  .residual = addend(gemm.residual),
                  .out = MatricesOf(out, product, batch, rows, columns),
                  .alpha = gemm.alpha,
                  .beta = gemm.beta,
                  .activation = gemm.activation};
  for (size_t axis = batch.size(); axis-- > 0;) TryToJoin(problem, axis);
  return problem;
}

}  // namespace

std::vector<Problem> ProblemsOf(const Op& op) {
  std::vector<Problem> problems;
  for (const Gemm& gemm : GemmsOf(op)) {
    problems.push_back(ProblemFor(gemm, op.results()[problems.size()]));
  }
  return problems;
}

}  // namespace frit::gemm
