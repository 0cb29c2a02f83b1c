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
    return std::unique_ptr<Context>(new Context(std::move(executable)));
  });
}

Context::Context(std::shared_ptr<const Executable> executable)
    : executable_(std::move(executable)), is_host_(executable_->device_->uses_host_memory()) {
  Device& device = *executable_->device_;
  const Plan& plan = executable_->plan();
  arena_ = device.Allocate(executable_->arena_bytes());
  run_state_ = device.Allocate(sizeof(RunState));
  stream_ = device.NewStream();
  executable_->SendConstants(*stream_);
  if (!is_host_) PrepareKernels();
  // A state that is updated in place has no step that writes a next one.
  std::vector<bool> needs_two_copies(plan.states.size());
  for (const Range& range : executable_->ranges_) {
    if (range.bytes > 0 && plan.buffers[range.buffer].kind == Buffer::kNextState)
      needs_two_copies[plan.buffers[range.buffer].index] = true;
  }
  for (const State& state : plan.states) {
    const int64_t bytes = state.initial_value.num_bytes();
    const DeviceMemory memory = device.Allocate(bytes);
    states_.push_back({memory, needs_two_copies[states_.size()] ? device.Allocate(bytes) : memory});
    stream_->CopyToDevice(states_.back()[0].get(), state.initial_value.data(), bytes);
  }
  stream_->Wait();

  for (const Range& range : executable_->ranges_) {
    const Buffer::Kind kind =
        range.bytes == 0 ? Buffer::kTemporary : plan.buffers[range.buffer].kind;
    const bool is_fixed = kind == Buffer::kTemporary || kind == Buffer::kConstant;
    if (!is_fixed) changing_addresses_.push_back(std::ssize(addresses_));
    addresses_.push_back(is_fixed ? AddressOf(range, {}, {}) : nullptr);
  }
  extents_.reserve(plan.inputs.size() + plan.outputs.size());
  const auto position_of_first = [&](const auto& matches) {
    return std::ranges::find_if(plan.steps, matches) - plan.steps.begin();
  };
  first_overwriting_step_ =
      position_of_first([&](const Step& step) { return OverwritesState(step, plan); });
  first_irreversible_step_ = position_of_first(
      [&](const Step& step) { return OverwritesState(step, plan) && step.undo.empty(); });
  if (first_overwriting_step_ < first_irreversible_step_) {
    errors_on_host_.resize(executable_->steps().size());
    errors_after_steps_ = device.Allocate(std::ssize(errors_on_host_) * kErrorBytes);
  }
}

void Context::PrepareKernels() {
  const std::vector<const Step*>& steps = executable_->steps();
  std::vector<absl::Status> statuses(steps.size());
  executable_->pool_->ParallelFor(static_cast<int>(steps.size()), [&](int index) {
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
      start = states_[index][current_copy_].get();
      break;
    case Buffer::kNextState:
      start = states_[index][1 - current_copy_].get();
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

absl::Status Context::Run(std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                          Profiler* profiler) {
  return Exclusively(profiler, [&] {
    CheckArguments(inputs, outputs);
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
  PointAt(inputs, outputs);
  if (profiler_ != nullptr) profiler_->StartRun();
  const uint64_t random_counter = NextRandomCounter(random_counter_);
  const bool overwrites = first_overwriting_step_ < steps.size();
  {
    // The counter advances only after these steps, since a signal's handler or a forked child may
    // take a checkpoint amid them.
    const absl::Cleanup advance = [&] { random_counter_ = random_counter; };
    SendRunState(random_counter);
    if (errors_after_steps_)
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
  if (!states_.empty()) current_copy_ = 1 - current_copy_;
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
      current_copy_ = 1 - current_copy_;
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
  if (!errors_after_steps_) return;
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
  const void* key = reinterpret_cast<const std::byte*>(steps.data()) + current_copy_;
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
      const void* key = reinterpret_cast<const std::byte*>(&step) + 2 + current_copy_;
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
  const std::vector<State>& states = executable_->plan().states;
  const auto found = std::ranges::find_if(states, [&](const State& state) {
    return std::ranges::find(state.names, name) != state.names.end();
  });
  Require(found != states.end(), "the program assigns no parameter named '", name, "'");
  return found - states.begin();
}

absl::StatusOr<Tensor> Context::GetParameter(std::string_view name) {
  return Guard([&] {
    const int64_t index = FindState(name);
    FinishInterruptedRun();
    Tensor value(executable_->plan().states[index].initial_value.type());
    stream_->CopyToHost(value.data(), states_[index][current_copy_].get(), value.num_bytes());
    return value;
  });
}

absl::Status Context::SetParameter(std::string_view name, const Tensor& value) {
  return Guard([&] {
    const int64_t index = FindState(name);
    const Tensor& initial = executable_->plan().states[index].initial_value;
    CheckArgument("parameter", {std::string(name), initial.type()}, value);
    FinishInterruptedRun();
    stream_->CopyToDevice(states_[index][current_copy_].get(), value.data(), value.num_bytes());
    stream_->Wait();
  });
}

}  // namespace frit::runtime
