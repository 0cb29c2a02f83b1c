#include "absl/strings/match.h"
#include "frit/ir/error.h"
#include "frit/ir/io/files.h"
#include "frit/ir/proto/serialize.h"
#include "frit/ir/text/text.h"
#include "frit/tools/command.h"
#include "frit/tools/model.h"
#include "gflags/gflags.h"

DEFINE_string(output, "",
              "The file to write: .fritx for compile, .html for report, .frit for reduce, and "
              ".frit or .fritpb for opt. Without it opt "
              "prints the text, with {...} for a constant of more than 1024 elements.");

namespace frit::tools {
namespace {

constexpr int64_t kMostPrintedElements = 1024;

bool WritesProtobuf() { return absl::EndsWithIgnoreCase(FLAGS_output, ".fritpb"); }

std::string Emit(const Module& module) {
  if (FLAGS_output.empty())
    return PrintModule(module, {.elide_constants_above = kMostPrintedElements});
  OrThrow(WriteFileAtomically(FLAGS_output, WritesProtobuf()
                                                ? OrThrow(SerializeModule(module))
                                                : PrintModule(module, {.locations = true})));
  return "";
}

std::string Opt(const std::string& model_path) {
  Require(
      FLAGS_output.empty() || WritesProtobuf() || absl::EndsWithIgnoreCase(FLAGS_output, ".frit"),
      "--output must end in .frit or .fritpb, and '", FLAGS_output, "' does not");
  const passes::OptimizeOptions options = PassesFromFlags();
  frontend::Program program = LoadModel(model_path, ShapesFromFlags()).program;
  const Target target = TargetFromFlags();
  if (options.graph_passes.empty()) {
    return Emit(OrThrow(passes::OptimizeProgram(std::move(program), {}, target, options)).module());
  }
  return Emit(OrThrow(passes::Optimize(std::move(program), {}, target, options)).module());
}

}  // namespace

Command OptCommand() {
  return {.name = "opt",
          .summary = "Runs passes on a model and prints the resulting text IR.",
          .flags = WithModelFlags({"output", "train"}),
          .run = Opt};
}

}  // namespace frit::tools
