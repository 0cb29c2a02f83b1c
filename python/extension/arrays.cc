#include "frit/python/extension/arrays.h"

#include <algorithm>

#include "dlpack/dlpack.h"
#include "frit/ir/tensor/strided_copy.h"

namespace frit::python {
namespace {

PyObject* adapter = nullptr;

// What `owner` keeps valid. An unused capsule frees its tensor when it goes.
struct Exported {
  Object owner;
  DLTensor tensor = {};
  std::optional<DType> dtype;
};

Exported FromCapsule(Object capsule) {
  const DLTensor tensor = *static_cast<const DLTensor*>(
      PyCapsule_IsValid(capsule.get(), "dltensor_versioned")
          ? &static_cast<DLManagedTensorVersioned*>(
                 PyCapsule_GetPointer(capsule.get(), "dltensor_versioned"))
                 ->dl_tensor
          : Checked(PyCapsule_GetPointer(capsule.get(), "dltensor")));
  return {std::move(capsule), tensor};
}

// PyTorch may leave a tensor's negation, or its zeros, out of memory, and export it all the same.
PyObject* IsNegName() {
  static PyObject* const name = PyUnicode_InternFromString("is_neg");
  return name;
}

// PyTorch's `__dlpack__` is written in Python, and takes microseconds.
std::optional<Exported> ThroughExchangeApi(PyObject* value, PyObject* capsule) {
  const auto* api =
      static_cast<const DLPackExchangeAPI*>(PyCapsule_GetPointer(capsule, "dlpack_exchange_api"));
  Exported exported{Object::Share(value)};
  if (api == nullptr || api->header.version.major != DLPACK_MAJOR_VERSION ||
      api->dltensor_from_py_object_no_sync == nullptr ||
      api->dltensor_from_py_object_no_sync(value, &exported.tensor) != 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  if (exported.tensor.data == nullptr ||
      Object::OrNull(PyObject_CallMethodObjArgs(value, IsNegName(), nullptr)).get() == Py_True) {
    return std::nullopt;
  }
  return exported;
}

Exported Export(PyObject* value) {
  static PyObject* const exchange_api = PyUnicode_InternFromString("__dlpack_c_exchange_api__");
  static PyObject* const dlpack = PyUnicode_InternFromString("__dlpack__");
  if (const Object api = Object::OrNull(PyObject_GetAttr(value, exchange_api)); api.get()) {
    if (auto exported = ThroughExchangeApi(value, api.get())) return *std::move(exported);
  } else if (!PyObject_HasAttr(value, IsNegName())) {
    Object capsule = Object::OrNull(PyObject_CallMethodObjArgs(value, dlpack, nullptr));
    if (capsule.get()) return FromCapsule(std::move(capsule));
  }
  const Object pair(PyObject_CallFunctionObjArgs(adapter, value, nullptr));
  const auto items = FromPython<std::vector<PyObject*>>(pair.get());
  if (items.at(0) == Py_None) Fail(FromPython<std::string>(items.at(1)));
  Exported exported = FromCapsule(Object::Share(items[0]));
  if (items.at(1) != Py_None) exported.dtype = ParseDType(FromPython<std::string>(items[1]));
  return exported;
}

DType DTypeOf(DLDataType type) {
  static constexpr std::pair<DLDataTypeCode, DType> kCodes[] = {
      {kDLFloat, DType::kF32}, {kDLInt, DType::kI64},     {kDLBool, DType::kBool},
      {kDLUInt, DType::kU8},   {kDLInt, DType::kI8},      {kDLInt, DType::kI16},
      {kDLInt, DType::kI32},   {kDLBfloat, DType::kBF16}, {kDLFloat, DType::kF16},
      {kDLFloat, DType::kF64}};
  for (const auto& [code, dtype] : kCodes) {
    if (type.code == code && type.bits == 8 * ByteWidth(dtype) && type.lanes == 1) return dtype;
  }
  const char* kind = type.code == kDLUInt ? "uint" : type.code == kDLComplex ? "complex" : "float";
  Unsupported("the dtype ", kind, type.bits, " is not supported");
}

bool IsRowMajor(const DLTensor& tensor) {
  int64_t expected = 1;
  for (int axis = tensor.ndim - 1; tensor.strides != nullptr && axis >= 0; --axis) {
    if (tensor.shape[axis] != 1 && tensor.strides[axis] != expected) return false;
    expected *= tensor.shape[axis];
  }
  return true;
}

std::byte* DataOf(const DLTensor& tensor) {
  Require(tensor.device.device_type == kDLCPU || tensor.device.device_type == kDLCUDAHost,
          "it is not in host memory; copy it there, as with .cpu()");
  return static_cast<std::byte*>(tensor.data) + tensor.byte_offset;
}

Tensor Dense(const Exported& exported) {
  const DLTensor& tensor = exported.tensor;
  std::byte* data = DataOf(tensor);
  TensorType type{exported.dtype ? *exported.dtype : DTypeOf(tensor.dtype),
                  Shape(tensor.shape, tensor.shape + tensor.ndim)};
  Require(data != nullptr || type.num_elements() == 0, "it has no memory");
  const int64_t width = ByteWidth(type.dtype);
  if (IsRowMajor(tensor) && reinterpret_cast<uintptr_t>(data) % width == 0) {
    return Tensor(std::move(type), data);
  }
  Tensor copy(type);
  const Ints dense = RowMajorStrides(type.shape);
  const Ints strides = tensor.strides ? Ints(tensor.strides, tensor.strides + tensor.ndim) : dense;
  WithoutGil([&] { StridedCopy(type.shape, width, data, strides, copy.data(), dense); });
  return copy;
}

}  // namespace

void SetAdapter(PyObject* adapt) { adapter = Py_NewRef(adapt); }

Arrays ViewInputs(const std::vector<PyObject*>& values, PyObject* names) {
  Arrays arrays;
  arrays.tensors.resize(values.size());
  arrays.owners.reserve(values.size());
  for (size_t index = 0; index < values.size(); ++index) {
    if (values[index] == Py_None) continue;
    try {
      Exported exported = Export(values[index]);
      arrays.tensors[index] = Dense(exported);
      arrays.owners.push_back(std::move(exported.owner));
    } catch (const Error& error) {
      throw error.Within(
          absl::StrCat("'", FromPython<std::vector<std::string>>(names).at(index), "'"));
    }
  }
  return arrays;
}

void AddOutput(PyObject* value, const TensorType& type, Arrays& outputs) {
  if (type.num_elements() == 0) return outputs.tensors.push_back(Tensor(type));
  Exported exported = Export(value);
  const DLTensor& tensor = exported.tensor;
  int64_t bytes = tensor.dtype.bits / 8;
  for (int axis = 0; axis < tensor.ndim; ++axis) bytes *= tensor.shape[axis];
  Require(bytes == type.num_bytes() && tensor.data != nullptr, "an array cannot hold ", type);
  outputs.tensors.emplace_back(type, DataOf(tensor));
  outputs.owners.push_back(std::move(exported.owner));
}

}  // namespace frit::python
