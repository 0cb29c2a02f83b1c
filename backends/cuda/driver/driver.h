#pragma once

#include <cuda.h>

#include <functional>
#include <string>

#include "frit/backends/cuda/driver/library.h"

// The header's later version of this is missing from drivers before CUDA 12.8.
#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end);

#define FRIT_CUDA_DRIVER_FUNCTIONS(X) \
  X(cuCtxPopCurrent)                  \
  X(cuCtxPushCurrent)                 \
  X(cuDeviceGet)                      \
  X(cuDeviceGetAttribute)             \
  X(cuDeviceGetCount)                 \
  X(cuDeviceGetName)                  \
  X(cuDevicePrimaryCtxRetain)         \
  X(cuDriverGetVersion)               \
  X(cuEventCreate)                    \
  X(cuEventDestroy)                   \
  X(cuEventElapsedTime)               \
  X(cuEventRecordWithFlags)           \
  X(cuGetErrorString)                 \
  X(cuGraphDestroy)                   \
  X(cuGraphExecDestroy)               \
  X(cuGraphInstantiate)               \
  X(cuGraphLaunch)                    \
  X(cuInit)                           \
  X(cuLaunchKernel)                   \
  X(cuMemAlloc)                       \
  X(cuMemAllocAsync)                  \
  X(cuMemAllocHost)                   \
  X(cuMemFreeHost)                    \
  X(cuMemFreeAsync)                   \
  X(cuMemFree)                        \
  X(cuMemcpyDtoDAsync)                \
  X(cuMemcpyDtoHAsync)                \
  X(cuMemcpyHtoDAsync)                \
  X(cuMemsetD32Async)                 \
  X(cuMemsetD8Async)                  \
  X(cuModuleGetFunction)              \
  X(cuModuleLoadData)                 \
  X(cuStreamBeginCapture)             \
  X(cuStreamCreate)                   \
  X(cuStreamDestroy)                  \
  X(cuStreamEndCapture)               \
  X(cuStreamIsCapturing)              \
  X(cuStreamSynchronize)              \
  X(cuStreamWaitEvent)

// Calls a function of the driver and throws if that fails. Most need a `GpuScope`.
#define FRIT_CUDA_CALL(name, ...) \
  ::frit::cuda::Check(::frit::cuda::Driver().name(__VA_ARGS__), #name)

// The same for a destructor, which can only warn.
#define FRIT_CUDA_RELEASE(name, ...) \
  ::frit::cuda::WarnOnFailure([&] { FRIT_CUDA_CALL(name, __VA_ARGS__); })

namespace frit::cuda {

// Tests substitute one through `Library<DriverApi>::Replace`.
struct DriverApi {
  FRIT_CUDA_DRIVER_FUNCTIONS(FRIT_DECLARE_FUNCTION)
  static DriverApi Load();
};

// Throws, saying what is missing, on a machine without a driver or a GPU.
const DriverApi& Driver();

// Makes a GPU's primary context current on this thread, and at its end the one that was before.
class GpuScope {
 public:
  explicit GpuScope(int ordinal);
  GpuScope(const GpuScope&) = delete;
  GpuScope& operator=(const GpuScope&) = delete;
  ~GpuScope();

 private:
  int outer_;
};

inline constexpr int kMostGpus = 64;

// The ordinal of the innermost `GpuScope`, which must exist.
int CurrentGpu();

void Check(CUresult result, const char* call);
void WarnOnFailure(const std::function<void()>& release);
// On stderr, unless this process has given the same warning.
void WarnOnce(const std::string& warning);

// These need no scope, and so take no memory on the GPU. Its capability is 90 for sm_90.
int CapabilityOf(int ordinal);
// Equal for GPUs on which the libraries choose alike.
std::string ModelOf(int ordinal);

}  // namespace frit::cuda
