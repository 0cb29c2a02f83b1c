#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>

#include "frit/runtime/executable.h"

namespace frit::runtime {

// The enqueued runs that are not yet known to have succeeded, oldest first. After each, the device
// sends its error word to the host, which can look for it without waiting.
class RunsInFlight {
 public:
  struct Run {
    std::shared_ptr<const Executable> executable;
    // What the context must put back if the run turns out to have done nothing.
    Ints swapped_states;
    uint64_t random_counter;
  };

  bool empty() const { return runs_.empty(); }
  bool is_full() const { return runs_.size() == kMostRuns; }

  // For a run whose last step has just been enqueued.
  void Add(Run run, const RunState* state, Device& device, Stream& stream);
  // Drops the runs that have succeeded. If the next has failed, this is why.
  std::optional<std::string> Poll();
  // The stream must have finished them.
  std::deque<Run> TakeAll() { return std::exchange(runs_, {}); }

 private:
  static constexpr size_t kMostRuns = 1024;

  uint32_t& WordOf(size_t position) const;

  std::deque<Run> runs_;
  // A ring of error words, and the place in it of the oldest run's.
  DeviceMemory words_;
  size_t first_ = 0;
};

}  // namespace frit::runtime
