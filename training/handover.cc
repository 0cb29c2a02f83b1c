#include "frit/training/handover.h"

#include "frit/compiler/variants/session_internals.h"
#include "frit/ir/error.h"
#include "frit/ir/process/fork.h"

namespace frit::training {

using compiler::SessionInternals;

absl::Status Handover::MoveState(Trainer& from, Trainer& to) {
  const DelayForks delay;
  return Guard([&] {
    OrThrow(from.Wait());
    if (runtime::Context* context = SessionInternals::ContextOf(*from.session_)) {
      for (const auto& [name, compiled_in] : to.fixed_) {
        Require(
            !context->has_parameter(name) || OrThrow(context->GetParameter(name)) == compiled_in,
            "'", name, "' is changed by only some steps, and the others have its old value");
      }
    }
    SessionInternals::MoveState(*from.session_, *to.session_);
    to.steps_done_ = from.steps_done_;
    to.has_started_together_ = from.has_started_together_;
    to.is_torn_ = from.is_torn_;
    for (Trainer* each : {&from, &to}) each->executable_ = each->first_executable_.get();
  });
}

void Handover::ReplaceIfHeld(Trainer& trainer, std::string_view name, const Tensor& value) {
  OrThrow(trainer.Wait());
  runtime::Context* context = SessionInternals::ContextOf(trainer.session_.value());
  if (context != nullptr && context->has_parameter(name))
    OrThrow(context->SetParameter(name, value));
}

}  // namespace frit::training
