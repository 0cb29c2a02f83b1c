#include "frit/runtime/executable.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_join.h"
#include "frit/ir/error.h"
#include "frit/runtime/device_constants.h"

namespace frit::runtime {

Executable::Executable(Plan plan, std::shared_ptr<Device> device, std::shared_ptr<ThreadPool> pool,
                       std::shared_ptr<DeviceConstants> shared_constants)
    : device_(std::move(device)),
      pool_(std::move(pool)),
      plan_(std::move(plan)),
      memory_(PlanMemory(plan_)),
      shared_constants_(std::move(shared_constants)) {
  NumberSteps(plan_.steps);
  PlaceConstants();
  if (device_->uses_host_memory()) return;
  for (const std::vector<Port>* ports : {&inputs(), &outputs()}) {
    for (const Port& port : *ports) port_bytes_ += RoundUp(port.type.num_bytes(), kArenaAlignment);
  }
  for (const Step& step : plan_.steps) {
    waits_for_device_ |= step.kind != Step::kKernel || !step.is_replayable || !step.undo.empty();
    for (const Range& write : step.writes) {
      if (write.bytes == 0 || step.heeds_failure) continue;
      const Buffer::Kind kind = plan_.buffers[write.buffer].kind;
      writes_state_unchecked_ |= kind == Buffer::kState || kind == Buffer::kNextState;
    }
  }
}

void Executable::NumberSteps(Steps& steps) {
  for (Step& step : steps) {
    step.index = std::ssize(steps_);
    steps_.push_back(&step);
    ListRanges(step);
    for (Step& undo : step.undo) ListRanges(undo);
    for (Steps& block : step.blocks) NumberSteps(block);
  }
}

void Executable::ListRanges(Step& step) {
  step.first_address = std::ssize(ranges_);
  ranges_.insert(ranges_.end(), step.reads.begin(), step.reads.end());
  ranges_.insert(ranges_.end(), step.writes.begin(), step.writes.end());
  ranges_.push_back(step.scratch);
}

void Executable::PlaceConstants() {
  const std::vector<Tensor> tensors = std::exchange(plan_.constants, {});
  if (device_->uses_host_memory()) constants_[device_.get()].resize(tensors.size());
  std::vector<bool> is_placed(tensors.size());
  for (const Range& range : ranges_) {
    if (range.bytes == 0) continue;
    const auto [kind, bytes, index] = plan_.buffers[range.buffer];
    if (kind != Buffer::kConstant || is_placed[index]) continue;
    is_placed[index] = true;
    const Tensor& tensor = tensors[index];
    constant_bytes_ += bytes;
    if (device_->uses_host_memory()) {
      constants_[device_.get()][index] = tensor.storage();
      host_constants_.emplace_back(tensor.data(), tensor.data() + bytes);
    } else {
      sources_[index] = {tensor.type(), tensor.storage(), tensor.storage()};
    }
  }
  std::ranges::sort(host_constants_);
  const std::byte* furthest = nullptr;
  for (auto& [start, end] : host_constants_) end = furthest = std::max(furthest, end);
}

const std::vector<DeviceMemory>& Executable::ConstantsOn(Device& device, Stream& stream) const {
  const std::lock_guard lock(sending_);
  if (const auto sent = constants_.find(&device); sent != constants_.end()) return sent->second;
  DeviceConstants unshared;
  DeviceConstants& sender = shared_constants_ != nullptr ? *shared_constants_ : unshared;
  std::vector<DeviceMemory> copies;
  for (const auto& [index, source] : sources_) {
    copies.resize(index + 1);
    copies[index] = sender.Send(ConstantOnHost(index), device, stream);
  }
  for (auto& [index, source] : sources_) source.unsent = nullptr;
  return constants_[&device] = std::move(copies);
}

Tensor Executable::ConstantOnHost(int64_t index) const {
  const Source& source = sources_.at(index);
  if (const std::shared_ptr<std::byte> elements =
          source.unsent ? source.unsent : source.elements.lock()) {
    return Tensor(source.type, elements.get(), elements);
  }
  const auto& [device, copies] = *constants_.begin();
  Tensor tensor(source.type);
  device->NewStream()->CopyToHost(tensor.data(), copies[index].get(), tensor.num_bytes());
  return tensor;
}

bool Executable::OverlapsConstant(const std::byte* begin, const std::byte* end) const {
  const auto later = std::ranges::partition_point(
      host_constants_, [&](const auto& constant) { return constant.first < end; });
  return later != host_constants_.begin() && std::prev(later)->second > begin;
}

absl::StatusOr<std::vector<Tensor>> Executable::AllocateOutputs() const {
  return Guard([&] {
    std::vector<Tensor> tensors;
    for (const Port& port : outputs()) tensors.push_back(AllocateHostTensor(port.type));
    return tensors;
  });
}

std::vector<Tensor> OrderInputs(const std::vector<Port>& ports, const NamedTensors& inputs) {
  const auto listed = [&] {
    return absl::StrJoin(ports, ", ", [](std::string* out, const Port& port) {
      absl::StrAppend(out, port.name, ": ", port.type);
    });
  };
  std::vector<Tensor> ordered;
  absl::flat_hash_set<std::string_view> known;
  for (const Port& port : ports) {
    const auto found = inputs.find(port.name);
    if (found == inputs.end())
      Fail("input '", port.name, "' is missing; the inputs are (", listed(), ")");
    CheckArgument("input", port, found->second);
    ordered.push_back(found->second);
    known.insert(port.name);
  }
  for (const auto& [name, tensor] : inputs) {
    if (!known.contains(name))
      Fail("no input is named '", name, "'; the inputs are (", listed(), ")");
  }
  return ordered;
}

void CheckArgument(std::string_view kind, const Port& port, const Tensor& tensor) {
  Require(static_cast<bool>(tensor), kind, " '", port.name, "' is null");
  Require(tensor.type() == port.type, kind, " '", port.name, "' must be ", port.type, ", not ",
          tensor.type());
  Require(reinterpret_cast<uintptr_t>(tensor.data()) % ByteWidth(tensor.dtype()) == 0, kind, " '",
          port.name, "' is not aligned to the size of its elements");
}

Tensor AllocateHostTensor(const TensorType& type) {
  const DeviceMemory memory = HostDevice()->Allocate(type.num_bytes());
  return Tensor(type, memory.get(), memory);
}

}  // namespace frit::runtime
