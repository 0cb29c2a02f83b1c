#pragma once

#include <utility>

#include "frit/ir/tensor/tensor.h"

namespace frit::runtime {

// An input or an output of a run that is enqueued. It is dense and row-major, and owns nothing.
class DeviceTensor {
 public:
  // An input that is absent.
  DeviceTensor() = default;
  // `data` is an address on the device that runs.
  DeviceTensor(TensorType type, void* data) : view_(std::move(type), data) {}
  // Such a tensor is copied. An output of this kind makes the call wait.
  static DeviceTensor InHostMemory(Tensor tensor) {
    DeviceTensor argument;
    argument.view_ = std::move(tensor);
    argument.is_in_host_memory_ = true;
    return argument;
  }

  explicit operator bool() const { return static_cast<bool>(view_); }
  const TensorType& type() const { return view_.type(); }
  std::byte* data() const { return view_.data(); }
  bool is_in_host_memory() const { return is_in_host_memory_; }

 private:
  friend class Context;

  Tensor view_;
  bool is_in_host_memory_ = false;
};

// Where a caller's tensors are, and the queue that orders its own work on them.
struct DeviceStream {
  // The device's number, as `cudaSetDevice` takes it.
  int ordinal = 0;
  // For CUDA a `cudaStream_t`. Null is the default stream.
  void* handle = nullptr;
};

}  // namespace frit::runtime
