#pragma once

#include <bit>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "frit/ir/tensor/tensor.h"
#include "frit/python/extension/conversions.h"
#include "frit/runtime/device_tensor.h"
#include "frit/runtime/plan.h"

namespace frit::python {

// Tensors that view the memory of Python's arrays, and may not outlive this.
struct Arrays {
  static constexpr int kHost = -1;

  // Null for None, and a stand-in for one that is on a GPU.
  std::vector<Tensor> tensors;
  std::vector<nb::object> owners;
  // The GPU that has some of them, and where each of those is, by its position.
  int gpu = kHost;
  std::vector<std::pair<size_t, std::byte*>> on_gpu;

  std::vector<runtime::DeviceTensor> ForGpu() const;
  // Throws if it is on a GPU.
  const Tensor& OnHost(size_t position) const;
};

// The queue of the GPU whose tensors a call has. `stream` is a `cudaStream_t`, as Python has it.
inline runtime::DeviceStream StreamOf(int gpu, uintptr_t stream) {
  return {gpu, std::bit_cast<void*>(stream)};
}

// Each has a name, a dtype and a shape.
using Ports = std::vector<std::tuple<std::string, std::string, Ints>>;
Ports PortsOf(std::span<const runtime::Port> ports);

// Sets the function that converts a value which DLPack cannot export directly. It returns a DLPack
// capsule, and the name of the elements' real dtype or None. If it fails, it returns None and why.
// `adapt_on_gpu` takes an array on a GPU and an order of axes, and gives a dense torch tensor.
void SetAdapter(nb::callable adapt, nb::callable adapt_on_gpu);

// Only an array that is not dense, row-major and aligned is copied. `names` is for errors.
Arrays ViewInputs(const nb::sequence& values, nb::handle names);

// Adds one array as `ViewInputs` does, with its axes taken in `order`.
void AddInput(nb::handle value, const Ints& order, std::string_view name, Arrays& inputs);

// Takes the memory of a new, dense array for a tensor of `type`, whatever its order of axes.
void AddOutput(nb::handle value, const TensorType& type, Arrays& outputs);

}  // namespace frit::python
