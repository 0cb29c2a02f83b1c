#include "frit/runtime/memory_plan.h"

#include <algorithm>
#include <deque>
#include <map>
#include <optional>
#include <set>

#include "frit/ir/error.h"

namespace frit::runtime {
namespace {

// In the order of the steps as written, nested ones included.
struct Lifetime {
  int64_t first = -1;
  int64_t last = -1;
};

class LifetimeAnalysis {
 public:
  explicit LifetimeAnalysis(const Plan& plan) : lifetimes_(plan.buffers.size()) {
    Visit(plan.steps);
    // What undoes a step may run after any later one, so its buffers live to the end.
    for (auto step = plan.steps.rbegin(); step != plan.steps.rend(); ++step) Visit(step->undo);
  }
  const std::vector<Lifetime>& lifetimes() const { return lifetimes_; }

 private:
  struct OpenLoop {
    int64_t start;
    // The next iteration needs these again, so they live until the loop ends.
    Ints buffers_from_outside;
  };

  void Visit(const Steps& steps) {
    for (const Step& step : steps) {
      if (step.kind == Step::kLoop) {
        VisitLoop(step);
        continue;
      }
      Touch(step);
      for (const Steps& block : step.blocks) Visit(block);
    }
  }

  void VisitLoop(const Step& loop) {
    loops_.push_back({now_});
    Visit(loop.blocks[0]);
    Touch(loop);
    Visit(loop.blocks[1]);
    for (int64_t buffer : loops_.back().buffers_from_outside) lifetimes_[buffer].last = now_ - 1;
    loops_.pop_back();
  }

  void Touch(const Step& step) {
    for (const Range& range : step.reads) Touch(range);
    for (const Range& range : step.writes) Touch(range);
    Touch(step.scratch);
    ++now_;
  }

  void Touch(const Range& range) {
    if (range.bytes == 0) return;
    Lifetime& lifetime = lifetimes_[range.buffer];
    if (lifetime.first < 0) lifetime.first = now_;
    lifetime.last = now_;
    const auto outermost = std::ranges::upper_bound(loops_, lifetime.first, {}, &OpenLoop::start);
    if (outermost != loops_.end()) outermost->buffers_from_outside.push_back(range.buffer);
  }

  std::vector<Lifetime> lifetimes_;
  std::vector<OpenLoop> loops_;
  int64_t now_ = 0;
};

class Arena {
 public:
  int64_t size() const { return size_; }

  int64_t Allocate(int64_t bytes) {
    std::optional<int64_t> offset = RecentlyFreed(bytes);
    if (!offset) offset = BestFit(bytes);
    if (!offset) offset = Grow(bytes);
    const auto [start, end] = Remove(std::prev(gaps_.upper_bound(*offset)));
    Add(start, *offset);
    Add(*offset + bytes, end);
    return *offset;
  }

  void Free(int64_t offset, int64_t bytes) {
    recent_.emplace_front(offset, bytes);
    if (recent_.size() > kNumRecent) recent_.pop_back();
    AddMerged(offset, offset + bytes);
  }

 private:
  using Gaps = std::map<int64_t, int64_t>;
  static constexpr size_t kNumRecent = 8;

  // What was just read is still in the cache, so writing there fetches nothing. A much smaller
  // buffer would waste that, and split a gap that a large one needs.
  std::optional<int64_t> RecentlyFreed(int64_t bytes) const {
    for (const auto& [offset, freed] : recent_) {
      if (freed < bytes || freed >= 2 * bytes) continue;
      const auto after = gaps_.upper_bound(offset);
      if (after != gaps_.begin() && std::prev(after)->second >= offset + bytes) return offset;
    }
    return std::nullopt;
  }

  std::optional<int64_t> BestFit(int64_t bytes) const {
    const auto found = by_size_.lower_bound({bytes, 0});
    return found == by_size_.end() ? std::nullopt : std::optional(found->second);
  }

  int64_t Grow(int64_t bytes) {
    const bool ends_free = !gaps_.empty() && gaps_.rbegin()->second == size_;
    const int64_t offset = ends_free ? gaps_.rbegin()->first : size_;
    if (offset + bytes > 8 * kMaxElements) Unsupported("the program needs too much memory");
    AddMerged(size_, offset + bytes);
    size_ = offset + bytes;
    return offset;
  }

  void AddMerged(int64_t start, int64_t end) {
    if (const auto next = gaps_.find(end); next != gaps_.end()) end = Remove(next).second;
    const auto after = gaps_.lower_bound(start);
    if (after != gaps_.begin() && std::prev(after)->second == start) {
      start = Remove(std::prev(after)).first;
    }
    Add(start, end);
  }

  void Add(int64_t start, int64_t end) {
    if (start == end) return;
    gaps_.emplace(start, end);
    by_size_.emplace(end - start, start);
  }

  std::pair<int64_t, int64_t> Remove(Gaps::iterator gap) {
    const auto [start, end] = *gap;
    by_size_.erase({end - start, start});
    gaps_.erase(gap);
    return {start, end};
  }

  // The free space, as start to end and as (size, start).
  Gaps gaps_;
  std::set<std::pair<int64_t, int64_t>> by_size_;
  // (offset, bytes), latest first.
  std::deque<std::pair<int64_t, int64_t>> recent_;
  int64_t size_ = 0;
};

struct Event {
  int64_t time;
  bool is_release;
  int64_t bytes;
  int64_t buffer;

  // A step's buffers are all placed, largest first, before any is released.
  bool operator<(const Event& other) const {
    return std::tie(time, is_release, other.bytes, buffer) <
           std::tie(other.time, other.is_release, bytes, other.buffer);
  }
};

// Places the buffers of at least `large` bytes first, and the others in a region after those.
MemoryPlan Place(const std::vector<Event>& events, size_t num_buffers, int64_t large) {
  MemoryPlan placed{Ints(num_buffers)};
  for (const bool places_large : {true, false}) {
    Arena arena;
    for (const Event& event : events) {
      if ((event.bytes >= large) != places_large) continue;
      int64_t& offset = placed.offsets[event.buffer];
      if (event.is_release) {
        arena.Free(offset - placed.arena_bytes, event.bytes);
      } else {
        offset = placed.arena_bytes + arena.Allocate(event.bytes);
      }
    }
    placed.arena_bytes += arena.size();
  }
  return placed;
}

}  // namespace

MemoryPlan PlanMemory(const Plan& plan) {
  const LifetimeAnalysis analysis(plan);
  std::vector<Event> events;
  for (int64_t buffer = 0; buffer < std::ssize(plan.buffers); ++buffer) {
    const auto [first, last] = analysis.lifetimes()[buffer];
    if (plan.buffers[buffer].kind != Buffer::kTemporary || first < 0) continue;
    const int64_t bytes = RoundUp(plan.buffers[buffer].bytes, kArenaAlignment);
    events.push_back({first, false, bytes, buffer});
    events.push_back({last, true, bytes, buffer});
  }
  std::sort(events.begin(), events.end());

  MemoryPlan mixed = Place(events, plan.buffers.size(), 0);
  if (events.empty()) return mixed;
  // A small buffer that lives long can spoil the gap that the next large one needs.
  const int64_t largest = std::ranges::max(events, {}, &Event::bytes).bytes;
  MemoryPlan apart = Place(events, plan.buffers.size(), largest / 2);
  const bool saves_much = apart.arena_bytes < mixed.arena_bytes - mixed.arena_bytes / 16;
  return saves_much ? std::move(apart) : std::move(mixed);
}

}  // namespace frit::runtime
