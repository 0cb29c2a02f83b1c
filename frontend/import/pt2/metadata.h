#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "frit/frontend/import/pt2/layout.h"
#include "frit/frontend/import/pt2/number.h"
#include "frit/frontend/import/pt2/pytree.h"
#include "frit/ir/io/json.h"
#include "frit/ir/primitives/primitives.h"

// What model.json records about values: numbers, which may be symbolic, and tensors' types.
namespace frit::pt2 {

// A union is an object with one field, whose name says which case it holds.
std::pair<std::string_view, const Json&> CaseOf(const Json& json);

// The name in a tensor or symbolic argument; empty for a literal.
std::string_view NameOf(const Json& argument);

// A literal bool, int or float.
Scalar NumberOf(const Json& json);

// For a complex dtype, that of its parts.
DType DTypeOf(const Json& code);
bool IsComplexDType(const Json& code);

// The symbol's name, if a recorded size or number is just a symbol. Otherwise empty.
std::string PlainSymbolOf(const Json& number);

// A file does not record PyTorch's default dtype, but a node shows it if it returns floats and
// reads none. `DefaultDTypeShownIn` finds the first such node of a graph or its subgraphs.
std::optional<DType> DefaultDTypeShownBy(const Json& node, const Json& graph);
std::optional<DType> DefaultDTypeShownIn(const Json& graph);

// Empty if the node has none under that key.
std::string_view MetadataOf(const Json& node, std::string_view key);
// The path of the innermost module that the node is in.
std::string LayerOf(const Json& node);
// Empty for a node that has no stack trace.
std::string SourceLocationOf(const Json& node);

struct RecordedTensor {
  SymbolicType type;
  Layout layout;
  // False if a size has a symbol that is not bound. Such a size is given as 1.
  bool is_known = true;
};

// What each of the export's symbols stands for: a plain number, or a size of the module.
class SymbolTable {
 public:
  // Each symbol is bound once.
  void Bind(const std::string& symbol, Number value) { values_.emplace(symbol, std::move(value)); }
  std::optional<Number> Find(const std::string& symbol) const;

  // The value of a SymInt, SymFloat or SymBool, or nothing if it has an unbound symbol.
  std::optional<Number> Evaluate(const Json& number);
  RecordedTensor EvaluateTensor(const Json& metadata);

 private:
  // Symbols' names, and whole expressions that were evaluated before.
  absl::flat_hash_map<std::string, Number> values_;
};

// The leaves of the model's "in_spec" or "out_spec". Empty if the file has no call signature.
std::vector<LeafPath> LeafPathsOf(const Json& graph_module, std::string_view spec_name);

// The top module's entry in `module_call_graph`, or null.
const Json* CallSignatureOf(const Json& graph_module);

}  // namespace frit::pt2
