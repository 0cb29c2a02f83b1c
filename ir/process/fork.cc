#include "frit/ir/process/fork.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <thread>
#include <utility>

namespace frit {
namespace {

// A host's callback may be waiting for the thread that forks, which must not hang the parent.
constexpr auto kLongestDelay = std::chrono::seconds(60);

// Counters and naps, since a mutex here would itself be left locked in the child.
std::atomic<int> num_delaying = 0;
std::atomic<int> num_forking = 0;
std::atomic<int> generation = 1;
thread_local int depth = 0;

void Nap() { std::this_thread::sleep_for(std::chrono::microseconds(100)); }

void StartDelaying() {
  for (++num_delaying; num_forking > 0; ++num_delaying) {
    --num_delaying;
    while (num_forking > 0) Nap();
  }
}

void BeforeFork() {
  if (depth > 0) --num_delaying;
  ++num_forking;
  const auto deadline = std::chrono::steady_clock::now() + kLongestDelay;
  while (num_delaying > 0 && std::chrono::steady_clock::now() < deadline) Nap();
}

void AfterForkInParent() {
  if (depth > 0) ++num_delaying;
  --num_forking;
}

void AfterForkInChild() {
  num_delaying = depth > 0 ? 1 : 0;
  num_forking = 0;
  ++generation;
}

const int kRegistered = pthread_atfork(BeforeFork, AfterForkInParent, AfterForkInChild);

}  // namespace

DelayForks::DelayForks() {
  if (depth++ == 0) StartDelaying();
}

DelayForks::~DelayForks() {
  if (--depth == 0) --num_delaying;
}

AllowForks::AllowForks() : depth_(std::exchange(depth, 0)) {
  if (depth_ > 0) --num_delaying;
}

AllowForks::~AllowForks() {
  depth = depth_;
  if (depth_ > 0) StartDelaying();
}

void LetForksPass() {
  if (num_forking.load(std::memory_order_relaxed) > 0) const AllowForks for_a_moment;
}

int ForkGeneration() { return generation.load(std::memory_order_relaxed); }

}  // namespace frit
