#include "frit/backends/xpu/host_fallback.h"

#include <algorithm>

#include "frit/backends/all_overwrites.h"
#include "frit/ir/primitives/views.h"

namespace frit::xpu {
namespace {

class Stream : public runtime::Stream {
 public:
  explicit Stream(std::shared_ptr<Device> device) : device_(std::move(device)) {}

  void CopyToDevice(std::byte* to, const std::byte* from, int64_t bytes) override {
    device_->Copy(Device::kToDevice, to, from, bytes);
  }
  void CopyToHost(std::byte* to, const std::byte* from, int64_t bytes) override {
    device_->Copy(Device::kToHost, to, from, bytes);
  }
  void Copy(std::byte* to, const std::byte* from, int64_t bytes) override {
    device_->Copy(Device::kWithinDevice, to, from, bytes);
  }
  void Fill(std::byte* to, uint8_t value, int64_t bytes) override {
    std::fill_n(Staging(bytes), bytes, std::byte{value});
    CopyToDevice(to, Staging(bytes), bytes);
  }
  void Wait() override {}

  // These grow in a context's first run.
  std::byte* Staging(int64_t bytes) {
    if (staging_bytes_ < bytes) {
      staging_ = runtime::HostDevice()->Allocate(bytes);
      staging_bytes_ = bytes;
    }
    return staging_.get();
  }
  std::vector<std::byte*>& addresses() { return addresses_; }

  runtime::Stream& host_stream() { return *host_stream_; }

 private:
  std::shared_ptr<Device> device_;
  runtime::DeviceMemory staging_;
  int64_t staging_bytes_ = 0;
  std::vector<std::byte*> addresses_;
  std::unique_ptr<runtime::Stream> host_stream_ = runtime::HostDevice()->NewStream();
};

class RuntimeDevice : public runtime::Device {
 public:
  explicit RuntimeDevice(std::shared_ptr<xpu::Device> device) : device_(std::move(device)) {}

  bool uses_host_memory() const override { return false; }
  runtime::DeviceMemory Allocate(int64_t bytes) override { return device_->Allocate(bytes); }
  std::unique_ptr<runtime::Stream> NewStream() override {
    return std::make_unique<Stream>(device_);
  }

 private:
  std::shared_ptr<xpu::Device> device_;
};

const Op* ConstantOf(Value value) { return value.ProducerIf(kConstant); }

class HostKernel : public runtime::Kernel {
 public:
  explicit HostKernel(const hlir::BuiltKernel& built) : kernel_(built.kernel) {
    staging_bytes_ = RoundUp(kernel_->scratch_bytes(), kAlignment);
    const auto stage = [&](Value value, bool is_written) {
      buffers_.push_back({{}, staging_bytes_, value.type().num_bytes(), is_written});
      staging_bytes_ += RoundUp(value.type().num_bytes(), kAlignment);
    };
    for (Value read : built.reads) {
      const Op* constant = ConstantOf(read);
      constant ? buffers_.push_back({DataOf(*constant)}) : stage(read, false);
    }
    for (const Tensor& constant : built.constants) buffers_.push_back({constant});
    for (Value write : built.writes) stage(write, true);
  }

  void Run(const runtime::Launch& launch) const override {
    auto& stream = static_cast<Stream&>(launch.stream);
    runtime::RunState state;
    auto* const host_state = reinterpret_cast<std::byte*>(&state);
    auto* const device_state = reinterpret_cast<std::byte*>(launch.state);
    stream.CopyToHost(host_state, device_state, sizeof state);
    // After a failure it must write no state, nor replace the first error with its own.
    if (state.error != 0) return;

    std::byte* const staging = stream.Staging(staging_bytes_);
    std::vector<std::byte*>& addresses = stream.addresses();
    addresses.clear();
    std::byte* const* on_device = launch.buffers;
    for (const auto& [constant, offset, bytes, is_written] : buffers_) {
      addresses.push_back(constant ? constant.data() : staging + offset);
      if (!constant && !is_written) stream.CopyToHost(addresses.back(), *on_device++, bytes);
    }
    kernel_->Run(
        {addresses.data(), staging, &state, launch.first_error, stream.host_stream(), launch.pool});
    if (state.error != 0) return stream.CopyToDevice(device_state, host_state, sizeof state);
    for (const auto& [constant, offset, bytes, is_written] : buffers_) {
      if (is_written) stream.CopyToDevice(*on_device++, staging + offset, bytes);
    }
  }

 private:
  static constexpr int64_t kAlignment = 256;

  // A constant, or else a place in the staging memory, which starts with the kernel's scratch.
  struct Buffer {
    Tensor constant;
    int64_t offset = 0;
    int64_t bytes = 0;
    bool is_written = false;
  };

  std::shared_ptr<const runtime::Kernel> kernel_;
  std::vector<Buffer> buffers_;
  int64_t staging_bytes_;
};

}  // namespace

std::shared_ptr<runtime::Device> AsRuntimeDevice(std::shared_ptr<Device> device) {
  return std::make_shared<RuntimeDevice>(std::move(device));
}

hlir::BuiltKernel OnTheHost(const hlir::BuiltKernel& built) {
  hlir::BuiltKernel staged{.kernel = std::make_shared<HostKernel>(built),
                           .writes = built.writes,
                           .checks = built.checks,
                           .checks_before_writing = true};
  std::ranges::remove_copy_if(built.reads, std::back_inserter(staged.reads), ConstantOf);
  staged.overwrites = backends::AllOverwrites(staged.reads, staged.writes);
  return staged;
}

}  // namespace frit::xpu
