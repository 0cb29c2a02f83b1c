#include "frit/frontend/import/pt2/nodes.h"

#include <algorithm>

#include "absl/strings/strip.h"
#include "frit/frontend/autocast.h"
#include "frit/frontend/import/pt2/gradient_signs.h"

namespace frit::pt2 {
namespace {

std::string LocationOf(const Json& node) {
  std::string location = SourceLocationOf(node);
  const Json* name = OptionalField(node, "name");
  if (location.empty()) location = absl::StrCat("node ", name ? AsString(*name) : "without a name");
  return location;
}

// The message without the "OP at LOCATION: " that creating an op puts before it.
std::string_view ReasonOf(const Error& error, const Node& node) {
  const std::string_view message = error.status().message();
  std::string_view rest = message.substr(std::min(message.find(' '), message.size()));
  const bool has_prefix = absl::ConsumePrefix(&rest, absl::StrCat(" at ", node.location, ": "));
  return has_prefix ? rest : message;
}

// Defines placeholders for a failed node's results, so that the nodes after it can still be
// examined.
void DefineStandIns(Scope& scope, const Node& node) {
  for (const Json* output : OutputsOf(node.json)) {
    const std::string_view name = NameOf(*output);
    if (name.empty()) continue;
    const RecordedTensor recorded =
        Guard([&] { return scope.Recorded(name); }).value_or(RecordedTensor());
    const Value value = Fill(scope.module(), recorded.type.shape, 0, recorded.type.dtype);
    scope.Define(name, IsSymbolic(*output)
                           ? Item::Of(Size(1))
                           : Item{&scope.state().aliases.emplace_back(value, recorded.layout)});
  }
}

}  // namespace

const Json& Node::input(size_t position) const {
  Require(position < num_inputs(), "it needs more than ", num_inputs(), " arguments");
  return Field(AsArray(Field(json, "inputs"))[position], "arg");
}

void ImportNodes(Scope& scope) {
  UnsupportedOps& unsupported = scope.state().unsupported;
  for (const Json& json : AsArray(Field(scope.graph(), "nodes"))) {
    const Location location(
        absl::StrCat(LocationOf(json),
                     scope.modes().turns_autocast_off ? frontend::kAutocastOff : ""),
        LayerOf(json));
    const InsertionScope insertion(scope.block(), location);
    const Node node{json, CanonicalOpName(AsString(Field(json, "target"))), location.text()};
    const GuardCause cause(GuardCause::kOp, node.target, node.location);
    const std::string_view sign = scope.state().for_training ? SignOfLostGradient(json) : "";
    if (!sign.empty()) {
      scope.state().gradient_signs.emplace(sign, node.location);
    }
    try {
      if (node.target.starts_with("higher_order.")) {
        ImportHigherOrderNode(scope, node);
      } else if (std::ranges::count(scope.state().called_back, node.target) > 0) {
        ImportCallBack(scope, node);
      } else if (!ImportNumberNode(scope, node)) {
        ImportAtenNode(scope, node);
      }
    } catch (const Error& error) {
      if (absl::IsUnimplemented(error.status())) {
        unsupported.Add(node.target, ReasonOf(error, node), node.location);
      } else if (!unsupported.blocks_import()) {
        // Otherwise the stand-in for an unsupported op may be the cause.
        Throw(error.status().code(),
              absl::StrCat(node.target, " at ", node.location, ": ", ReasonOf(error, node)));
      }
      DefineStandIns(scope, node);
    }
  }
}

}  // namespace frit::pt2
