#include "frit/tools/single_use_entry.h"

#include <memory>
#include <optional>
#include <utility>

#include "frit/ir/error.h"

namespace frit::tools {

using frontend::Program;

ModelEntry SingleUseEntry(Program program) {
  Strings names;
  for (const Value input : program.module().body().inputs()) names.push_back(input.name());
  const auto load = [unused = std::make_shared<std::optional<Program>>(std::move(program))](
                        const frontend::LoadOptions&) -> absl::StatusOr<Program> {
    if (!*unused) return absl::InternalError("a program for one compilation was needed again");
    return std::exchange(*unused, std::nullopt).value();
  };
  return {.load = load, .input_names = std::move(names), .has_symbolic_inputs = false};
}

}  // namespace frit::tools
