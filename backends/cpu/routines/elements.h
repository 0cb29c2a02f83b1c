#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "frit/ir/tensor/elements.h"

// Reading and writing a buffer's elements: directly for the common dtypes, and by conversion for
// the others.
namespace frit::cpu::routines {

template <typename T>
struct PlainElements {
  using Value = T;
  T Get(const std::byte* buffer, int64_t i) const { return reinterpret_cast<const T*>(buffer)[i]; }
  void Set(std::byte* buffer, int64_t i, T value) const { reinterpret_cast<T*>(buffer)[i] = value; }
};

template <typename Wide>
struct ConvertedElements {
  using Value = Wide;
  Wide Get(const std::byte* buffer, int64_t i) const {
    Wide value;
    LoadElements(dtype, buffer + i * ByteWidth(dtype), 1, &value);
    return value;
  }
  void Set(std::byte* buffer, int64_t i, Wide value) const {
    StoreElements(&value, 1, dtype, buffer + i * ByteWidth(dtype));
  }

  DType dtype;
};

// Calls `body` with the accessor for a dtype.
template <typename Body>
auto WithElements(DType dtype, Body body) {
  if (dtype == DType::kF32) return body(PlainElements<float>());
  if (dtype == DType::kF64) return body(PlainElements<double>());
  if (dtype == DType::kI32) return body(PlainElements<int32_t>());
  if (dtype == DType::kI64) return body(PlainElements<int64_t>());
  return IsFloat(dtype) ? body(ConvertedElements<double>{dtype})
                        : body(ConvertedElements<int64_t>{dtype});
}

// The type in which to add and multiply, so that integers wrap.
template <typename T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;

}  // namespace frit::cpu::routines
