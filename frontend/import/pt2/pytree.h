#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "frit/ir/io/json.h"

// A pytree is PyTorch's description of how a model's arguments, or its results, nest in tuples,
// lists, dicts and classes. This is the only parser of its stored form: Python calls it too.
namespace frit::pt2 {

struct Pytree {
  // The container's Python class, such as "builtins.dict". A leaf has none.
  std::optional<std::string> type;
  // One for each child: a dict's keys, or the fields of a dataclass or a named tuple. Absent if the
  // children have only positions.
  std::optional<Json::array_t> keys;
  // A dict's keys as Python wrote them. They may hold what JSON lacks, such as Infinity.
  std::string written_keys;
  std::vector<Pytree> children;
};

// Reads the "in_spec" or the "out_spec" of a call signature. `tuple_fields` is the graph module's
// `treespec_namedtuple_fields`, or null if it has none. Throws if either is malformed.
Pytree ParsePytree(const Json& signature, std::string_view spec_name, const Json* tuple_fields);

// `ParsePytree` for Python, with JSON text in and out. Each node of the result is the array
// [type, keys, children], with null for what is absent. The keys are `written_keys` if it has
// those.
std::string ParsePytreeToJson(const std::string& signature, const std::string& spec_name,
                              const std::string& tuple_fields);

// The way from the root to one leaf, such as {"hidden_states", "0"}.
struct LeafPath {
  std::vector<std::string> steps;
  // Whether any step is a key or a field, and not a position.
  bool is_named = false;
};
std::vector<LeafPath> LeafPathsOf(const Pytree& tree);

}  // namespace frit::pt2
