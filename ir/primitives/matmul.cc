#include "frit/ir/primitives/support.h"

#include <algorithm>

#include "frit/ir/process/interruption.h"

namespace frit {
namespace {

using namespace primitives;

template <typename List>
List BatchOf(const List& shape) {
  return List(shape.begin(), shape.end() - 2);
}

SymbolicTypes InferMatmul(const Op& op) {
  const Value x = op.operand(0);
  const Value y = op.operand(1);
  CheckSameDType(x, y);
  Require(x.dtype() != DType::kBool, "is not defined on bool");
  Require(IsFloat(x.dtype()) || op["alpha"].real() == 1, "alpha must be 1 for integers");
  Require(x.rank() >= 2 && y.rank() >= 2, "operands must have at least two axes");
  const bool transpose_x = op["transpose_x"].boolean();
  const bool transpose_y = op["transpose_y"].boolean();
  Require(x.dim(transpose_x ? -2 : -1) == y.dim(transpose_y ? -1 : -2), "cannot multiply ", x,
          transpose_x ? " transposed" : "", " by ", y, transpose_y ? " transposed" : "");
  GuardNotEmpty(x.dim(transpose_x ? -2 : -1));
  return {{x.dtype(), Joined(BroadcastShapes(BatchOf(x.sizes()), BatchOf(y.sizes())),
                             {x.dim(transpose_x ? -1 : -2), y.dim(transpose_y ? -2 : -1)})}};
}

// The operand as a dense stack of matrices, one for each of the result's.
Tensor Stacked(const Tensor& operand, const Shape& batch, bool transpose) {
  Shape shape = Joined(batch, Shape(operand.shape().end() - 2, operand.shape().end()));
  if (!transpose) return Broadcast(operand, shape);
  Ints strides = BroadcastStrides(operand.shape(), shape);
  std::swap(shape.end()[-1], shape.end()[-2]);
  std::swap(strides.end()[-1], strides.end()[-2]);
  return operand.CopyOfView(shape, strides);
}

// Each sum goes in the order of the depth. A tile of them at a time stays in registers.
template <typename Sum, typename Wide>
void Multiply(const Wide* a, const Wide* b, int64_t rows, int64_t columns, int64_t depth,
              Wide* result) {
  constexpr int64_t kRows = 3;
  constexpr int64_t kColumns = 8;
  std::vector<Sum> strip(depth * kColumns);
  for (int64_t left = 0; left < columns; left += kColumns) {
    CheckInterruption();
    const int64_t width = std::min(kColumns, columns - left);
    for (int64_t k = 0; k < depth; ++k)
      std::copy_n(b + k * columns + left, width, &strip[k * kColumns]);
    for (int64_t top = 0; top < rows; top += kRows) {
      Sum sums[kRows][kColumns] = {};
      for (int64_t k = 0; k < depth; ++k) {
#pragma GCC unroll 3
        for (int64_t row = 0; row < kRows; ++row) {
          const Sum factor = a[std::min(top + row, rows - 1) * depth + k];
#pragma GCC unroll 8
          for (int64_t column = 0; column < kColumns; ++column)
            sums[row][column] += factor * strip[k * kColumns + column];
        }
      }
      for (int64_t row = top; row < std::min(top + kRows, rows); ++row)
        std::copy_n(sums[row - top], width, result + row * columns + left);
    }
  }
}

Tensors EvaluateMatmul(const Op& op, const Tensors& operands, EvaluationState&) {
  const TensorType& type = op.result().type();
  const Shape batch = BatchOf(type.shape);
  const Tensor x = Stacked(operands[0], batch, op["transpose_x"].boolean());
  const Tensor y = Stacked(operands[1], batch, op["transpose_y"].boolean());
  const int64_t rows = op.result().size(-2);
  const int64_t columns = op.result().size(-1);
  const int64_t depth = x.shape().back();
  return InWideType(type.dtype, [&]<typename Wide>(Wide) {
    // Unsigned, so that integers wrap.
    using Sum = std::conditional_t<std::is_same_v<Wide, double>, double, uint64_t>;
    const std::vector<Wide> a = Widen<Wide>(x);
    const std::vector<Wide> b = Widen<Wide>(y);
    std::vector<Wide> result(type.num_elements());
    for (int64_t matrix = 0; matrix * rows * columns < std::ssize(result); ++matrix) {
      Multiply<Sum>(a.data() + matrix * rows * depth, b.data() + matrix * depth * columns, rows,
                    columns, depth, result.data() + matrix * rows * columns);
    }
    const auto alpha = static_cast<Wide>(op["alpha"].real());
    for (Wide& element : result) element *= alpha;
    return Tensors{Narrow(type, result)};
  });
}

const bool kRegistered = RegisterOp({.schema = "matmul(Tensor x, Tensor y, bool transpose_x=False, "
                                               "bool transpose_y=False, float alpha=1)",
                                     .traits = kMultipliesMatrices,
                                     .fusion_kind = FusionKind::kContraction,
                                     .evaluate = EvaluateMatmul,
                                     .infer_symbolic = InferMatmul});

}  // namespace

Value Matmul(Value x, Value y, bool transpose_x, bool transpose_y, double alpha) {
  return Call(x.module(), kMatmul, {x, y, transpose_x, transpose_y, alpha});
}

}  // namespace frit
