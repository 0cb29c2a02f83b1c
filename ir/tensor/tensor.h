#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "frit/ir/tensor/scalar.h"
#include "frit/ir/tensor/shape.h"

namespace frit {

// A dense, row-major tensor in host memory. Copies share the elements.
class Tensor {
 public:
  // A null tensor.
  Tensor() = default;
  // Uninitialised, and aligned to 64 bytes.
  explicit Tensor(TensorType type);
  // Views `data`, which `owner` (if any) keeps alive.
  Tensor(TensorType type, void* data, const std::shared_ptr<const void>& owner = nullptr);

  static Tensor Full(TensorType type, Scalar value);
  // Casts `values`, which must be as many as `type` has elements.
  static Tensor FromDoubles(TensorType type, const std::vector<double>& values);
  static Tensor FromInts(TensorType type, const Ints& values);

  explicit operator bool() const { return data_ != nullptr; }
  const TensorType& type() const { return type_; }
  DType dtype() const { return type_.dtype; }
  const Shape& shape() const { return type_.shape; }
  int64_t rank() const { return type_.rank(); }
  int64_t num_elements() const { return type_.num_elements(); }
  int64_t num_bytes() const { return type_.num_bytes(); }

  template <typename T = std::byte>
  T* data() const {
    return reinterpret_cast<T*>(data_.get());
  }
  const std::shared_ptr<std::byte>& storage() const { return data_; }

  // By row-major position.
  Scalar Get(int64_t position) const;
  void Set(int64_t position, Scalar value);
  std::vector<double> ToDoubles() const;
  Ints ToInts() const;

  // Shares the elements.
  Tensor Reshaped(Shape shape) const;
  Tensor Clone() const;
  Tensor CastTo(DType dtype) const;
  // A dense copy of the view whose element i is at `offset` + i·`strides` in this tensor. Throws
  // if the view reaches outside.
  Tensor CopyOfView(const Shape& shape, const Ints& strides, int64_t offset = 0) const;

  // Equal types and bytes.
  bool operator==(const Tensor& other) const;

 private:
  TensorType type_;
  std::shared_ptr<std::byte> data_;
};

using NamedTensors = std::map<std::string, Tensor, std::less<>>;

}  // namespace frit
