#include <iostream>

#include "frit/ir/error.h"
#include "frit/tools/command.h"
#include "frit/tools/model.h"
#include "gflags/gflags.h"

DEFINE_double(rtol, 1e-5,
              "With this or --atol, results must be allclose. With neither, the bound follows the "
              "dtype, the reduction length and the largest value.");
DEFINE_double(atol, 1e-8, "See --rtol.");

namespace frit::tools {
namespace {

std::string Check(const std::string& model_path) {
  Require(FLAGS_rtol >= 0 && FLAGS_atol >= 0, "--rtol and --atol must be zero or more");
  Model model = LoadModel(model_path);
  CompileOptions options = CompileOptionsFromFlags();
  options.optimize = PassesFromFlags();
  // A large model takes minutes, so progress goes to the standard error as it is made.
  const auto report = [](std::string_view stage) { std::cerr << "agrees: " << stage << "\n"; };
  options.check = {.inputs = std::move(model.inputs), .on_agreement = report};
  if (!IsDefault("rtol")) options.check->rtol = FLAGS_rtol;
  if (!IsDefault("atol")) options.check->atol = FLAGS_atol;
  OrThrow(Compile(std::move(model.program), options));
  return "Every pass and every kernel agrees with the reference interpreter.\n";
}

}  // namespace

Command CheckCommand() {
  return {.name = "check",
          .summary = "Names the first pass or kernel that changes a model's results.",
          .flags = WithModelFlags({"rtol", "atol", "threads", "dump_kernels"}),
          .run = Check};
}

}  // namespace frit::tools
