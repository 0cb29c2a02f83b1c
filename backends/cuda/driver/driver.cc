#include "frit/backends/cuda/driver/driver.h"

#include <cstdio>

#include "frit/ir/error.h"

namespace frit::cuda {
namespace {

struct Gpu {
  CUdevice device = 0;
  CUcontext context = nullptr;
};

// The context is shared with the libraries and any other user of CUDA in the process, and is kept
// until that ends.
const Gpu& FirstGpu() {
  static const Gpu first = [] {
    const DriverApi& driver = Library<DriverApi>::Get();
    const CUresult started = driver.cuInit(0);
    if (started == CUDA_ERROR_NO_DEVICE || started == CUDA_ERROR_STUB_LIBRARY) {
      Throw(absl::StatusCode::kFailedPrecondition,
            "the cuda target needs an NVIDIA GPU, and the driver finds none");
    }
    Check(started, "cuInit");
    Gpu gpu;
    Check(driver.cuDeviceGet(&gpu.device, 0), "cuDeviceGet");
    Check(driver.cuDevicePrimaryCtxRetain(&gpu.context, gpu.device), "cuDevicePrimaryCtxRetain");
    return gpu;
  }();
  return first;
}

}  // namespace

DriverApi DriverApi::Load() {
  const SharedLibrary library("the NVIDIA driver", "libcuda.so.1");
  DriverApi api;
  FRIT_CUDA_DRIVER_FUNCTIONS(FRIT_LOAD_FUNCTION)
  return api;
}

const DriverApi& CurrentDriver() {
  const DriverApi& driver = Library<DriverApi>::Get();
  Check(driver.cuCtxSetCurrent(FirstGpu().context), "cuCtxSetCurrent");
  return driver;
}

void Check(CUresult result, const char* call) {
  if (result == CUDA_SUCCESS) return;
  const char* reason = nullptr;
  if (Library<DriverApi>::Get().cuGetErrorString(result, &reason) != CUDA_SUCCESS) {
    reason = "unknown error";
  }
  Throw(result == CUDA_ERROR_OUT_OF_MEMORY ? absl::StatusCode::kResourceExhausted
                                           : absl::StatusCode::kInternal,
        absl::StrCat(call, " failed: ", reason, " (CUDA error ", static_cast<int>(result), ")"));
}

void WarnOnFailure(const std::function<void()>& release) {
  const absl::Status status = Guard(release);
  if (status.ok()) return;
  // A static object may outlive the driver, which has then released everything.
  if (Library<DriverApi>::Get().cuInit(0) == CUDA_ERROR_DEINITIALIZED) return;
  std::fprintf(stderr, "frit: warning: %s\n", std::string(status.message()).c_str());
}

bool HasGpu() {
  static const bool has_gpu = Guard([] { FirstGpu(); }).ok();
  return has_gpu;
}

int GpuAttribute(CUdevice_attribute attribute) {
  int value = 0;
  FRIT_CUDA_CALL(cuDeviceGetAttribute, &value, attribute, FirstGpu().device);
  return value;
}

}  // namespace frit::cuda
