#pragma once

#include <functional>
#include <vector>

#include "frit/ir/core/module.h"

namespace frit {

// What a rule edits the module with. Ops that the rule creates go just before the op that it was
// given.
class Rewriter {
 public:
  // The replacements must have the results' types. Erases `op`, and then any op that is left unused
  // by that.
  void Replace(Op& op, const Values& replacements);
  void Replace(Op& op, Value replacement) { Replace(op, Values{replacement}); }
  // Offers the op to the rule again, after the rule has edited it in place.
  void Revisit(Op& op) { worklist_.push_back(&op); }

 private:
  friend bool ApplyRule(Module&, const std::function<bool(Op&, Rewriter&)>&);
  std::vector<Op*> worklist_;
};

// Offers `rule` each op, nested ones too, in order. After a rewrite it offers the new ops and the
// users of the replacements, until nothing changes. The rule returns whether it changed anything,
// and must create no op unless it does. Returns whether anything changed.
bool ApplyRule(Module& module, const std::function<bool(Op&, Rewriter&)>& rule);

// Erases the op if it is unused and has no effects, and then its producers likewise.
void EraseIfDead(Op& op);

}  // namespace frit
