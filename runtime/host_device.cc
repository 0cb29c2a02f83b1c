#include <sys/mman.h>

#include <cstdlib>
#include <cstring>

#include "frit/ir/error.h"
#include "frit/ir/tensor/shape.h"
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
    const auto check = [&](bool succeeded) {
      if (succeeded) return;
      Throw(absl::StatusCode::kResourceExhausted,
            absl::StrCat("cannot allocate ", bytes, " bytes"));
    };
    if (bytes < kHugePage) {
      void* data = std::aligned_alloc(256, RoundUp(bytes + 1, 256));
      check(data != nullptr);
      return {static_cast<std::byte*>(data), std::free};
    }
    // Not from malloc, which may hand back memory that already lies on small pages.
    const int64_t size = bytes + kHugePage;
    void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    check(start != MAP_FAILED);
    std::byte* data =
        static_cast<std::byte*>(start) + -reinterpret_cast<uintptr_t>(start) % kHugePage;
    // Only advice, so a refusal is no error.
    madvise(data, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
    return {data, [start, size](std::byte*) { munmap(start, size); }};
  }

  std::unique_ptr<Stream> NewStream() override { return std::make_unique<HostStream>(); }
};

}  // namespace

void Stream::Borrow(void*) {
  Unsupported(
      "the tensors are not in host memory, which this target needs: copy them there, or compile "
      "for the target cuda");
}

DeviceMemory Device::AllocatePinned(int64_t bytes) { return HostDevice()->Allocate(bytes); }

std::shared_ptr<Device> HostDevice() {
  static const auto* device = new std::shared_ptr<Device>(new Host);
  return *device;
}

}  // namespace frit::runtime
