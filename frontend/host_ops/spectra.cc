// Singular values, symmetric eigenvalues and the matrix exponential. A matrix that is not finite
// gives NaN.

#include <Eigen/Eigenvalues>
#include <Eigen/SVD>
#include <limits>
#include <unsupported/Eigen/MatrixFunctions>

#include "frit/frontend/host_ops/matrices.h"

namespace frit::frontend {
namespace {

void FillWithNan(const MatrixItem& item, int num_results) {
  for (int index = 1; index <= num_results; ++index)
    item[index].fill(std::numeric_limits<double>::quiet_NaN());
}

SymbolicTypes InferSvd(const Op& op) {
  const MatrixSizes x(op);
  return {x.Each({x.rows, x.least}), x.Each({x.least}), x.Each({x.least, x.columns})};
}

void Svd(const MatrixItem& item) {
  const Eigen::BDCSVD<Matrix, Eigen::ComputeThinU | Eigen::ComputeThinV> svd{Matrix(item[0])};
  if (svd.info() != Eigen::Success) return FillWithNan(item, 3);
  item[1] = svd.matrixU();
  item[2] = svd.singularValues();
  item[3] = svd.matrixV().transpose();
}

SymbolicTypes InferEigen(const Op& op) {
  const MatrixSizes x(op, true);
  return {x.Each({x.rows}), op.operand(0).symbolic_type()};
}

void SymmetricEigen(const MatrixItem& item) {
  const Matrix lower = item[0].triangularView<Eigen::Lower>();
  if (!lower.allFinite()) return FillWithNan(item, 2);
  const Eigen::SelfAdjointEigenSolver<Matrix> solver(lower);
  if (solver.info() != Eigen::Success) return FillWithNan(item, 2);
  item[1] = solver.eigenvalues();
  item[2] = solver.eigenvectors();
}

SymbolicTypes InferExponential(const Op& op) {
  const MatrixSizes x(op, true);
  return {x.Each({x.rows, x.rows})};
}

void Exponential(const MatrixItem& item) {
  const Matrix x = item[0];
  if (!x.allFinite()) return FillWithNan(item, 1);
  const Matrix exponential = x.exp();
  item[1] = exponential;
}

}  // namespace

std::vector<HostOp> SpectralOps() {
  return {{"thin_svd(Tensor x)", InferSvd, Plan<Svd>},
          {"symmetric_eigen(Tensor x)", InferEigen, Plan<SymmetricEigen>},
          {"matrix_exponential(Tensor x)", InferExponential, Plan<Exponential>}};
}

}  // namespace frit::frontend
