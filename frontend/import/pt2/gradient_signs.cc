#include "frit/frontend/import/pt2/gradient_signs.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "frit/frontend/import/pt2/metadata.h"

namespace frit::pt2 {
namespace {

// Whether the node comes from a custom autograd.Function. A stack trace lists each method named
// `forward`, with its line of source. If one of them belongs to no module, and its caller did not
// call it by name, it is a Function's.
bool IsInsideFunction(const Json& node) {
  const std::vector<std::string_view> frames =
      absl::StrSplit(MetadataOf(node, "stack_trace"), "File \"", absl::SkipWhitespace());
  int64_t unexplained = -1 - std::ranges::count(MetadataOf(node, "nn_module_stack"), ';');
  std::string_view callers_source;
  for (const std::string_view frame : frames) {
    const auto [place, source] = std::pair<std::string_view, std::string_view>(
        absl::StrSplit(frame, absl::MaxSplits('\n', 1)));
    if (absl::StrContains(source, ".apply(")) return true;
    // A loss module is often made inside `forward`, so that it is no submodule.
    if (place.ends_with(", in forward") && !absl::StrContains(place, "torch/_dynamo/") &&
        !absl::StrContains(place, "torch/nn/modules/loss.py")) {
      unexplained += !absl::StrContains(callers_source, ".forward(");
    }
    callers_source = source;
  }
  return unexplained > 0;
}

}  // namespace

std::string_view SignOfLostGradient(const Json& node) {
  const std::string& target = AsString(Field(node, "target"));
  const Json::array_t& inputs = AsArray(Field(node, "inputs"));
  if (IsInsideFunction(node)) return "calls a custom autograd.Function";
  // Autograd adds this where a Function returns its argument, as that of a module's hook does.
  if (target.ends_with("aten.view_as.default") && inputs.size() == 2 &&
      Field(inputs[0], "arg") == Field(inputs[1], "arg")) {
    return "has a backward hook or a custom autograd.Function";
  }
  if (target.ends_with("wrap_with_set_grad_enabled") && !inputs.empty() &&
      AsBool(CaseOf(Field(inputs[0], "arg")).second)) {
    return kExportedUnderNoGrad;
  }
  return "";
}

bool LooksDecomposed(const Module& module) {
  return std::ranges::any_of(module.body().AllOps(), [](const Op* op) {
    const Op* permute = op->Is("aten.addmm.default") || op->Is("aten.mm.default")
                            ? (*op)["mat2"].value().ProducerIf("aten.permute.default")
                            : nullptr;
    return (permute != nullptr && permute->operand(0).ProducerIf(kParameter) != nullptr) ||
           op->Is("aten._softmax.default") || op->Is("aten._log_softmax.default") ||
           op->Is("aten.convolution.default") || op->name().starts_with("aten.native_");
  });
}

}  // namespace frit::pt2
