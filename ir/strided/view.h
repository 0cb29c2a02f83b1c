#pragma once

#include <optional>
#include <string>

#include "frit/ir/core/op.h"

// Strided views of dense tensors, through which a kernel reads a slice or a transpose in place.
namespace frit {

// A tensor whose element i is at `offset` + i·`strides` in a dense one.
struct View {
  Shape shape;
  Ints strides;
  int64_t offset = 0;
  bool operator==(const View&) const = default;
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

// An operand that an op may read through a view. An op that has the operand NAME holds the view in
// the parameters NAME_shape, NAME_strides and NAME_offset.
struct ViewedOperand {
  Value value;
  std::optional<View> view;
  bool operator==(const ViewedOperand&) const = default;

  View view_or_whole() const { return view ? *view : DenseView(value.shape()); }
  // Adds ops if there is a view.
  Value Dense() const { return view ? CopyOfView(value, *view) : value; }
};

// Those three parameters for a schema, each after a comma.
std::string ViewParameters(const std::string& name);
ViewedOperand ViewedOperandOf(const Op& op, const std::string& name);
void AppendArguments(const ViewedOperand& operand, const std::string& name,
                     NamedArguments& arguments);

}  // namespace frit
