#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <span>
#include <vector>

#include "frit/runtime/executable.h"

namespace frit::runtime {

// Keeps track of one stream's recordings. A recording holds for one executable at certain
// addresses. An allocator soon repeats itself, so a few recordings usually serve all of a caller's
// tensors. Those that keep moving are copied to a fixed place, if they are small.
class Replays {
 public:
  explicit Replays(Stream& stream) : stream_(stream) {}

  bool Knows(const std::shared_ptr<const Executable>& executable) const;
  void SwitchTo(const std::shared_ptr<const Executable>& executable);

  // Ports are numbered with the inputs first.
  bool keeps_moving(size_t port) const { return known_.front().keeps_moving[port]; }

  // Chooses the recordings for a run. `addresses` are the ports', and then any others that can
  // differ between runs.
  void Choose(std::span<std::byte* const> addresses);
  // For `Stream::Repeat` or `Stream::Time`, on the steps that start with this one.
  const void* KeyOf(const Step& step, bool is_timed) const;

 private:
  struct Recordings {
    std::vector<std::byte*> addresses;
    uintptr_t first_key;
    uintptr_t end_key;
  };
  // In both kinds of list, the latest comes first.
  struct Known {
    std::weak_ptr<const Executable> executable;
    std::vector<bool> keeps_moving;
    std::list<Recordings> recordings;

    bool Is(const std::shared_ptr<const Executable>& other) const {
      return executable.lock() == other;
    }
  };

  void NoteMovingPorts();
  void DropOldest(std::list<Recordings>& recordings);

  Stream& stream_;
  const Executable* executable_ = nullptr;
  std::list<Known> known_;
  // No key is used twice.
  uintptr_t next_key_ = 1;
  size_t num_recordings_ = 0;
};

}  // namespace frit::runtime
