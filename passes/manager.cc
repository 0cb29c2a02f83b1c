#include "frit/passes/manager.h"

#include <algorithm>
#include <chrono>

#include "frit/ir/core/verifier.h"
#include "frit/ir/error.h"
#include "frit/ir/process/fork.h"
#include "frit/ir/process/interruption.h"

namespace frit::passes {
namespace {

void CheckCapability(const Capability& capability, const Module& module) {
  const auto& [op_name, comparison, wanted] = capability;
  const auto recorded = module.op_versions().find(op_name);
  const OpDef* def = FindOp(op_name);
  if (recorded == module.op_versions().end() && def == nullptr) return;
  const int version = recorded != module.op_versions().end() ? recorded->second : def->version;
  // In the order of Comparison.
  const std::pair<std::string_view, bool> verdicts[] = {{"==", version == wanted},
                                                        {"!=", version != wanted},
                                                        {"<=", version <= wanted},
                                                        {">=", version >= wanted}};
  const auto [sign, is_accepted] = verdicts[comparison];
  const auto is_that_op = [&](const Op* op) { return op->def().name() == capability.op_name; };
  if (is_accepted || std::ranges::none_of(module.body().AllOps(), is_that_op)) return;
  Throw(absl::StatusCode::kFailedPrecondition,
        absl::StrCat("it accepts ", op_name, " of version ", sign, " ", wanted,
                     ", but the program has version ", version));
}

PassOutcome RunPass(const Pass& pass, Module& module, PassContext context) {
  const auto start = std::chrono::steady_clock::now();
  const GuardCause cause(GuardCause::kPass, pass.name);
  PassOutcome outcome;
  context.note = [&](std::string note) { outcome.note = std::move(note); };
  try {
    for (const Capability& capability : pass.capabilities) CheckCapability(capability, module);
    outcome.changed = pass.run(module, context);
  } catch (const std::exception&) {
    throw Error(CurrentExceptionStatus()).Within(absl::StrCat("pass ", pass.name));
  }
  if (const absl::Status status = outcome.changed ? Verify(module) : absl::OkStatus();
      !status.ok()) {
    Throw(absl::StatusCode::kInternal,
          absl::StrCat("pass ", pass.name, " left invalid IR: ", status.message()));
  }
  outcome.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return outcome;
}

}  // namespace

bool RunPasses(Module& module, const std::vector<std::string>& names, const PassContext& context,
               const std::vector<PassHook>& hooks) {
  const DelayForks delay;
  bool changed = false;
  for (const std::string& name : names) {
    CheckInterruption();
    const Pass& pass = GetPass(name);
    for (const PassHook& hook : hooks) {
      if (hook.before) hook.before(pass, module);
    }
    const PassOutcome outcome = RunPass(pass, module, context);
    for (const PassHook& hook : hooks) {
      if (hook.after) hook.after(pass, module, outcome);
    }
    changed |= outcome.changed;
  }
  return changed;
}

}  // namespace frit::passes
