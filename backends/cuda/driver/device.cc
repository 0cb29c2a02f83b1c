#include "frit/backends/cuda/driver/device.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "absl/container/flat_hash_map.h"
#include "frit/backends/cuda/driver/driver.h"
#include "frit/ir/error.h"

namespace frit::cuda {
namespace {

CUdeviceptr OnDevice(const std::byte* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

class GpuStream : public runtime::Stream {
 public:
  GpuStream() { FRIT_CUDA_CALL(cuStreamCreate, &stream_, CU_STREAM_NON_BLOCKING); }
  GpuStream(const GpuStream&) = delete;
  GpuStream& operator=(const GpuStream&) = delete;
  ~GpuStream() override {
    for (const auto& entry : recordings_) {
      if (entry.second != nullptr) FRIT_CUDA_RELEASE(cuGraphExecDestroy, entry.second);
    }
    for (CUevent event : events_) {
      if (event != nullptr) FRIT_CUDA_RELEASE(cuEventDestroy, event);
    }
    FRIT_CUDA_RELEASE(cuStreamDestroy, stream_);
  }

  CUstream native() const { return stream_; }

  void CopyToDevice(std::byte* to, const std::byte* from, int64_t bytes) override {
    if (bytes > 0) FRIT_CUDA_CALL(cuMemcpyHtoDAsync, OnDevice(to), from, bytes, stream_);
  }
  void CopyToHost(std::byte* to, const std::byte* from, int64_t bytes) override {
    if (bytes > 0) FRIT_CUDA_CALL(cuMemcpyDtoHAsync, to, OnDevice(from), bytes, stream_);
    Wait();
  }
  void Copy(std::byte* to, const std::byte* from, int64_t bytes) override {
    if (bytes > 0) FRIT_CUDA_CALL(cuMemcpyDtoDAsync, OnDevice(to), OnDevice(from), bytes, stream_);
  }
  void Fill(std::byte* to, uint8_t value, int64_t bytes) override {
    if (bytes > 0) FRIT_CUDA_CALL(cuMemsetD8Async, OnDevice(to), value, bytes, stream_);
  }
  void Wait() override { FRIT_CUDA_CALL(cuStreamSynchronize, stream_); }

  void Repeat(const void* key, const std::function<void()>& launch) override {
    const auto found = recordings_.find(key);
    if (found == recordings_.end()) {
      launch();
      recordings_[key] = nullptr;
      return;
    }
    if (found->second == nullptr) found->second = Record(launch);
    FRIT_CUDA_CALL(cuGraphLaunch, found->second, stream_);
  }

  // The events are part of the recording, so the time leaves out the host's cost of launching.
  std::optional<double> Time(const void* key, const std::function<void()>& launch) override {
    for (CUevent& event : events_) {
      if (event == nullptr) FRIT_CUDA_CALL(cuEventCreate, &event, CU_EVENT_DEFAULT);
    }
    const unsigned flags =
        recordings_.contains(key) ? CU_EVENT_RECORD_EXTERNAL : CU_EVENT_RECORD_DEFAULT;
    Repeat(key, [&] {
      FRIT_CUDA_CALL(cuEventRecordWithFlags, events_[0], stream_, flags);
      launch();
      FRIT_CUDA_CALL(cuEventRecordWithFlags, events_[1], stream_, flags);
    });
    Wait();
    float milliseconds = 0;
    FRIT_CUDA_CALL(cuEventElapsedTime, &milliseconds, events_[0], events_[1]);
    return milliseconds;
  }

 private:
  CUgraphExec Record(const std::function<void()>& launch) {
    // Other threads may go on allocating and running their own contexts.
    FRIT_CUDA_CALL(cuStreamBeginCapture, stream_, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
    const absl::Status launched = Guard(launch);
    CUgraph graph = nullptr;
    const CUresult ended = CurrentDriver().cuStreamEndCapture(stream_, &graph);
    const absl::Cleanup destroy = [&] {
      if (graph != nullptr) FRIT_CUDA_RELEASE(cuGraphDestroy, graph);
    };
    OrThrow(launched);
    Check(ended, "cuStreamEndCapture");
    CUgraphExec recording = nullptr;
    FRIT_CUDA_CALL(cuGraphInstantiate, &recording, graph, 0);
    return recording;
  }

  CUstream stream_ = nullptr;
  CUevent events_[2] = {};
  // Null for work that has run only once.
  absl::flat_hash_map<const void*, CUgraphExec> recordings_;
};

class Gpu : public runtime::Device {
 public:
  bool uses_host_memory() const override { return false; }

  runtime::DeviceMemory Allocate(int64_t bytes) override {
    CUdeviceptr address = 0;
    const CUresult result = CurrentDriver().cuMemAlloc(&address, std::max<int64_t>(bytes, 1));
    if (result == CUDA_ERROR_OUT_OF_MEMORY) {
      Throw(absl::StatusCode::kResourceExhausted,
            absl::StrCat("cannot allocate ", bytes, " bytes on the GPU"));
    }
    Check(result, "cuMemAlloc");
    return {reinterpret_cast<std::byte*>(address),  // NOLINT(performance-no-int-to-ptr)
            [](std::byte* memory) { FRIT_CUDA_RELEASE(cuMemFree, OnDevice(memory)); }};
  }

  std::unique_ptr<runtime::Stream> NewStream() override { return std::make_unique<GpuStream>(); }
};

}  // namespace

std::shared_ptr<runtime::Device> GpuDevice() {
  static const auto* device = new std::shared_ptr<runtime::Device>(new Gpu);
  return *device;
}

CUstream NativeStream(runtime::Stream& stream) { return static_cast<GpuStream&>(stream).native(); }

}  // namespace frit::cuda
