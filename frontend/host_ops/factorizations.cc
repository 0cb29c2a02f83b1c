// Cholesky, LU and QR, and the triangular solve that uses their factors.

#include <Eigen/Cholesky>
#include <Eigen/LU>
#include <Eigen/QR>
#include <cmath>
#include <numeric>
#include <utility>

#include "frit/frontend/host_ops/matrices.h"

namespace frit::frontend {
namespace {

SymbolicTypes InferCholesky(const Op& op) {
  return {op.operand(0).symbolic_type(), MatrixSizes(op, true).Each({}, DType::kI32)};
}

// Eigen's public class does not say where the factorisation broke down.
void Cholesky(const MatrixItem& item) {
  Matrix x = item[0];
  int64_t failed = Eigen::internal::llt_inplace<double, Eigen::Lower>::blocked(x);
  for (int64_t k = failed < 0 ? x.rows() : failed; k-- > 0;) {
    if (std::isnan(x(k, k))) failed = k;
  }
  item[1] = x.triangularView<Eigen::Lower>();
  *item.elements<int32_t>(2) = static_cast<int32_t>(failed + 1);
}

SymbolicTypes InferLu(const Op& op) {
  const MatrixSizes x(op);
  return {op.operand(0).symbolic_type(), x.Each({x.least}, DType::kI32), x.Each({}, DType::kI32)};
}

// Eigen's public class takes only square matrices, and its routine only those that are not wide.
void Lu(const MatrixItem& item) {
  Matrix x = item[0];
  const int64_t least = std::min(x.rows(), x.cols());
  auto* pivots = item.elements<int32_t>(2);
  int32_t swaps = 0;
  const int64_t failed =
      least == 0 ? -1
                 : Eigen::internal::partial_lu_impl<double, Eigen::ColMajor, int32_t>::blocked_lu(
                       x.rows(), least, x.data(), x.rows(), pivots, swaps);
  Matrix rest = x.rightCols(x.cols() - least);
  for (int64_t row = 0; row < least; ++row) rest.row(row).swap(rest.row(pivots[row]++));
  if (rest.size() > 0) {
    Matrix(x.leftCols(least)).triangularView<Eigen::UnitLower>().solveInPlace(rest);
    x.rightCols(rest.cols()) = rest;
  }
  item[1] = x;
  *item.elements<int32_t>(3) = static_cast<int32_t>(failed + 1);
}

SymbolicTypes InferRowOrder(const Op& op) {
  const Value pivots = op.operand(0);
  const Sizes batch = LeadingSizes(pivots, 1);
  Require(pivots.dtype() == DType::kI32 && pivots.dim(-1) <= op["rows"].size(), "the pivots ",
          pivots, " must be i32, and at most one for each row");
  return {{DType::kI64, primitives::Joined(batch, {op["rows"].size()})}};
}

// A pivot that is out of range gives a row that is, which fails the gather that reads it.
HostWork PlanRowOrder(const Op& op) {
  const int64_t rows = op["rows"].integer();
  return {NumLeading(op.result(), 1), rows,
          [rows, count = op.operand(0).size(-1)](HostBuffers buffers, int64_t first, int64_t end) {
            for (int64_t item = first; item < end; ++item) {
              int64_t* order = As<int64_t>(buffers[1]) + item * rows;
              std::iota(order, order + rows, 0);
              for (int64_t row = 0; row < count; ++row) {
                const int64_t other = As<int32_t>(buffers[0])[item * count + row] - int64_t{1};
                order[row] =
                    other >= 0 && other < rows ? std::exchange(order[other], order[row]) : -1;
              }
            }
          }};
}

SymbolicTypes InferSolve(const Op& op) {
  const MatrixSizes a(op, true);
  const Value b = op.operand(1);
  RequireType("the right-hand side", b, a.Each({a.rows, b.dim(-1)}));
  return {b.symbolic_type()};
}

HostWork PlanSolve(const Op& op) {
  return ForEachMatrix(
      op, [upper = op["upper"].boolean(), unit = op["unit"].boolean()](const MatrixItem& item) {
        Matrix a = item[0];
        Matrix b = item[1];
        if (unit) a.diagonal().setOnes();
        upper ? a.triangularView<Eigen::Upper>().solveInPlace(b)
              : a.triangularView<Eigen::Lower>().solveInPlace(b);
        item[2] = b;
      });
}

SymbolicTypes InferHouseholder(const Op& op) {
  const MatrixSizes x(op);
  return {op.operand(0).symbolic_type(), x.Each({x.least})};
}

void Householder(const MatrixItem& item) {
  const Eigen::HouseholderQR<Matrix> factors{Matrix(item[0])};
  item[1] = factors.matrixQR();
  item[2] = factors.hCoeffs();
}

}  // namespace

std::vector<HostOp> FactorizationOps() {
  return {
      {"cholesky_factor(Tensor x)", InferCholesky, Plan<Cholesky>},
      {"lu_factor(Tensor x)", InferLu, Plan<Lu>},
      {"row_order(Tensor pivots, int rows)", InferRowOrder, PlanRowOrder},
      {"solve_triangular(Tensor a, Tensor b, bool upper, bool unit=False)", InferSolve, PlanSolve},
      {"householder_factor(Tensor x)", InferHouseholder, Plan<Householder>}};
}

}  // namespace frit::frontend
