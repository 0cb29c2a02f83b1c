#include "frit/tools/report/shapes.h"

#include <memory>
#include <optional>

#include "frit/ir/sizes/internals.h"

namespace frit::tools {

nlohmann::json DescribeShapes(const Symbols& given) {
  using Json = nlohmann::json;
  Json shapes = {{"symbols", Json::array()}, {"guards", Json::array()}};
  const std::shared_ptr<Symbols> symbols = SymbolsInternals::Clone(given, given.hints());
  for (const Symbol& symbol : symbols->list()) {
    shapes["symbols"].push_back(
        {{"name", symbol.name},
         {"least", symbol.least},
         {"most", symbol.most == kMaxElements ? Json() : Json(symbol.most)},
         {"hint", symbol.hint},
         {"equals", symbols->Find(symbol.name).value_or(symbol.hint).ToString()}});
  }
  for (const SizeGuard& guard : symbols->guards()) {
    shapes["guards"].push_back(
        {{"text", guard.ToString()},
         {"cause", guard.cause},
         {"pins", guard.relation == SizeGuard::kEqual && guard.right.symbols() == nullptr}});
  }
  return shapes;
}

}  // namespace frit::tools
