#include <sys/mman.h>

#include <cstdlib>
#include <cstring>

#include "frit/ir/error.h"
#include "frit/ir/shape.h"
#include "frit/runtime/device.h"

namespace frit::runtime {
namespace {

class HostStream : public Stream {
 public:
  void CopyToDevice(std::byte* to, const std::byte* from, int64_t bytes) override {
    Copy(to, from, bytes);
  }
  void CopyToHost(std::byte* to, const std::byte* from, int64_t bytes) override {
    Copy(to, from, bytes);
  }
  void Copy(std::byte* to, const std::byte* from, int64_t bytes) override {
    std::memmove(to, from, bytes);
  }
  void Fill(std::byte* to, uint8_t value, int64_t bytes) override { std::memset(to, value, bytes); }
  void Wait() override {}
};

class Host : public Device {
 public:
  bool uses_host_memory() const override { return true; }

  DeviceMemory Allocate(int64_t bytes) override {
    constexpr int64_t kHugePage = 2 << 20;
    const int64_t alignment = bytes >= kHugePage ? kHugePage : 256;
    void* data = std::aligned_alloc(alignment, RoundUp(bytes + 1, alignment));
    if (data == nullptr) {
      Throw(absl::StatusCode::kResourceExhausted,
            absl::StrCat("cannot allocate ", bytes, " bytes"));
    }
    // Only advice, so a refusal is no error.
    if (alignment == kHugePage) madvise(data, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
    return {static_cast<std::byte*>(data), std::free};
  }

  std::unique_ptr<Stream> NewStream() override { return std::make_unique<HostStream>(); }
};

}  // namespace

std::shared_ptr<Device> HostDevice() {
  static const auto* device = new std::shared_ptr<Device>(new Host);
  return *device;
}

}  // namespace frit::runtime
