#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "frit/runtime/memory_plan.h"

namespace frit::runtime {

class DeviceConstants;

// A compiled program. It never changes, so threads share one, each with its own `Context`.
class Executable {
 public:
  // Plans the memory. Only a context touches the device, so the hardware need not be present yet.
  // Throws on failure.
  Executable(Plan plan, std::shared_ptr<Device> device, std::shared_ptr<ThreadPool> pool,
             std::shared_ptr<DeviceConstants> shared_constants = nullptr);
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;

  const std::vector<Port>& inputs() const { return plan_.inputs; }
  const std::vector<Port>& outputs() const { return plan_.outputs; }

  // Uninitialised tensors for `Context::Run` to write.
  absl::StatusOr<std::vector<Tensor>> AllocateOutputs() const;

  // What each context needs besides its assigned parameters.
  int64_t arena_bytes() const { return memory_.arena_bytes + port_bytes_; }
  // The part of that which holds no copy of an input or an output.
  int64_t workspace_bytes() const { return memory_.arena_bytes; }
  // The weights and other constants that steps read, as they are held after packing.
  int64_t constant_bytes() const { return constant_bytes_; }

  // Its list of constants is empty, because the executable has taken them.
  const Plan& plan() const { return plan_; }
  // The steps by their index, with those in blocks and without those that undo.
  const std::vector<const Step*>& steps() const { return steps_; }
  const MemoryPlan& memory_plan() const { return memory_; }

 private:
  friend class Context;

  void NumberSteps(Steps& steps);
  void ListRanges(Step& step);
  void PlaceConstants();
  // Copies them to the device, unless an earlier context has. The result is by their index.
  const std::vector<DeviceMemory>& ConstantsOn(Device& device, Stream& stream) const;
  Tensor ConstantOnHost(int64_t index) const;
  bool OverlapsConstant(const std::byte* begin, const std::byte* end) const;

  // Declared first, to outlive the kernels and the memory.
  std::shared_ptr<Device> device_;
  std::shared_ptr<ThreadPool> pool_;
  Plan plan_;
  MemoryPlan memory_;
  std::vector<const Step*> steps_;
  // Each step's reads, writes and scratch, in the order of a context's table of addresses.
  std::vector<Range> ranges_;
  // For each device that has run it. A constant that no step reads is null.
  mutable std::map<Device*, std::vector<DeviceMemory>> constants_;
  // The constants to send, by index. Once sent they are kept on the host only if others need them.
  struct Source {
    TensorType type;
    std::shared_ptr<std::byte> unsent;
    std::weak_ptr<std::byte> elements;
  };
  mutable std::map<int64_t, Source> sources_;
  mutable std::mutex sending_;
  // May be null.
  std::shared_ptr<DeviceConstants> shared_constants_;
  int64_t constant_bytes_ = 0;
  // For finding overlaps: the start of each constant in host memory, in order, with the furthest
  // end of any constant up to it.
  std::vector<std::pair<const std::byte*, const std::byte*>> host_constants_;
  // Room for the inputs and the outputs, on a device with memory of its own.
  int64_t port_bytes_ = 0;
  // Whether a run has to wait for the device, to branch or to put state back.
  bool waits_for_device_ = false;
  // Whether it writes state even after an earlier run has failed.
  bool writes_state_unchecked_ = false;
};

// The tensors in the order of `ports`. Throws on a missing or unknown name, or a wrong type.
std::vector<Tensor> OrderInputs(const std::vector<Port>& ports, const NamedTensors& inputs);

// Throws unless the tensor suits the port. The message calls the port a `kind`.
void CheckArgument(std::string_view kind, const Port& port, const Tensor& tensor);

// Uninitialised, and laid out as an arena is: aligned, and on huge pages if large. Throws when
// there is no room.
Tensor AllocateHostTensor(const TensorType& type);

}  // namespace frit::runtime
