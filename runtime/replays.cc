#include "frit/runtime/replays.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace frit::runtime {
namespace {

// Recordings take memory on the device. One executable may serve every layer of a model, each
// with its own weights.
constexpr size_t kMostForExecutable = 64;
constexpr size_t kMostInAll = 256;
// Past this, copies cost more than launching each kernel does.
constexpr int64_t kMostCopiedBytes = 16 << 20;

}  // namespace

bool Replays::Knows(const std::shared_ptr<const Executable>& executable) const {
  return std::ranges::any_of(known_, [&](const Known& each) { return each.Is(executable); });
}

void Replays::SwitchTo(const std::shared_ptr<const Executable>& executable) {
  executable_ = executable.get();
  for (Known& each : known_) {
    while (each.executable.expired() && !each.recordings.empty()) DropOldest(each.recordings);
  }
  known_.remove_if([](const Known& each) { return each.recordings.empty(); });
  const auto found =
      std::ranges::find_if(known_, [&](const Known& each) { return each.Is(executable); });
  if (found != known_.end()) return known_.splice(known_.begin(), known_, found);
  known_.push_front(
      {executable, std::vector<bool>(executable->inputs().size() + executable->outputs().size())});
}

void Replays::Choose(std::span<std::byte* const> addresses) {
  std::list<Recordings>& recordings = known_.front().recordings;
  const auto found = std::ranges::find_if(recordings, [&](const Recordings& each) {
    return std::ranges::equal(each.addresses, addresses);
  });
  if (found != recordings.end()) return recordings.splice(recordings.begin(), recordings, found);
  if (recordings.size() == kMostForExecutable) {
    NoteMovingPorts();
    DropOldest(recordings);
  } else if (num_recordings_ == kMostInAll) {
    const auto oldest = std::find_if(known_.rbegin(), known_.rend(),
                                     [](const Known& each) { return !each.recordings.empty(); });
    DropOldest(oldest->recordings);
  }
  const uintptr_t first_key = std::exchange(next_key_, next_key_ + 2 * executable_->steps().size());
  recordings.push_front({{addresses.begin(), addresses.end()}, first_key, next_key_});
  ++num_recordings_;
}

const void* Replays::KeyOf(const Step& step, bool is_timed) const {
  return std::bit_cast<const void*>(known_.front().recordings.front().first_key + 2 * step.index +
                                    is_timed);
}

void Replays::NoteMovingPorts() {
  auto& [executable, keeps_moving, recordings] = known_.front();
  std::vector<std::pair<int64_t, size_t>> moving;
  size_t port = 0;
  for (const std::vector<Port>* ports : {&executable_->inputs(), &executable_->outputs()}) {
    for (const Port& each : *ports) {
      const std::byte* latest = recordings.front().addresses[port];
      const auto has_moved = [&](const Recordings& other) {
        return other.addresses[port] != latest;
      };
      if (keeps_moving[port] || std::ranges::any_of(recordings, has_moved)) {
        moving.emplace_back(each.type.num_bytes(), port);
      }
      ++port;
    }
  }
  std::ranges::sort(moving);
  int64_t total = 0;
  for (const auto& [bytes, number] : moving)
    keeps_moving[number] = (total += bytes) <= kMostCopiedBytes;
}

void Replays::DropOldest(std::list<Recordings>& recordings) {
  stream_.Forget(std::bit_cast<const void*>(recordings.back().first_key),
                 std::bit_cast<const void*>(recordings.back().end_key));
  recordings.pop_back();
  --num_recordings_;
}

}  // namespace frit::runtime
