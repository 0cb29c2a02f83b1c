#include "frit/runtime/runs_in_flight.h"

#include <atomic>
#include <utility>

namespace frit::runtime {
namespace {

constexpr uint32_t kNotArrived = UINT32_MAX;

}  // namespace

void RunsInFlight::Add(Run run, const RunState* state, Device& device, Stream& stream) {
  if (words_ == nullptr) words_ = device.AllocatePinned(kMostRuns * sizeof(uint32_t));
  uint32_t& word = WordOf(runs_.size());
  word = kNotArrived;
  stream.StartCopyToHost(reinterpret_cast<std::byte*>(&word),
                         reinterpret_cast<const std::byte*>(&state->error), sizeof(word));
  runs_.push_back(std::move(run));
}

std::optional<std::string> RunsInFlight::Poll() {
  for (; !runs_.empty(); runs_.pop_front(), ++first_) {
    const uint32_t error = std::atomic_ref(WordOf(0)).load();
    if (error == kNotArrived) break;
    if (error != 0) return runs_.front().executable->plan().error_messages.at(error - 1);
  }
  return std::nullopt;
}

uint32_t& RunsInFlight::WordOf(size_t position) const {
  return reinterpret_cast<uint32_t*>(words_.get())[(first_ + position) % kMostRuns];
}

}  // namespace frit::runtime
