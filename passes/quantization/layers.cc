#include "frit/passes/quantization/layers.h"

#include <fnmatch.h>

#include <algorithm>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "frit/ir/primitives/views.h"
#include "frit/passes/constants.h"
#include "frit/passes/support.h"

namespace frit::passes {
namespace {

constexpr std::string_view kLabel = "weight ";
constexpr std::string_view kBetweenNames = " = ";

// A pattern matches one or more whole parts of a name, which dots or slashes divide.
bool Matches(const std::string& pattern, std::string_view name) {
  return fnmatch(absl::StrCat("*[./]", pattern, "[./]*").c_str(),
                 absl::StrCat(".", name, ".").c_str(), 0) == 0;
}

// Empty unless the op came from a named node of an ONNX file.
std::string_view NodeNameOf(const Op& op) {
  std::string_view text = op.location().text();
  return absl::ConsumePrefix(&text, "node '") ? absl::StripSuffix(text, "'") : "";
}

// It does FreezeParameters' work on them, since a constant has no names but in its location.
bool LabelWeights(Module& module, const PassContext& context) {
  Strings unmatched = context.quantization.skip;
  const auto note = [&](std::string_view name) {
    std::erase_if(unmatched, [&](const std::string& pattern) { return Matches(pattern, name); });
  };
  std::string example;
  bool changed = false;
  for (Op* op : module.body().AllOps()) {
    if (!NodeNameOf(*op).empty()) note(NodeNameOf(*op));
    if (!op->Is(kParameter)) continue;
    std::ranges::for_each(NamesOf(*op), note);
    if (op->result().rank() >= 2) example = NamesOf(*op)[0];
    if (IsAssigned(*op)) continue;
    const InsertionScope scope(
        *op, Location(absl::StrCat(kLabel, absl::StrJoin(NamesOf(*op), kBetweenNames))));
    op->ReplaceWith({Constant(module, DataOf(*op))});
    changed = true;
  }
  if (!unmatched.empty()) {
    Fail("quantize_skip: '", unmatched[0], "' matches no weight and no node",
         example.empty() ? "" : absl::StrCat("; one weight is named '", example, "'"));
  }
  return changed;
}

const bool kRegistered = RegisterPass(
    {"LabelWeights", PassKind::kProgram,
     "Freezes the parameters that are never assigned, and keeps their names for quantising.",
     LabelWeights});

}  // namespace

Value Layer::Multiply(Value x, Value rows) const {
  const MatmulView product = MatmulOf(*op);
  return Matmul(x, rows, product.transpose_x, /*transpose_y=*/true, product.alpha);
}

Value Layer::LookUp(Value rows) const { return Gather(rows, IndicesOf(*op), {0}); }

std::optional<Layer> LayerOf(Op& op) {
  const bool is_lookup = op.Is(kGather) && AxesOf(op) == Ints{0};
  if (!is_lookup && !op.Is(kMatmul)) return std::nullopt;
  const Value weight = op.operand(is_lookup ? 0 : 1);
  if (weight.rank() != 2 || !IsFloat(weight.dtype())) return std::nullopt;
  const auto view = ViewOfWeight(weight, !is_lookup && !MatmulOf(op).transpose_y);
  return view ? std::optional(Layer{&op, is_lookup, *view}) : std::nullopt;
}

Strings NamesOfWeight(Value weight) {
  // The weight is the largest operand of whatever scales or normalises it.
  while (weight.producer()->num_operands() > 0) {
    weight = std::ranges::max(weight.producer()->operands(), {}, &Value::num_elements);
  }
  std::string_view label = weight.producer()->location().text();
  return absl::ConsumePrefix(&label, kLabel) ? absl::StrSplit(label, kBetweenNames) : Strings();
}

Location LocationOfLayer(const Op& op, Value weight) {
  const Strings names = NamesOfWeight(weight);
  if (names.empty() || !NodeNameOf(op).empty()) return op.location();
  return Location(absl::StrCat(kLabel, absl::StrJoin(names, kBetweenNames)));
}

bool IsSkipped(const Op& op, Value weight, const PassContext& context) {
  Strings names = NamesOfWeight(weight);
  if (!NodeNameOf(op).empty()) names.emplace_back(NodeNameOf(op));
  return std::ranges::any_of(context.quantization.skip, [&](const std::string& pattern) {
    return std::ranges::any_of(names, [&](const auto& name) { return Matches(pattern, name); });
  });
}

}  // namespace frit::passes
