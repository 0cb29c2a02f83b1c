#include "frit/ir/core/op_def.h"

#include <map>
#include <mutex>
#include <set>

#include "absl/strings/strip.h"
#include "frit/ir/error.h"

namespace frit {
namespace {

struct OpTable {
  std::recursive_mutex mutex;
  std::map<std::string, OpDef, std::less<>> ops;
  // Copies of canonical records under their aliases' names, made on first use.
  std::map<std::string, OpDef, std::less<>> alias_ops;
  std::map<std::string, std::string, std::less<>> aliases;
  std::set<std::string, std::less<>> symbols;
};

OpTable& Table() {
  static auto* table = new OpTable;
  return *table;
}

std::string_view WithoutPrefix(std::string_view name) {
  return absl::StripPrefix(name, "torch.ops.");
}

std::string_view SymbolOf(std::string_view name) {
  return name.substr(0, name.find('.', name.find('.') + 1));
}

}  // namespace

bool RegisterOp(OpDef def) {
  const std::lock_guard lock(Table().mutex);
  const std::string name = def.name();
  if (def.infer_symbolic && !def.infer) {
    def.infer = [infer = def.infer_symbolic](const Op& op) {
      Types types;
      for (const SymbolicType& type : infer(op)) types.push_back(type.Pin());
      return types;
    };
  }
  Require(def.is_composite() || (def.infer && def.evaluate), "op ", name,
          " needs either `decompose`, or `infer` and `evaluate`");
  Require(!(def.traits & kRandom) || def.schema.Find("stream") >= 0, "random op ", name,
          " needs a parameter `int? stream=None`");
  Require(Table().ops.emplace(name, std::move(def)).second, "op ", name, " is registered twice");
  return true;
}

bool RegisterOpAlias(std::string_view alias_symbol, std::string_view canonical_symbol) {
  const std::lock_guard lock(Table().mutex);
  Table().aliases.emplace(alias_symbol, canonical_symbol);
  return RegisterOpSymbol(alias_symbol) && RegisterOpSymbol(canonical_symbol);
}

bool RegisterOpSymbol(std::string_view symbol) {
  const std::lock_guard lock(Table().mutex);
  Table().symbols.emplace(symbol);
  return true;
}

std::string CanonicalOpName(std::string_view name) {
  const std::lock_guard lock(Table().mutex);
  name = WithoutPrefix(name);
  const auto alias = Table().aliases.find(SymbolOf(name));
  if (alias == Table().aliases.end()) return std::string(name);
  return absl::StrCat(alias->second, name.substr(alias->first.size()));
}

const OpDef* FindOp(std::string_view name) {
  OpTable& table = Table();
  const std::lock_guard lock(table.mutex);
  name = WithoutPrefix(name);
  if (const auto found = table.ops.find(name); found != table.ops.end()) return &found->second;
  const auto canonical = table.ops.find(CanonicalOpName(name));
  if (canonical == table.ops.end()) return nullptr;
  const auto [alias, is_new] = table.alias_ops.try_emplace(std::string(name), canonical->second);
  if (is_new) alias->second.schema = Schema(alias->first, canonical->second.schema.parameters());
  return &alias->second;
}

const OpDef& GetOp(std::string_view name) {
  const OpDef* def = FindOp(name);
  if (def == nullptr) Unsupported("unknown op '", name, "'");
  return *def;
}

bool IsDeclaredByName(std::string_view name) {
  const std::lock_guard lock(Table().mutex);
  return Table().symbols.contains(SymbolOf(WithoutPrefix(name)));
}

std::vector<const OpDef*> AllOps() {
  const std::lock_guard lock(Table().mutex);
  std::vector<const OpDef*> ops;
  for (const auto& [name, def] : Table().ops) ops.push_back(&def);
  return ops;
}

}  // namespace frit
