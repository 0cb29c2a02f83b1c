#include "frit/backends/cuda/driver/host_driver.h"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

namespace {

using Work = std::function<void()>;

struct Queue {
  std::deque<Work> waiting;
  int64_t num_enqueued = 0;

  void RunUpTo(int64_t count) {
    while (num_enqueued - std::ssize(waiting) < count) {
      const Work work = std::move(waiting.front());
      waiting.pop_front();
      work();
    }
  }
};

}  // namespace

// The driver's handles point to these, which its header leaves undefined.
struct CUgraph_st {
  std::vector<Work> work;
};
struct CUgraphExec_st {
  std::shared_ptr<const CUgraph_st> graph;
};
struct CUstream_st {
  CUctx_st* context = nullptr;
  std::shared_ptr<Queue> queue;
  std::unique_ptr<CUgraph_st> capture;
};
struct CUctx_st {
  CUstream_st default_stream;
};
struct CUevent_st {
  std::shared_ptr<std::chrono::steady_clock::time_point> time =
      std::make_shared<std::chrono::steady_clock::time_point>();
  // The work that it follows.
  std::shared_ptr<Queue> queue;
  int64_t count = 0;
};

namespace frit::cuda {
namespace {

constexpr size_t kMemoryBytes = size_t{80} << 30;
constexpr int kGpus = 2;

struct State {
  std::recursive_mutex mutex;
  CUctx_st contexts[kGpus];
  // A destroyed stream's work still runs, so its queue stays until that has.
  std::vector<std::shared_ptr<Queue>> queues;
  std::map<CUdeviceptr, size_t> allocations;
  std::map<const std::byte*, size_t> pinned;

  void Open(CUstream_st& stream, CUctx_st* context) {
    std::erase_if(
        queues, [](const auto& queue) { return queue.use_count() == 1 && queue->waiting.empty(); });
    stream.context = context;
    stream.queue = queues.emplace_back(std::make_shared<Queue>());
  }
};

State& TheState() {
  static State* const state = [] {
    auto* made = new State;
    for (CUctx_st& context : made->contexts) made->Open(context.default_stream, &context);
    return made;
  }();
  return *state;
}

constexpr int kMostNested = 16;
thread_local CUcontext context_stack[kMostNested];
thread_local int num_contexts = 0;
thread_local bool is_capturing = false;

CUcontext CurrentContext() { return num_contexts > 0 ? context_stack[num_contexts - 1] : nullptr; }

void* OnHost(CUdeviceptr address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

template <typename T>
CUresult Give(T* result, T value) {
  *result = value;
  return CUDA_SUCCESS;
}

template <typename T>
CUresult Destroy(T* handle) {
  delete handle;
  return CUDA_SUCCESS;
}

template <typename Use>
CUresult With(CUstream stream, const Use& use) {
  if (CurrentContext() == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  if (stream == nullptr) stream = &CurrentContext()->default_stream;
  if (stream->context != CurrentContext()) return CUDA_ERROR_INVALID_HANDLE;
  const std::lock_guard lock(TheState().mutex);
  return use(*stream);
}

CUresult Synchronize(CUstream handle) {
  return With(handle, [](CUstream_st& stream) {
    if (stream.capture) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    ++HostDriverCounts().waits;
    stream.queue->RunUpTo(stream.queue->num_enqueued);
    return CUDA_SUCCESS;
  });
}

void AddDevices(DriverApi& api) {
  api.cuInit = [](unsigned) { return CUDA_SUCCESS; };
  api.cuDriverGetVersion = [](int* version) { return Give(version, 13000); };
  api.cuGetErrorString = [](CUresult, const char** text) {
    return Give<const char*>(text, "refused by the driver's double");
  };
  api.cuDeviceGetCount = [](int* count) { return Give(count, kGpus); };
  api.cuDeviceGet = [](CUdevice* device, int ordinal) { return Give(device, ordinal); };
  api.cuDeviceGetName = [](char* name, int length, CUdevice) {
    return std::snprintf(name, length, "double"), CUDA_SUCCESS;
  };
  api.cuDeviceGetAttribute = [](int* value, CUdevice_attribute attribute, CUdevice device) {
    switch (attribute) {
      case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
        return Give(value, HostCapability(device) / 10);
      case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
        return Give(value, HostCapability(device) % 10);
      case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
        return Give(value, 132);
      default:
        return CUDA_ERROR_NOT_SUPPORTED;
    }
  };
  api.cuDevicePrimaryCtxRetain = [](CUcontext* context, CUdevice device) {
    return Give(context, &TheState().contexts[device]);
  };
  api.cuCtxPushCurrent = [](CUcontext context) {
    return num_contexts == kMostNested ? CUDA_ERROR_OUT_OF_MEMORY
                                       : Give(&context_stack[num_contexts++], context);
  };
  api.cuCtxPopCurrent = [](CUcontext* context) {
    return num_contexts == 0 ? CUDA_ERROR_INVALID_CONTEXT
                             : Give(context, context_stack[--num_contexts]);
  };
}

CUresult Allocate(CUdeviceptr* address, size_t bytes) {
  if (CurrentContext() == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  if (bytes == 0) return CUDA_ERROR_INVALID_VALUE;
  void* memory = nullptr;
  if (bytes > kMemoryBytes || posix_memalign(&memory, 256, bytes) != 0)
    return CUDA_ERROR_OUT_OF_MEMORY;
  // NaN in every float type, so that reading what nothing wrote shows.
  std::memset(memory, 0xff, bytes);
  return Give(address, reinterpret_cast<CUdeviceptr>(memory));
}

void AddMemory(DriverApi& api) {
  api.cuMemAlloc = [](CUdeviceptr* address, size_t bytes) {
    if (is_capturing) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (const CUresult result = Allocate(address, bytes); result != CUDA_SUCCESS) return result;
    const std::lock_guard lock(TheState().mutex);
    HostDriverCounts().allocated_bytes +=
        static_cast<int64_t>(TheState().allocations[*address] = bytes);
    return CUDA_SUCCESS;
  };
  api.cuMemFree = [](CUdeviceptr address) {
    const std::lock_guard lock(TheState().mutex);
    ++HostDriverCounts().waits;
    FinishWorkOnHost();
    HostDriverCounts().allocated_bytes -=
        static_cast<int64_t>(TheState().allocations.extract(address).mapped());
    std::free(OnHost(address));
    return CUDA_SUCCESS;
  };
  api.cuMemAllocHost = [](void** address, size_t bytes) {
    const std::lock_guard lock(TheState().mutex);
    auto* memory = static_cast<std::byte*>(std::malloc(bytes));
    TheState().pinned[memory] = bytes;
    return Give<void*>(address, memory);
  };
  api.cuMemFreeHost = [](void* address) {
    const std::lock_guard lock(TheState().mutex);
    FinishWorkOnHost();
    TheState().pinned.erase(static_cast<std::byte*>(address));
    std::free(address);
    return CUDA_SUCCESS;
  };
  api.cuMemAllocAsync = [](CUdeviceptr* address, size_t bytes, CUstream) {
    return Allocate(address, bytes);
  };
  api.cuMemFreeAsync = [](CUdeviceptr address, CUstream stream) {
    // A recording keeps it.
    return EnqueueOnHost(stream, [memory = std::shared_ptr<void>(OnHost(address), std::free)] {});
  };
}

bool IsPinned(const void* address) {
  const std::lock_guard lock(TheState().mutex);
  return std::ranges::any_of(TheState().pinned, [&](const auto& entry) {
    return address >= entry.first && address < entry.first + entry.second;
  });
}

void AddCopies(DriverApi& api) {
  api.cuMemcpyHtoDAsync = [](CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
    // The driver takes a small copy along with the command, and waits to make a larger one.
    constexpr size_t kMostAsynchronous = 64 << 10;
    HostDriverCounts().transferred_bytes += static_cast<int64_t>(bytes);
    if (IsPinned(from)) return EnqueueOnHost(stream, [=] { std::memcpy(OnHost(to), from, bytes); });
    const auto* first = static_cast<const std::byte*>(from);
    const CUresult result = EnqueueOnHost(stream, [=, taken = std::vector(first, first + bytes)] {
      std::memcpy(OnHost(to), taken.data(), bytes);
    });
    return result == CUDA_SUCCESS && bytes > kMostAsynchronous ? Synchronize(stream) : result;
  };
  api.cuMemcpyDtoHAsync = [](void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
    const std::lock_guard lock(TheState().mutex);
    HostDriverCounts().transferred_bytes += static_cast<int64_t>(bytes);
    const CUresult result = EnqueueOnHost(stream, [=] { std::memcpy(to, OnHost(from), bytes); });
    return result == CUDA_SUCCESS && !IsPinned(to) ? Synchronize(stream) : result;
  };
  api.cuMemcpyDtoDAsync = [](CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return EnqueueOnHost(stream, [=] { std::memcpy(OnHost(to), OnHost(from), bytes); });
  };
  api.cuMemsetD8Async = [](CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
    return EnqueueOnHost(stream, [=] { std::memset(OnHost(to), value, bytes); });
  };
  api.cuMemsetD32Async = [](CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
    return EnqueueOnHost(stream,
                         [=] { std::fill_n(static_cast<unsigned*>(OnHost(to)), count, value); });
  };
}

void AddStreams(DriverApi& api) {
  api.cuStreamCreate = [](CUstream* stream, unsigned) {
    if (CurrentContext() == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
    const std::lock_guard lock(TheState().mutex);
    TheState().Open(*(*stream = new CUstream_st), CurrentContext());
    return CUDA_SUCCESS;
  };
  api.cuStreamDestroy = Destroy;
  api.cuStreamSynchronize = Synchronize;
  api.cuStreamWaitEvent = [](CUstream stream, CUevent event, unsigned) {
    return EnqueueOnHost(stream, [queue = event->queue, count = event->count] {
      if (queue != nullptr) queue->RunUpTo(count);
    });
  };
  api.cuEventCreate = [](CUevent* event, unsigned) { return Give(event, new CUevent_st); };
  api.cuEventDestroy = Destroy;
  api.cuEventRecordWithFlags = [](CUevent event, CUstream handle, unsigned flags) {
    return With(handle, [&](CUstream_st& stream) {
      if (flags == CU_EVENT_RECORD_EXTERNAL && !stream.capture) return CUDA_ERROR_ILLEGAL_STATE;
      const CUresult result =
          EnqueueOnHost(handle, [time = event->time] { *time = std::chrono::steady_clock::now(); });
      event->queue = stream.queue;
      event->count = stream.queue->num_enqueued;
      return result;
    });
  };
  api.cuEventElapsedTime = [](float* time, CUevent start, CUevent end) {
    return Give(time, std::chrono::duration<float, std::milli>(*end->time - *start->time).count());
  };
}

void AddGraphs(DriverApi& api) {
  api.cuStreamBeginCapture = [](CUstream stream, CUstreamCaptureMode) {
    if (stream == nullptr) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (stream->capture) return CUDA_ERROR_ILLEGAL_STATE;
    stream->capture = std::make_unique<CUgraph_st>();
    return is_capturing = true, CUDA_SUCCESS;
  };
  api.cuStreamIsCapturing = [](CUstream handle, CUstreamCaptureStatus* status) {
    return With(handle, [&](const CUstream_st& stream) {
      return Give(status,
                  stream.capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE);
    });
  };
  api.cuStreamEndCapture = [](CUstream stream, CUgraph* graph) {
    is_capturing = false;
    return stream->capture ? Give(graph, stream->capture.release()) : CUDA_ERROR_ILLEGAL_STATE;
  };
  api.cuGraphInstantiate = [](CUgraphExec* recording, CUgraph graph, unsigned long long) {
    return Give(recording, new CUgraphExec_st{std::make_shared<CUgraph_st>(*graph)});
  };
  api.cuGraphLaunch = [](CUgraphExec recording, CUstream stream) {
    ++HostDriverCounts().graph_launches;
    return EnqueueOnHost(stream, [graph = recording->graph] {
      for (const Work& work : graph->work) work();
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
    for (const auto add : {AddDevices, AddMemory, AddCopies, AddStreams, AddGraphs}) add(api);
    return api;
  }();
  return driver;
}

CUresult EnqueueOnHost(CUstream handle, std::function<void()> work) {
  return With(handle, [&](CUstream_st& stream) {
    if (stream.capture) {
      stream.capture->work.push_back(std::move(work));
    } else {
      stream.queue->waiting.push_back(std::move(work));
      ++stream.queue->num_enqueued;
    }
    return CUDA_SUCCESS;
  });
}

void FinishWorkOnHost() {
  const std::lock_guard lock(TheState().mutex);
  // The latest stream goes first, so that the order of their making hides nothing.
  const std::vector<std::shared_ptr<Queue>> queues(TheState().queues.rbegin(),
                                                   TheState().queues.rend());
  for (const auto& queue : queues) queue->RunUpTo(queue->num_enqueued);
}

int CurrentHostGpu() {
  return CurrentContext() ? static_cast<int>(CurrentContext() - TheState().contexts) : -1;
}

bool IsCapturingOnThisThread() { return is_capturing; }

std::atomic<int>& HostCapability(int ordinal) {
  static std::atomic<int> capabilities[kGpus] = {90, 90};
  return capabilities[ordinal];
}

HostCounts& HostDriverCounts() {
  static HostCounts counts;
  return counts;
}

}  // namespace frit::cuda
