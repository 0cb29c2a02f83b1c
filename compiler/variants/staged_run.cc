#include "frit/compiler/variants/staged_run.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "frit/ir/error.h"
#include "frit/ir/sizes/internals.h"

namespace frit::compiler {
namespace {

// The positions of the symbols in the first guard that fails.
Ints SymbolsInBrokenGuard(const Symbols& symbols, const Ints& values) {
  const SizeValues value_of(values);
  for (const SizeGuard& guard : symbols.guards()) {
    if (!SymbolsInternals::Holds(guard, value_of)) return SymbolsInternals::SymbolsIn(guard);
  }
  return {};
}

// Page faults would cost more than many a stage does, so the memory is kept where it fits.
void Refit(Tensors& tensors, const std::vector<runtime::Port>& ports) {
  tensors.resize(ports.size());
  for (size_t index = 0; index < ports.size(); ++index) {
    Tensor& tensor = tensors[index];
    if (!tensor || tensor.type() != ports[index].type)
      tensor = runtime::AllocateHostTensor(ports[index].type);
  }
}

}  // namespace

bool StagedRun::BindLater(size_t stage, const Ints& symbol_values, Misses& misses) {
  Stage& kept = stages_[stage];
  if (kept.executable != nullptr && kept.symbol_values == symbol_values) return true;
  const Variant& variant = *variant_->later_stages()[stage - 1];
  const Symbols& symbols = *variant.pattern().signature().symbols;
  Ints decisive = Iota(std::ssize(symbol_values));
  std::optional<std::string> refusal = symbols.RangeBrokenBy(symbol_values);
  if (!refusal && (refusal = symbols.GuardBrokenBy(symbol_values))) {
    decisive = SymbolsInBrokenGuard(symbols, symbol_values);
  }
  if (!refusal) {
    auto bound = Guard([&] { return variant.Bind(symbol_values); });
    const absl::Status& status = bound.status();
    if (status.ok() || absl::IsCancelled(status) || absl::IsResourceExhausted(status)) {
      kept.executable = OrThrow(std::move(bound));
      kept.symbol_values = symbol_values;
      return true;
    }
    refusal = status.message();
  }
  misses.variants.push_back(variant_);
  misses.refusal = *std::move(refusal);
  misses.sizes = DataSizesAmong(symbols, symbol_values);
  const std::vector<Symbol> list = symbols.list();
  for (int64_t position : decisive) misses.decisive.insert(list[position].name);
  return false;
}

bool StagedRun::RunEarlierStages(const Binding& binding, std::span<const Tensor> inputs,
                                 RunStage run, Misses& misses) {
  if (variant_ != binding.shared_variant()) {
    variant_ = binding.shared_variant();
    stages_.assign(1 + variant_->later_stages().size(), {});
  }
  stages_[0].executable = binding.executable();
  Ints symbol_values = binding.symbol_values();
  std::map<std::string_view, const Tensor*> known;
  for (size_t index = 0; index < inputs.size(); ++index) {
    known[binding.executable()->inputs()[index].name] = &inputs[index];
  }
  next_inputs_.assign(inputs.begin(), inputs.end());
  for (size_t next = 1; next < stages_.size(); ++next) {
    Stage& stage = stages_[next - 1];
    const std::vector<runtime::Port>& ports = stage.executable->outputs();
    Refit(stage.outputs, ports);
    run(stage.executable, next_inputs_, stage.outputs);

    const size_t num_symbols =
        variant_->later_stages()[next - 1]->pattern().signature().symbols->hints().size();
    for (size_t index = 0; index < ports.size(); ++index) {
      known[ports[index].name] = &stage.outputs[index];
      if (symbol_values.size() < num_symbols && stage.outputs[index].num_elements() == 1)
        symbol_values.push_back(stage.outputs[index].Get(0).AsInt());
    }
    if (!BindLater(next, symbol_values, misses)) return false;
    next_inputs_.clear();
    for (const runtime::Port& port : stages_[next].executable->inputs()) {
      const auto found = known.find(port.name);
      Require(found != known.end(), "no earlier stage gives '", port.name, "'");
      next_inputs_.push_back(*found->second);
    }
  }
  return true;
}

}  // namespace frit::compiler
