#include "absl/strings/match.h"
#include "frit/ir/error.h"
#include "frit/tools/command.h"
#include "frit/tools/model.h"
#include "gflags/gflags.h"

DECLARE_string(output);

namespace frit::tools {
namespace {

std::string Save(const std::string& model_path) {
  Require(absl::EndsWithIgnoreCase(FLAGS_output, ".fritx"),
          "`frit compile` needs --output, with a name that ends in .fritx");
  LoadedModel model = LoadModelToRun(model_path);
  CompileOptions options = CompileOptionsFromFlags();
  if (model.compiled) {
    // Refits a compiled file to this machine and this version of Frit, within the same instruction
    // set.
    model.compiled->UnpackAll();
    options.target = model.compiled->target();
    options.allow_tf32 = model.compiled->allows_tf32();
  }
  OrThrow(model.compiled ? CompileToFile(model.compiled->graph(), FLAGS_output, options)
                         : CompileToFile(model.program, FLAGS_output, options));
  return "";
}

}  // namespace

Command CompileCommand() {
  return {.name = "compile",
          .summary = "Compiles a model to a .fritx file, which run and bench take.",
          .flags = WithBuildFlags({"output"}),
          .run = Save};
}

}  // namespace frit::tools
