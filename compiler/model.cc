#include "frit/compiler/model.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "frit/compiler/variants/model_core.h"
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

}  // namespace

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
      signatures.push_back(variant->pattern().signature());
    }
    return signatures;
  });
}

absl::StatusOr<std::vector<runtime::State>> Model::States() const {
  return Guarded([&] { return core_->States(); });
}

absl::StatusOr<std::shared_ptr<const runtime::Executable>> Model::Bind(
    std::span<const Tensor> inputs, std::string_view entry) const {
  return Guarded([&] { return core_->Bind(core_->EntryNamed(entry), inputs)->executable(); });
}

absl::StatusOr<std::shared_ptr<const runtime::Executable>> Model::BindAtHints(
    std::string_view entry) const {
  return Guarded([&] { return core_->BindAtHints(core_->EntryNamed(entry)); });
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

const runtime::Executable* Session::BoundFor(std::span<const Tensor> inputs,
                                             std::string_view entry) const {
  const compiler::ModelCore& core = *model_.core_;
  const bool is_bound = binding_ != nullptr && epoch_ == core.epoch() &&
                        binding_->entry() == core.FindEntry(entry) && binding_->Suits(inputs);
  return is_bound ? binding_->executable().get() : nullptr;
}

absl::StatusOr<const runtime::Executable*> Session::Bind(std::span<const Tensor> inputs,
                                                         std::string_view entry) {
  return BindFor(std::nullopt, inputs, entry);
}

absl::StatusOr<const runtime::Executable*> Session::BindFor(std::optional<int> ordinal,
                                                            std::span<const Tensor> inputs,
                                                            std::string_view entry) {
  if (const runtime::Executable* bound = BoundFor(inputs, entry)) return bound;
  return Guarded([&] {
    compiler::ModelCore& core = *model_.core_;
    std::shared_ptr<const compiler::Binding> binding;
    int64_t epoch = 0;
    do {
      epoch = core.epoch();
      binding = core.Bind(core.EntryNamed(entry), inputs);
    } while (epoch != core.epoch());
    SwitchTo(std::move(binding), ordinal);
    epoch_ = epoch;
    return binding_->executable().get();
  });
}

void Session::SwitchTo(std::shared_ptr<const compiler::Binding> binding,
                       std::optional<int> ordinal) {
  if (context_ == nullptr) {
    context_ = OrThrow(ordinal ? runtime::Context::CreateOn(*ordinal, binding->executable())
                               : runtime::Context::Create(binding->executable()));
    context_->set_random_counter(first_random_counter_);
  } else {
    OrThrow(context_->SwitchTo(binding->executable()));
  }
  // Until the parameters are there, the session is ready for no call.
  binding_ = nullptr;
  for (const runtime::State& state : binding->executable()->plan().states) {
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

absl::Status Session::Run(std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                          std::string_view entry, runtime::Profiler* profiler) {
  if (BoundFor(inputs, entry) == nullptr) {
    if (absl::Status status = Bind(inputs, entry).status(); !status.ok()) return status;
  }
  const std::optional<Tensors> ordered = binding_->Reordered(inputs);
  return context_->Run(ordered ? *ordered : inputs, outputs, profiler);
}

absl::StatusOr<NamedTensors> Session::Run(const NamedTensors& inputs, std::string_view entry) {
  return Guard([&] {
    const Tensors ordered = model_.core_->OrderInputs(model_.core_->EntryNamed(entry), inputs);
    const runtime::Executable& executable = *OrThrow(Bind(ordered, entry));
    const Tensors outputs = OrThrow(executable.AllocateOutputs());
    NamedTensors named;
    for (size_t index = 0; index < outputs.size(); ++index) {
      named[executable.outputs()[index].name] = outputs[index];
    }
    OrThrow(Run(ordered, outputs, entry));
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
    return OrThrow(BindFor(ordinal, stand_ins, entry));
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
