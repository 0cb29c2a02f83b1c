#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "frit/compiler/variants/binding.h"
#include "frit/compiler/variants/turns.h"

namespace frit::compiler {

// What one call has learnt from the variants whose later stages refused its sizes.
struct Misses {
  std::vector<std::shared_ptr<const Variant>> variants;
  // Of the last: why, and the sizes that its run had found.
  std::string refusal;
  DataSizes sizes;
  // The symbols in the guards that failed.
  std::set<std::string> decisive;
};

// What a `Model` is a handle on: each entry's variants, and their latest bindings. A subclass says
// where variants come from. Entries are known by their positions. Threads may share it, and must
// hold `DelayForks`. Errors are thrown.
class ModelCore {
 public:
  using Variants = std::vector<std::shared_ptr<const Variant>>;

  virtual ~ModelCore() = default;

  int num_entries() const { return static_cast<int>(entries_.size()); }
  // The first for an empty name, and -1 for an unknown one.
  int FindEntry(std::string_view name) const;
  int EntryNamed(std::string_view name) const;
  const std::string& NameOf(int entry) const { return entries_[entry].name; }
  const Strings& InputNamesOf(int entry) const { return entries_[entry].input_names; }
  // In the entry's order, with nulls for those that are absent.
  Tensors OrderInputs(int entry, const NamedTensors& inputs) const;
  Call CallOf(int entry, std::span<const Tensor> inputs) const;

  // Oldest first.
  Variants VariantsOf(int entry) const;
  std::shared_ptr<const Binding> Bind(int entry, std::span<const Tensor> inputs);
  // To another variant than those that have missed.
  std::shared_ptr<const Binding> BindAgain(int entry, std::span<const Tensor> inputs,
                                           const Misses& misses);
  // The oldest, or else a new one for the source's own hints.
  std::shared_ptr<const Variant> FirstVariant(int entry);
  // Bindings from before this last changed must not be used.
  int64_t epoch() const { return epoch_; }

  int64_t compilations() const { return compilations_; }
  int64_t binds() const { return binds_; }

  // Each does what `Model`'s function of that name does.
  virtual ModelSignature Signature(int entry) = 0;
  virtual std::vector<runtime::State> States() = 0;
  virtual void Save(const std::string& path,
                    const std::map<std::string, NamedTensors>& examples) = 0;

 protected:
  // Only while the model is being made.
  void AddEntry(std::string name, Strings input_names, size_t most_variants);
  void AddVariant(int entry, std::shared_ptr<const Variant> variant);
  void DropVariants();
  Turns& turns() { return turns_; }

  // For a call that no variant admits, each for the reason given. It has the turn.
  virtual std::shared_ptr<const Variant> NewVariant(int entry, const Call& call,
                                                    const Strings& refusals) = 0;
  // For a call that a variant admits but could not be bound to. It has the turn.
  virtual std::shared_ptr<const Variant> NewExactVariant(int entry, const Call& call,
                                                         const absl::Status& failure) = 0;

 private:
  struct KeptVariant {
    std::shared_ptr<const Variant> variant;
    int64_t last_use;
  };
  struct Entry {
    std::string name;
    Strings input_names;
    size_t most_variants;
    std::vector<KeptVariant> variants;
  };
  struct Choice {
    // Null if none admits the call.
    std::shared_ptr<const Variant> variant;
    Ints symbol_values;
    // In the order of the variants.
    Strings refusals;
  };

  std::shared_ptr<const Binding> FindBinding(int entry, std::span<const Tensor> inputs);
  std::shared_ptr<const Binding> NewBinding(int entry, std::span<const Tensor> inputs);
  std::shared_ptr<const Binding> Keep(std::shared_ptr<const Binding> binding);
  Choice Choose(int entry, const Call& call) const;
  Choice ChooseAgain(int entry, const Call& call, const Misses& misses) const;
  std::shared_ptr<const Variant> NewVariantAfter(int entry, Call call, const Misses& misses);
  Choice Adopt(int entry, std::shared_ptr<const Variant> variant, const Call& call);
  bool NoteUse(const Binding& binding);

  std::vector<Entry> entries_;
  Turns turns_;
  // Guards the entries' variants and the two members below. It is never held for long.
  mutable std::mutex mutex_;
  // The one that was used last comes first.
  std::vector<std::shared_ptr<const Binding>> bindings_;
  int64_t clock_ = 0;
  std::atomic<int64_t> epoch_ = 0;
  std::atomic<int64_t> compilations_ = 0;
  std::atomic<int64_t> binds_ = 0;
};

}  // namespace frit::compiler
