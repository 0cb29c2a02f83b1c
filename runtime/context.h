#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "frit/runtime/device_tensor.h"
#include "frit/runtime/executable.h"
#include "frit/runtime/profiler.h"

namespace frit::runtime {

class Replays;
class RunsInFlight;

// What one caller needs to run an executable: the arena, the assigned parameters and the random
// counter. Only one thread may use it at a time.
class Context {
 public:
  static absl::StatusOr<std::unique_ptr<Context>> Create(
      std::shared_ptr<const Executable> executable);
  // On the device with this number. It takes working memory only once a run needs some.
  static absl::StatusOr<std::unique_ptr<Context>> CreateOn(
      int ordinal, std::shared_ptr<const Executable> executable);
  // Waits for the enqueued runs, and warns on stderr of a failure that no call has reported.
  ~Context();

  const Executable& executable() const { return *executable_; }
  int ordinal() const { return ordinal_; }

  // Goes on with another executable of the same device. Assigned parameters are matched by name,
  // and stay where they are, even those that it lacks. The arena grows if it is too small. On an
  // error the context keeps the executable that it had.
  absl::Status SwitchTo(std::shared_ptr<const Executable> executable);

  // Writes the caller's `outputs`. Frit allocates nothing here, though oneDNN does. The tensors are
  // in the executable's order and have its types. No output may overlap an input, a weight or
  // another output, except as `Plan::updated_inputs` allows. After a failed run the outputs'
  // contents are undefined, and the parameters are unchanged.
  absl::Status Run(std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                   Profiler* profiler = nullptr);
  // The same by name, into new tensors.
  absl::StatusOr<NamedTensors> Run(const NamedTensors& inputs);

  // As `Run`, on tensors in the device's memory. The work goes to `stream`, which is a
  // `DeviceStream::handle`, and this returns without waiting unless the program must branch on a
  // result or may have to undo a scatter. `workspace` is null, or has `workspace_bytes()` aligned
  // to 256 for this run to use in place of the arena.
  //
  // A failed check is reported by `Wait`, or by the first call that finds it, which then does
  // nothing else. That run and those enqueued after it have changed no parameter, and their
  // outputs are undefined.
  absl::Status Enqueue(void* stream, std::span<const DeviceTensor> inputs,
                       std::span<const DeviceTensor> outputs, void* workspace = nullptr);
  absl::Status Wait();

  // Runs again on the inputs that the last run left on the device, and leaves the outputs there.
  // So it times a run without its copies. Only for a context that `has_device_memory`.
  absl::Status Rerun(Profiler* profiler = nullptr);
  bool has_device_memory() const { return !is_host_; }

  // Each copies the value of a parameter that one of the context's executables has assigned.
  absl::StatusOr<Tensor> GetParameter(std::string_view name);
  absl::Status SetParameter(std::string_view name, const Tensor& value);
  bool has_parameter(std::string_view name) const { return state_numbers_.contains(name); }

  // It starts at zero, and advances before each run. Setting it seeds the context.
  uint64_t random_counter() const { return random_counter_; }
  void set_random_counter(uint64_t counter) { random_counter_ = counter; }

 private:
  // The bytes of one of the caller's tensors.
  struct Extent {
    const std::byte* begin;
    const std::byte* end;
    const Port* port;
    bool is_output;
  };

  // An assigned parameter. A run reads `present` and writes `next`, and if it succeeds they change
  // places. `next` is null as long as every executable has updated it in place.
  struct StateMemory {
    TensorType type;
    DeviceMemory present;
    DeviceMemory next;
  };

  // A port's tensor in a run on a device.
  struct Argument {
    std::byte* data;
    int64_t bytes;
    bool is_in_host_memory;
  };

  Context();

  void Adopt(std::shared_ptr<const Executable> executable);
  Ints AddStates(const Executable& executable);
  void TakeMemory(const Executable& executable);
  void Grow(DeviceMemory& memory, int64_t& size, int64_t bytes);
  void UseWorkspace(std::byte* workspace);
  void SwapStates(const Ints& numbers);

  template <typename T>
  void CheckArguments(std::span<const T> inputs, std::span<const T> outputs);
  void CheckOverlap();
  std::byte* AddressOf(const Range& range, std::span<const Tensor> inputs,
                       std::span<const Tensor> outputs) const;
  int64_t FindState(std::string_view name) const;

  template <typename Body>
  absl::Status Exclusively(Profiler* profiler, const Body& body);
  void PointAt(std::span<const Tensor> inputs, std::span<const Tensor> outputs);
  void RunUpToOverwrites(bool waits);

  // These are in context_on_device.cc.
  void PrepareKernels(const Executable& executable);
  void RunOnDevice(std::byte* workspace, bool waits);
  void PlaceArguments();
  void RunPlacedSteps(bool waits);
  void ReportEarlierFailure(bool waits);

  void OverwriteStatesOnHost(std::span<const Tensor> inputs, std::span<const Tensor> outputs);
  bool RunStepsLeft();
  void FinishInterruptedRun();
  void Undo();
  void RunSteps(std::span<const Step> steps);
  void RunLoop(const Step& loop);
  void RunReplayable(std::span<const Step> steps);
  void RunKernel(const Step& step);
  void Start(const Step& step);
  bool ReadCondition(const Step& step);
  void SendRunState(uint64_t random_counter);
  void ThrowIfFailed();
  bool overwrites_state() const {
    return first_overwriting_step_ < executable_->plan().steps.size();
  }
  RunState* device_state() const { return reinterpret_cast<RunState*>(run_state_.get()); }

  std::shared_ptr<Device> device_;
  int ordinal_ = 0;
  std::shared_ptr<const Executable> executable_;
  const std::vector<DeviceMemory>* constants_ = nullptr;
  bool is_host_ = true;
  bool allocates_ahead_ = false;
  DeviceMemory arena_;
  int64_t arena_bytes_ = 0;
  // The arena, or what a caller has given in its place.
  std::byte* workspace_ = nullptr;
  DeviceMemory run_state_;
  std::vector<StateMemory> states_;
  std::map<std::string, int64_t, std::less<>> state_numbers_;
  // Positions in `states_`: for each of the executable's states, and those whose next copy it
  // writes.
  Ints own_states_;
  Ints swapped_states_;
  std::unique_ptr<Stream> stream_;

  // These are for a device with memory of its own.
  std::unique_ptr<Replays> replays_;
  std::unique_ptr<RunsInFlight> in_flight_;
  // The inputs, and then the outputs.
  std::vector<Argument> arguments_;
  // Where the kernels see each of those, and then the other addresses that a recording depends on.
  std::vector<std::byte*> places_;
  // For the arguments that kernels do not use where they are.
  DeviceMemory copies_;
  int64_t copies_bytes_ = 0;
  bool holds_inputs_ = false;

  // The address of each of the executable's ranges, and then which of those may change from run to
  // run.
  std::vector<std::byte*> addresses_;
  Ints changing_addresses_;
  std::vector<Extent> extents_;

  // Positions in the plan's steps: the first that writes a state in place, and the first that does
  // so with no undo. No check can fail after that one. Either is past the end if there is none.
  size_t first_overwriting_step_ = 0;
  size_t first_irreversible_step_ = 0;
  // By step index, the error word just after each step that has an undo. So it is zero for those
  // that wrote in this run. Both are empty until an executable has such a step.
  DeviceMemory errors_after_steps_;
  std::vector<uint32_t> errors_on_host_;
  // On the host, a run that is interrupted past the first irreversible step is finished by the
  // context's next use, on copies of the arguments.
  std::optional<size_t> next_step_left_;
  std::vector<Tensor> copied_arguments_;
  // Why the steps that were left have been undone. A signal's handler may have run them, so the
  // failure waits here for the run's own caller.
  absl::Status undone_because_;

  uint64_t random_counter_ = 0;
  // As last sent to the device.
  RunState sent_state_;
  Profiler* profiler_ = nullptr;
  // Zero, or the `ForkGeneration` of the process in which a run is under way.
  std::atomic<int> running_in_ = 0;
};

}  // namespace frit::runtime
