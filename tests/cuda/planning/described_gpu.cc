// cuDNN takes a GPU's description wherever it takes a handle, which would need the GPU itself.

#include "frit/tests/cuda/planning/described_gpu.h"

#include <cstring>
#include <map>
#include <string>
#include <utility>

#include "frit/backends/cuda/driver/host_driver.h"
#include "frit/backends/cuda/libraries/cudnn.h"
#include "frit/ir/error.h"
#include "nlohmann/json.hpp"

namespace frit::cuda {
namespace {

CudnnApi real;
cudnnBackendDescriptor_t description = nullptr;
int searches = 0;

// A T4, an A100, an H100 and a B200.
std::string DescriptionOf(int capability) {
  struct Figures {
    int multiprocessors;
    int shared_kilobytes;
    int threads;
    int cache_megabytes;
  };
  const std::map<int, Figures> gpus = {{75, {40, 64, 1024, 4}},
                                       {80, {108, 163, 2048, 40}},
                                       {90, {132, 227, 2048, 50}},
                                       {100, {148, 227, 2048, 126}}};
  const auto [multiprocessors, shared_kilobytes, threads, cache_megabytes] = gpus.at(capability);
  return nlohmann::json{{"deviceVer", 10 * capability},
                        {"multiProcessorCount", multiprocessors},
                        {"warpSize", 32},
                        {"maxSharedMemoryPerBlock", 48 << 10},
                        {"maxSharedMemoryPerBlockOptin", shared_kilobytes << 10},
                        {"oversizedSharedMemoryPerBlock", 0},
                        {"reservedSharedMemoryPerBlock", capability >= 80 ? 1024 : 0},
                        {"maxRegistersPerSM", 65536},
                        {"maxCtasPerSM", threads / 64},
                        {"maxThreadsPerBlock", 1024},
                        {"maxThreadsPerSM", threads},
                        {"regsPerBlock", 65536},
                        {"totalGlobalMem", int64_t{80} << 30},
                        {"smClockRateKHz", 1980000},
                        {"l2CacheSize", cache_megabytes << 20},
                        {"maxBlockSize", {1024, 1024, 64}},
                        {"memClockRateKHz", 2619000},
                        {"maxGridSize", {2147483647, 65535, 65535}},
                        {"supportCoopLaunch", 1},
                        {"pciDeviceId", 0},
                        {"isTccDriver", 0},
                        {"cudaDeviceId", 0},
                        {"driverVer", 13000},
                        {"smCountOrigin", 0},
                        {"memoryBusWidth", 5120},
                        {"deviceName", "described"}}
      .dump();
}

cudnnStatus_t Describe(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t name) {
  return real.cudnnBackendSetAttribute(descriptor, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                                       static_cast<void*>(&description));
}

// The last tensor of the latest variant pack, which is a call's result.
thread_local void* result = nullptr;

cudnnStatus_t SetAttribute(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t name,
                           cudnnBackendAttributeType_t type, int64_t count, const void* elements) {
  if (name == CUDNN_ATTR_OPERATIONGRAPH_HANDLE) return CUDNN_STATUS_SUCCESS;
  if (name == CUDNN_ATTR_EXECUTION_PLAN_HANDLE)
    return Describe(descriptor, CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP);
  if (name == CUDNN_ATTR_ENGINEHEUR_MODE) {
    ++searches;
    Check(Describe(descriptor, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP), "describing the GPU");
  }
  if (name == CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS)
    result = static_cast<void* const*>(elements)[count - 1];
  return real.cudnnBackendSetAttribute(descriptor, name, type, count, elements);
}

}  // namespace

int TakeSearches() { return std::exchange(searches, 0); }

void PlanForDescribedGpu(int capability) {
  HostCapability(0) = capability;
  real = CudnnApi::Load();
  const std::string text = DescriptionOf(capability);
  Require(real.cudnnBackendCreateDescriptor(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &description) ==
                  CUDNN_STATUS_SUCCESS &&
              real.cudnnBackendSetAttribute(description, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION,
                                            CUDNN_TYPE_CHAR, std::ssize(text),
                                            text.c_str()) == CUDNN_STATUS_SUCCESS &&
              real.cudnnBackendFinalize(description) == CUDNN_STATUS_SUCCESS,
          "cuDNN refuses the GPU's description");
  static CudnnApi api = real;
  api.cudnnCreate = [](cudnnHandle_t* handle) {
    return *handle = reinterpret_cast<cudnnHandle_t>(&api), CUDNN_STATUS_SUCCESS;
  };
  api.cudnnSetStream = [](cudnnHandle_t, cudaStream_t) { return CUDNN_STATUS_SUCCESS; };
  api.cudnnBackendSetAttribute = SetAttribute;
  // Planning runs an engine only to see that it keeps NaN, which is taken on trust here.
  api.cudnnBackendExecute = [](cudnnHandle_t, cudnnBackendDescriptor_t, cudnnBackendDescriptor_t) {
    FinishWorkOnHost();
    std::memset(result, 0xff, sizeof(uint16_t));
    return CUDNN_STATUS_SUCCESS;
  };
  Library<CudnnApi>::Replace(&api);
}

}  // namespace frit::cuda
