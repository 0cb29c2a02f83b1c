#pragma once

#include <cstddef>

#include "frit/ir/tensor/shape.h"

namespace frit {

// Copies a box of elements that are `width` bytes each. Strides count elements.
void StridedCopy(const Shape& shape, int64_t width, const std::byte* from, const Ints& from_strides,
                 std::byte* to, const Ints& to_strides);

}  // namespace frit
