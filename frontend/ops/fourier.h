#pragma once

#include "frit/ir/primitives/primitives.h"

// Discrete Fourier transforms along one axis, which do not scale. A complex tensor is a real one
// with a last axis of two, for the real part and the imaginary part.
namespace frit::aten {

// Null stands for an imaginary part of zeros.
Value Pairs(Value real, Value imaginary);
inline Value PartOf(Value pairs, int64_t part) {
  return Reshape(SliceAxis(pairs, -1, part, 1),
                 Sizes(pairs.sizes().begin(), pairs.sizes().end() - 1));
}
Value Conjugate(Value pairs);

// Crops the axis, or pads it with zeros.
Value Resized(Value x, int64_t axis, Size length);

Value Fourier(Value pairs, int64_t axis, bool inverse);
// Of real numbers. It gives the first n/2 + 1 frequencies.
Value RealFourier(Value x, int64_t axis);
// The real signal with these first frequencies.
Value InverseRealFourier(Value pairs, int64_t axis, Size length);

}  // namespace frit::aten
