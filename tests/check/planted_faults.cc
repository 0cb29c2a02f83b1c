// Passes that each make a model slightly wrong, for `frit check` to name.

#include <algorithm>

#include "frit/hlir/external_api_registry.h"
#include "frit/passes/support.h"

namespace frit {
namespace {

constexpr float kError = 1.01f;
constexpr char kWrongCopy[] = "wrong_copy";

// That of the largest parameter, which the optimizer subtracts its running mean from.
Value LargestGradient(const Module& module) {
  Value largest;
  for (const Op* op : module.body().ops()) {
    const Op* state = op->Is(kSubtract) ? op->operand(1).ProducerIf(kParameter) : nullptr;
    if (state == nullptr || !(*state)["names"].strings()[0].starts_with("optimizer/")) continue;
    if (!largest || op->result().num_elements() > largest.num_elements()) largest = op->operand(0);
  }
  Require(static_cast<bool>(largest), "the program is no training step");
  return largest;
}

// Gives the users of `value` what `change` makes of it.
void Interpose(Value value, const std::function<Value(Value)>& change) {
  const std::vector<Op*> users = value.users();
  const InsertionScope scope(*value.producer()->next());
  const Value changed = change(value);
  for (Op* user : users) {
    for (int index = 0; index < user->num_operands(); ++index) {
      if (user->operand(index) == value) user->SetOperand(index, changed);
    }
  }
}

Value Scaled(Value x) { return x * kError; }

bool ScaleGradient(Module& module, const passes::PassContext&) {
  Interpose(LargestGradient(module), Scaled);
  return true;
}

// The program stays right, and only its kernel is wrong.
bool CopyGradientWrongly(Module& module, const passes::PassContext&) {
  Interpose(LargestGradient(module), [](Value gradient) {
    const Value copy = Identity(gradient);
    copy.producer()->set_api(kWrongCopy);
    return copy;
  });
  return true;
}

bool ScaleBeforeRounding(Module& module, const passes::PassContext&) {
  const std::vector<Op*> ops = module.body().ops();
  const auto last =
      std::find_if(ops.rbegin(), ops.rend(), [](Op* op) { return op->Is("quantize"); });
  Require(last != ops.rend(), "the program quantises nothing");
  Interpose((*last)->operand(0), Scaled);
  return true;
}

class WrongCopy : public runtime::Kernel {
 public:
  explicit WrongCopy(int64_t size) : size_(size) {}
  void Run(const runtime::Launch& launch) const override {
    const auto* from = reinterpret_cast<const float*>(launch.buffers[0]);
    std::transform(from, from + size_, reinterpret_cast<float*>(launch.buffers[1]),
                   [](float x) { return x * kError; });
  }

 private:
  int64_t size_;
};

hlir::BuiltKernel BindWrongCopy(const Op& op, const hlir::BuildOptions&) {
  return {.kernel = std::make_shared<WrongCopy>(op.result().num_elements()),
          .reads = op.operands(),
          .writes = op.results()};
}

const bool kRegistered[] = {
    passes::RegisterPass({"ScaleGradient", passes::PassKind::kProgram, "Wrong.", ScaleGradient}),
    passes::RegisterPass(
        {"CopyGradientWrongly", passes::PassKind::kGraph, "Wrong.", CopyGradientWrongly}),
    passes::RegisterPass(
        {"ScaleBeforeRounding", passes::PassKind::kProgram, "Wrong.", ScaleBeforeRounding}),
    hlir::ExternalApiRegistry::RegisterBinder(kWrongCopy, "cpu", BindWrongCopy),
};

}  // namespace
}  // namespace frit
