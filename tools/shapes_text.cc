#include "frit/tools/shapes_text.h"

#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "frit/ir/error.h"

namespace frit::tools {
namespace {

std::string PortsText(const std::vector<ModelSignature::Port>& ports) {
  return absl::StrJoin(ports, ", ", [](std::string* out, const ModelSignature::Port& port) {
    absl::StrAppend(out, port.name, ": ", port.type);
  });
}

std::string RangeText(const Symbol& symbol) {
  const bool has_least = symbol.least > -kMaxElements;
  if (symbol.most == kMaxElements) {
    return has_least ? absl::StrCat(symbol.name, " >= ", symbol.least) : "any " + symbol.name;
  }
  return absl::StrCat(has_least ? absl::StrCat(symbol.least, " <= ") : "", symbol.name,
                      " <= ", symbol.most);
}

}  // namespace

std::string ShapesText(std::string_view entry, const ModelSignature& signature) {
  std::string text = absl::StrCat(entry, "(", PortsText(signature.inputs), ") -> (",
                                  PortsText(signature.outputs), ")\n");
  for (const Symbol& symbol : signature.symbols->list()) {
    absl::StrAppend(&text, "  ", RangeText(symbol), ", with the hint ", symbol.hint,
                    symbol.input.empty() ? "" : ", is the value of " + symbol.input,
                    symbol.is_from_data ? ", depends on data" : "", "\n");
  }
  for (const SizeGuard& guard : signature.symbols->guards()) {
    absl::StrAppend(&text, "  guard ", guard.ToString(), guard.cause.empty() ? "" : " from ",
                    guard.cause, "\n");
  }
  for (const std::string& input : signature.value_inputs) {
    absl::StrAppend(&text, "  the value of ", input, " is compiled in\n");
  }
  return text;
}

std::string ShapesText(const Model& model, std::string_view entry) {
  std::vector<ModelSignature> variants = OrThrow(model.Variants(entry));
  if (variants.empty()) variants.push_back(OrThrow(model.Signature(entry)));
  std::string text;
  for (const ModelSignature& variant : variants) text += ShapesText(entry, variant);
  return text;
}

}  // namespace frit::tools
