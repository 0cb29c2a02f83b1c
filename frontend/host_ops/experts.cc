// The products of a mixture of experts, in which data says how many rows each expert has.

#include <algorithm>
#include <numeric>

#include "frit/frontend/host_ops/families.h"
#include "frit/ir/tensor/elements.h"

namespace frit::frontend {
namespace {

SymbolicTypes InferProduct(const Op& op) {
  const Value x = op.operand(0);
  const Value weights = op.operand(1);
  Require(x.rank() == 2 && weights.rank() == 3 && IsFloat(weights.dtype()) &&
              x.dim(1) == weights.dim(2),
          "cannot multiply ", x, " by the experts ", weights);
  RequireType("the ends", op.operand(2), {DType::kI64, {weights.dim(0)}});
  return {{RequireF32OrF64(x), {x.dim(0), weights.dim(1)}}};
}

SymbolicTypes InferGradient(const Op& op) {
  const Value g = op.operand(0);
  const Value x = op.operand(1);
  Require(g.rank() == 2 && x.rank() == 2 && op.operand(2).rank() == 1,
          "needs two matrices and a vector");
  RequireType("x", x, {RequireF32OrF64(g), {g.dim(0), x.dim(1)}});
  RequireType("the ends", op.operand(2), {DType::kI64, op.operand(2).sizes()});
  return {{x.dtype(), {op.operand(2).dim(0), g.dim(1), x.dim(1)}}};
}

// The first whose end is after the row, or `count` if there is none.
int64_t ExpertOf(int64_t row, const int64_t* ends, int64_t count) {
  return std::find_if(ends, ends + count, [&](int64_t end) { return end > row; }) - ends;
}

std::vector<double> RowOf(DType dtype, const std::byte* matrix, int64_t row, int64_t length) {
  std::vector<double> elements(length);
  LoadElements(dtype, matrix + row * length * ByteWidth(dtype), length, elements.data());
  return elements;
}

HostWork PlanProduct(const Op& op) {
  const TensorType weights = op.operand(1).type();
  const DType dtype = op.result().dtype();
  return {op.result().size(0), weights.shape[1] * weights.shape[2],
          [=](HostBuffers buffers, int64_t first, int64_t end) {
            const int64_t experts = weights.shape[0], width = weights.shape[1],
                          depth = weights.shape[2];
            for (int64_t row = first; row < end; ++row) {
              const int64_t expert = ExpertOf(row, As<int64_t>(buffers[2]), experts);
              const std::vector<double> x = RowOf(dtype, buffers[0], row, depth);
              std::vector<double> sums(width);
              for (int64_t column = 0; expert < experts && column < width; ++column) {
                const auto weight =
                    RowOf(weights.dtype, buffers[1], expert * width + column, depth);
                sums[column] = std::inner_product(x.begin(), x.end(), weight.begin(), 0.0);
              }
              StoreElements(sums.data(), width, dtype, buffers[3] + row * width * ByteWidth(dtype));
            }
          }};
}

HostWork PlanGradient(const Op& op) {
  const TensorType type = op.result().type();
  const int64_t rows = op.operand(0).size(0);
  return {type.shape[0], rows * type.shape[1] * type.shape[2],
          [=](HostBuffers buffers, int64_t first, int64_t end) {
            const int64_t width = type.shape[1], depth = type.shape[2];
            for (int64_t expert = first; expert < end; ++expert) {
              std::vector<double> sums(width * depth);
              for (int64_t row = 0; row < rows; ++row) {
                if (ExpertOf(row, As<int64_t>(buffers[2]), type.shape[0]) != expert) continue;
                const std::vector<double> x = RowOf(type.dtype, buffers[1], row, depth);
                double* sum = sums.data();
                for (double g : RowOf(type.dtype, buffers[0], row, width)) {
                  for (double element : x) *sum++ += g * element;
                }
              }
              StoreElements(sums.data(), width * depth, type.dtype,
                            buffers[3] + expert * width * depth * ByteWidth(type.dtype));
            }
          }};
}

// As `ExpertOf`, for each row.
Value ExpertsOfRows(const Op& op) {
  const Size count = op.operand(2).dim(0);
  const Size rows = op.operand(0).dim(0);
  const Value has_room = Greater(op.operand(2), Reshape(Arange(op.module(), rows), {rows, 1}));
  return Min(ReduceMin(Select(has_room, Arange(op.module(), count), count), {1}), count);
}

// The gather fuses into the sum, so each row reads only its own expert.
Values DecomposeProduct(const Op& op) {
  const Value x = op.operand(0);
  const Size count = op.operand(2).dim(0);
  const Value experts = ExpertsOfRows(op);
  const Value own = Cast(Gather(op.operand(1), {Min(experts, count - 1)}, {0}), x.dtype());
  const Value sums = ReduceSum(Reshape(x, {x.dim(0), 1, x.dim(1)}) * own, {2});
  return {Select(Reshape(Less(experts, count), {x.dim(0), 1}), sums, 0)};
}

Values DecomposeGradient(const Op& op) {
  const Size count = op.operand(2).dim(0);
  const Value is_own = Equal(Reshape(Arange(op.module(), count), {count, 1, 1}),
                             Reshape(ExpertsOfRows(op), {op.operand(0).dim(0), 1}));
  return {Matmul(Select(is_own, op.operand(0), 0), Select(is_own, op.operand(1), 0), true)};
}

}  // namespace

std::vector<HostOp> ExpertOps() {
  return {{"expert_matmul(Tensor x, Tensor weights, Tensor ends)", InferProduct, PlanProduct,
           DecomposeProduct},
          {"expert_matmul_gradient(Tensor grad, Tensor x, Tensor ends)", InferGradient,
           PlanGradient, DecomposeGradient}};
}

}  // namespace frit::frontend
