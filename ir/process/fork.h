#pragma once

// A forked child has only the thread that forked. A lock that another thread held, in Frit or in
// LLVM or oneDNN, would stay locked in the child for ever. A fork therefore waits until the other
// threads hold no such lock.
namespace frit {

// While one of these exists, a fork by another thread waits, unless this thread is in
// `LetForksPass`. They may nest.
class DelayForks {
 public:
  DelayForks();
  DelayForks(const DelayForks&) = delete;
  ~DelayForks();
};

// Suspends this thread's `DelayForks`. Use it while waiting for another thread, which may itself be
// forking or waiting for a fork.
class AllowForks {
 public:
  AllowForks();
  AllowForks(const AllowForks&) = delete;
  ~AllowForks();

 private:
  int depth_;
};

// Lets a waiting fork go ahead. Call it in long work, where this thread holds no lock.
void LetForksPass();

// A positive number that is higher in a child than in its parent. State that is marked with an
// older number was left by a thread that does not exist in this process.
int ForkGeneration();

}  // namespace frit
