#pragma once

#include <utility>

#include "frit/compiler/model.h"

namespace frit::compiler {

// What Frit's own tools do with a session. It is not part of the stable API.
struct SessionInternals {
  // As last bound. Null until then.
  static runtime::Context* ContextOf(Session& session) { return session.context_.get(); }

  // Gives `to` the arena, the state and the random counter of `from`, which is left as if new.
  static void MoveState(Session& from, Session& to) {
    to.context_ = std::move(from.context_);
    to.unsent_parameters_ = std::exchange(from.unsent_parameters_, {});
    to.first_random_counter_ = std::exchange(from.first_random_counter_, 0);
    to.binding_ = from.binding_ = nullptr;
  }
};

}  // namespace frit::compiler
