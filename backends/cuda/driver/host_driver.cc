#include "frit/backends/cuda/driver/host_driver.h"

#include <chrono>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <vector>

// The driver's handles point to these, which its header leaves undefined.
struct CUctx_st {};
struct CUgraph_st {
  std::vector<std::function<void()>> work;
};
struct CUgraphExec_st : CUgraph_st {};
struct CUstream_st {
  std::unique_ptr<CUgraph_st> capture;
};
struct CUevent_st {
  std::chrono::steady_clock::time_point time;
};

namespace frit::cuda {
namespace {

constexpr size_t kMemoryBytes = size_t{80} << 30;

thread_local CUcontext current_context = nullptr;
std::atomic<int64_t> graph_launches = 0;

void* OnHost(CUdeviceptr address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

template <typename T>
CUresult Give(T* result, T value) {
  *result = value;
  return CUDA_SUCCESS;
}

template <typename T>
CUresult Create(T** handle, unsigned /*flags*/) {
  return current_context == nullptr ? CUDA_ERROR_INVALID_CONTEXT : Give(handle, new T);
}

template <typename T>
CUresult Destroy(T* handle) {
  delete handle;
  return CUDA_SUCCESS;
}

void AddDevice(DriverApi& api) {
  api.cuInit = [](unsigned) { return CUDA_SUCCESS; };
  api.cuGetErrorString = [](CUresult, const char** text) {
    return Give<const char*>(text, "refused by the driver's double");
  };
  api.cuDeviceGet = [](CUdevice* device, int ordinal) { return Give(device, ordinal); };
  api.cuDeviceGetAttribute = [](int* value, CUdevice_attribute attribute, CUdevice) {
    switch (attribute) {
      case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
        return Give(value, 9);
      case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
        return Give(value, 0);
      case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
        return Give(value, 132);
      default:
        return CUDA_ERROR_NOT_SUPPORTED;
    }
  };
  api.cuDevicePrimaryCtxRetain = [](CUcontext* context, CUdevice) {
    static CUctx_st primary;
    return Give(context, &primary);
  };
  api.cuCtxSetCurrent = [](CUcontext context) { return Give(&current_context, context); };
}

void AddMemory(DriverApi& api) {
  api.cuMemAlloc = [](CUdeviceptr* address, size_t bytes) {
    if (current_context == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
    if (bytes == 0) return CUDA_ERROR_INVALID_VALUE;
    void* memory = nullptr;
    if (bytes > kMemoryBytes || posix_memalign(&memory, 256, bytes) != 0) {
      return CUDA_ERROR_OUT_OF_MEMORY;
    }
    // NaN in every float type, so that reading what nothing wrote shows.
    std::memset(memory, 0xff, bytes);
    return Give(address, reinterpret_cast<CUdeviceptr>(memory));
  };
  api.cuMemFree = [](CUdeviceptr address) {
    std::free(OnHost(address));
    return CUDA_SUCCESS;
  };
  api.cuMemAllocAsync = [](CUdeviceptr* address, size_t bytes, CUstream) {
    return HostDriver().cuMemAlloc(address, bytes);
  };
  api.cuMemFreeAsync = [](CUdeviceptr address, CUstream stream) {
    // A recording keeps it.
    return EnqueueOnHost(stream, [memory = std::shared_ptr<void>(OnHost(address), std::free)] {});
  };
  api.cuMemcpyHtoDAsync = [](CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
    return EnqueueOnHost(stream, [=] { std::memcpy(OnHost(to), from, bytes); });
  };
  api.cuMemcpyDtoHAsync = [](void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return EnqueueOnHost(stream, [=] { std::memcpy(to, OnHost(from), bytes); });
  };
  api.cuMemcpyDtoDAsync = [](CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return EnqueueOnHost(stream, [=] { std::memcpy(OnHost(to), OnHost(from), bytes); });
  };
  api.cuMemsetD8Async = [](CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
    return EnqueueOnHost(stream, [=] { std::memset(OnHost(to), value, bytes); });
  };
}

void AddStreams(DriverApi& api) {
  api.cuStreamCreate = Create;
  api.cuStreamDestroy = Destroy;
  api.cuStreamSynchronize = [](CUstream stream) {
    return stream->capture ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : CUDA_SUCCESS;
  };
  api.cuEventCreate = Create;
  api.cuEventDestroy = Destroy;
  api.cuEventRecordWithFlags = [](CUevent event, CUstream stream, unsigned flags) {
    if (flags == CU_EVENT_RECORD_EXTERNAL && !stream->capture) return CUDA_ERROR_ILLEGAL_STATE;
    return EnqueueOnHost(stream, [=] { event->time = std::chrono::steady_clock::now(); });
  };
  api.cuEventElapsedTime = [](float* time, CUevent start, CUevent end) {
    return Give(time, std::chrono::duration<float, std::milli>(end->time - start->time).count());
  };
}

void AddGraphs(DriverApi& api) {
  api.cuStreamBeginCapture = [](CUstream stream, CUstreamCaptureMode) {
    if (stream->capture) return CUDA_ERROR_ILLEGAL_STATE;
    stream->capture = std::make_unique<CUgraph_st>();
    return CUDA_SUCCESS;
  };
  api.cuStreamEndCapture = [](CUstream stream, CUgraph* graph) {
    return stream->capture ? Give(graph, stream->capture.release()) : CUDA_ERROR_ILLEGAL_STATE;
  };
  api.cuGraphInstantiate = [](CUgraphExec* recording, CUgraph graph, unsigned long long) {
    return Give(recording, new CUgraphExec_st{*graph});
  };
  api.cuGraphLaunch = [](CUgraphExec recording, CUstream stream) {
    ++graph_launches;
    return EnqueueOnHost(stream, [=] {
      for (const std::function<void()>& work : recording->work) work();
    });
  };
  api.cuGraphDestroy = Destroy;
  api.cuGraphExecDestroy = Destroy;
}

const bool kReplaced = (Library<DriverApi>::Replace(&HostDriver()), true);

}  // namespace

DriverApi& HostDriver() {
  static DriverApi driver = [] {
    DriverApi api;
    AddDevice(api);
    AddMemory(api);
    AddStreams(api);
    AddGraphs(api);
    return api;
  }();
  return driver;
}

CUresult EnqueueOnHost(CUstream stream, std::function<void()> work) {
  if (current_context == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  if (stream->capture) {
    stream->capture->work.push_back(std::move(work));
  } else {
    work();
  }
  return CUDA_SUCCESS;
}

int64_t HostGraphLaunches() { return graph_launches; }

}  // namespace frit::cuda
