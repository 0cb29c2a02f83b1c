#pragma once

#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "frit/frontend/import/pt2/alias.h"
#include "frit/frontend/import/pt2/metadata.h"

namespace frit::pt2 {

// What a name in a graph stands for: a tensor or a Python number.
struct Item {
  // A tensor, or the rank-0 tensor that holds a number which depends on data.
  Alias* alias = nullptr;
  bool is_number = false;
  // If there is no alias.
  Number number;

  static Item Of(Number number) { return {.is_number = true, .number = std::move(number)}; }
};
using Items = std::vector<Item>;

// Gathers the ops that cannot be imported, so that one error lists them all.
class UnsupportedOps {
 public:
  // `reason` may be empty. An op that Frit knows by name does not stop the import, since it may
  // stay in a program until that is compiled. It is listed only if another op does stop it.
  void Add(std::string_view op, std::string_view reason, std::string_view location,
           bool is_known_by_name = false);
  bool blocks_import() const { return blocks_import_; }
  [[noreturn]] void Report() const;

 private:
  std::map<std::pair<std::string, std::string>, Strings> locations_;
  bool blocks_import_ = false;
};

// What all the graphs of one model share.
struct ImportState {
  Module& module;
  SymbolTable symbols;
  const Json& top_graph;
  // Of the symbols, by name.
  const Json& ranges;
  const Strings& called_back;
  std::deque<Alias> aliases;
  UnsupportedOps unsupported;
  absl::flat_hash_set<std::string_view> inlined_names;
  // PyTorch's default dtype when the model was exported.
  DType default_dtype = DType::kF32;
  // Whether a node has shown that the whole export ran inside autocast. The file has no autocast
  // region in that case.
  bool is_autocast = false;
  bool for_training = false;
  // Each sign that the export lost a gradient, with the first place that shows it.
  std::map<std::string_view, std::string> gradient_signs;
};

// The no_grad and autocast regions that a graph is inside.
struct Modes {
  bool is_autocast = false;
  // False under no_grad.
  bool is_recorded = true;
  // Whether the innermost autocast region turns it off.
  bool turns_autocast_off = false;
};

// Resolves the names of one graph, whose ops go to `block`. The JSON must outlive it.
class Scope {
 public:
  Scope(ImportState& state, const Json& graph, Block& block, Modes modes)
      : state_(state), graph_(graph), block_(block), modes_(modes) {}

  ImportState& state() const { return state_; }
  Module& module() const { return state_.module; }
  const Json& graph() const { return graph_; }
  Block& block() const { return block_; }
  Modes modes() const { return modes_; }

  RecordedTensor Recorded(std::string_view name) const;
  // Nothing if the number depends on data.
  std::optional<Number> RecordedNumber(const Json& argument) const;

  // What an argument stands for. It must be a tensor or a number, or an element of a list of those.
  Item Resolve(const Json& argument);
  // Like `Resolve`, for a list or a single argument. None gives an item without an alias.
  Items ResolveAll(const Json& argument);
  bool WasResolved(std::string_view name) const { return items_.at(name).was_resolved; }
  Value Read(Alias& alias) const { return modes_.is_recorded ? alias.Read() : alias.Elements(); }
  // The tensor's present value, or the number as a rank-0 tensor.
  Value ValueOf(const Item& item) const;

  void Define(std::string_view name, Item item);
  // For a result that serves only PyTorch's own backward op. Resolving it is an error.
  void DefineSpare(std::string_view name) { spares_.insert(name); }
  bool IsSpare(std::string_view name) const { return spares_.contains(name); }
  // Names the value, and checks it against the recorded type. Returns the recorded layout.
  Layout Adopt(std::string_view name, Value value);
  // Each adopts the value and defines the name: with its own storage, or as a view of `parent`.
  Alias& DefineTensor(std::string_view name, Value value);
  Alias& DefineView(std::string_view name, Value value, Alias& parent);
  // `argument` is the node's symbolic output, which decides the dtype.
  void DefineRunTimeNumber(const Json& argument, Value value);

 private:
  struct Entry {
    Item item;
    bool was_resolved = false;
  };

  void Name(Value value, std::string_view name);
  void BindSizesFromData(std::string_view name, Value value);

  ImportState& state_;
  const Json& graph_;
  Block& block_;
  Modes modes_;
  absl::flat_hash_map<std::string_view, Entry> items_;
  absl::flat_hash_set<std::string_view> spares_;
};

// The node's outputs, with lists flattened.
std::vector<const Json*> OutputsOf(const Json& node);
// Export makes up a name for each result of a node that nothing reads.
bool IsUnusedResult(std::string_view name);
// Whether the argument is a SymInt, SymFloat or SymBool.
bool IsSymbolic(const Json& argument);

}  // namespace frit::pt2
