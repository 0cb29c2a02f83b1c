#pragma once

#include <cuda.h>

#include <functional>

#include "frit/backends/cuda/driver/library.h"

#define FRIT_CUDA_DRIVER_FUNCTIONS(X) \
  X(cuCtxSetCurrent)                  \
  X(cuDeviceGet)                      \
  X(cuDeviceGetAttribute)             \
  X(cuDevicePrimaryCtxRetain)         \
  X(cuEventCreate)                    \
  X(cuEventDestroy)                   \
  X(cuEventElapsedTime)               \
  X(cuEventRecordWithFlags)           \
  X(cuFuncGetAttribute)               \
  X(cuFuncSetAttribute)               \
  X(cuGetErrorString)                 \
  X(cuGraphDestroy)                   \
  X(cuGraphExecDestroy)               \
  X(cuGraphInstantiate)               \
  X(cuGraphLaunch)                    \
  X(cuInit)                           \
  X(cuLaunchKernel)                   \
  X(cuLaunchKernelEx)                 \
  X(cuMemAlloc)                       \
  X(cuMemAllocAsync)                  \
  X(cuMemFreeAsync)                   \
  X(cuMemFree)                        \
  X(cuMemcpyDtoDAsync)                \
  X(cuMemcpyDtoHAsync)                \
  X(cuMemcpyHtoDAsync)                \
  X(cuMemsetD8Async)                  \
  X(cuModuleGetFunction)              \
  X(cuModuleLoadData)                 \
  X(cuModuleUnload)                   \
  X(cuStreamBeginCapture)             \
  X(cuStreamCreate)                   \
  X(cuStreamDestroy)                  \
  X(cuStreamEndCapture)               \
  X(cuStreamSynchronize)

// Calls a function of the driver with the GPU's context current, and throws if that fails.
#define FRIT_CUDA_CALL(name, ...) \
  ::frit::cuda::Check(::frit::cuda::CurrentDriver().name(__VA_ARGS__), #name)

// The same for a destructor, which can only warn.
#define FRIT_CUDA_RELEASE(name, ...) \
  ::frit::cuda::WarnOnFailure([&] { FRIT_CUDA_CALL(name, __VA_ARGS__); })

namespace frit::cuda {

// Tests substitute one through `Library<DriverApi>::Replace`.
struct DriverApi {
  FRIT_CUDA_DRIVER_FUNCTIONS(FRIT_DECLARE_FUNCTION)
  static DriverApi Load();
};

// Makes the first visible GPU's primary context current on this thread. Throws, saying what is
// missing, on a machine without a driver or a GPU.
const DriverApi& CurrentDriver();

void Check(CUresult result, const char* call);
void WarnOnFailure(const std::function<void()>& release);

bool HasGpu();
// Throws without a GPU.
int GpuAttribute(CUdevice_attribute attribute);

}  // namespace frit::cuda
