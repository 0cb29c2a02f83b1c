#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

namespace frit::runtime {

using DeviceMemory = std::shared_ptr<std::byte>;

// What kernels read and write besides their buffers. Each context has one, in device memory.
struct RunState {
  uint64_t random_counter = 0;
  // Zero if no check has failed. Otherwise one more than the index of the failed check's message in
  // `Plan::error_messages`.
  uint32_t error = 0;
};

// One context's ordered queue of work on a device. Errors are thrown.
class Stream {
 public:
  virtual ~Stream() = default;

  virtual void CopyToDevice(std::byte* to, const std::byte* from, int64_t bytes) = 0;
  // Also waits for the copy.
  virtual void CopyToHost(std::byte* to, const std::byte* from, int64_t bytes) = 0;
  virtual void Copy(std::byte* to, const std::byte* from, int64_t bytes) = 0;
  virtual void Fill(std::byte* to, uint8_t value, int64_t bytes) = 0;
  virtual void Wait() = 0;

  // `launch` enqueues the same work, on the same addresses, whenever it is passed with this `key`.
  // So a device may record it once and replay the recording.
  virtual void Repeat(const void* /*key*/, const std::function<void()>& launch) { launch(); }
  // Repeats `launch` likewise, waits, and returns the milliseconds that it took by the device's own
  // clock. Nothing if the device has none.
  virtual std::optional<double> Time(const void* key, const std::function<void()>& launch) {
    Repeat(key, launch);
    Wait();
    return std::nullopt;
  }
  // No key from `first` up to `end` is passed again, so their recordings may go.
  virtual void Forget(const void* /*first*/, const void* /*end*/) {}

  // From `Borrow` to `GiveBack`, work goes to a caller's own queue, such as a CUstream. All work
  // still runs in the order in which it was given, and neither waits.
  virtual void Borrow(void* queue);
  virtual void GiveBack() {}
  // As `CopyToHost`, to memory from `Device::AllocatePinned`, but it need not wait.
  virtual void StartCopyToHost(std::byte* to, const std::byte* from, int64_t bytes) {
    CopyToHost(to, from, bytes);
  }
};

class Device {
 public:
  virtual ~Device() = default;

  // If true, kernels read and write the caller's tensors in place.
  virtual bool uses_host_memory() const = 0;
  // Aligned to 256 bytes. Throws when there is no room.
  virtual DeviceMemory Allocate(int64_t bytes) = 0;
  virtual std::unique_ptr<Stream> NewStream() = 0;

  // The device of the same kind that has this number. One that a backend gives has the number 0.
  // Null if its kind has only that one.
  virtual std::shared_ptr<Device> WithOrdinal(int /*ordinal*/) { return nullptr; }
  // Kernels are prepared and run inside this, so a device can make itself the thread's current one.
  virtual void WhileCurrent(const std::function<void()>& body) { body(); }
  // Host memory that the device can write while the host runs on.
  virtual DeviceMemory AllocatePinned(int64_t bytes);
};

std::shared_ptr<Device> HostDevice();

}  // namespace frit::runtime
