#pragma once

#include <concepts>
#include <cstdint>

#include "frit/ir/tensor/dtype.h"

namespace frit {

// One number as Python has it: a bool, an i64 or an f64.
class Scalar {
 public:
  Scalar() = default;
  template <std::integral T>
  Scalar(T value) : dtype_(std::same_as<T, bool> ? DType::kBool : DType::kI64), int_(value) {}
  template <std::floating_point T>
  Scalar(T value) : dtype_(DType::kF64), float_(value) {}

  // The extremes of a dtype. For floats they are the infinities.
  static Scalar Lowest(DType dtype);
  static Scalar Highest(DType dtype);

  // kBool, kI64 or kF64.
  DType dtype() const { return dtype_; }
  bool is_float() const { return dtype_ == DType::kF64; }
  double AsDouble() const { return is_float() ? float_ : static_cast<double>(int_); }
  int64_t AsInt() const;
  // The value of an element of `dtype` after this number is cast to it.
  Scalar CastTo(DType dtype) const;

  // Tells -0.0 from 0.0, and equates a NaN with itself.
  uint64_t bits() const;
  bool operator==(const Scalar& other) const {
    return dtype_ == other.dtype_ && bits() == other.bits();
  }

 private:
  DType dtype_ = DType::kI64;
  int64_t int_ = 0;
  double float_ = 0;
};

}  // namespace frit
