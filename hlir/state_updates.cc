#include "frit/hlir/state_updates.h"

#include "frit/hlir/builtin_apis.h"
#include "frit/ir/primitives/primitives.h"

namespace frit::hlir {
namespace {

bool IsWholeView(const Op& op) {
  return op.api() == kViewApi && op.num_operands() == 1 &&
         Same(op.operand(0).symbolic_type().num_bytes(), op.result().symbolic_type().num_bytes());
}

// Whether the op's result can live in the memory of its first operand.
bool CanKeepMemory(const Op& op) { return IsWholeView(op) || op.Is(kScatter); }

}  // namespace

Value BehindWholeViews(Value value) {
  while (value.producer() != nullptr && IsWholeView(*value.producer()))
    value = value.producer()->operand(0);
  return value;
}

bool IsParameterMemory(Value value) {
  while (value.producer() != nullptr && CanKeepMemory(*value.producer()))
    value = value.producer()->operand(0);
  return value.ProducerIf(kParameter) != nullptr;
}

bool BecomesState(Value value) {
  for (Values pending = {value}; !pending.empty();) {
    const Value next = pending.back();
    pending.pop_back();
    for (const Op* user : next.users()) {
      if (user->Is(kAssign) && user->operand(1) == next) return true;
      if (CanKeepMemory(*user) && user->operand(0) == next) pending.push_back(user->result());
    }
  }
  return false;
}

}  // namespace frit::hlir
