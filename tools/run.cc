#include <algorithm>
#include <cmath>
#include <numeric>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "frit/compiler/variants/session_internals.h"
#include "frit/ir/error.h"
#include "frit/ir/io/tensor_files.h"
#include "frit/tools/call.h"
#include "frit/tools/command.h"
#include "frit/tools/model.h"
#include "gflags/gflags.h"

DEFINE_string(
    outputs, "",
    "A file to write the outputs to, in place of a summary: .npy, .npz, or else safetensors.");

namespace frit::tools {
namespace {

std::string Summary(const Tensor& tensor) {
  constexpr int64_t kMostListed = 16;
  if (tensor.num_elements() <= kMostListed) {
    const std::string elements = IsFloat(tensor.dtype()) ? absl::StrJoin(tensor.ToDoubles(), ", ")
                                                         : absl::StrJoin(tensor.ToInts(), ", ");
    return absl::StrCat("{", elements, "}");
  }
  std::vector<double> values = tensor.ToDoubles();
  const size_t nans = std::erase_if(values, [](double value) { return std::isnan(value); });
  if (values.empty()) return "all NaN";
  const auto [least, greatest] = std::ranges::minmax(values);
  const double mean = std::reduce(values.begin(), values.end()) / values.size();
  return absl::StrCat("min ", least, ", mean ", mean, ", max ", greatest,
                      nans > 0 ? absl::StrCat(", and ", nans, " NaN") : "");
}

void CheckOutputsFit(const std::vector<runtime::Port>& outputs) {
  std::map<std::string, TensorType> types;
  for (const runtime::Port& output : outputs) types[output.name] = output.type;
  CheckFormatHolds(FLAGS_outputs, types);
  for (const char* other : {".csv", ".h5", ".json", ".mat", ".pb", ".pkl", ".pt", ".pth", ".txt"}) {
    if (!absl::EndsWithIgnoreCase(FLAGS_outputs, other)) continue;
    Warn(absl::StrCat(FLAGS_outputs, " will be a safetensors file, since Frit writes no ", other));
  }
}

std::string Run(const std::string& model_path) {
  const Call call = CallFromFlags(model_path);
  CheckOutputsFit(call.outputs);
  Session session(call.compile());
  const runtime::Executable* executable =
      &compiler::SessionInternals::StartRun(session, call.inputs, call.entry);
  const Tensors outputs = OrThrow(executable->AllocateOutputs());
  OrThrow(compiler::SessionInternals::FinishRun(session, call.inputs, outputs));

  NamedTensors named;
  std::string summary;
  for (size_t index = 0; index < outputs.size(); ++index) {
    const auto& [name, type, key] = executable->outputs()[index];
    named[name] = outputs[index];
    if (!FLAGS_outputs.empty()) continue;
    absl::StrAppend(&summary, name, key.empty() ? "" : " (" + key + ")", ": ", type, " ",
                    Summary(outputs[index]), "\n");
  }
  if (!FLAGS_outputs.empty()) WriteTensorFile(FLAGS_outputs, named);
  return summary;
}

}  // namespace

Command RunCommand() {
  return {.name = "run",
          .summary = "Compiles a model and runs it once.",
          .flags = WithBuildFlags({"outputs", "entry"}),
          .run = Run};
}

}  // namespace frit::tools
