#pragma once

#include <atomic>
#include <cstdint>
#include <thread>

#include "absl/functional/function_ref.h"

// Stopping long work, as on Ctrl-C. The work calls `CheckInterruption` often, in places where it
// holds no lock and where an error loses nothing. Those are also where another thread may fork.
namespace frit {

// While this object exists, this thread's work calls `should_stop` about five times a second. That
// function may run any code, even Frit's. Once it has returned true, the work's results must not be
// used.
class Interruption {
 public:
  explicit Interruption(absl::FunctionRef<bool()> should_stop);
  Interruption(const Interruption&) = delete;
  ~Interruption();

  bool has_happened() const { return has_happened_; }

  // This thread's, or null.
  static Interruption* Current();
  // Whether the current interruption has happened. Unlike `IsInterrupted`, this seldom lets a fork
  // go ahead.
  static bool Poll();

 private:
  absl::FunctionRef<bool()> should_stop_;
  Interruption* outer_;
  std::thread::id owner_ = std::this_thread::get_id();
  int64_t next_poll_ms_;
  std::atomic<bool> has_happened_ = false;
};

// Makes another thread's interruption stop this thread's share of the work too. With null, nothing
// stops it.
class ShareInterruption {
 public:
  explicit ShareInterruption(Interruption* interruption);
  ShareInterruption(const ShareInterruption&) = delete;
  ~ShareInterruption();

 private:
  Interruption* outer_;
};

// For work that must be done whole: while this object exists, this thread is not interrupted and
// lets no fork go ahead.
class Uninterruptible {
 public:
  Uninterruptible();
  Uninterruptible(const Uninterruptible&) = delete;
  ~Uninterruptible();

 private:
  ShareInterruption none_{nullptr};
};

// For a kernel, which cannot throw and so skips the rest of its work. The run then fails.
bool IsInterrupted();
// Throws a status of kCancelled if `IsInterrupted`.
void CheckInterruption();

}  // namespace frit
