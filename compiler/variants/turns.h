#pragma once

#include <atomic>
#include <thread>

namespace frit::compiler {

// Lets one thread at a time do long work, such as compiling. Unlike a mutex, waiting for it can be
// interrupted and holds up no fork, and a forked child finds it free. A signal's handler that runs
// amid the work gets a turn of its own, so the work must leave things in order wherever it polls.
class Turns {
 public:
  class Turn {
   public:
    // Throws if it is interrupted.
    explicit Turn(Turns& turns);
    Turn(const Turn&) = delete;
    ~Turn();

   private:
    // Null if this thread had the turn already.
    Turns* turns_;
  };

 private:
  // Zero, or the `ForkGeneration` of the process in which a thread has the turn.
  std::atomic<int> taken_in_ = 0;
  std::atomic<std::thread::id> holder_;
};

}  // namespace frit::compiler
