#pragma once

#include <functional>
#include <vector>

#include "frit/ir/core/module.h"

namespace frit {

// A rule's means of editing. Ops that the rule creates go just before the op that it was given.
class Rewriter {
 public:
  // The replacements must have the results' types. Erases `op`, and then whatever only fed it.
  void Replace(Op& op, const Values& replacements);
  void Replace(Op& op, Value replacement) { Replace(op, Values{replacement}); }
  // For a rule that edits an op in place.
  void Revisit(Op& op) { worklist_.push_back(&op); }

 private:
  friend bool ApplyRule(Module&, const std::function<bool(Op&, Rewriter&)>&);
  std::vector<Op*> worklist_;
};

// Offers `rule` each op, nested ones too, in order. After a rewrite it offers the new ops and the
// users of the replacements, to a fixed point. The rule returns whether it changed anything, and
// creates no op unless it does. Returns whether it ever did.
bool ApplyRule(Module& module, const std::function<bool(Op&, Rewriter&)>& rule);

// Erases the op if it is unused and has no effects, and then its producers likewise.
void EraseIfDead(Op& op);

}  // namespace frit
