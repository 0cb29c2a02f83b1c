#include "frit/compiler/model.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "frit/compiler/variants/model_core.h"
#include "frit/compiler/variants/session_internals.h"
#include "frit/compiler/variants/staged_run.h"
#include "frit/compiler/variants/stand_in.h"
#include "frit/ir/error.h"
#include "frit/ir/process/fork.h"

namespace frit {
namespace {

template <typename Body>
auto Guarded(const Body& body) {
  const DelayForks delay;
  return Guard(body);
}

runtime::State StateNamed(compiler::ModelCore& core, std::string_view name) {
  for (runtime::State& state : core.States()) {
    if (std::ranges::count(state.names, name) > 0) return std::move(state);
  }
  Fail("the program assigns no parameter named '", name, "'");
}

// Throws if the variant has stages.
void RequireOneExecutable(const compiler::Variant& variant, std::string_view advice) {
  if (variant.later_stages().empty()) return;
  const std::vector<Symbol> symbols = variant.whole().signature().symbols->list();
  const auto first = std::ranges::find_if(symbols, &Symbol::is_from_data);
  Unsupported("the size ", first == symbols.end() ? "" : first->name, " depends on data, so ",
              advice);
}

constexpr std::string_view kRunInstead = "the model has no one executable: use Session::Run";

}  // namespace

using compiler::SessionInternals;

std::vector<std::string> Model::entries() const {
  Strings names(core_->num_entries());
  for (int entry = 0; entry < core_->num_entries(); ++entry) names[entry] = core_->NameOf(entry);
  return names;
}

absl::StatusOr<std::vector<std::string>> Model::InputNames(std::string_view entry) const {
  return Guard([&] { return core_->InputNamesOf(core_->EntryNamed(entry)); });
}

absl::StatusOr<ModelSignature> Model::Signature(std::string_view entry) const {
  return Guarded([&] { return core_->Signature(core_->EntryNamed(entry)); });
}

absl::StatusOr<std::vector<ModelSignature>> Model::Variants(std::string_view entry) const {
  return Guarded([&] {
    std::vector<ModelSignature> signatures;
    for (const auto& variant : core_->VariantsOf(core_->EntryNamed(entry))) {
      signatures.push_back(variant->whole().signature());
    }
    return signatures;
  });
}

absl::StatusOr<std::vector<runtime::State>> Model::States() const {
  return Guarded([&] { return core_->States(); });
}

absl::StatusOr<std::shared_ptr<const runtime::Executable>> Model::Bind(
    std::span<const Tensor> inputs, std::string_view entry) const {
  return Guarded([&] {
    const auto binding = core_->Bind(core_->EntryNamed(entry), inputs);
    RequireOneExecutable(binding->variant(), kRunInstead);
    return binding->executable();
  });
}

absl::StatusOr<std::shared_ptr<const runtime::Executable>> Model::BindAtHints(
    std::string_view entry) const {
  return Guarded([&] {
    const auto variant = core_->FirstVariant(core_->EntryNamed(entry));
    RequireOneExecutable(*variant, kRunInstead);
    return variant->at_hints();
  });
}

absl::Status Model::Save(const std::string& path,
                         const std::map<std::string, NamedTensors>& examples) const {
  return Guarded([&] { core_->Save(path, examples); });
}

int64_t Model::compilations() const { return core_->compilations(); }
int64_t Model::binds() const { return core_->binds(); }

Session::Session(Model model) : model_(std::move(model)) {}
Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

bool Session::IsBoundFor(std::span<const Tensor> inputs, std::string_view entry) const {
  const compiler::ModelCore& core = *model_.core_;
  return binding_ != nullptr && epoch_ == core.epoch() &&
         binding_->entry() == core.FindEntry(entry) && binding_->Suits(inputs);
}

const runtime::Executable* Session::BoundFor(std::span<const Tensor> inputs,
                                             std::string_view entry) const {
  return IsBoundFor(inputs, entry) && !binding_->has_stages() ? binding_->executable().get()
                                                              : nullptr;
}

absl::StatusOr<const runtime::Executable*> Session::Bind(std::span<const Tensor> inputs,
                                                         std::string_view entry) {
  return Guard([&] {
    BindFor(std::nullopt, inputs, entry);
    RequireOneExecutable(binding_->variant(), kRunInstead);
    return binding_->executable().get();
  });
}

void Session::BindFor(std::optional<int> ordinal, std::span<const Tensor> inputs,
                      std::string_view entry) {
  if (IsBoundFor(inputs, entry)) return;
  const DelayForks delay;
  compiler::ModelCore& core = *model_.core_;
  std::shared_ptr<const compiler::Binding> binding;
  int64_t epoch = 0;
  do {
    epoch = core.epoch();
    binding = core.Bind(core.EntryNamed(entry), inputs);
  } while (epoch != core.epoch());
  SwitchTo(std::move(binding), ordinal);
  epoch_ = epoch;
}

void Session::SwitchTo(std::shared_ptr<const compiler::Binding> binding,
                       std::optional<int> ordinal) {
  Use(binding->executable(), ordinal);
  binding_ = std::move(binding);
}

void Session::Use(const std::shared_ptr<const runtime::Executable>& executable,
                  std::optional<int> ordinal) {
  if (context_ == nullptr) {
    context_ = OrThrow(ordinal ? runtime::Context::CreateOn(*ordinal, executable)
                               : runtime::Context::Create(executable));
    context_->set_random_counter(first_random_counter_);
  } else {
    OrThrow(context_->SwitchTo(executable));
  }
  // Until the parameters are there, the session is ready for no call.
  std::shared_ptr<const compiler::Binding> binding = std::move(binding_);
  for (const runtime::State& state : executable->plan().states) {
    if (unsent_parameters_.empty()) break;
    for (const std::string& name : state.names) {
      const auto unsent = unsent_parameters_.find(name);
      if (unsent == unsent_parameters_.end()) continue;
      OrThrow(context_->SetParameter(name, unsent->second));
      unsent_parameters_.erase(unsent);
    }
  }
  binding_ = std::move(binding);
}

void SessionInternals::Compile(const Model& model, std::string_view entry,
                               std::span<const Tensor> inputs) {
  const DelayForks delay;
  model.core_->Bind(model.core_->EntryNamed(entry), inputs);
}

std::vector<std::shared_ptr<const runtime::Executable>> SessionInternals::CompileAtHints(
    const Model& model, std::string_view entry) {
  const DelayForks delay;
  const auto variant = model.core_->FirstVariant(model.core_->EntryNamed(entry));
  std::vector executables = {variant->at_hints()};
  for (const auto& stage : variant->later_stages()) executables.push_back(stage->at_hints());
  return executables;
}

const runtime::Executable* SessionInternals::Bind(Session& session, std::span<const Tensor> inputs,
                                                  std::string_view entry) {
  session.BindFor(std::nullopt, inputs, entry);
  return session.binding_->has_stages() ? nullptr : session.binding_->executable().get();
}

// Only the last stage writes state, so a run whose sizes fail a guard can start again.
const runtime::Executable& SessionInternals::StartRun(Session& session,
                                                      std::span<const Tensor> inputs,
                                                      std::string_view entry,
                                                      const ProfilerFor& profiler_for) {
  // Each attempt gets at least one guard further, unless variants disagree on a count by rounding.
  constexpr size_t kMostAttempts = 64;
  if (const runtime::Executable* only = Bind(session, inputs, entry)) return *only;
  const DelayForks delay;
  if (session.staged_run_ == nullptr) session.staged_run_ = std::make_unique<StagedRun>();
  const uint64_t random_counter = session.random_counter();
  const auto run = [&](const std::shared_ptr<const runtime::Executable>& stage,
                       std::span<const Tensor> reads, std::span<const Tensor> writes) {
    session.Use(stage);
    OrThrow(session.context_->Run(reads, writes, profiler_for ? profiler_for(*stage) : nullptr));
    session.set_random_counter(random_counter);
  };
  for (Misses misses; session.binding_->has_stages();) {
    const std::shared_ptr<const Binding> binding = session.binding_;
    const std::optional<Tensors> ordered = binding->Reordered(inputs);
    if (session.staged_run_->RunEarlierStages(*binding, ordered ? *ordered : inputs, run, misses)) {
      session.Use(session.staged_run_->last_stage());
      break;
    }
    Require(misses.variants.size() < kMostAttempts, misses.refusal);
    session.SwitchTo(session.model_.core_->BindAgain(binding->entry(), inputs, misses),
                     std::nullopt);
  }
  return session.context_->executable();
}

absl::Status SessionInternals::FinishRun(Session& session, std::span<const Tensor> inputs,
                                         std::span<const Tensor> outputs,
                                         runtime::Profiler* profiler) {
  const std::optional<Tensors> own = session.binding_->has_stages()
                                         ? session.staged_run_->TakeInputsOfLastStage()
                                         : session.binding_->Reordered(inputs);
  return session.context_->Run(own ? *own : inputs, outputs, profiler);
}

absl::Status Session::Run(std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                          std::string_view entry, runtime::Profiler* profiler) {
  const absl::Status status = Guard([&] { SessionInternals::StartRun(*this, inputs, entry); });
  return status.ok() ? SessionInternals::FinishRun(*this, inputs, outputs, profiler) : status;
}

absl::StatusOr<NamedTensors> Session::Run(const NamedTensors& inputs, std::string_view entry) {
  return Guard([&] {
    const Tensors ordered = model_.core_->OrderInputs(model_.core_->EntryNamed(entry), inputs);
    const runtime::Executable& executable = SessionInternals::StartRun(*this, ordered, entry);
    const Tensors outputs = OrThrow(executable.AllocateOutputs());
    NamedTensors named;
    for (size_t index = 0; index < outputs.size(); ++index) {
      named[executable.outputs()[index].name] = outputs[index];
    }
    OrThrow(SessionInternals::FinishRun(*this, ordered, outputs));
    return named;
  });
}

absl::StatusOr<const runtime::Executable*> Session::BindOn(
    int ordinal, std::span<const runtime::DeviceTensor> inputs, std::string_view entry) {
  return Guard([&] {
    if (context_ != nullptr && context_->ordinal() != ordinal) {
      Fail("the tensors are on device ", ordinal, ", and the model's state is on device ",
           context_->ordinal());
    }
    Tensors stand_ins(inputs.size());
    std::ranges::transform(inputs, stand_ins.begin(), compiler::StandInFor);
    BindFor(ordinal, stand_ins, entry);
    RequireOneExecutable(binding_->variant(), "the model's tensors must be in host memory");
    return binding_->executable().get();
  });
}

absl::Status Session::Enqueue(runtime::DeviceStream stream,
                              std::span<const runtime::DeviceTensor> inputs,
                              std::span<const runtime::DeviceTensor> outputs,
                              std::string_view entry, void* workspace) {
  if (absl::Status status = BindOn(stream.ordinal, inputs, entry).status(); !status.ok())
    return status;
  const auto ordered = binding_->Reordered(inputs);
  return context_->Enqueue(stream.handle, ordered ? *ordered : inputs, outputs, workspace);
}

absl::Status Session::Wait() { return context_ == nullptr ? absl::OkStatus() : context_->Wait(); }

absl::StatusOr<Tensor> Session::GetParameter(std::string_view name) {
  const bool is_placed = context_ != nullptr && context_->has_parameter(name);
  if (is_placed && binding_ != nullptr) return context_->GetParameter(name);
  return Guarded([&] {
    const runtime::State state = StateNamed(*model_.core_, name);
    const auto unsent = unsent_parameters_.find(state.names[0]);
    if (unsent != unsent_parameters_.end()) return unsent->second.Clone();
    return is_placed ? OrThrow(context_->GetParameter(name)) : state.initial_value.Clone();
  });
}

absl::Status Session::SetParameter(std::string_view name, const Tensor& value) {
  if (binding_ != nullptr && context_->has_parameter(name))
    return context_->SetParameter(name, value);
  return Guarded([&] {
    const runtime::State state = StateNamed(*model_.core_, name);
    runtime::CheckArgument("parameter", {std::string(name), state.initial_value.type()}, value);
    unsent_parameters_[state.names[0]] = value.Clone();
  });
}

uint64_t Session::random_counter() const {
  return context_ == nullptr ? first_random_counter_ : context_->random_counter();
}

void Session::set_random_counter(uint64_t counter) {
  first_random_counter_ = counter;
  if (context_ != nullptr) context_->set_random_counter(counter);
}

}  // namespace frit
