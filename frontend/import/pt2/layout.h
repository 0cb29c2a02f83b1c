#pragma once

#include <optional>

#include "frit/ir/sizes/size.h"

// Questions about PyTorch's strides. An axis of one element may have any stride. For symbolic sizes
// each records the guards that its answer needs.
namespace frit::pt2 {

// Where PyTorch keeps a tensor's elements in their storage.
struct Layout {
  Sizes strides;
  Size offset;
  // If so the tensor has a last axis of two, and the distances count its real elements.
  bool is_complex = false;
};

bool HaveSameStrides(const Sizes& shape, const Sizes& first, const Sizes& second);
bool IsRowMajor(const Sizes& shape, const Sizes& strides);

// The order of axes in which the tensor is row-major, unless it has gaps or overlaps.
std::optional<Ints> StorageOrder(const Sizes& shape, const Sizes& strides);

// False only if no two elements share an address.
bool MayRepeatElements(const Sizes& shape, const Sizes& strides);

// Whether `reshape` gives a view, and not a copy.
bool CanReshapeInPlace(const Sizes& from, const Sizes& strides, const Sizes& to);

}  // namespace frit::pt2
