// A target for tests whose device behaves like a GPU: it has memory of its own, and it records a
// list of kernels once and afterwards replays the recording, addresses included.

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>

#include "frit/backends/reference_kernel.h"
#include "frit/ir/error.h"

namespace frit {
namespace {

using runtime::DeviceMemory;
using Work = std::function<void()>;

class RecordingDevice : public runtime::Device {
 public:
  bool uses_host_memory() const override { return false; }
  std::unique_ptr<runtime::Stream> NewStream() override;

  DeviceMemory Allocate(int64_t bytes) override {
    DeviceMemory memory = runtime::HostDevice()->Allocate(bytes);
    std::memset(memory.get(), 0xff, bytes);
    const std::lock_guard lock(mutex_);
    // Never freed, so that no host tensor is later given the same address.
    allocations_[memory.get()] = {memory, bytes};
    return memory;
  }

  void RequireOwn(const std::byte* data, int64_t bytes) {
    const std::lock_guard lock(mutex_);
    const auto later = allocations_.upper_bound(data);
    Require(later != allocations_.begin() &&
                data + bytes <= std::prev(later)->first + std::prev(later)->second.second,
            "not in the device's memory");
  }

 private:
  std::mutex mutex_;
  std::map<const std::byte*, std::pair<DeviceMemory, int64_t>> allocations_;
};

class RecordingStream : public runtime::Stream {
 public:
  explicit RecordingStream(RecordingDevice& device) : device_(device) {}

  void CopyToDevice(std::byte* to, const std::byte* from, int64_t bytes) override {
    Wait();
    device_.RequireOwn(to, bytes);
    std::memcpy(to, from, bytes);
  }
  void CopyToHost(std::byte* to, const std::byte* from, int64_t bytes) override {
    Wait();
    device_.RequireOwn(from, bytes);
    std::memcpy(to, from, bytes);
  }
  void Copy(std::byte* to, const std::byte* from, int64_t bytes) override {
    device_.RequireOwn(from, bytes);
    Enqueue([=, this] { CopyToDevice(to, from, bytes); });
  }
  void Fill(std::byte* to, uint8_t value, int64_t bytes) override {
    device_.RequireOwn(to, bytes);
    Enqueue([=] { std::memset(to, value, bytes); });
  }
  void Wait() override { Require(recording_ == nullptr, "cannot wait while recording"); }

  void Repeat(const void* key, const std::function<void()>& launch) override {
    const auto [entry, is_new] = recordings_.try_emplace(key);
    if (is_new) {
      recording_ = &entry->second;
      launch();
      recording_ = nullptr;
    }
    for (const Work& work : entry->second) work();
  }

  void Enqueue(const Work& work) { recording_ == nullptr ? work() : recording_->push_back(work); }

 private:
  RecordingDevice& device_;
  std::map<const void*, std::vector<Work>> recordings_;
  std::vector<Work>* recording_ = nullptr;
};

std::unique_ptr<runtime::Stream> RecordingDevice::NewStream() {
  return std::make_unique<RecordingStream>(*this);
}

// Reports a failure through the error word, as a device's kernel must.
class RecordedKernel : public runtime::Kernel {
 public:
  explicit RecordedKernel(const hlir::Group& group)
      : reference_(group), num_buffers_(group.inputs.size() + group.outputs.size()) {}

  void Run(const runtime::Launch& launch) const override {
    const std::vector<std::byte*> buffers(launch.buffers, launch.buffers + num_buffers_);
    static_cast<RecordingStream&>(launch.stream).Enqueue([this, buffers, launch] {
      runtime::Launch recorded = launch;
      recorded.buffers = buffers.data();
      if (!Guard([&] { reference_.Run(recorded); }).ok()) launch.state->error = launch.first_error;
    });
  }

 private:
  backends::ReferenceKernel reference_;
  size_t num_buffers_;
};

class RecordingBackend : public hlir::Backend {
 public:
  bool Accepts(const hlir::Group&, const Target&) const override { return true; }
  std::shared_ptr<runtime::Device> device() const override { return device_; }

  std::vector<hlir::BuiltKernel> Build(const std::vector<hlir::Group>& groups,
                                       const hlir::BuildOptions&) const override {
    std::vector<hlir::BuiltKernel> kernels;
    for (const hlir::Group& group : groups) {
      std::string check;
      for (const Op* op : group.ops) {
        const std::string cause = op->Is("assert") ? (*op)["message"].string() : "out of range";
        absl::StrAppend(&check, op->Describe(), ": ", cause, "; ");
      }
      kernels.push_back({.kernel = std::make_shared<RecordedKernel>(group),
                         .reads = group.inputs,
                         .writes = group.outputs,
                         .checks = {check},
                         .overwrites = backends::BuildReferenceKernel(group).overwrites,
                         .checks_before_writing = true});
    }
    return kernels;
  }

 private:
  std::shared_ptr<RecordingDevice> device_ = std::make_shared<RecordingDevice>();
};

const bool kRegistered = hlir::RegisterBackend("recording", std::make_unique<RecordingBackend>());

}  // namespace
}  // namespace frit
