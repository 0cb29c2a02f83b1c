#include "frit/frontend/import/pt2/pytree.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"

namespace frit::pt2 {
namespace {

// Each type of container stores its keys in the node's `context`, in a way of its own.
std::optional<Json::array_t> KeysOf(const Json& node, const Json* tuple_fields) {
  const Json* context = OptionalField(node, "context");
  if (context == nullptr) return std::nullopt;
  Json parsed;
  if (AsString(Field(node, "type")) == "collections.namedtuple") {
    const Json* type = tuple_fields ? OptionalField(*tuple_fields, AsString(*context)) : nullptr;
    if (type == nullptr) return std::nullopt;
    context = &Field(*type, "field_names");
  } else if (context->is_string()) {
    // A class that registers its own way of saving may keep any text here.
    parsed = Guard([&] { return ParseJson(AsString(*context)); }).value_or(Json());
    context = &parsed;
  }
  if (context->is_object()) context = OptionalField(*context, "dict_context");
  if (context == nullptr || !context->is_array()) return std::nullopt;
  const Json::array_t& keys = AsArray(*context);
  // A dataclass lists its present fields and then its absent ones.
  return !keys.empty() && keys[0].is_array() ? AsArray(keys[0]) : keys;
}

Pytree ParseNode(const Json& node, const Json* tuple_fields) {
  const Json* type = OptionalField(node, "type");
  if (type == nullptr) return {};
  Pytree tree{.type = AsString(*type), .keys = KeysOf(node, tuple_fields)};
  if (tree.type == "builtins.dict" || tree.type == "collections.OrderedDict") {
    const Json* context = OptionalField(node, "context");
    if (context != nullptr && context->is_string()) tree.written_keys = AsString(*context);
  }
  for (const Json& child : AsArray(Field(node, "children_spec"))) {
    tree.children.push_back(ParseNode(child, tuple_fields));
  }
  if (tree.keys && tree.keys->size() != tree.children.size()) tree.keys.reset();
  return tree;
}

Json ToJson(const Pytree& tree) {
  Json::array_t children;
  for (const Pytree& child : tree.children) children.push_back(ToJson(child));
  const Json keys = !tree.written_keys.empty() ? Json(tree.written_keys)
                    : tree.keys                ? Json(*tree.keys)
                                               : Json();
  return Json::array({tree.type ? Json(*tree.type) : Json(), keys, std::move(children)});
}

bool IsName(const Json& key) { return key.is_string() || key.is_number_integer(); }

void CollectLeaves(const Pytree& tree, const LeafPath& path, std::vector<LeafPath>& leaves) {
  if (!tree.type) return leaves.push_back(path);
  const bool is_named = tree.keys && std::ranges::all_of(*tree.keys, IsName);
  for (size_t index = 0; index < tree.children.size(); ++index) {
    const Json key = is_named ? (*tree.keys)[index] : Json(index);
    LeafPath child = path;
    child.steps.push_back(key.is_string() ? AsString(key) : absl::StrCat(AsInt(key)));
    child.is_named |= is_named;
    CollectLeaves(tree.children[index], child, leaves);
  }
}

}  // namespace

Pytree ParsePytree(const Json& signature, std::string_view spec_name, const Json* tuple_fields) {
  const Json spec = ParseJson(AsString(Field(signature, spec_name)));
  Require(AsArray(spec).size() == 2, spec_name, " must be a version and a tree");
  return ParseNode(AsArray(spec)[1], tuple_fields);
}

std::string ParsePytreeToJson(const std::string& signature, const std::string& spec_name,
                              const std::string& tuple_fields) {
  const Json fields = ParseJson(tuple_fields);
  return ToJson(ParsePytree(ParseJson(signature), spec_name, &fields)).dump();
}

std::vector<LeafPath> LeafPathsOf(const Pytree& tree) {
  std::vector<LeafPath> leaves;
  CollectLeaves(tree, {}, leaves);
  return leaves;
}

}  // namespace frit::pt2
