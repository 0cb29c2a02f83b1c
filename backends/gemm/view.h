#pragma once

#include <optional>

#include "frit/ir/core/op.h"

namespace frit::gemm {

// A tensor whose element i is at `offset` + i·`strides` in a dense one.
struct View {
  Shape shape;
  Ints strides;
  int64_t offset = 0;
};

View DenseView(const Shape& shape);
View Broadcast(const View& view, const Shape& shape);
View Transposed(const View& view, const Ints& axes);
// Nothing if no strides can express the reshape.
std::optional<View> Reshaped(const View& view, const Shape& shape);
// The result of `op`, which has `kMovesElements`, given that its operand is `view`.
std::optional<View> ViewThrough(const Op& op, const View& view);

// Whether the elements lie in row-major order with no gaps.
bool IsContiguous(const View& view);
// Whether the rows or the columns are contiguous and distinct, as every BLAS requires.
bool IsBlasMatrix(const View& view);

// Adds ops that copy the view out of `source`.
Value CopyOfView(Value source, const View& view);

}  // namespace frit::gemm
