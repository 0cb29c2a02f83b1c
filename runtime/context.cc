#include "frit/runtime/context.h"

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "frit/ir/error.h"
#include "frit/ir/process/fork.h"
#include "frit/ir/process/interruption.h"
#include "frit/ir/tensor/random.h"

namespace frit::runtime {
namespace {

constexpr int64_t kErrorBytes = sizeof(RunState::error);
// Recordings take memory on the device, and keep their executable alive.
constexpr size_t kMostRecordings = 16;

bool OverwritesState(const Step& step, const Plan& plan) {
  return std::ranges::any_of(step.writes, [&](const Range& write) {
    return write.bytes > 0 && plan.buffers[write.buffer].kind == Buffer::kState;
  });
}

}  // namespace

absl::StatusOr<std::unique_ptr<Context>> Context::Create(
    std::shared_ptr<const Executable> executable) {
  const DelayForks delay;
  return Guard([&] {
    Require(executable != nullptr, "a context needs an executable");
    std::unique_ptr<Context> context(new Context);
    context->is_host_ = executable->device_->uses_host_memory();
    context->run_state_ = executable->device_->Allocate(sizeof(RunState));
    context->Adopt(std::move(executable));
    return context;
  });
}

void Context::Adopt(std::shared_ptr<const Executable> executable) {
  Device& device = *executable->device_;
  const Plan& plan = executable->plan();
  std::shared_ptr<Stream> stream = StreamFor(*executable);
  if (stream == nullptr) {
    stream = device.NewStream();
    executable->SendConstants(*stream);
    if (!is_host_) PrepareKernels(*executable);
  }
  const Uninterruptible whole;
  // A run that was interrupted may have left work in the queue.
  if (stream_ != nullptr) stream_->Wait();
  Ints own_states = AddStates(*executable, *stream);
  // A state that is updated in place has no step that writes a next one.
  Ints swapped_states;
  for (const Range& range : executable->ranges_) {
    if (range.bytes == 0 || plan.buffers[range.buffer].kind != Buffer::kNextState) continue;
    swapped_states.push_back(own_states[plan.buffers[range.buffer].index]);
    StateMemory& state = states_[swapped_states.back()];
    if (state.next == nullptr) state.next = device.Allocate(state.type.num_bytes());
  }
  std::ranges::sort(swapped_states);
  swapped_states.erase(std::ranges::unique(swapped_states).begin(), swapped_states.end());

  const auto position_of_first = [&](const auto& matches) -> size_t {
    return std::ranges::find_if(plan.steps, matches) - plan.steps.begin();
  };
  const size_t first_overwriting =
      position_of_first([&](const Step& step) { return OverwritesState(step, plan); });
  const size_t first_irreversible = position_of_first(
      [&](const Step& step) { return OverwritesState(step, plan) && step.undo.empty(); });
  const int64_t num_errors =
      first_overwriting < first_irreversible ? std::ssize(executable->steps()) : 0;
  if (num_errors > std::ssize(errors_on_host_)) {
    errors_after_steps_ = device.Allocate(num_errors * kErrorBytes);
    errors_on_host_.resize(num_errors);
    ForgetRecordings();
  }
  GrowArena(device, executable->arena_bytes());

  if (!is_host_) {
    const auto known = std::ranges::find(recordings_, executable, &Recordings::executable);
    if (known != recordings_.end()) {
      std::rotate(known, known + 1, recordings_.end());
    } else {
      if (recordings_.size() == kMostRecordings) recordings_.erase(recordings_.begin());
      recordings_.push_back({executable, stream});
    }
  }
  stream_ = std::move(stream);
  executable_ = std::move(executable);
  own_states_ = std::move(own_states);
  swapped_states_ = std::move(swapped_states);
  first_overwriting_step_ = first_overwriting;
  first_irreversible_step_ = first_irreversible;
  holds_inputs_ = false;
  extents_.reserve(plan.inputs.size() + plan.outputs.size());
  ListAddresses();
}

// Null if the executable needs a new one.
std::shared_ptr<Stream> Context::StreamFor(const Executable& executable) const {
  if (is_host_) return stream_;
  for (const Recordings& recordings : recordings_) {
    if (recordings.executable.get() == &executable) return recordings.stream;
  }
  return nullptr;
}

// Returns the position in `states_` of each of the executable's states.
Ints Context::AddStates(const Executable& executable, Stream& stream) {
  Ints numbers;
  for (const auto& [names, initial] : executable.plan().states) {
    const auto known =
        std::ranges::find_if(names, [&](const std::string& name) { return has_parameter(name); });
    if (known != names.end()) {
      numbers.push_back(FindState(*known));
      const TensorType& type = states_[numbers.back()].type;
      Require(type == initial.type(), "parameter '", *known, "' is ", type,
              " in one executable and ", initial.type(), " in another");
    } else {
      const DeviceMemory memory = executable.device_->Allocate(initial.num_bytes());
      stream.CopyToDevice(memory.get(), initial.data(), initial.num_bytes());
      numbers.push_back(std::ssize(states_));
      states_.push_back({initial.type(), memory});
    }
    for (const std::string& name : names) {
      Require(state_numbers_.try_emplace(name, numbers.back()).first->second == numbers.back(),
              "parameters '", name, "' and '", *known, "' are tied in only one executable");
    }
  }
  stream.Wait();
  return numbers;
}

void Context::GrowArena(Device& device, int64_t bytes) {
  if (arena_ != nullptr && bytes <= arena_bytes_) return;
  // The old one goes first, so that there need not be room for both. If there is none for the new
  // one, the next run makes the old one again.
  arena_ = nullptr;
  holds_inputs_ = false;
  ForgetRecordings();
  arena_ = device.Allocate(bytes);
  arena_bytes_ = bytes;
}

void Context::ForgetRecordings() {
  for (Recordings& recordings : recordings_) recordings.is_stale = true;
}

void Context::ChooseRecordings() {
  Recordings& recordings = recordings_.back();
  // An empty list has not been used, or is that of an executable with no state.
  const auto suits = [&](const std::vector<std::byte*>& addresses) {
    return addresses.empty() || std::ranges::equal(addresses, own_states_, {}, {}, [&](int64_t n) {
             return states_[n].present.get();
           });
  };
  if (recordings.is_stale || std::ranges::none_of(recordings.state_addresses, suits)) {
    stream_->Wait();
    stream_ = executable_->device_->NewStream();
    recordings = {executable_, stream_};
  }
  recording_key_ = suits(recordings.state_addresses[0]) ? 0 : 1;
  std::vector<std::byte*>& addresses = recordings.state_addresses[recording_key_];
  addresses.clear();
  for (int64_t number : own_states_) addresses.push_back(states_[number].present.get());
}

void Context::SwapStates() {
  for (int64_t number : swapped_states_) states_[number].present.swap(states_[number].next);
}

void Context::ListAddresses() {
  const Plan& plan = executable_->plan();
  addresses_.clear();
  changing_addresses_.clear();
  for (const Range& range : executable_->ranges_) {
    const Buffer::Kind kind =
        range.bytes == 0 ? Buffer::kTemporary : plan.buffers[range.buffer].kind;
    const bool is_fixed = kind == Buffer::kTemporary || kind == Buffer::kConstant;
    if (!is_fixed) changing_addresses_.push_back(std::ssize(addresses_));
    addresses_.push_back(is_fixed ? AddressOf(range, {}, {}) : nullptr);
  }
}

void Context::PrepareKernels(const Executable& executable) {
  const std::vector<const Step*>& steps = executable.steps();
  std::vector<absl::Status> statuses(steps.size());
  executable.pool_->ParallelFor(static_cast<int>(steps.size()), [&](int index) {
    statuses[index] = Guard([&] {
      if (steps[index]->kernel) steps[index]->kernel->Prepare();
      for (const Step& undo : steps[index]->undo) undo.kernel->Prepare();
    });
  });
  for (size_t index = 0; index < steps.size(); ++index) {
    if (!statuses[index].ok()) throw Error(statuses[index]).Within(steps[index]->name);
  }
}

std::byte* Context::AddressOf(const Range& range, std::span<const Tensor> inputs,
                              std::span<const Tensor> outputs) const {
  if (range.bytes == 0) return arena_.get();
  const auto [kind, bytes, index] = executable_->plan().buffers[range.buffer];
  std::byte* start = nullptr;
  switch (kind) {
    case Buffer::kTemporary:
      start = arena_.get() + executable_->memory_.offsets[range.buffer];
      break;
    case Buffer::kInput:
      start = is_host_ ? inputs[index].data() : arena_.get() + executable_->input_offsets_[index];
      break;
    case Buffer::kOutput:
      start = is_host_ ? outputs[index].data() : arena_.get() + executable_->output_offsets_[index];
      break;
    case Buffer::kConstant:
      start = executable_->constants_[index].get();
      break;
    case Buffer::kState:
      start = states_[own_states_[index]].present.get();
      break;
    case Buffer::kNextState:
      start = states_[own_states_[index]].next.get();
      break;
  }
  return start + range.offset;
}

void Context::CheckArguments(std::span<const Tensor> inputs, std::span<const Tensor> outputs) {
  const auto check = [&](std::span<const Tensor> tensors, const std::vector<Port>& ports,
                         bool is_output) {
    const char* kind = is_output ? "output" : "input";
    Require(tensors.size() == ports.size(), "expected ", ports.size(), " ", kind, "s, not ",
            tensors.size());
    for (size_t index = 0; index < ports.size(); ++index) {
      const Tensor& tensor = tensors[index];
      const Port& port = ports[index];
      CheckArgument(kind, port, tensor);
      if (const int64_t bytes = tensor.num_bytes(); bytes > 0) {
        extents_.push_back({tensor.data(), tensor.data() + bytes, &port, is_output});
      }
    }
  };
  extents_.clear();
  check(inputs, executable_->inputs(), false);
  check(outputs, executable_->outputs(), true);
  CheckOverlap();
}

// Inputs may overlap one another, since nothing writes them.
void Context::CheckOverlap() {
  std::ranges::sort(extents_, {}, &Extent::begin);
  const Extent* furthest = nullptr;
  for (const Extent& extent : extents_) {
    if (furthest != nullptr && furthest->end > extent.begin &&
        (furthest->is_output || extent.is_output)) {
      const Extent& other = extent.is_output ? *furthest : extent;
      Fail("output '", (extent.is_output ? extent : *furthest).port->name, "' overlaps ",
           other.is_output ? "output '" : "input '", other.port->name, "'");
    }
    Require(!extent.is_output || !executable_->OverlapsConstant(extent.begin, extent.end),
            "output '", extent.port->name, "' overlaps a weight");
    if (furthest == nullptr || extent.end > furthest->end) furthest = &extent;
  }
}

template <typename Body>
absl::Status Context::Exclusively(Profiler* profiler, const Body& body) {
  const DelayForks delay;
  const int generation = ForkGeneration();
  if (running_in_.exchange(generation, std::memory_order_acquire) == generation) {
    return absl::FailedPreconditionError("the context is running; give each thread its own");
  }
  absl::Status status = Guard([&] {
    Require(profiler == nullptr || &profiler->executable_ == executable_.get(),
            "the profiler is another executable's");
    FinishInterruptedRun();
    profiler_ = profiler;
    body();
  });
  running_in_.store(0, std::memory_order_release);
  return status;
}

absl::Status Context::SwitchTo(std::shared_ptr<const Executable> executable) {
  return Exclusively(nullptr, [&] {
    Require(executable != nullptr && executable->device_ == executable_->device_,
            "a context can switch only to an executable of its own device");
    if (executable != executable_) Adopt(std::move(executable));
  });
}

absl::Status Context::Run(std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                          Profiler* profiler) {
  return Exclusively(profiler, [&] {
    CheckArguments(inputs, outputs);
    if (arena_ == nullptr) Adopt(executable_);
    CopyInputsToDevice(inputs);
    Execute(inputs, outputs);
  });
}

absl::Status Context::Rerun(Profiler* profiler) {
  return Exclusively(profiler, [&] {
    Require(holds_inputs_, "no run has left its inputs on a device");
    Execute({}, {});
  });
}

absl::StatusOr<NamedTensors> Context::Run(const NamedTensors& inputs) {
  return Guard([&] {
    const std::vector<Tensor> ordered = OrderInputs(executable_->inputs(), inputs);
    const std::vector<Tensor> outputs = OrThrow(executable_->AllocateOutputs());
    OrThrow(Run(ordered, outputs));
    NamedTensors named;
    for (size_t index = 0; index < outputs.size(); ++index) {
      named[executable_->outputs()[index].name] = outputs[index];
    }
    return named;
  });
}

void Context::CopyInputsToDevice(std::span<const Tensor> inputs) {
  for (size_t index = 0; index < executable_->input_offsets_.size(); ++index) {
    stream_->CopyToDevice(arena_.get() + executable_->input_offsets_[index], inputs[index].data(),
                          inputs[index].num_bytes());
  }
  holds_inputs_ = !is_host_;
}

void Context::PointAt(std::span<const Tensor> inputs, std::span<const Tensor> outputs) {
  for (int64_t index : changing_addresses_) {
    addresses_[index] = AddressOf(executable_->ranges_[index], inputs, outputs);
  }
}

void Context::Execute(std::span<const Tensor> inputs, std::span<const Tensor> outputs) {
  const Steps& steps = executable_->plan().steps;
  if (!is_host_) ChooseRecordings();
  PointAt(inputs, outputs);
  if (profiler_ != nullptr) profiler_->StartRun();
  const uint64_t random_counter = NextRandomCounter(random_counter_);
  const bool overwrites = first_overwriting_step_ < steps.size();
  {
    // The counter advances only after these steps, since a signal's handler or a forked child may
    // take a checkpoint amid them.
    const absl::Cleanup advance = [&] { random_counter_ = random_counter; };
    SendRunState(random_counter);
    if (first_overwriting_step_ < first_irreversible_step_)
      stream_->Fill(errors_after_steps_.get(), 0xff, std::ssize(errors_on_host_) * kErrorBytes);
    RunSteps(std::span(steps).first(first_overwriting_step_));
    // A device's kernels write nothing in place once the run has failed, so this need not wait.
    overwrites && !is_host_ ? CheckInterruption() : ThrowIfFailed();
  }
  if (overwrites && is_host_) return OverwriteStatesOnHost(inputs, outputs);
  if (overwrites) OverwriteStatesOnDevice();
  for (size_t index = 0; !is_host_ && index < outputs.size(); ++index) {
    stream_->CopyToHost(outputs[index].data(), arena_.get() + executable_->output_offsets_[index],
                        outputs[index].num_bytes());
  }
  SwapStates();
}

void Context::OverwriteStatesOnDevice() {
  const Uninterruptible whole;
  const absl::Status status = Guard([&] {
    RunSteps(std::span(executable_->plan().steps).subspan(first_overwriting_step_));
    ThrowIfFailed();
  });
  if (!status.ok()) Undo();
  OrThrow(status);
}

void Context::OverwriteStatesOnHost(std::span<const Tensor> inputs,
                                    std::span<const Tensor> outputs) {
  next_step_left_ = first_overwriting_step_;
  undone_because_ = absl::OkStatus();
  if (RunStepsLeft()) return OrThrow(undone_because_);
  // The run is interrupted. It is undone if it still can be, and otherwise finished later.
  if (next_step_left_ <= first_irreversible_step_) {
    Undo();
    Throw(absl::StatusCode::kCancelled, "interrupted");
  }
  absl::Cleanup finish_if_out_of_memory = [&] {
    const Uninterruptible whole;
    RunStepsLeft();
  };
  copied_arguments_.clear();
  for (const auto arguments : {inputs, outputs}) {
    for (const Tensor& argument : arguments) copied_arguments_.push_back(argument.Clone());
  }
  std::move(finish_if_out_of_memory).Cancel();
  const std::span<const Tensor> copies = copied_arguments_;
  PointAt(copies.first(inputs.size()), copies.last(outputs.size()));
  profiler_ = nullptr;
}

// Returns false if it is interrupted. A signal's handler may come back here while this polls.
bool Context::RunStepsLeft() {
  const std::span steps(executable_->plan().steps);
  while (next_step_left_) {
    const size_t position = *std::exchange(next_step_left_, std::nullopt);
    {
      const Uninterruptible whole;
      const absl::Status status = Guard([&] { RunSteps(steps.subspan(position, 1)); });
      if (!status.ok()) {
        // Only a fault in a library gets past this step, and then the states cannot be restored.
        if (position > first_irreversible_step_) OrThrow(status);
        Undo();
        undone_because_ = status;
        break;
      }
    }
    if (position + 1 == steps.size()) {
      SwapStates();
      copied_arguments_.clear();
      break;
    }
    next_step_left_ = position + 1;
    if (Interruption::Poll()) return !next_step_left_;
  }
  return true;
}

void Context::FinishInterruptedRun() {
  if (!RunStepsLeft()) CheckInterruption();
}

// Puts back what this run has written in place, latest first, and ends the run.
void Context::Undo() {
  next_step_left_.reset();
  if (first_overwriting_step_ == first_irreversible_step_) return;
  const Uninterruptible whole;
  stream_->CopyToHost(reinterpret_cast<std::byte*>(errors_on_host_.data()),
                      errors_after_steps_.get(), std::ssize(errors_on_host_) * kErrorBytes);
  SendRunState(sent_state_.random_counter);
  const Steps& steps = executable_->plan().steps;
  for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
    if (errors_on_host_[step->index] != 0) continue;
    for (const Step& undo : step->undo) Enqueue(undo);
  }
  stream_->Wait();
}

void Context::RunSteps(std::span<const Step> steps) {
  const bool replays = !is_host_ && profiler_ == nullptr;
  const auto is_replayable = [](const Step& step) {
    return step.kind == Step::kKernel && step.is_replayable;
  };
  for (auto step = steps.begin(); step != steps.end();) {
    CheckInterruption();
    if (replays && is_replayable(*step)) {
      const auto end = std::find_if_not(step, steps.end(), is_replayable);
      RunReplayable({step, end});
      step = end;
      continue;
    }
    if (step->kind == Step::kIf) RunSteps(step->blocks[ReadCondition(*step) ? 0 : 1]);
    if (step->kind == Step::kLoop) RunLoop(*step);
    if (step->kind == Step::kKernel) RunKernel(*step);
    ++step;
  }
}

void Context::RunLoop(const Step& loop) {
  const uint64_t outer_counter = sent_state_.random_counter;
  for (uint64_t iteration = 0;; ++iteration) {
    CheckInterruption();
    RunSteps(loop.blocks[0]);
    if (!ReadCondition(loop)) break;
    SendRunState(IterationRandomCounter(outer_counter, iteration));
    RunSteps(loop.blocks[1]);
  }
  SendRunState(outer_counter);
}

void Context::RunReplayable(std::span<const Step> steps) {
  // Each copy of the states has its own addresses, and so its own recording.
  const void* key = reinterpret_cast<const std::byte*>(steps.data()) + recording_key_;
  // Two pointers, so that the function holds them without allocating.
  stream_->Repeat(key, [this, &steps] {
    for (const Step& step : steps) Enqueue(step);
  });
}

void Context::RunKernel(const Step& step) {
  if (profiler_ == nullptr) {
    Enqueue(step);
  } else {
    stream_->Wait();
    const auto start = std::chrono::steady_clock::now();
    std::optional<double> device_time;
    if (step.is_replayable) {
      // The 2 keeps this apart from the keys of `RunReplayable`.
      const void* key = reinterpret_cast<const std::byte*>(&step) + 2 + recording_key_;
      device_time = stream_->Time(key, [this, &step] { Enqueue(step); });
    } else {
      Enqueue(step);
      stream_->Wait();
    }
    const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
    profiler_->Add(step, start, device_time.value_or(time.count()));
  }
  // On the host it costs nothing to look after each kernel, so the run stops at its first failure.
  if (is_host_ && device_state()->error != 0) ThrowIfFailed();
}

void Context::Enqueue(const Step& step) {
  std::byte* const* buffers = &addresses_[step.first_address];
  step.kernel->Run({.buffers = buffers,
                    .scratch = buffers[step.reads.size() + step.writes.size()],
                    .state = device_state(),
                    .first_error = step.first_error,
                    .stream = *stream_,
                    .pool = *executable_->pool_});
  if (step.undo.empty()) return;
  stream_->Copy(errors_after_steps_.get() + step.index * kErrorBytes,
                run_state_.get() + offsetof(RunState, error), kErrorBytes);
}

// After a failure the condition may be anything, and a loop might never end.
bool Context::ReadCondition(const Step& step) {
  ThrowIfFailed();
  std::byte condition;
  stream_->CopyToHost(&condition, addresses_[step.first_address], 1);
  return condition != std::byte{0};
}

// Also clears the error word, so no kernel may have run since that was checked.
void Context::SendRunState(uint64_t random_counter) {
  sent_state_.random_counter = random_counter;
  stream_->CopyToDevice(run_state_.get(), reinterpret_cast<const std::byte*>(&sent_state_),
                        sizeof(RunState));
}

void Context::ThrowIfFailed() {
  // A kernel that is interrupted leaves anything in its results.
  CheckInterruption();
  if (executable_->plan().error_messages.empty()) return stream_->Wait();
  RunState state;
  stream_->CopyToHost(reinterpret_cast<std::byte*>(&state), run_state_.get(), sizeof(state));
  if (state.error != 0) Fail(executable_->plan().error_messages.at(state.error - 1));
}

int64_t Context::FindState(std::string_view name) const {
  const auto found = state_numbers_.find(name);
  Require(found != state_numbers_.end(), "the program assigns no parameter named '", name, "'");
  return found->second;
}

absl::StatusOr<Tensor> Context::GetParameter(std::string_view name) {
  return Guard([&] {
    const int64_t index = FindState(name);
    FinishInterruptedRun();
    Tensor value(states_[index].type);
    stream_->CopyToHost(value.data(), states_[index].present.get(), value.num_bytes());
    return value;
  });
}

absl::Status Context::SetParameter(std::string_view name, const Tensor& value) {
  return Guard([&] {
    const int64_t index = FindState(name);
    CheckArgument("parameter", {std::string(name), states_[index].type}, value);
    FinishInterruptedRun();
    stream_->CopyToDevice(states_[index].present.get(), value.data(), value.num_bytes());
    stream_->Wait();
  });
}

}  // namespace frit::runtime
