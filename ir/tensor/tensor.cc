#include "frit/ir/tensor/tensor.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "frit/ir/error.h"
#include "frit/ir/tensor/elements.h"
#include "frit/ir/tensor/strided_copy.h"

namespace frit {
namespace {

constexpr int64_t kAlignment = 64;

template <typename Wide>
Tensor FromWide(TensorType type, const std::vector<Wide>& values) {
  Tensor tensor(std::move(type));
  Require(std::ssize(values) == tensor.num_elements(), tensor.type(), " needs ",
          tensor.num_elements(), " values, not ", values.size());
  StoreElements(values.data(), std::ssize(values), tensor.dtype(), tensor.data());
  return tensor;
}

template <typename Wide>
void CastThrough(const Tensor& from, const Tensor& to) {
  constexpr int64_t kChunk = 512;
  Wide chunk[kChunk];
  const int64_t total = from.num_elements();
  for (int64_t start = 0; start < total; start += kChunk) {
    const int64_t count = std::min(kChunk, total - start);
    LoadElements(from.dtype(), from.data() + start * ByteWidth(from.dtype()), count, chunk);
    StoreElements(chunk, count, to.dtype(), to.data() + start * ByteWidth(to.dtype()));
  }
}

}  // namespace

Tensor::Tensor(TensorType type) : type_(std::move(type)) {
  CheckShape(shape());
  void* data = std::aligned_alloc(kAlignment, RoundUp(num_bytes() + 1, kAlignment));
  if (data == nullptr) {
    Throw(absl::StatusCode::kResourceExhausted, absl::StrCat("out of memory for ", type_));
  }
  data_.reset(static_cast<std::byte*>(data), std::free);
}

Tensor::Tensor(TensorType type, void* data, const std::shared_ptr<const void>& owner)
    : type_(std::move(type)), data_(owner, static_cast<std::byte*>(data)) {
  CheckShape(shape());
  if (num_elements() == 0) *this = Tensor(type_);
}

Tensor Tensor::Full(TensorType type, Scalar value) {
  Tensor element({type.dtype, {}});
  element.Set(0, value);
  return element.CopyOfView(type.shape, Ints(type.shape.size(), 0));
}

Tensor Tensor::FromDoubles(TensorType type, const std::vector<double>& values) {
  return FromWide(std::move(type), values);
}

Tensor Tensor::FromInts(TensorType type, const Ints& values) {
  return FromWide(std::move(type), values);
}

Scalar Tensor::Get(int64_t position) const {
  return LoadScalar(dtype(), data() + position * ByteWidth(dtype()));
}

void Tensor::Set(int64_t position, Scalar value) {
  StoreScalar(value, dtype(), data() + position * ByteWidth(dtype()));
}

std::vector<double> Tensor::ToDoubles() const {
  std::vector<double> values(num_elements());
  LoadElements(dtype(), data(), num_elements(), values.data());
  return values;
}

Ints Tensor::ToInts() const {
  Ints values(num_elements());
  LoadElements(dtype(), data(), num_elements(), values.data());
  return values;
}

Tensor Tensor::Reshaped(Shape shape) const {
  CheckShape(shape);
  if (NumElements(shape) != num_elements()) Fail("cannot view ", type_, " as ", ToString(shape));
  return Tensor({dtype(), std::move(shape)}, data(), data_);
}

Tensor Tensor::Clone() const {
  Tensor copy(type_);
  std::memcpy(copy.data(), data(), num_bytes());
  return copy;
}

Tensor Tensor::CastTo(DType dtype) const {
  if (dtype == type_.dtype) return *this;
  Tensor result({dtype, shape()});
  IsFloat(type_.dtype) ? CastThrough<double>(*this, result) : CastThrough<int64_t>(*this, result);
  return result;
}

Tensor Tensor::CopyOfView(const Shape& shape, const Ints& strides, int64_t offset) const {
  CheckShape(shape);
  Require(shape.size() == strides.size(), "a view needs one stride for each axis");
  if (NumElements(shape) == 0) return Tensor({dtype(), shape});
  __int128 first = offset;
  __int128 last = offset;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    (strides[axis] < 0 ? first : last) += static_cast<__int128>(strides[axis]) * (shape[axis] - 1);
  }
  if (first < 0 || last >= num_elements()) {
    Fail("a view of shape ", ToString(shape), ", strides ", ToString(strides), " and offset ",
         offset, " reaches outside its ", num_elements(), " elements");
  }
  Tensor result({dtype(), shape});
  const int64_t width = ByteWidth(dtype());
  StridedCopy(shape, width, data() + offset * width, strides, result.data(),
              RowMajorStrides(shape));
  return result;
}

bool Tensor::operator==(const Tensor& other) const {
  if (type_ != other.type_) return false;
  return data_ == other.data_ ||
         (*this && other && std::memcmp(data(), other.data(), num_bytes()) == 0);
}

}  // namespace frit
