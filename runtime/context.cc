#include "frit/runtime/context.h"

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdio>
#include <type_traits>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "frit/ir/error.h"
#include "frit/ir/process/fork.h"
#include "frit/ir/process/interruption.h"
#include "frit/ir/tensor/random.h"
#include "frit/runtime/replays.h"
#include "frit/runtime/runs_in_flight.h"

namespace frit::runtime {
namespace {

constexpr int64_t kErrorBytes = sizeof(RunState::error);

bool OverwritesState(const Step& step, const Plan& plan) {
  return std::ranges::any_of(step.writes, [&](const Range& write) {
    return write.bytes > 0 && plan.buffers[write.buffer].kind == Buffer::kState;
  });
}

}  // namespace

Context::Context() = default;

Context::~Context() {
  if (is_host_ || executable_ == nullptr) return;
  const absl::Status status = Wait();
  if (!status.ok())
    std::fprintf(stderr, "frit: warning: %s\n", std::string(status.message()).c_str());
}

absl::StatusOr<std::unique_ptr<Context>> Context::Create(
    std::shared_ptr<const Executable> executable) {
  const DelayForks delay;
  return Guard([&] {
    std::unique_ptr<Context> context = OrThrow(CreateOn(0, std::move(executable)));
    context->allocates_ahead_ = true;
    context->TakeMemory(*context->executable_);
    context->UseWorkspace(nullptr);
    return context;
  });
}

absl::StatusOr<std::unique_ptr<Context>> Context::CreateOn(
    int ordinal, std::shared_ptr<const Executable> executable) {
  const DelayForks delay;
  return Guard([&] {
    Require(executable != nullptr, "a context needs an executable");
    std::unique_ptr<Context> context(new Context);
    context->device_ =
        ordinal == 0 ? executable->device_ : executable->device_->WithOrdinal(ordinal);
    Require(context->device_ != nullptr, "the tensors are on device ", ordinal,
            ", which this target does not have");
    context->ordinal_ = ordinal;
    context->is_host_ = context->device_->uses_host_memory();
    context->run_state_ = context->device_->Allocate(sizeof(RunState));
    context->stream_ = context->device_->NewStream();
    if (!context->is_host_) {
      context->replays_ = std::make_unique<Replays>(*context->stream_);
      context->in_flight_ = std::make_unique<RunsInFlight>();
    }
    context->Adopt(std::move(executable));
    return context;
  });
}

void Context::Adopt(std::shared_ptr<const Executable> executable) {
  Device& device = *device_;
  const Plan& plan = executable->plan();
  const std::vector<DeviceMemory>& constants = executable->ConstantsOn(device, *stream_);
  if (!is_host_ && !replays_->Knows(executable)) PrepareKernels(*executable);
  const Uninterruptible whole;
  Ints own_states = AddStates(*executable);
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
  }
  if (allocates_ahead_) TakeMemory(*executable);

  if (!is_host_) replays_->SwitchTo(executable);
  constants_ = &constants;
  executable_ = std::move(executable);
  own_states_ = std::move(own_states);
  swapped_states_ = std::move(swapped_states);
  first_overwriting_step_ = first_overwriting;
  first_irreversible_step_ = first_irreversible;
  holds_inputs_ = false;
  extents_.reserve(plan.inputs.size() + plan.outputs.size());
  workspace_ = nullptr;
  // So that no run allocates.
  if (allocates_ahead_) UseWorkspace(nullptr);
}

// Returns the position in `states_` of each of the executable's states.
Ints Context::AddStates(const Executable& executable) {
  Ints numbers;
  const size_t num_known = states_.size();
  for (const auto& [names, initial] : executable.plan().states) {
    const auto known =
        std::ranges::find_if(names, [&](const std::string& name) { return has_parameter(name); });
    if (known != names.end()) {
      numbers.push_back(FindState(*known));
      const TensorType& type = states_[numbers.back()].type;
      Require(type == initial.type(), "parameter '", *known, "' is ", type,
              " in one executable and ", initial.type(), " in another");
    } else {
      const DeviceMemory memory = device_->Allocate(initial.num_bytes());
      stream_->CopyToDevice(memory.get(), initial.data(), initial.num_bytes());
      numbers.push_back(std::ssize(states_));
      states_.push_back({initial.type(), memory});
    }
    for (const std::string& name : names) {
      Require(state_numbers_.try_emplace(name, numbers.back()).first->second == numbers.back(),
              "parameters '", name, "' and '", *known, "' are tied in only one executable");
    }
  }
  if (states_.size() > num_known) stream_->Wait();
  return numbers;
}

void Context::TakeMemory(const Executable& executable) {
  Grow(arena_, arena_bytes_, executable.workspace_bytes());
  if (!is_host_) Grow(copies_, copies_bytes_, executable.port_bytes_);
}

void Context::Grow(DeviceMemory& memory, int64_t& size, int64_t bytes) {
  if (memory != nullptr && bytes <= size) return;
  // The old one goes first, so that there need not be room for both. If there is none for the new
  // one, the next run makes the old one again.
  if (memory != nullptr) stream_->Wait();
  memory = nullptr;
  holds_inputs_ = false;
  memory = device_->Allocate(bytes);
  size = bytes;
}

void Context::SwapStates(const Ints& numbers) {
  for (int64_t number : numbers) states_[number].present.swap(states_[number].next);
}

// Null stands for the arena.
void Context::UseWorkspace(std::byte* workspace) {
  if (workspace == nullptr) {
    Grow(arena_, arena_bytes_, executable_->workspace_bytes());
    workspace = arena_.get();
  }
  if (std::exchange(workspace_, workspace) == workspace) return;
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

std::byte* Context::AddressOf(const Range& range, std::span<const Tensor> inputs,
                              std::span<const Tensor> outputs) const {
  if (range.bytes == 0) return workspace_;
  const auto [kind, bytes, index] = executable_->plan().buffers[range.buffer];
  std::byte* start = nullptr;
  switch (kind) {
    case Buffer::kTemporary:
      start = workspace_ + executable_->memory_.offsets[range.buffer];
      break;
    case Buffer::kInput:
      start = is_host_ ? inputs[index].data() : places_[index];
      break;
    case Buffer::kOutput:
      start = is_host_ ? outputs[index].data() : places_[executable_->inputs().size() + index];
      break;
    case Buffer::kConstant:
      start = (*constants_)[index].get();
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

// On a device it also lists them in `arguments_`.
template <typename T>
void Context::CheckArguments(std::span<const T> inputs, std::span<const T> outputs) {
  const auto view = [](const T& argument) -> std::pair<const Tensor&, bool> {
    if constexpr (std::is_same_v<T, Tensor>) {
      return {argument, true};
    } else {
      return {argument.view_, argument.is_in_host_memory()};
    }
  };
  const auto check = [&](std::span<const T> tensors, const std::vector<Port>& ports,
                         bool is_output) {
    const char* kind = is_output ? "output" : "input";
    Require(tensors.size() == ports.size(), "expected ", ports.size(), " ", kind, "s, not ",
            tensors.size());
    for (size_t index = 0; index < ports.size(); ++index) {
      const auto [tensor, is_in_host_memory] = view(tensors[index]);
      const Port& port = ports[index];
      CheckArgument(kind, port, tensor);
      if (!is_host_) arguments_.push_back({tensor.data(), tensor.num_bytes(), is_in_host_memory});
      if (const int64_t bytes = tensor.num_bytes(); bytes > 0) {
        extents_.push_back({tensor.data(), tensor.data() + bytes, &port, is_output});
      }
    }
  };
  extents_.clear();
  arguments_.clear();
  check(inputs, executable_->inputs(), false);
  check(outputs, executable_->outputs(), true);
  CheckOverlap();
}

// Inputs may overlap one another, since nothing writes them.
void Context::CheckOverlap() {
  std::ranges::sort(extents_, {},
                    [](const Extent& of) { return std::pair(of.begin, of.is_output); });
  // Whether `furthest` overlaps an earlier input, which must not see it change.
  bool is_shared = false;
  const auto is_update = [&](const Extent& input, const Extent& output) {
    if (!output.is_output || input.begin != output.begin || is_shared) return false;
    const Plan& plan = executable_->plan();
    const auto found = plan.updated_inputs.find(output.port - plan.outputs.data());
    return found != plan.updated_inputs.end() && input.port == &plan.inputs[found->second];
  };
  const Extent* furthest = nullptr;
  for (const Extent& extent : extents_) {
    if (furthest != nullptr && furthest->end > extent.begin &&
        (furthest->is_output || extent.is_output) && !is_update(*furthest, extent)) {
      const Extent& other = extent.is_output ? *furthest : extent;
      Fail("output '", (extent.is_output ? extent : *furthest).port->name, "' overlaps ",
           other.is_output ? "output '" : "input '", other.port->name, "'");
    }
    Require(!extent.is_output || !executable_->OverlapsConstant(extent.begin, extent.end),
            "output '", extent.port->name, "' overlaps a weight");
    is_shared = furthest != nullptr && furthest->end > extent.begin;
    if (furthest == nullptr || extent.end >= furthest->end) furthest = &extent;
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
    if (!is_host_) return RunOnDevice(nullptr, /*waits=*/true);
    UseWorkspace(nullptr);
    PointAt(inputs, outputs);
    executable_->pool_->AsOneCaller([&] {
      RunUpToOverwrites(/*waits=*/true);
      overwrites_state() ? OverwriteStatesOnHost(inputs, outputs) : SwapStates(swapped_states_);
    });
  });
}

absl::Status Context::Enqueue(void* stream, std::span<const DeviceTensor> inputs,
                              std::span<const DeviceTensor> outputs, void* workspace) {
  return Exclusively(nullptr, [&] {
    CheckArguments(inputs, outputs);
    Require(reinterpret_cast<uintptr_t>(workspace) % 256 == 0,
            "the workspace is not aligned to 256 bytes");
    stream_->Borrow(stream);
    const absl::Cleanup give_back = [&] {
      holds_inputs_ = false;
      stream_->GiveBack();
    };
    RunOnDevice(static_cast<std::byte*>(workspace),
                executable_->waits_for_device_ ||
                    std::ranges::any_of(outputs, [](const DeviceTensor& output) {
                      return output.is_in_host_memory() && output.type().num_elements() > 0;
                    }));
  });
}

absl::Status Context::Wait() {
  return Exclusively(nullptr, [&] {
    stream_->Wait();
    ReportEarlierFailure(/*waits=*/true);
  });
}

absl::Status Context::Rerun(Profiler* profiler) {
  return Exclusively(profiler, [&] {
    Require(holds_inputs_, "no run has left its inputs on a device");
    device_->WhileCurrent([&] { RunPlacedSteps(/*waits=*/true); });
    SwapStates(swapped_states_);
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

void Context::PointAt(std::span<const Tensor> inputs, std::span<const Tensor> outputs) {
  for (int64_t index : changing_addresses_) {
    addresses_[index] = AddressOf(executable_->ranges_[index], inputs, outputs);
  }
}

// If it `waits`, a failure in these steps is reported here or after the steps that overwrite.
void Context::RunUpToOverwrites(bool waits) {
  if (profiler_ != nullptr) profiler_->StartRun();
  const uint64_t random_counter = NextRandomCounter(random_counter_);
  // The counter advances only after these steps, since a signal's handler or a forked child may
  // take a checkpoint amid them.
  const absl::Cleanup advance = [&] { random_counter_ = random_counter; };
  SendRunState(random_counter);
  if (first_overwriting_step_ < first_irreversible_step_)
    stream_->Fill(errors_after_steps_.get(), 0xff, std::ssize(errors_on_host_) * kErrorBytes);
  RunSteps(std::span(executable_->plan().steps).first(first_overwriting_step_));
  // A device's kernels write nothing in place once the run has failed, so this need not wait.
  !waits || (overwrites_state() && !is_host_) ? CheckInterruption() : ThrowIfFailed();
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
      SwapStates(swapped_states_);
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
    for (const Step& undo : step->undo) Start(undo);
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
  // Two pointers, so that the function holds them without allocating.
  stream_->Repeat(replays_->KeyOf(steps[0], /*is_timed=*/false), [this, &steps] {
    for (const Step& step : steps) Start(step);
  });
}

void Context::RunKernel(const Step& step) {
  if (profiler_ == nullptr) {
    Start(step);
  } else {
    stream_->Wait();
    const auto start = std::chrono::steady_clock::now();
    std::optional<double> device_time;
    if (step.is_replayable) {
      const void* key = is_host_ ? nullptr : replays_->KeyOf(step, /*is_timed=*/true);
      device_time = stream_->Time(key, [this, &step] { Start(step); });
    } else {
      Start(step);
      stream_->Wait();
    }
    const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
    profiler_->Add(step, start, device_time.value_or(time.count()));
  }
  // On the host it costs nothing to look after each kernel, so the run stops at its first failure.
  if (is_host_ && device_state()->error != 0) ThrowIfFailed();
}

void Context::Start(const Step& step) {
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

// Also clears the error word, so no kernel may have run since that was checked. While runs are in
// flight the word stays, so that after one has failed the later ones write no state.
void Context::SendRunState(uint64_t random_counter) {
  static_assert(offsetof(RunState, random_counter) == 0);
  sent_state_.random_counter = random_counter;
  stream_->CopyToDevice(
      run_state_.get(), reinterpret_cast<const std::byte*>(&sent_state_),
      is_host_ || in_flight_->empty() ? sizeof(RunState) : sizeof(random_counter));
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
    ReportEarlierFailure(/*waits=*/true);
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
    ReportEarlierFailure(/*waits=*/true);
    stream_->CopyToDevice(states_[index].present.get(), value.data(), value.num_bytes());
    stream_->Wait();
  });
}

}  // namespace frit::runtime
