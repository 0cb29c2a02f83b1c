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

// The same where sizes may be symbolic. Passes and choosers use this, and a binder uses `View`.
struct SymbolicView {
  View Pin() const { return {shape.Pin(), strides.Pin(), offset.Pin()}; }
  friend bool Same(const SymbolicView& a, const SymbolicView& b) {
    return Same(a.shape, b.shape) && Same(a.strides, b.strides) && Same(a.offset, b.offset);
  }

  Sizes shape;
  Sizes strides;
  Size offset = 0;
};

// These record no guard, and what they find holds in every call.
View DenseView(const Shape& shape);
// A template, so that a list of plain integers in braces means the function above.
template <typename = void>
SymbolicView DenseView(const Sizes& shape) {
  return {shape, RowMajorStrides(shape)};
}
View Broadcast(const View& view, const Shape& shape);
SymbolicView Broadcast(const SymbolicView& view, const Sizes& shape);
View Transposed(const View& view, const Ints& axes);
SymbolicView Transposed(const SymbolicView& view, const Ints& axes);
// Nothing if no strides can express the reshape.
std::optional<SymbolicView> Reshaped(const SymbolicView& view, const Sizes& shape);
// The result of `op`, which has `kMovesElements`, given that its operand is `view`.
std::optional<SymbolicView> ViewThrough(const Op& op, const SymbolicView& view);

// Whether the elements lie in row-major order with no gaps.
bool IsContiguous(const View& view);
bool IsContiguous(const SymbolicView& view);
// Whether the rows or the columns are contiguous and distinct, as every BLAS requires.
bool IsBlasMatrix(const SymbolicView& view);

// Adds ops that copy the view out of `source`.
Value CopyOfView(Value source, const SymbolicView& view);

// An operand that an op may read through a view. An op that has the operand NAME holds the view in
// the parameters NAME_shape, NAME_strides and NAME_offset.
struct ViewedOperand {
  Value value;
  std::optional<SymbolicView> view;
  // Records no guard.
  bool operator==(const ViewedOperand& other) const {
    return value == other.value &&
           (view && other.view ? Same(*view, *other.view) : !view && !other.view);
  }

  SymbolicView symbolic_view() const { return view ? *view : DenseView(value.sizes()); }
  // The same as plain integers. It pins.
  View view_or_whole() const { return view ? view->Pin() : DenseView(value.shape()); }
  // Adds ops if there is a view.
  Value Dense() const { return view ? CopyOfView(value, *view) : value; }
};

// Those three parameters for a schema, each after a comma.
std::string ViewParameters(const std::string& name);
ViewedOperand ViewedOperandOf(const Op& op, const std::string& name);
void AppendArguments(const ViewedOperand& operand, const std::string& name,
                     NamedArguments& arguments);

}  // namespace frit
