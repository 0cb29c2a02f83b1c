// The part of `Context` that only a device with memory of its own needs.

#include <deque>
#include <utility>
#include <vector>

#include "frit/ir/error.h"
#include "frit/ir/process/interruption.h"
#include "frit/runtime/context.h"
#include "frit/runtime/replays.h"
#include "frit/runtime/runs_in_flight.h"

namespace frit::runtime {
namespace {

// What a device's widest loads need.
constexpr uintptr_t kArgumentAlignment = 16;

}  // namespace

void Context::PrepareKernels(const Executable& executable) {
  const std::vector<const Step*>& steps = executable.steps();
  std::vector<absl::Status> statuses(steps.size());
  executable.pool_->ParallelFor(static_cast<int>(steps.size()), [&](int index) {
    statuses[index] = Guard([&] {
      device_->WhileCurrent([&] {
        if (steps[index]->kernel) steps[index]->kernel->Prepare();
        for (const Step& undo : steps[index]->undo) undo.kernel->Prepare();
      });
    });
  });
  for (size_t index = 0; index < steps.size(); ++index) {
    if (!statuses[index].ok()) throw Error(statuses[index]).Within(steps[index]->name);
  }
}

void Context::RunOnDevice(std::byte* workspace, bool waits) {
  ReportEarlierFailure(waits || executable_->writes_state_unchecked_ || in_flight_->is_full());
  const uint64_t random_counter = random_counter_;
  const size_t num_inputs = executable_->inputs().size();
  const auto run = [&] {
    PlaceArguments();
    for (size_t port = 0; port < num_inputs; ++port) {
      const auto [data, bytes, is_in_host_memory] = arguments_[port];
      if (places_[port] == data || bytes == 0) continue;
      if (!is_in_host_memory) {
        stream_->Copy(places_[port], data, bytes);
      } else if (waits) {
        stream_->CopyToDevice(places_[port], data, bytes);
      } else {
        // A device takes ordinary memory at once, but would read pinned memory after this call.
        stream_->CopyToDevice(places_[port], std::vector(data, data + bytes).data(), bytes);
      }
    }
    UseWorkspace(workspace);
    holds_inputs_ = true;
    RunPlacedSteps(waits);
    for (size_t port = num_inputs; port < arguments_.size(); ++port) {
      const auto [data, bytes, is_in_host_memory] = arguments_[port];
      if (places_[port] == data || bytes == 0) continue;
      is_in_host_memory ? stream_->CopyToHost(data, places_[port], bytes)
                        : stream_->Copy(data, places_[port], bytes);
    }
    if (!waits && (!executable_->plan().error_messages.empty() || !in_flight_->empty())) {
      in_flight_->Add({executable_, swapped_states_, random_counter}, device_state(), *device_,
                      *stream_);
    }
    SwapStates(swapped_states_);
  };
  const absl::Status status = Guard([&] { device_->WhileCurrent([&run] { run(); }); });
  // The steps that did start may set the error word, which must not be taken for a later run's.
  if (!status.ok()) stream_->Wait();
  OrThrow(status);
}

void Context::PlaceArguments() {
  const auto is_copied = [&](size_t port) {
    const auto [data, bytes, is_in_host_memory] = arguments_[port];
    return is_in_host_memory || bytes == 0 || replays_->keeps_moving(port) ||
           reinterpret_cast<uintptr_t>(data) % kArgumentAlignment != 0;
  };
  const auto room_for = [&](size_t port) {
    return is_copied(port) ? RoundUp(arguments_[port].bytes, kArenaAlignment) : 0;
  };
  int64_t bytes = 0;
  for (size_t port = 0; port < arguments_.size(); ++port) bytes += room_for(port);
  Grow(copies_, copies_bytes_, bytes);
  places_.clear();
  std::byte* next = copies_.get();
  for (size_t port = 0; port < arguments_.size(); ++port) {
    places_.push_back(is_copied(port) ? next : arguments_[port].data);
    next += room_for(port);
  }
}

void Context::RunPlacedSteps(bool waits) {
  places_.resize(executable_->inputs().size() + executable_->outputs().size());
  places_.insert(places_.end(), {workspace_, errors_after_steps_.get()});
  for (int64_t number : own_states_) places_.push_back(states_[number].present.get());
  replays_->Choose(places_);
  PointAt({}, {});
  RunUpToOverwrites(waits);
  if (!overwrites_state()) return;
  const Uninterruptible whole;
  const absl::Status status = Guard([&] {
    RunSteps(std::span(executable_->plan().steps).subspan(first_overwriting_step_));
    if (waits) ThrowIfFailed();
  });
  if (!status.ok()) Undo();
  OrThrow(status);
}

void Context::ReportEarlierFailure(bool waits) {
  if (is_host_ || in_flight_->empty()) return;
  if (waits) stream_->Wait();
  const std::optional<std::string> failure = in_flight_->Poll();
  if (!failure) return;
  stream_->Wait();
  const std::deque<RunsInFlight::Run> runs = in_flight_->TakeAll();
  for (const RunsInFlight::Run& run : runs) SwapStates(run.swapped_states);
  random_counter_ = runs.front().random_counter;
  Fail("an earlier call has failed on the device, so what it wrote to tensors is undefined",
       runs.size() > 1 ? absl::StrCat(", and the ", runs.size() - 1, " after it count for nothing")
                       : "",
       ": ", *failure);
}

}  // namespace frit::runtime
