#pragma once

// A forked child has only the thread that forked, so a lock that another held would stay locked
// there, in Frit or in LLVM and oneDNN. A fork therefore waits until the other threads hold none.
namespace frit {

// Other threads' forks wait while one lives, except in `LetForksPass`. They nest.
class DelayForks {
 public:
  DelayForks();
  DelayForks(const DelayForks&) = delete;
  ~DelayForks();
};

// Sets this thread's `DelayForks` aside, so that it can wait for a thread that may be waiting for a
// fork, or making one.
class AllowForks {
 public:
  AllowForks();
  AllowForks(const AllowForks&) = delete;
  ~AllowForks();

 private:
  int depth_;
};

// For a place in long work where this thread holds no lock.
void LetForksPass();

// Positive, and higher in a child than in its parent. It tells what an absent thread left behind.
int ForkGeneration();

}  // namespace frit
