#include "frit/ir/process/interruption.h"

#include <ctime>
#include <utility>

#include "frit/ir/error.h"
#include "frit/ir/process/fork.h"

namespace frit {
namespace {

// Not more often, since a poll may wait 5 ms for Python's lock.
constexpr int64_t kPollIntervalMs = 200;

thread_local Interruption* current = nullptr;
thread_local int num_uninterruptible = 0;

// The coarse clock takes a few nanoseconds to read.
int64_t NowMs() {
  timespec now = {};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
}

}  // namespace

Interruption::Interruption(absl::FunctionRef<bool()> should_stop)
    : should_stop_(should_stop),
      outer_(std::exchange(current, this)),
      next_poll_ms_(NowMs() + kPollIntervalMs) {}

Interruption::~Interruption() { current = outer_; }

Interruption* Interruption::Current() { return current; }

bool Interruption::Poll() {
  Interruption* const self = current;
  if (self == nullptr) return false;
  if (!self->has_happened_ && self->owner_ == std::this_thread::get_id() &&
      NowMs() >= self->next_poll_ms_) {
    // It may wait for a lock that a forking thread holds, as Python's.
    const AllowForks meanwhile;
    const ShareInterruption none(nullptr);
    self->has_happened_ = self->should_stop_();
    self->next_poll_ms_ = NowMs() + kPollIntervalMs;
  }
  return self->has_happened_;
}

ShareInterruption::ShareInterruption(Interruption* interruption)
    : outer_(std::exchange(current, interruption)) {}

ShareInterruption::~ShareInterruption() { current = outer_; }

Uninterruptible::Uninterruptible() { ++num_uninterruptible; }

Uninterruptible::~Uninterruptible() { --num_uninterruptible; }

bool IsInterrupted() {
  if (num_uninterruptible > 0) return false;
  LetForksPass();
  return Interruption::Poll();
}

void CheckInterruption() {
  if (IsInterrupted()) Throw(absl::StatusCode::kCancelled, "interrupted");
}

}  // namespace frit
