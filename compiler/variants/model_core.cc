#include "frit/compiler/variants/model_core.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "absl/strings/str_join.h"
#include "frit/ir/error.h"

namespace frit::compiler {
namespace {

// Enough for the lengths of most sentences. Each takes about a kilobyte a step.
constexpr size_t kMostBindings = 64;

// False if a later stage is known to refuse these sizes.
bool MayServe(const Variant& variant, Ints values, const DataSizes& sizes) {
  for (const std::shared_ptr<const Variant>& stage : variant.later_stages()) {
    const Symbols& symbols = *stage->pattern().signature().symbols;
    const std::vector<Symbol> list = symbols.list();
    while (values.size() < list.size()) {
      const auto size = sizes.find(list[values.size()].name);
      if (size == sizes.end()) return true;
      values.push_back(size->second);
    }
    if (symbols.RangeBrokenBy(values) || symbols.GuardBrokenBy(values)) return false;
  }
  return true;
}

}  // namespace

void ModelCore::AddEntry(std::string name, Strings input_names, size_t most_variants) {
  Require(!name.empty(), "an entry needs a name");
  Require(FindEntry(name) < 0, "two entries are named '", name, "'");
  entries_.push_back({std::move(name), std::move(input_names), most_variants});
}

int ModelCore::FindEntry(std::string_view name) const {
  if (name.empty()) return 0;
  const auto found = std::ranges::find(entries_, name, &Entry::name);
  return found == entries_.end() ? -1 : static_cast<int>(found - entries_.begin());
}

int ModelCore::EntryNamed(std::string_view name) const {
  if (const int entry = FindEntry(name); entry >= 0) return entry;
  const auto append_name = [](std::string* out, const Entry& entry) { *out += entry.name; };
  Fail("no entry is named '", name, "'; the entries are (",
       absl::StrJoin(entries_, ", ", append_name), ")");
}

Tensors ModelCore::OrderInputs(int entry, const NamedTensors& inputs) const {
  const Strings& names = InputNamesOf(entry);
  Tensors ordered(names.size());
  for (const auto& [name, tensor] : inputs) {
    const auto found = std::ranges::find(names, name);
    if (found == names.end()) {
      Fail("no input is named '", name, "'; the inputs are (", absl::StrJoin(names, ", "), ")");
    }
    ordered[found - names.begin()] = tensor;
  }
  return ordered;
}

Call ModelCore::CallOf(int entry, std::span<const Tensor> inputs) const {
  const Strings& names = InputNamesOf(entry);
  Require(inputs.size() == names.size(), "expected ", names.size(), " inputs, not ", inputs.size());
  Call call;
  for (size_t index = 0; index < names.size(); ++index) {
    if (inputs[index]) call.types[names[index]] = inputs[index].type();
    call.values[names[index]] = inputs[index];
  }
  return call;
}

ModelCore::Variants ModelCore::VariantsOf(int entry) const {
  const std::lock_guard lock(mutex_);
  Variants variants;
  for (const KeptVariant& kept : entries_[entry].variants) variants.push_back(kept.variant);
  return variants;
}

void ModelCore::AddVariant(int entry, std::shared_ptr<const Variant> variant) {
  // Freed after the lock is.
  std::shared_ptr<const Variant> dropped;
  const std::lock_guard lock(mutex_);
  std::vector<KeptVariant>& variants = entries_[entry].variants;
  if (variants.size() >= entries_[entry].most_variants) {
    const auto oldest = std::ranges::min_element(variants, {}, &KeptVariant::last_use);
    dropped = oldest->variant;
    variants.erase(oldest);
    std::erase_if(bindings_, [&](const auto& bound) { return &bound->variant() == dropped.get(); });
  }
  variants.push_back({std::move(variant), ++clock_});
}

void ModelCore::DropVariants() {
  const std::lock_guard lock(mutex_);
  for (Entry& entry : entries_) entry.variants.clear();
  bindings_.clear();
  ++epoch_;
}

std::shared_ptr<const Binding> ModelCore::Bind(int entry, std::span<const Tensor> inputs) {
  if (std::shared_ptr<const Binding> found = FindBinding(entry, inputs)) return found;
  return Keep(NewBinding(entry, inputs));
}

std::shared_ptr<const Binding> ModelCore::BindAgain(int entry, std::span<const Tensor> inputs,
                                                    const Misses& misses) {
  const Call call = CallOf(entry, inputs);
  Choice choice = ChooseAgain(entry, call, misses);
  if (choice.variant == nullptr) {
    const Turns::Turn turn(turns_);
    choice = ChooseAgain(entry, call, misses);
    if (choice.variant == nullptr)
      choice = Adopt(entry, NewVariantAfter(entry, call, misses), call);
  }
  return Keep(std::make_shared<const Binding>(entry, InputNamesOf(entry), inputs, choice.variant,
                                              choice.symbol_values));
}

ModelCore::Choice ModelCore::ChooseAgain(int entry, const Call& call, const Misses& misses) const {
  const Variants variants = VariantsOf(entry);
  for (const std::shared_ptr<const Variant>& variant : std::views::reverse(variants)) {
    if (std::ranges::count(misses.variants, variant) > 0) continue;
    CallPattern::Match match = variant->pattern().Against(call);
    if (match.ok() && MayServe(*variant, match.symbol_values, misses.sizes))
      return {variant, std::move(match.symbol_values)};
  }
  return {};
}

// A hint of 0 pins its symbol, and one of 1 may. So such sizes stay guesses if the program allows.
std::shared_ptr<const Variant> ModelCore::NewVariantAfter(int entry, Call call,
                                                          const Misses& misses) {
  call.data_sizes = misses.sizes;
  const auto can_stay_free = [&](const auto& size) {
    return (size.second == 0 || size.second == 1) && !misses.decisive.contains(size.first);
  };
  if (std::erase_if(call.data_sizes, can_stay_free) > 0) {
    auto variant = Guard([&] { return NewVariant(entry, call, {misses.refusal}); });
    if (!absl::IsInvalidArgument(variant.status())) return OrThrow(std::move(variant));
    call.data_sizes = misses.sizes;
  }
  return NewVariant(entry, call, {misses.refusal});
}

std::shared_ptr<const Binding> ModelCore::Keep(std::shared_ptr<const Binding> binding) {
  ++binds_;
  // Freed after the lock is.
  std::shared_ptr<const Binding> dropped;
  const std::lock_guard lock(mutex_);
  if (!NoteUse(*binding)) return binding;
  if (bindings_.size() == kMostBindings) {
    dropped = std::move(bindings_.back());
    bindings_.pop_back();
  }
  bindings_.insert(bindings_.begin(), binding);
  return binding;
}

std::shared_ptr<const Binding> ModelCore::FindBinding(int entry, std::span<const Tensor> inputs) {
  const size_t hash = Binding::HashOf(inputs);
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find_if(bindings_, [&](const auto& binding) {
    return binding->hash() == hash && binding->entry() == entry && binding->Suits(inputs);
  });
  if (found == bindings_.end()) return nullptr;
  std::rotate(bindings_.begin(), found, found + 1);
  NoteUse(*bindings_.front());
  return bindings_.front();
}

// Returns false if another thread has dropped the binding's variant.
bool ModelCore::NoteUse(const Binding& binding) {
  for (KeptVariant& kept : entries_[binding.entry()].variants) {
    if (kept.variant.get() != &binding.variant()) continue;
    kept.last_use = ++clock_;
    return true;
  }
  return false;
}

std::shared_ptr<const Binding> ModelCore::NewBinding(int entry, std::span<const Tensor> inputs) {
  const Call call = CallOf(entry, inputs);
  const auto bind = [&](const Choice& choice) {
    return std::make_shared<const Binding>(entry, InputNamesOf(entry), inputs, choice.variant,
                                           choice.symbol_values);
  };
  Choice choice = Choose(entry, call);
  if (choice.variant == nullptr) {
    const Turns::Turn turn(turns_);
    // Another thread may have compiled one meanwhile.
    choice = Choose(entry, call);
    if (choice.variant == nullptr)
      choice = Adopt(entry, NewVariant(entry, call, choice.refusals), call);
  }
  absl::StatusOr<std::shared_ptr<const Binding>> binding = Guard([&] { return bind(choice); });
  const absl::Status& status = binding.status();
  if (status.ok() || absl::IsCancelled(status) || absl::IsResourceExhausted(status) ||
      choice.symbol_values == choice.variant->pattern().signature().symbols->hints()) {
    return OrThrow(std::move(binding));
  }
  const Turns::Turn turn(turns_);
  return bind(Adopt(entry, NewExactVariant(entry, call, status), call));
}

// The latest variant goes first, since it was made for a call that the others could not serve.
ModelCore::Choice ModelCore::Choose(int entry, const Call& call) const {
  const Variants variants = VariantsOf(entry);
  Strings refusals;
  for (const std::shared_ptr<const Variant>& variant : std::views::reverse(variants)) {
    CallPattern::Match match = variant->pattern().Against(call);
    if (match.ok()) return {variant, std::move(match.symbol_values)};
    Require(!match.is_final, match.refusal);
    refusals.insert(refusals.begin(), std::move(match.refusal));
  }
  return {.refusals = std::move(refusals)};
}

ModelCore::Choice ModelCore::Adopt(int entry, std::shared_ptr<const Variant> variant,
                                   const Call& call) {
  ++compilations_;
  AddVariant(entry, variant);
  CallPattern::Match match = variant->pattern().Against(call);
  Require(match.ok(), match.refusal);
  return {std::move(variant), std::move(match.symbol_values)};
}

std::shared_ptr<const Variant> ModelCore::FirstVariant(int entry) {
  if (const Variants variants = VariantsOf(entry); !variants.empty()) return variants[0];
  const Turns::Turn turn(turns_);
  if (const Variants variants = VariantsOf(entry); !variants.empty()) return variants[0];
  std::shared_ptr<const Variant> variant = NewVariant(entry, {}, {});
  ++compilations_;
  AddVariant(entry, variant);
  return variant;
}

}  // namespace frit::compiler
