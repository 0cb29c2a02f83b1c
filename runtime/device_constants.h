#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <tuple>

#include "frit/ir/tensor/tensor.h"
#include "frit/runtime/device.h"

namespace frit::runtime {

// Lets executables share their constants on a device with memory of its own. A constant is known by
// its address on the host. Threads may share it.
class DeviceConstants {
 public:
  // The constant's copy on the device, which is made unless some executable still has one.
  DeviceMemory Send(const Tensor& constant, Device& device, Stream& stream);

 private:
  struct Copy {
    // Once this has expired, the address may hold other numbers.
    std::weak_ptr<std::byte> on_host;
    std::weak_ptr<std::byte> on_device;
  };

  std::mutex mutex_;
  std::map<std::tuple<const Device*, const std::byte*, int64_t>, Copy> copies_;
  size_t next_sweep_ = 0;
};

}  // namespace frit::runtime
