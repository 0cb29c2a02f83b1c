#include "frit/python/extension/arrays.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <utility>

#include "dlpack/dlpack.h"
#include "frit/compiler/variants/stand_in.h"
#include "frit/ir/tensor/strided_copy.h"
#include "frit/python/extension/gil.h"

namespace frit::python {
namespace {

// Never released, since Python may be gone before this library's destructors run.
nb::handle adapter;
nb::handle gpu_adapter;

// An array's memory, which stays valid while `owner` lives. A DLPack capsule frees it when it goes.
struct Exported {
  nb::object owner;
  DLTensor tensor = {};
  std::optional<DType> dtype;
};

// The result of a call of Python's C API, or a null object if the call raised an exception.
template <typename Call>
nb::object OrNull(Call call) {
  PyObject* const result = SleepIfPythonExits(call);
  if (result == nullptr) PyErr_Clear();
  return nb::steal(result);
}

// Much quicker than failing to get the attribute, which builds an exception.
bool Has(nb::handle value, PyObject* name) {
  return SleepIfPythonExits([&] { return PyObject_HasAttr(value.ptr(), name); }) != 0;
}

nb::object CallMethodOrNull(nb::handle value, PyObject* name) {
  return OrNull([&] { return PyObject_CallMethodObjArgs(value.ptr(), name, nullptr); });
}

Exported FromCapsule(nb::object capsule) {
  const bool is_versioned = PyCapsule_IsValid(capsule.ptr(), "dltensor_versioned") != 0;
  const void* contents =
      PyCapsule_GetPointer(capsule.ptr(), is_versioned ? "dltensor_versioned" : "dltensor");
  if (contents == nullptr) throw nb::python_error();
  return {std::move(capsule),
          is_versioned ? static_cast<const DLManagedTensorVersioned*>(contents)->dl_tensor
                       : static_cast<const DLManagedTensor*>(contents)->dl_tensor};
}

// PyTorch may only note that a tensor is negated, or all zeros, and still export its memory.
PyObject* IsNegName() {
  static PyObject* const name = PyUnicode_InternFromString("is_neg");
  return name;
}

// This avoids PyTorch's `__dlpack__`, which is written in Python and takes microseconds.
std::optional<Exported> ThroughExchangeApi(nb::handle value, nb::handle capsule) {
  const auto* api = static_cast<const DLPackExchangeAPI*>(
      PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  Exported exported{nb::borrow(value)};
  if (api == nullptr || api->header.version.major != DLPACK_MAJOR_VERSION ||
      api->dltensor_from_py_object_no_sync == nullptr ||
      api->dltensor_from_py_object_no_sync(value.ptr(), &exported.tensor) != 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  if (exported.tensor.data == nullptr) return std::nullopt;
  return exported;
}

// A new array cannot be negated, so `is_new` saves asking.
Exported Export(nb::handle value, bool is_new) {
  static PyObject* const exchange_api = PyUnicode_InternFromString("__dlpack_c_exchange_api__");
  static PyObject* const dlpack = PyUnicode_InternFromString("__dlpack__");
  if (Has(value, exchange_api)) {
    const nb::object api = OrNull([&] { return PyObject_GetAttr(value.ptr(), exchange_api); });
    std::optional<Exported> exported = ThroughExchangeApi(value, api);
    if (exported && (is_new || !CallMethodOrNull(value, IsNegName()).is(Py_True))) {
      return *std::move(exported);
    }
  } else if (!Has(value, IsNegName())) {
    if (nb::object capsule = CallMethodOrNull(value, dlpack))
      return FromCapsule(std::move(capsule));
  }
  auto [capsule, text] =
      nb::cast<std::tuple<nb::object, std::optional<std::string>>>(CallPython(adapter, value));
  if (capsule.is_none()) Fail(text.value_or(""));
  Exported exported = FromCapsule(std::move(capsule));
  if (text) exported.dtype = ParseDType(*text);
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

bool IsOnGpu(const DLTensor& tensor) { return tensor.device.device_type == kDLCUDA; }

std::byte* DataOf(const DLTensor& tensor) {
  Require(IsOnGpu(tensor) || tensor.device.device_type == kDLCPU ||
              tensor.device.device_type == kDLCUDAHost,
          "it is neither in host memory nor on a CUDA GPU; copy it to one, as with .cpu()");
  return static_cast<std::byte*>(tensor.data) + tensor.byte_offset;
}

TensorType TypeOf(const Exported& exported) {
  const DLTensor& tensor = exported.tensor;
  return {exported.dtype ? *exported.dtype : DTypeOf(tensor.dtype),
          Shape(tensor.shape, tensor.shape + tensor.ndim)};
}

bool IsReadInPlace(const DLTensor& tensor) {
  return IsRowMajor(tensor) &&
         reinterpret_cast<uintptr_t>(DataOf(tensor)) % CeilDiv(tensor.dtype.bits, 8) == 0;
}

void AddOnGpu(const DLTensor& tensor, TensorType type, Arrays& arrays) {
  Require(arrays.gpu == Arrays::kHost || arrays.gpu == tensor.device.device_id,
          "it is on cuda:", tensor.device.device_id, ", and another is on cuda:", arrays.gpu);
  arrays.gpu = tensor.device.device_id;
  arrays.on_gpu.emplace_back(arrays.tensors.size(), DataOf(tensor));
  arrays.tensors.push_back(compiler::StandInFor({std::move(type), &compiler::no_elements}));
}

Tensor Dense(const Exported& exported) {
  const DLTensor& tensor = exported.tensor;
  std::byte* data = DataOf(tensor);
  TensorType type = TypeOf(exported);
  Require(data != nullptr || type.num_elements() == 0, "it has no memory");
  if (IsReadInPlace(tensor)) return Tensor(std::move(type), data);
  const int64_t width = ByteWidth(type.dtype);
  Tensor copy(type);
  const Ints dense = RowMajorStrides(type.shape);
  const Ints strides = tensor.strides ? Ints(tensor.strides, tensor.strides + tensor.ndim) : dense;
  WithoutGil([&] { StridedCopy(type.shape, width, data, strides, copy.data(), dense); });
  return copy;
}

// `exported` is `value` with its axes in `order`, or as they are if that is empty.
void Add(nb::handle value, const Ints& order, Exported exported, Arrays& arrays) {
  if (IsOnGpu(exported.tensor)) {
    // Only PyTorch's tensors are known to be ready on PyTorch's stream.
    if (!IsReadInPlace(exported.tensor) || !Has(value, IsNegName())) {
      exported = Export(CallPython(gpu_adapter, value, nb::cast(order)), /*is_new=*/true);
    }
    AddOnGpu(exported.tensor, TypeOf(exported), arrays);
  } else {
    arrays.tensors.push_back(Dense(exported));
  }
  arrays.owners.push_back(std::move(exported.owner));
}

}  // namespace

std::vector<runtime::DeviceTensor> Arrays::ForGpu() const {
  std::vector<runtime::DeviceTensor> all(tensors.size());
  std::ranges::transform(tensors, all.begin(), runtime::DeviceTensor::InHostMemory);
  for (const auto& [position, data] : on_gpu) all[position] = {tensors[position].type(), data};
  return all;
}

const Tensor& Arrays::OnHost(size_t position) const {
  Require(!compiler::IsStandIn(tensors.at(position)),
          "it is not in host memory; copy it there, as with .cpu()");
  return tensors[position];
}

Ports PortsOf(std::span<const runtime::Port> ports) {
  Ports described;
  for (const auto& [name, type, key] : ports) {
    described.emplace_back(name, DTypeName(type.dtype), type.shape);
  }
  return described;
}

void SetAdapter(nb::callable adapt, nb::callable adapt_on_gpu) {
  adapter = adapt.release();
  gpu_adapter = adapt_on_gpu.release();
}

Arrays ViewInputs(const nb::sequence& values, nb::handle names) {
  const size_t count = nb::len(values);
  Arrays arrays;
  arrays.tensors.reserve(count);
  arrays.owners.reserve(count);
  for (size_t index = 0; index < count; ++index) {
    const nb::object value = values[index];
    if (value.is_none()) {
      arrays.tensors.emplace_back();
      continue;
    }
    try {
      Add(value, {}, Export(value, /*is_new=*/false), arrays);
    } catch (const Error& error) {
      throw error.Within(absl::StrCat("'", nb::cast<std::string>(names[index]), "'"));
    }
  }
  return arrays;
}

void AddInput(nb::handle value, const Ints& order, std::string_view name, Arrays& inputs) {
  try {
    Exported exported = Export(value, /*is_new=*/false);
    DLTensor& tensor = exported.tensor;
    Require(tensor.ndim == std::ssize(order), "it has another rank than PyTorch traced");
    Ints shape;
    Ints strides;
    if (!std::ranges::is_sorted(order)) {
      const Ints dense = RowMajorStrides(Shape(tensor.shape, tensor.shape + tensor.ndim));
      for (int64_t axis : order) {
        shape.push_back(tensor.shape[axis]);
        strides.push_back(tensor.strides != nullptr ? tensor.strides[axis] : dense[axis]);
      }
      tensor.shape = shape.data();
      tensor.strides = strides.data();
    }
    Add(value, order, std::move(exported), inputs);
  } catch (const Error& error) {
    throw error.Within(absl::StrCat("'", name, "'"));
  }
}

void AddOutput(nb::handle value, const TensorType& type, Arrays& outputs) {
  if (type.num_elements() == 0) return outputs.tensors.push_back(Tensor(type));
  Exported exported = Export(value, /*is_new=*/true);
  const DLTensor& tensor = exported.tensor;
  int64_t bytes = tensor.dtype.bits / 8;
  for (int axis = 0; axis < tensor.ndim; ++axis) bytes *= tensor.shape[axis];
  Require(bytes == type.num_bytes() && tensor.data != nullptr, "an array cannot hold ", type);
  IsOnGpu(tensor) ? AddOnGpu(tensor, type, outputs)
                  : void(outputs.tensors.emplace_back(type, DataOf(tensor)));
  outputs.owners.push_back(std::move(exported.owner));
}

}  // namespace frit::python
