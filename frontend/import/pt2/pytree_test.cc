#include "frit/frontend/import/pt2/pytree.h"

#include <gtest/gtest.h>

#include "absl/strings/str_join.h"

namespace frit::pt2 {
namespace {

const Json kLeaf = {{"type", nullptr}, {"context", nullptr}, {"children_spec", Json::array()}};
constexpr char kTupleFields[] = R"({"model.Point": {"field_names": ["x", "y"]}})";

Json Node(std::string_view type, const Json& context, const Json::array_t& children) {
  return {{"type", type}, {"context", context}, {"children_spec", children}};
}

Json SignatureWith(const Json& tree) { return {{"out_spec", Json::array({1, tree}).dump()}}; }

// The keys of a container of two leaves, as Python is given them.
std::string KeysOfPair(std::string_view type, const Json& context) {
  const Json signature = SignatureWith(Node(type, context, {kLeaf, kLeaf}));
  const Json keys = ParseJson(ParsePytreeToJson(signature.dump(), "out_spec", kTupleFields))[1];
  return keys.is_string() ? AsString(keys) : keys.dump();
}

TEST(Pytree, FindsTheKeysOfEachKindOfContainer) {
  EXPECT_EQ(KeysOfPair("builtins.tuple", "null"), "null");
  EXPECT_EQ(KeysOfPair("builtins.dict", R"(["a", 7])"), R"(["a", 7])");
  EXPECT_EQ(KeysOfPair("builtins.dict", "[Infinity, true]"), "[Infinity, true]");
  EXPECT_EQ(KeysOfPair("collections.defaultdict", ParseJson(R"({"dict_context": ["a", "b"]})")),
            R"(["a","b"])");
  EXPECT_EQ(KeysOfPair("collections.namedtuple", "model.Point"), R"(["x","y"])");
  EXPECT_EQ(KeysOfPair("collections.namedtuple", "model.Unknown"), "null");
  EXPECT_EQ(KeysOfPair("model.Dataclass", R"([["a", "b"], ["absent"]])"), R"(["a","b"])");
  EXPECT_EQ(KeysOfPair("model.Custom", "not JSON"), "null");
  EXPECT_EQ(KeysOfPair("model.Custom", R"(["too few"])"), "null");
}

TEST(Pytree, TellsAnEmptyDictFromAnEmptyTuple) {
  const Json tree = Node("builtins.list", "null",
                         {Node("builtins.dict", "[]", {}), Node("builtins.tuple", "null", {})});
  EXPECT_EQ(ParsePytreeToJson(SignatureWith(tree).dump(), "out_spec", "{}"),
            R"(["builtins.list",null,[["builtins.dict","[]",[]],["builtins.tuple",null,[]]]])");
}

TEST(Pytree, NamesLeavesByKeysThatAreStringsOrIntegers) {
  const Json list = Node("builtins.list", "null", {kLeaf});
  const Json tree = Node("builtins.tuple", "null",
                         {Node("builtins.dict", R"(["a", 7])", {list, kLeaf}),
                          Node("builtins.dict", "[0.5]", {kLeaf})});
  std::vector<std::string> paths;
  for (const LeafPath& path : LeafPathsOf(ParsePytree(SignatureWith(tree), "out_spec", nullptr))) {
    paths.push_back(absl::StrJoin(path.steps, ".") + (path.is_named ? " named" : ""));
  }
  EXPECT_EQ(paths, (std::vector<std::string>{"0.a.0 named", "0.7 named", "1.0"}));
}

TEST(Pytree, RefusesAMalformedSpec) {
  const auto error = [](std::string_view spec) {
    return Guard([&] { ParsePytree({{"in_spec", spec}}, "in_spec", nullptr); });
  };
  EXPECT_EQ(error("[1]").message(), "in_spec must be a version and a tree");
  EXPECT_EQ(error(R"([1, {"type": "builtins.list"}])").message(),
            "the field 'children_spec' is missing");
}

}  // namespace
}  // namespace frit::pt2
