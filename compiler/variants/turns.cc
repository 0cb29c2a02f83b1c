#include "frit/compiler/variants/turns.h"

#include <chrono>

#include "frit/ir/process/fork.h"
#include "frit/ir/process/interruption.h"

namespace frit::compiler {

Turns::Turn::Turn(Turns& turns) : turns_(&turns) {
  if (turns.taken_in_ == ForkGeneration() && turns.holder_ == std::this_thread::get_id()) {
    turns_ = nullptr;
    return;
  }
  while (turns.taken_in_.exchange(ForkGeneration()) == ForkGeneration()) {
    CheckInterruption();
    const AllowForks waiting;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  turns.holder_ = std::this_thread::get_id();
}

Turns::Turn::~Turn() {
  if (turns_ == nullptr) return;
  turns_->holder_ = std::thread::id();
  turns_->taken_in_ = 0;
}

}  // namespace frit::compiler
