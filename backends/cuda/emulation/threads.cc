#include "frit/backends/cuda/emulation/threads.h"

#include <algorithm>
#include <array>
#include <memory>
#include <mutex>
#include <numeric>
#include <random>
#include <span>
#include <vector>

#include "frit/ir/error.h"

// Saves the registers that a call preserves, and carries on from another stack. swapcontext would
// make a system call each time.
extern "C" void FritSwitchStack(void** save, void* resume);
asm(R"(
  .pushsection .text
  FritSwitchStack:
    push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx
    pop %rax
    jmp *%rax
  .popsection
)");

namespace frit::cuda::emulation {
namespace {

constexpr uint32_t kWarpSize = 32;
constexpr uint32_t kMaxThreads = 1024;

struct Thread {
  enum State : uint8_t { kReady, kAtBarrier, kAtShuffle, kDone };
  State state;
  void* stack_pointer;
  uint64_t sent;
  uint64_t received;
  uint32_t lane_mask;
  // Not a power of two in all, so that the threads' frames fall in different sets of the cache.
  alignas(16) std::array<void*, 4096 + 32> stack;
};

// There is one, because a kernel's shared memory is static.
struct Scheduler {
  Machine machine;
  Entry entry;
  void** arguments;
  const char* fault;
  void* stack_pointer;
  std::array<Thread, kMaxThreads> threads;
} scheduler;

std::minstd_rand engine;

Thread& Current() { return scheduler.threads[scheduler.machine.thread]; }

void Yield(Thread::State state) {
  Current().state = state;
  FritSwitchStack(&Current().stack_pointer, scheduler.stack_pointer);
}

void Start() {
  scheduler.entry(&scheduler.machine, scheduler.arguments);
  Yield(Thread::kDone);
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
      FritSwitchStack(&scheduler.stack_pointer, lanes[lane].stack_pointer);
      if (scheduler.fault != nullptr) Fail("the kernel made ", scheduler.fault);
    }
    const auto shuffling = std::ranges::count(lanes, Thread::kAtShuffle, &Thread::state);
    if (shuffling == 0) return;
    Require(shuffling == kWarpSize, "only part of a warp reached a shuffle");
    for (uint32_t lane : order) lanes[lane].received = lanes[lane ^ lanes[lane].lane_mask].sent;
  }
}

void RunBlock(std::span<Thread> threads) {
  for (Thread& thread : threads) {
    // Six registers, the address to resume at, and where a caller's return address would be.
    thread.stack.end()[-2] = reinterpret_cast<void*>(&Start);
    thread.stack_pointer = static_cast<void*>(&thread.stack.end()[-8]);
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
