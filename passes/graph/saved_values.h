#pragma once

#include <vector>

#include "frit/ir/primitives/primitives.h"

// Shared by the passes that change what a forward pass saves for its backward pass.
namespace frit::passes {

struct TwoPasses {
  explicit TwoPasses(const Block& body) {
    const Op* first_backward = body.FirstBackwardOp();
    for (Op* op : body.ops())
      (op == first_backward || !backward.empty() ? backward : forward).push_back(op);
  }

  std::vector<Op*> forward;
  std::vector<Op*> backward;
};

inline bool IsFreeView(const Op& op) { return op.Is(kReshape) || op.Is(kBroadcastTo); }

inline Value BehindFreeViews(Value value) {
  while (value.producer() != nullptr && IsFreeView(*value.producer()))
    value = value.producer()->operand(0);
  return value;
}

}  // namespace frit::passes
