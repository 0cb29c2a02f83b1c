#pragma once

#include <cuda.h>

#include <memory>

#include "frit/runtime/device.h"

namespace frit::cuda {

// The driver is loaded only once memory or a stream is asked for.
std::shared_ptr<runtime::Device> GpuDevice(int ordinal = 0);

// Where `stream`, which must be a GPU's, has its work at present. Its `Repeat` runs the work once
// as it is, and records it only on the second call, so a kernel may set things up when it first
// runs.
CUstream NativeStream(runtime::Stream& stream);

// A place for cuDNN's handle, which lives as long as the stream.
std::shared_ptr<void>& AttachmentOf(runtime::Stream& stream);

inline CUdeviceptr OnDevice(const std::byte* pointer) {
  return reinterpret_cast<CUdeviceptr>(pointer);
}

// Memory that exists from this point in the stream's work until `FreeInOrder`.
std::byte* AllocateInOrder(int64_t bytes, runtime::Stream& stream);
void FreeInOrder(std::byte* memory, runtime::Stream& stream);

}  // namespace frit::cuda
