#include "frit/runtime/device_constants.h"

namespace frit::runtime {

DeviceMemory DeviceConstants::Send(const Tensor& constant, Device& device, Stream& stream) {
  const std::lock_guard lock(mutex_);
  if (copies_.size() >= next_sweep_) {
    std::erase_if(copies_, [](const auto& entry) { return entry.second.on_device.expired(); });
    next_sweep_ = 2 * copies_.size() + 1;
  }
  Copy& copy = copies_[{&device, constant.data(), constant.num_bytes()}];
  DeviceMemory memory = copy.on_device.lock();
  if (memory != nullptr && !copy.on_host.expired()) return memory;
  memory = device.Allocate(constant.num_bytes());
  stream.CopyToDevice(memory.get(), constant.data(), constant.num_bytes());
  // The next to ask may use it on another stream.
  stream.Wait();
  copy = {constant.storage(), memory};
  return memory;
}

}  // namespace frit::runtime
