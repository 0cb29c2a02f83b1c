#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <vector>

#include "frit/frontend/host_ops/families.h"

// Host ops that work on each matrix of a batch, with Eigen.
namespace frit::frontend {

using Matrix = Eigen::MatrixXd;
using MatrixView =
    Eigen::Map<Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>>;

// The first operand's sizes.
struct MatrixSizes {
  explicit MatrixSizes(const Op& op, bool is_square = false)
      : batch(LeadingSizes(op.operand(0), 2)),
        rows(op.operand(0).dim(-2)),
        columns(op.operand(0).dim(-1)),
        least(Min(rows, columns)) {
    Require(op.operand(0).dtype() == DType::kF64, "takes f64, not ", op.operand(0));
    Require(!is_square || rows == columns, "needs square matrices, not ", op.operand(0));
  }

  SymbolicType Each(const Sizes& sizes, DType dtype = DType::kF64) const {
    return {dtype, primitives::Joined(batch, sizes)};
  }

  Sizes batch;
  Size rows;
  Size columns;
  Size least;
};

// One item of a batch: its part of each operand, and then of each result.
class MatrixItem {
 public:
  MatrixItem(const std::vector<Shape>& shapes, HostBuffers buffers, int64_t item)
      : shapes_(shapes), buffers_(buffers), item_(item) {}

  template <typename T>
  T* elements(int index) const {
    return As<T>(buffers_[index]) + item_ * NumElements(shapes_[index]);
  }
  // A vector is one column.
  MatrixView operator[](int index) const {
    const Shape& shape = shapes_[index];
    return {elements<double>(index), shape[0], shape.size() == 2 ? shape[1] : 1};
  }

 private:
  const std::vector<Shape>& shapes_;
  HostBuffers buffers_;
  int64_t item_;
};

template <typename Body>
HostWork ForEachMatrix(const Op& op, Body body) {
  const int64_t batch_rank = op.operand(0).rank() - 2;
  std::vector<Shape> shapes;
  for (const Values& values : {op.operands(), op.results()}) {
    for (Value x : values) shapes.emplace_back(x.shape().begin() + batch_rank, x.shape().end());
  }
  return {NumLeading(op.operand(0), 2), 256 + NumElements(shapes[0]) * shapes[0][1],
          [shapes, body](HostBuffers buffers, int64_t first, int64_t end) {
            for (int64_t item = first; item < end; ++item) body(MatrixItem(shapes, buffers, item));
          }};
}

template <void (*kBody)(const MatrixItem&)>
HostWork Plan(const Op& op) {
  return ForEachMatrix(op, kBody);
}

}  // namespace frit::frontend
