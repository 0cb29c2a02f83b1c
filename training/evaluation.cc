#include "frit/training/evaluation.h"

#include <algorithm>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "frit/compiler/variants/session_internals.h"
#include "frit/frontend/ops/support.h"
#include "frit/hlir/backend.h"
#include "frit/ir/error.h"
#include "frit/ir/primitives/views.h"
#include "frit/training/chunked_loss.h"
#include "frit/training/editing.h"
#include "frit/training/frozen_weights.h"
#include "frit/training/outputs.h"
#include "frit/training/parameters.h"

namespace frit::training {
namespace {

using compiler::SessionInternals;

// Does to the op what `eval()` does to its layer. Returns whether it has such a switch.
bool TurnOffTraining(Op& op) {
  const auto takes = [&](std::string_view name) { return op.def().schema.Find(name) >= 0; };
  if (op.Has(kIsBatchNorm) && takes("training") && aten::Optional(op, "running_mean").Is<Value>()) {
    const InsertionScope scope(op);
    op.result().ReplaceAllUsesWith(aten::Aten(
        "batch_norm.default", {op["input"], op["weight"], op["bias"], op["running_mean"],
                               op["running_var"], false, op["momentum"], op["eps"], false}));
    return true;
  }
  if (!op.Has(kRandom)) return false;
  for (const std::string_view name : {"train", "training", "dropout_p"}) {
    if (!takes(name)) continue;
    op.SetArgument(name, name == "dropout_p" ? Argument(0.0) : Argument(false));
    return true;
  }
  return false;
}

void MakeEvaluate(Module& module, const std::set<std::string>& live,
                  const std::function<void(std::string_view)>& warn) {
  std::vector<const Op*> random;
  for (Op* op : module.body().AllOps()) {
    if (op->Is(kAssign)) op->Erase();
    if (!op->is_erased() && !TurnOffTraining(*op) && op->Has(kRandom)) random.push_back(op);
  }
  EraseUnusedOps(module);
  std::erase_if(random, [](const Op* op) { return op->is_erased(); });
  if (warn && !random.empty()) {
    warn(absl::StrCat("the evaluation still draws random numbers, in ", random[0]->Describe()));
  }
  // As ONNX's batch norm in training mode does, which keeps no running statistics.
  const std::vector<Op*> ops = module.body().AllOps();
  const auto by_batch = std::ranges::find_if(ops, [](const Op* op) {
    return op->Is("standardize") && op->operand(0).rank() > 1 &&
           std::ranges::count((*op)["axes"].ints(), 0) > 0;
  });
  if (warn && by_batch != ops.end()) {
    warn(absl::StrCat("the evaluation still uses each batch's own statistics, in ",
                      (*by_batch)->Describe()));
  }
  for (const Op* op : module.body().ops()) {
    const auto is_live = [&](const std::string& name) { return live.contains(name); };
    if (op->Is(kParameter) && std::ranges::any_of(NamesOf(*op), is_live)) KeepAsState(op->result());
  }
}

}  // namespace

ModelEntry WithAddedInputs(ModelEntry model, const Strings& added,
                           std::function<frontend::Program(frontend::Program)> finish) {
  if (model.input_names)
    model.input_names->insert(model.input_names->end(), added.begin(), added.end());
  model.load = [load = std::move(model.load), added,
                finish = std::move(finish)](frontend::LoadOptions call) {
    for (const std::string& name : added) {
      call.input_types.erase(name);
      call.input_values.erase(name);
    }
    return Guard([&] { return finish(OrThrow(load(call))); });
  };
  return model;
}

Evaluation::Evaluation(ModelEntry model, const TrainingOptions& options, ModelOptions compile,
                       std::set<std::string> live, std::optional<Strings> outputs) {
  const Target target = compile.compile.target;
  if (std::optional<passes::OptimizeOptions>& passes = compile.compile.optimize;
      passes && !hlir::GetBackend(target.key).RunsProgramsAsGiven()) {
    const Strings denied = passes->custom_call_deny_ops;
    passes = passes::DefaultInferenceOptimizeOptions(
        target, {.enable_passes = options.precision == Precision::kBf16 ? "MixedPrecision" : ""});
    passes->custom_call_deny_ops = denied;
  }
  const auto finish = [=, live = std::move(live), outputs = std::move(outputs),
                       warn = compile.warn](frontend::Program program) {
    Module& module = program.module();
    AddLoss(module, options.loss);
    if (outputs) KeepOutputs(module, *outputs);
    MakeEvaluate(module, live, warn);
    // Before the first step nothing is live, and still only frozen weights may be quantised.
    if (live.empty() && !options.quantize.empty()) {
      for (const Trained& each : ChooseParameters(module, options)) KeepAsState(each.parameter);
    }
    QuantizeFrozenWeights(module, options);
    ChunkLosses(module, target);
    return program;
  };
  const Strings added =
      options.loss == Loss::kModelsOwn ? Strings() : Strings{std::string(kLabelsInput)};
  std::vector<ModelEntry> entries;
  entries.push_back(WithAddedInputs(std::move(model), added, finish));
  session_.emplace(OrThrow(CreateModel(std::move(entries), std::move(compile))));
  input_names_ = OrThrow(session_->model().InputNames());
}

NamedTensors Evaluation::Run(Session* owner, std::span<const Tensor> batch) {
  Session& session = session_.value();
  if (owner != nullptr) SessionInternals::MoveState(*owner, session);
  const absl::Cleanup give_back = [&, counter = session.random_counter()] {
    session.set_random_counter(counter);
    if (owner != nullptr) SessionInternals::MoveState(session, *owner);
  };
  const runtime::Executable& executable = SessionInternals::StartRun(session, batch);
  const Tensors results = OrThrow(executable.AllocateOutputs());
  OrThrow(SessionInternals::FinishRun(session, batch, results));
  NamedTensors named;
  for (const runtime::Port& port : executable.outputs()) {
    const bool is_loss = named.empty() && port.key.empty() && port.type.num_elements() == 1;
    named.emplace(is_loss ? "loss" : KeyOrName(port.key, port.name),
                  results[&port - executable.outputs().data()]);
  }
  return named;
}

}  // namespace frit::training
