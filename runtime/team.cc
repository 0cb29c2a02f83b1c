#include "frit/runtime/team.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "frit/runtime/architecture.h"
#include "frit/runtime/topology.h"

namespace frit::runtime {
namespace {

// Long enough to bridge the gap between two kernels of a run, and short enough that an idle
// process soon uses no processor.
constexpr auto kSpinTime = std::chrono::microseconds(500);
// Long enough to bridge the gap between two runs of a busy caller.
constexpr auto kSeatHeld = std::chrono::milliseconds(2);
// A thread looks for work in this many lanes after its own. Those are likely to share its cache.
constexpr int kNeighbours = 7;
constexpr int kLaneBits = 11;
constexpr int kStopped = -1;

// What this thread is doing for a team.
struct Calling {
  const void* team = nullptr;
  void* seat = nullptr;
  bool is_in_job = false;
};
thread_local Calling calling;

// Returns false if `done` is still false after `kSpinTime`.
template <typename Done>
bool SpinUntil(Done done) {
  for (std::chrono::steady_clock::time_point deadline;;) {
    for (int spin = 0; spin < 256; ++spin) {
      if (done()) return true;
      PauseWhileSpinning();
    }
    const auto now = std::chrono::steady_clock::now();
    if (deadline.time_since_epoch().count() == 0) deadline = now + kSpinTime;
    if (now > deadline) return false;
  }
}

int LanesOf(uint64_t announcement) { return static_cast<int>(announcement % (1 << kLaneBits)); }
uint64_t Begun(uint64_t announcement) { return 2 * (announcement >> kLaneBits); }
uint64_t Ended(uint64_t announcement) { return Begun(announcement) + 1; }

struct Units {
  int64_t first;
  int64_t end;
};

uint64_t Packed(Units units) { return static_cast<uint64_t>(units.first) << 32 | units.end; }

// A piece of `grain` units, or all that are left if those are fewer than half as many more.
Units Take(std::atomic<uint64_t>& left, int64_t grain, bool from_end) {
  for (uint64_t seen = left.load(std::memory_order_relaxed);;) {
    const Units all{static_cast<int64_t>(seen >> 32), static_cast<uint32_t>(seen)};
    if (all.first == all.end) return all;
    const int64_t size = 2 * (all.end - all.first) < 3 * grain ? all.end - all.first : grain;
    const int64_t cut = from_end ? all.end - size : all.first + size;
    const Units low{all.first, cut};
    const Units high{cut, all.end};
    if (left.compare_exchange_weak(seen, Packed(from_end ? low : high), std::memory_order_relaxed))
      return from_end ? high : low;
  }
}

}  // namespace

Team::Team(int num_threads) : workers_(num_threads - 1) {
  for (Seat& seat : seats_) seat.lanes = std::make_unique<Lane[]>(num_threads);
  DivideWorkers();
  const auto places = PlaceThreads(ReadProcessors(AllowedProcessors()), num_threads);
  try {
    for (size_t number = 0; number < workers_.size(); ++number) {
      const std::vector<int> place = places.empty() ? std::vector<int>() : places[number + 1];
      workers_[number].thread = std::thread([this, number, place] {
        if (!place.empty()) KeepThisThreadTo(place);
        Work(workers_[number]);
      });
    }
  } catch (...) {
    Stop();
    throw;
  }
}

Team::~Team() { Stop(); }

void Team::Stop() {
  for (Worker& worker : workers_) worker.post = {kStopped, 0};
  for (Seat& seat : seats_) {
    ++seat.wakeups;
    seat.wakeups.notify_all();
  }
  for (Worker& worker : workers_) {
    if (worker.thread.joinable()) worker.thread.join();
  }
}

void Team::AsOneCaller(absl::FunctionRef<void()> run) {
  if (calling.team == this || workers_.empty()) return run();
  Seat* seat = TakeSeat();
  const Calling outer = std::exchange(calling, {this, seat});
  const absl::Cleanup leave = [&] {
    calling = outer;
    if (seat != nullptr && !is_inherited()) LeaveSeat(*seat);
  };
  run();
}

Team::Seat* Team::TakeSeat() {
  const std::lock_guard lock(mutex_);
  const uint64_t waiting = staffed_ & ~taken_;
  const int number = waiting != 0 ? std::countr_zero(waiting) : std::countr_one(taken_);
  if (number == kMostSeats) return nullptr;
  taken_ |= uint64_t{1} << number;
  if (waiting == 0) {
    staffed_ = taken_;
    DivideWorkers();
  }
  return &seats_[number];
}

void Team::LeaveSeat(Seat& seat) {
  const std::lock_guard lock(mutex_);
  taken_ &= ~(uint64_t{1} << (&seat - seats_.data()));
  if (std::has_single_bit(staffed_)) return;
  seat.vacated = Clock::now();
  next_release_ = std::min(next_release_.load(), seat.vacated + kSeatHeld);
}

// The caller has a seat, so one stays staffed.
void Team::ReleaseIdleSeats() {
  const std::lock_guard lock(mutex_);
  const uint64_t before = staffed_;
  Clock::time_point next = Clock::time_point::max();
  for (uint64_t waiting = staffed_ & ~taken_; waiting != 0; waiting &= waiting - 1) {
    const Clock::time_point release = seats_[std::countr_zero(waiting)].vacated + kSeatHeld;
    if (release > Clock::now()) {
      next = std::min(next, release);
    } else {
      staffed_ ^= waiting & -waiting;
    }
  }
  next_release_ = next;
  if (staffed_ != before) DivideWorkers();
}

// Each seat gets a run of neighbouring threads. The caller stands in for the first, which sleeps.
void Team::DivideWorkers() {
  const int threads = static_cast<int>(workers_.size()) + 1;
  const int callers = std::popcount(staffed_);
  int rank = 0;
  for (uint64_t rest = staffed_; rest != 0; rest &= rest - 1, ++rank) {
    const int seat = std::countr_zero(rest);
    const int first = threads * rank / callers;
    const int end = threads * (rank + 1) / callers;
    seats_[seat].crew = std::max(end - first - 1, 0);
    for (int thread = std::max(first, 1); thread < end; ++thread)
      workers_[thread - 1].post = {thread == first ? kMostSeats : seat, thread - first};
  }
  for (Seat& seat : seats_) {
    if (seat.sleepers == 0) continue;
    ++seat.wakeups;
    seat.wakeups.notify_all();
  }
}

void Team::ShareOut(int workers, int64_t units, int64_t grain, ThreadPool::Work work) {
  if (units <= 0) return;
  if (workers <= 1 || units == 1 || workers_.empty() || (calling.team == this && calling.is_in_job))
    return work(0, 0, units);
  AsOneCaller([&] {
    if (calling.seat == nullptr) return work(0, 0, units);
    RunJob(*static_cast<Seat*>(calling.seat), static_cast<int>(std::min<int64_t>(workers, units)),
           {units, units > UINT32_MAX ? units : grain, &work, Interruption::Current()});
  });
}

void Team::RunJob(Seat& seat, int workers, const Job& job) {
  const Clock::time_point release = next_release_.load(std::memory_order_relaxed);
  if (release != Clock::time_point::max() && release <= Clock::now()) ReleaseIdleSeats();
  const int lanes = std::min(workers, 1 + seat.crew.load(std::memory_order_relaxed));
  if (lanes == 1) return (*job.work)(0, 0, job.units);

  seat.job = job;
  const uint64_t announcement = ((seat.announcement >> kLaneBits) + 1) << kLaneBits | lanes;
  seat.announcement = announcement;
  if (seat.sleepers > 0) {
    ++seat.wakeups;
    seat.wakeups.notify_all();
  }
  calling.is_in_job = true;
  for (int lane = 0; lane < lanes; ++lane) TryLane(seat, announcement, lane);
  calling.is_in_job = false;
  for (int lane = 1; lane < lanes; ++lane) {
    const auto has_ended = [&] {
      return seat.lanes[lane].progress.load(std::memory_order_acquire) == Ended(announcement);
    };
    while (!SpinUntil(has_ended)) std::this_thread::yield();
  }
}

// A job cannot end before a lane that is claimed has, so only then may it be read.
bool Team::TryLane(Seat& seat, uint64_t announcement, int lane) {
  const int lanes = LanesOf(announcement);
  if (lane >= lanes) return false;
  Lane& own = seat.lanes[lane];
  uint64_t progress = own.progress.load(std::memory_order_relaxed);
  if (progress >= Begun(announcement) ||
      !own.progress.compare_exchange_strong(progress, Begun(announcement))) {
    return false;
  }
  const auto [units, grain, work, interruption] = seat.job;
  const ShareInterruption share(interruption);
  const Units all{units * lane / lanes, units * (lane + 1) / lanes};
  if (grain * lanes >= units) {
    (*work)(lane, all.first, all.end);
  } else {
    own.left.store(Packed(all), std::memory_order_relaxed);
    for (int step = 0; step < std::min(lanes, 1 + kNeighbours); ++step) {
      std::atomic<uint64_t>& left = seat.lanes[(lane + step) % lanes].left;
      for (Units piece; piece = Take(left, grain, step > 0), piece.first < piece.end;)
        (*work)(lane, piece.first, piece.end);
    }
  }
  own.progress.store(Ended(announcement), std::memory_order_release);
  return true;
}

void Team::Work(const Worker& worker) {
  calling = {this, nullptr, /*is_in_job=*/true};
  for (Post post; (post = worker.post).seat != kStopped;) {
    Seat& seat = seats_[post.seat];
    const uint64_t announcement = seat.announcement;
    for (int lane = post.lane; TryLane(seat, announcement, lane);) ++lane;
    const auto has_news = [&] {
      return seat.announcement != announcement || worker.post.load() != post;
    };
    if (post.seat != kMostSeats && SpinUntil(has_news)) continue;
    ++seat.sleepers;
    const uint32_t wakeups = seat.wakeups;
    if (!has_news()) seat.wakeups.wait(wakeups);
    --seat.sleepers;
  }
}

}  // namespace frit::runtime
