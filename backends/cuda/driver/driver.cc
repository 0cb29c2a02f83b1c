#include "frit/backends/cuda/driver/driver.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <mutex>
#include <set>
#include <utility>

#include "frit/ir/error.h"

namespace frit::cuda {
namespace {

constexpr int kNoGpu = -1;
thread_local int current_gpu = kNoGpu;

CUdevice DeviceOf(int ordinal) {
  int count = 0;
  FRIT_CUDA_CALL(cuDeviceGetCount, &count);
  Require(ordinal >= 0 && ordinal < std::min(count, kMostGpus), "there is no GPU ", ordinal,
          ": the driver finds ", count);
  CUdevice device = 0;
  FRIT_CUDA_CALL(cuDeviceGet, &device, ordinal);
  return device;
}

// It is shared with the libraries and any other user of CUDA in the process, and is never released.
CUcontext ContextOf(int ordinal) {
  static std::array<std::atomic<CUcontext>, kMostGpus> contexts;
  CUcontext context = ordinal >= 0 && ordinal < kMostGpus ? contexts[ordinal].load() : nullptr;
  if (context != nullptr) return context;
  FRIT_CUDA_CALL(cuDevicePrimaryCtxRetain, &context, DeviceOf(ordinal));
  return contexts[ordinal] = context;
}

int AttributeOf(int ordinal, CUdevice_attribute attribute) {
  int value = 0;
  FRIT_CUDA_CALL(cuDeviceGetAttribute, &value, attribute, DeviceOf(ordinal));
  return value;
}

}  // namespace

DriverApi DriverApi::Load() {
  const SharedLibrary library("the NVIDIA driver", "libcuda.so.1");
  DriverApi api;
  FRIT_CUDA_DRIVER_FUNCTIONS(FRIT_LOAD_FUNCTION)
  return api;
}

const DriverApi& Driver() {
  const DriverApi& driver = Library<DriverApi>::Get();
  static const CUresult started = driver.cuInit(0);
  if (started == CUDA_ERROR_NO_DEVICE || started == CUDA_ERROR_STUB_LIBRARY) {
    Throw(absl::StatusCode::kFailedPrecondition,
          "the cuda target needs an NVIDIA GPU, and the driver finds none");
  }
  Check(started, "cuInit");
  return driver;
}

GpuScope::GpuScope(int ordinal) : outer_(current_gpu) {
  if (ordinal != outer_ || ordinal == kNoGpu) FRIT_CUDA_CALL(cuCtxPushCurrent, ContextOf(ordinal));
  current_gpu = ordinal;
}

GpuScope::~GpuScope() {
  CUcontext popped = nullptr;
  if (std::exchange(current_gpu, outer_) != outer_) FRIT_CUDA_RELEASE(cuCtxPopCurrent, &popped);
}

int CurrentGpu() {
  Require(current_gpu != kNoGpu, "a GPU's kernel is prepared and run only by a context");
  return current_gpu;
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
  WarnOnce(std::string(status.message()));
}

void WarnOnce(const std::string& warning) {
  static std::mutex mutex;
  static auto* given = new std::set<std::string>;
  const std::lock_guard lock(mutex);
  if (given->insert(warning).second) std::fprintf(stderr, "frit: warning: %s\n", warning.c_str());
}

int CapabilityOf(int ordinal) {
  return 10 * AttributeOf(ordinal, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
         AttributeOf(ordinal, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
}

std::string ModelOf(int ordinal) {
  char name[256] = {};
  FRIT_CUDA_CALL(cuDeviceGetName, name, sizeof(name) - 1, DeviceOf(ordinal));
  return absl::StrCat(name, " sm_", CapabilityOf(ordinal), " x",
                      AttributeOf(ordinal, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
}

}  // namespace frit::cuda
