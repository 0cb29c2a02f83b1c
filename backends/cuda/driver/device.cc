#include "frit/backends/cuda/driver/device.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>
#include <optional>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "frit/backends/cuda/driver/driver.h"
#include "frit/ir/error.h"

namespace frit::cuda {
namespace {

bool RecordsGraphs() {
  static const char* const setting = std::getenv("FRIT_CUDA_GRAPHS");
  return setting == nullptr || std::string_view(setting) != "0";
}

class GpuStream : public runtime::Stream {
 public:
  explicit GpuStream(int ordinal) : ordinal_(ordinal) {
    const GpuScope scope(ordinal_);
    FRIT_CUDA_CALL(cuStreamCreate, &own_, CU_STREAM_NON_BLOCKING);
    FRIT_CUDA_CALL(cuEventCreate, &handover_, CU_EVENT_DISABLE_TIMING);
  }
  GpuStream(const GpuStream&) = delete;
  GpuStream& operator=(const GpuStream&) = delete;
  ~GpuStream() override {
    // The attachment may go on to another stream, and so must be idle.
    WarnOnFailure([&] { Wait(); });
    WarnOnFailure([&] {
      const GpuScope scope(ordinal_);
      Drop(recordings_.begin(), recordings_.end());
      for (CUevent event : {handover_, clocks_[0], clocks_[1]}) {
        if (event != nullptr) FRIT_CUDA_CALL(cuEventDestroy, event);
      }
      FRIT_CUDA_CALL(cuStreamDestroy, own_);
    });
  }

  // It needs a scope.
  CUstream Native() {
    if (is_recording_) return own_;
    if (borrowed_) return *borrowed_;
    if (latest_ == kBorrowed) FRIT_CUDA_CALL(cuStreamWaitEvent, own_, handover_, 0);
    latest_ = kOwn;
    return own_;
  }
  std::shared_ptr<void>& attachment() { return attachment_; }

  void CopyToDevice(std::byte* to, const std::byte* from, int64_t bytes) override {
    const GpuScope scope(ordinal_);
    if (bytes > 0) FRIT_CUDA_CALL(cuMemcpyHtoDAsync, OnDevice(to), from, bytes, Native());
  }
  void StartCopyToHost(std::byte* to, const std::byte* from, int64_t bytes) override {
    const GpuScope scope(ordinal_);
    if (bytes > 0) FRIT_CUDA_CALL(cuMemcpyDtoHAsync, to, OnDevice(from), bytes, Native());
  }
  void CopyToHost(std::byte* to, const std::byte* from, int64_t bytes) override {
    StartCopyToHost(to, from, bytes);
    Wait();
  }
  void Copy(std::byte* to, const std::byte* from, int64_t bytes) override {
    const GpuScope scope(ordinal_);
    if (bytes > 0) FRIT_CUDA_CALL(cuMemcpyDtoDAsync, OnDevice(to), OnDevice(from), bytes, Native());
  }
  void Fill(std::byte* to, uint8_t value, int64_t bytes) override {
    const GpuScope scope(ordinal_);
    if (bytes > 0) FRIT_CUDA_CALL(cuMemsetD8Async, OnDevice(to), value, bytes, Native());
  }
  void Wait() override {
    if (latest_ == kNone) return;
    const GpuScope scope(ordinal_);
    FRIT_CUDA_CALL(cuStreamSynchronize, Native());
    if (!borrowed_) latest_ = kNone;
  }

  void Borrow(void* queue) override {
    const GpuScope scope(ordinal_);
    const auto stream = static_cast<CUstream>(queue);
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    FRIT_CUDA_CALL(cuStreamIsCapturing, stream, &capture);
    if (capture != CU_STREAM_CAPTURE_STATUS_NONE) {
      Unsupported(
          "a call cannot be captured in a CUDA graph, since its random numbers, state and "
          "checks would not replay; Frit records and replays graphs of its own");
    }
    if (latest_ == kOwn) FRIT_CUDA_CALL(cuEventRecordWithFlags, handover_, own_, 0);
    if (latest_ != kNone) FRIT_CUDA_CALL(cuStreamWaitEvent, stream, handover_, 0);
    borrowed_ = stream;
    latest_ = kBorrowed;
  }

  // The caller may destroy its stream, so only an event is kept.
  void GiveBack() override {
    CUstream stream = std::exchange(borrowed_, std::nullopt).value_or(own_);
    WarnOnFailure([&] {
      const GpuScope scope(ordinal_);
      FRIT_CUDA_CALL(cuEventRecordWithFlags, handover_, stream, 0);
    });
  }

  void Repeat(const void* key, const std::function<void()>& launch) override {
    const GpuScope scope(ordinal_);
    if (!RecordsGraphs()) return launch();
    const auto found = recordings_.find(key);
    if (found == recordings_.end()) {
      launch();
      recordings_[key] = nullptr;
      return;
    }
    if (found->second == nullptr) found->second = Record(launch);
    if (found->second == nullptr) return launch();
    FRIT_CUDA_CALL(cuGraphLaunch, found->second, Native());
  }

  // The events are part of the recording, so the time leaves out the host's cost of launching.
  std::optional<double> Time(const void* key, const std::function<void()>& launch) override {
    const GpuScope scope(ordinal_);
    for (CUevent& event : clocks_) {
      if (event == nullptr) FRIT_CUDA_CALL(cuEventCreate, &event, CU_EVENT_DEFAULT);
    }
    Repeat(key, [&] {
      const unsigned flags = is_recording_ ? CU_EVENT_RECORD_EXTERNAL : CU_EVENT_RECORD_DEFAULT;
      FRIT_CUDA_CALL(cuEventRecordWithFlags, clocks_[0], Native(), flags);
      launch();
      FRIT_CUDA_CALL(cuEventRecordWithFlags, clocks_[1], Native(), flags);
    });
    Wait();
    float milliseconds = 0;
    FRIT_CUDA_CALL(cuEventElapsedTime, &milliseconds, clocks_[0], clocks_[1]);
    return milliseconds;
  }

  void Forget(const void* first, const void* end) override {
    const GpuScope scope(ordinal_);
    Drop(recordings_.lower_bound(first), recordings_.lower_bound(end));
  }

 private:
  // Null for work that has run only once.
  using Recordings = std::map<const void*, CUgraphExec>;

  // On its own stream, since a caller's may be the default one, which cannot be captured.
  // Null if another thread spoils the recording by waiting for the whole GPU.
  CUgraphExec Record(const std::function<void()>& launch) {
    // Other threads may go on allocating and running their own contexts.
    FRIT_CUDA_CALL(cuStreamBeginCapture, own_, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
    is_recording_ = true;
    const absl::Status launched = Guard(launch);
    is_recording_ = false;
    CUgraph graph = nullptr;
    const CUresult ended = Driver().cuStreamEndCapture(own_, &graph);
    const absl::Cleanup destroy = [&] {
      if (graph != nullptr) FRIT_CUDA_RELEASE(cuGraphDestroy, graph);
    };
    if (ended == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED) return nullptr;
    OrThrow(launched);
    Check(ended, "cuStreamEndCapture");
    CUgraphExec recording = nullptr;
    FRIT_CUDA_CALL(cuGraphInstantiate, &recording, graph, 0);
    return recording;
  }

  // The driver keeps one that is still running until it ends.
  void Drop(Recordings::iterator first, Recordings::iterator end) {
    for (; first != end; first = recordings_.erase(first)) {
      if (first->second != nullptr) FRIT_CUDA_RELEASE(cuGraphExecDestroy, first->second);
    }
  }

  const int ordinal_;
  CUstream own_ = nullptr;
  std::optional<CUstream> borrowed_;
  bool is_recording_ = false;
  // Where the latest work is that may still run. `handover_` follows any on a borrowed stream.
  enum : uint8_t { kNone, kOwn, kBorrowed } latest_ = kNone;
  CUevent handover_ = nullptr;
  CUevent clocks_[2] = {};
  Recordings recordings_;
  std::shared_ptr<void> attachment_;
};

class Gpu : public runtime::Device {
 public:
  explicit Gpu(int ordinal) : ordinal_(ordinal) {}

  bool uses_host_memory() const override { return false; }

  // Freeing waits for the work that may use the memory.
  runtime::DeviceMemory Allocate(int64_t bytes) override {
    const GpuScope scope(ordinal_);
    CUdeviceptr address = 0;
    const CUresult result = Driver().cuMemAlloc(&address, std::max<int64_t>(bytes, 1));
    if (result == CUDA_ERROR_OUT_OF_MEMORY) {
      Throw(absl::StatusCode::kResourceExhausted,
            absl::StrCat("cannot allocate ", bytes, " bytes on the GPU"));
    }
    Check(result, "cuMemAlloc");
    return Owning(reinterpret_cast<void*>(address),  // NOLINT(performance-no-int-to-ptr)
                  [](std::byte* memory) { FRIT_CUDA_CALL(cuMemFree, OnDevice(memory)); });
  }

  runtime::DeviceMemory AllocatePinned(int64_t bytes) override {
    const GpuScope scope(ordinal_);
    void* address = nullptr;
    FRIT_CUDA_CALL(cuMemAllocHost, &address, bytes);
    return Owning(address, [](std::byte* memory) { FRIT_CUDA_CALL(cuMemFreeHost, memory); });
  }

  std::unique_ptr<runtime::Stream> NewStream() override {
    return std::make_unique<GpuStream>(ordinal_);
  }

  std::shared_ptr<runtime::Device> WithOrdinal(int ordinal) override { return GpuDevice(ordinal); }

  void WhileCurrent(const std::function<void()>& body) override {
    const GpuScope scope(ordinal_);
    body();
  }

 private:
  runtime::DeviceMemory Owning(void* address, void (*release)(std::byte*)) const {
    return {static_cast<std::byte*>(address), [release, ordinal = ordinal_](std::byte* memory) {
              WarnOnFailure([&] {
                const GpuScope scope(ordinal);
                release(memory);
              });
            }};
  }

  const int ordinal_;
};

}  // namespace

std::shared_ptr<runtime::Device> GpuDevice(int ordinal) {
  static const auto* const devices = [] {
    auto* all = new std::array<std::shared_ptr<runtime::Device>, kMostGpus>;
    for (int each = 0; each < kMostGpus; ++each) (*all)[each] = std::make_shared<Gpu>(each);
    return all;
  }();
  return ordinal >= 0 && ordinal < kMostGpus ? (*devices)[ordinal] : nullptr;
}

CUstream NativeStream(runtime::Stream& stream) { return static_cast<GpuStream&>(stream).Native(); }

std::shared_ptr<void>& AttachmentOf(runtime::Stream& stream) {
  return static_cast<GpuStream&>(stream).attachment();
}

std::byte* AllocateInOrder(int64_t bytes, runtime::Stream& stream) {
  CUdeviceptr address = 0;
  FRIT_CUDA_CALL(cuMemAllocAsync, &address, std::max<int64_t>(bytes, 1), NativeStream(stream));
  return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}

void FreeInOrder(std::byte* memory, runtime::Stream& stream) {
  FRIT_CUDA_CALL(cuMemFreeAsync, OnDevice(memory), NativeStream(stream));
}

}  // namespace frit::cuda
