#include <algorithm>
#include <iostream>
#include <map>

#include "absl/strings/str_format.h"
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

std::string ErrorTable(std::vector<Approximation> found) {
  std::map<std::string, double> outputs;
  std::ranges::stable_sort(found, [](const Approximation& a, const Approximation& b) {
    return !a.is_output && (b.is_output || a.error > b.error);
  });
  std::string text = found[0].is_output ? "" : "Quantisation error of each op on exact operands:\n";
  for (const auto& [what, error, is_output] : found) {
    // The error after the last lossy pass includes that of the earlier ones.
    if (is_output) outputs[what] = error;
    if (!is_output) absl::StrAppendFormat(&text, "  %.2e  %s\n", error, what);
  }
  text += "Error of the whole model, as a fraction of each output's largest f32 value:\n";
  for (const auto& [what, error] : outputs)
    absl::StrAppendFormat(&text, "  %.2e  %s\n", error, what);
  return text;
}

std::string Check(const std::string& model_path) {
  Require(FLAGS_rtol >= 0 && FLAGS_atol >= 0, "--rtol and --atol must be zero or more");
  LoadedModel model = LoadModel(model_path, ShapesFromFlags());
  // It fails on inputs that do not suit the model.
  if (model.inputs) InputsFor(model);
  CompileOptions options = CompileOptionsFromFlags();
  options.optimize = PassesFromFlags();
  // A large model takes minutes, so progress goes to the standard error as it is made.
  const auto report = [](std::string_view stage) { std::cerr << "agrees: " << stage << "\n"; };
  options.check = {.inputs = std::move(model.inputs), .on_agreement = report};
  std::vector<Approximation> found;
  options.check->on_approximation = [&](const Approximation& one) { found.push_back(one); };
  if (!IsDefault("rtol")) options.check->rtol = FLAGS_rtol;
  if (!IsDefault("atol")) options.check->atol = FLAGS_atol;
  CompileAtHints(model_path, std::move(model.program), std::move(options));
  if (found.empty()) return "Every pass and every kernel agrees with the reference interpreter.\n";
  return ErrorTable(std::move(found)) +
         "Those errors are by design, and only --rtol or --atol limits them. Every other pass and "
         "every kernel agrees with the reference interpreter.\n";
}

}  // namespace

Command CheckCommand() {
  return {.name = "check",
          .summary = "Names the first pass or kernel that changes a model's results.",
          .flags = WithBuildFlags({"rtol", "atol", "train"}),
          .run = Check};
}

}  // namespace frit::tools
