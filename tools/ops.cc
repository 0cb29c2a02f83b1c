#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "frit/ir/core/op_def.h"
#include "frit/tools/command.h"

namespace frit::tools {
namespace {

// As a schema spells it.
std::string DefaultText(const Argument& value) {
  if (value.is_none()) return "None";
  if (value.Is<std::string>()) return absl::StrCat("'", value.string(), "'");
  if (value.Is<DType>()) return absl::StrCat(value.dtype());
  if (value.Is<Ints>()) return ToString(value.ints());
  if (value.Is<Floats>()) return absl::StrCat("[", absl::StrJoin(value.floats(), ","), "]");
  if (!value.Is<Scalar>()) return "[]";
  if (value.scalar().dtype() == DType::kBool) return value.boolean() ? "True" : "False";
  return value.scalar().is_float() ? absl::StrCat(value.real()) : absl::StrCat(value.integer());
}

void AppendParameter(std::string* text, const Schema::Parameter& parameter) {
  absl::StrAppend(text, parameter.type, parameter.takes_none ? "? " : " ", parameter.name);
  if (parameter.default_value) absl::StrAppend(text, "=", DefaultText(*parameter.default_value));
}

std::string ListOps(const std::string&) {
  std::string text;
  for (const OpDef* def : AllOps()) {
    absl::StrAppend(&text, def->name(), "(",
                    absl::StrJoin(def->schema.parameters(), ", ", AppendParameter), ")\n");
  }
  return text;
}

}  // namespace

Command OpsCommand() {
  return {.name = "ops",
          .summary = "Lists every op with its parameters.",
          .takes_model = false,
          .run = ListOps};
}

}  // namespace frit::tools
