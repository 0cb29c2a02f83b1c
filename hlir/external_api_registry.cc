#include "frit/hlir/external_api_registry.h"

#include <map>
#include <mutex>
#include <vector>

#include "frit/ir/error.h"

namespace frit::hlir {
namespace {

// A list for each name and target, latest first.
template <typename Entry>
class Table {
 public:
  static Table& Get() {
    static auto* table = new Table;
    return *table;
  }

  bool Add(std::string_view name, std::string_view target_key, Entry entry) {
    const std::lock_guard lock(mutex_);
    std::vector<Entry>& list = entries_[Key(name, target_key)];
    list.insert(list.begin(), std::move(entry));
    return true;
  }

  std::vector<Entry> Find(std::string_view name, std::string_view target_key) {
    const std::lock_guard lock(mutex_);
    const auto found = entries_.find(Key(name, target_key));
    return found == entries_.end() ? std::vector<Entry>() : found->second;
  }

 private:
  using Key = std::pair<std::string, std::string>;
  std::mutex mutex_;
  std::map<Key, std::vector<Entry>> entries_;
};

using Choosers = Table<ExternalApiRegistry::TargetChooser>;
using Binders = Table<ExternalApiRegistry::Binder>;

}  // namespace

bool ExternalApiRegistry::Register(std::string_view op_name, std::string_view target_key,
                                   Chooser chooser) {
  return RegisterByTarget(
      op_name, target_key,
      [chooser = std::move(chooser)](const Op& op, const Target&) { return chooser(op); });
}

bool ExternalApiRegistry::RegisterByTarget(std::string_view op_name, std::string_view target_key,
                                           TargetChooser chooser) {
  return Choosers::Get().Add(op_name, target_key, std::move(chooser));
}

bool ExternalApiRegistry::Register(std::string_view op_name, std::string_view target_key,
                                   std::string api) {
  return Register(op_name, target_key, [api = std::move(api)](const Op&) { return api; });
}

bool ExternalApiRegistry::RegisterBinder(std::string_view api, std::string_view target_key,
                                         Binder binder) {
  return Binders::Get().Add(api, target_key, std::move(binder));
}

bool ExternalApiRegistry::Has(std::string_view op_name, std::string_view target_key) {
  return !Choosers::Get().Find(op_name, target_key).empty();
}

std::optional<std::string> ExternalApiRegistry::Choose(const Op& op, std::string_view target_key) {
  return ChooseFor(op, {std::string(target_key)});
}

std::optional<std::string> ExternalApiRegistry::ChooseFor(const Op& op, const Target& target) {
  for (const TargetChooser& chooser : Choosers::Get().Find(op.def().name(), target.key)) {
    if (std::optional<std::string> api = chooser(op, target)) return api;
  }
  return std::nullopt;
}

BuiltKernel ExternalApiRegistry::Bind(const Op& custom_call, const BuildOptions& options) {
  const std::vector<Binder> binders = Binders::Get().Find(custom_call.api(), options.target.key);
  try {
    if (binders.empty()) {
      Unsupported("target '", options.target.key, "' has no API '", custom_call.api(), "'");
    }
    return binders.front()(custom_call, options);
  } catch (const Error& error) {
    throw error.Within(custom_call.Describe());
  }
}

}  // namespace frit::hlir
