#include "frit/backends/cuda/emulation/threads.h"

#include <algorithm>
#include <array>
#include <memory>
#include <mutex>
#include <numeric>
#include <random>
#include <span>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "boost/context/fiber.hpp"
#include "boost/context/pooled_fixedsize_stack.hpp"
#include "frit/ir/error.h"

namespace frit::cuda::emulation {
namespace {

using Fiber = boost::context::fiber;

constexpr uint32_t kWarpSize = 32;
constexpr uint32_t kMaxThreads = 1024;
// Not a power of two, so that the threads' frames fall in different sets of the cache.
constexpr size_t kStackBytes = (32 << 10) + 256;

struct Thread {
  enum State : uint8_t { kReady, kAtBarrier, kAtShuffle, kDone };
  State state;
  Fiber fiber;
  uint64_t sent;
  uint64_t received;
  uint32_t lane_mask;
};

// Only one grid runs at a time, because a kernel's shared memory is a static variable.
struct Scheduler {
  Machine machine;
  Entry entry;
  void** arguments;
  const char* fault;
  // Where the running thread goes when it has to wait.
  Fiber fiber;
  boost::context::pooled_fixedsize_stack stacks{kStackBytes};
  std::array<Thread, kMaxThreads> threads;
} scheduler;

std::minstd_rand engine;

Thread& Current() { return scheduler.threads[scheduler.machine.thread]; }

void Yield(Thread::State state) {
  Current().state = state;
  scheduler.fiber = std::move(scheduler.fiber).resume();
}

Fiber RunThread(Fiber&& caller) {
  scheduler.fiber = std::move(caller);
  scheduler.entry(&scheduler.machine, scheduler.arguments);
  Current().state = Thread::kDone;
  return std::move(scheduler.fiber);
}

uint64_t Shuffle(uint64_t value, uint32_t lane_mask) {
  Current().sent = value;
  Current().lane_mask = lane_mask;
  Yield(Thread::kAtShuffle);
  return Current().received;
}

void Fault(const char* reason) {
  scheduler.fault = reason;
  Yield(Thread::kDone);
}

std::vector<uint32_t> Shuffled(uint32_t count) {
  std::vector<uint32_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, engine);
  return order;
}

void RunWarp(uint32_t warp) {
  const std::span<Thread> lanes(&scheduler.threads[size_t{warp} * kWarpSize], kWarpSize);
  const std::vector<uint32_t> order = Shuffled(kWarpSize);
  while (true) {
    for (uint32_t lane : order) {
      if (lanes[lane].state == Thread::kDone) continue;
      scheduler.machine.thread = warp * kWarpSize + lane;
      lanes[lane].fiber = std::move(lanes[lane].fiber).resume();
      if (scheduler.fault != nullptr) Fail("the kernel made ", scheduler.fault);
    }
    const auto shuffling = std::ranges::count(lanes, Thread::kAtShuffle, &Thread::state);
    if (shuffling == 0) return;
    Require(shuffling == kWarpSize, "only part of a warp reached a shuffle");
    for (uint32_t lane : order) lanes[lane].received = lanes[lane ^ lanes[lane].lane_mask].sent;
  }
}

void RunBlock(std::span<Thread> threads) {
  // A fault leaves threads in the middle of the kernel. Dropping their fibers unwinds them.
  const absl::Cleanup drop = [threads] {
    for (Thread& thread : threads) thread.fiber = {};
  };
  for (Thread& thread : threads) {
    thread.fiber = Fiber(std::allocator_arg, scheduler.stacks, RunThread);
    thread.state = Thread::kReady;
  }
  while (true) {
    for (uint32_t warp : Shuffled(threads.size() / kWarpSize)) RunWarp(warp);
    const auto waiting = std::ranges::count(threads, Thread::kAtBarrier, &Thread::state);
    if (waiting == 0) return;
    Require(waiting == std::ssize(threads), "only part of a block reached a barrier");
  }
}

}  // namespace

void RunGrid(Entry entry, void** arguments, uint32_t blocks, uint32_t threads) {
  Require(blocks > 0 && threads > 0 && threads <= kMaxThreads && threads % kWarpSize == 0,
          "cannot launch ", blocks, " blocks of ", threads, " threads");
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  scheduler.machine = {
      .barrier = [] { Yield(Thread::kAtBarrier); }, .shuffle = Shuffle, .fault = Fault};
  scheduler.entry = entry;
  scheduler.arguments = arguments;
  scheduler.fault = nullptr;
  for (uint32_t block : Shuffled(blocks)) {
    scheduler.machine.block = block;
    RunBlock({scheduler.threads.data(), threads});
  }
}

}  // namespace frit::cuda::emulation
