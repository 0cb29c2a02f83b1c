#pragma once

#include <optional>

#include "frit/ir/tensor/shape.h"

// Questions about PyTorch's strides. An axis of one element may have any stride.
namespace frit::pt2 {

bool HaveSameStrides(const Shape& shape, const Ints& first, const Ints& second);
bool IsRowMajor(const Shape& shape, const Ints& strides);

// The order of axes in which the tensor is row-major, unless it has gaps or overlaps.
std::optional<Ints> StorageOrder(const Shape& shape, const Ints& strides);

// False only if no two elements share an address.
bool MayRepeatElements(const Shape& shape, const Ints& strides);

// Whether `reshape` gives a view, and not a copy.
bool CanReshapeInPlace(const Shape& from, const Ints& strides, const Shape& to);

}  // namespace frit::pt2
