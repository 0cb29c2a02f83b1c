#include "absl/strings/match.h"
#include "frit/backends/compiled_file.h"
#include "frit/ir/error.h"
#include "frit/tools/command.h"
#include "frit/tools/model.h"
#include "gflags/gflags.h"

DECLARE_string(output);

namespace frit::tools {
namespace {

std::string CompileToFile(const std::string& model_path) {
  Require(absl::EndsWithIgnoreCase(FLAGS_output, ".fritx"),
          "`frit compile` needs --output, with a name that ends in .fritx");
  const CompileOptions options = CompileOptionsFromFlags();
  const hlir::Graph graph = OrThrow(
      passes::Optimize(LoadModel(model_path).program, {}, options.target, PassesFromFlags()));
  OrThrow(WriteCompiledFile(FLAGS_output, graph, options));
  return "";
}

}  // namespace

Command CompileCommand() {
  return {.name = "compile",
          .summary = "Compiles a model to a .fritx file, which run and bench take.",
          .flags = WithModelFlags({"output", "threads", "dump_kernels"}),
          .run = CompileToFile};
}

}  // namespace frit::tools
