#include "frit/tools/outputs.h"

#include <filesystem>
#include <vector>

#include "absl/strings/match.h"
#include "frit/ir/error.h"
#include "frit/ir/io/tensor_files.h"
#include "frit/ir/io/writing.h"
#include "frit/tools/plugins.h"
#include "frit/training/shards.h"
#include "gflags/gflags.h"

namespace frit::tools {
namespace {

namespace fs = std::filesystem;

struct Output {
  std::string flag;
  std::string path;
};

std::vector<Output>& Outputs() {
  static auto* outputs = new std::vector<Output>;
  return *outputs;
}

std::string Flag(const std::string& name) {
  std::string value;
  gflags::GetCommandLineOption(name.c_str(), &value);
  return value;
}

// Whether both paths lead to one file, through any links and however they are spelled.
bool AreOneFile(const std::string& a, const std::string& b) {
  std::error_code absent;
  return fs::equivalent(a, b, absent);
}

// Adds the files in a flag's folder that a new dump may overwrite.
void AddDumps(const std::string& flag, bool (*is_dump)(std::string_view name)) {
  std::error_code absent;
  for (const fs::directory_entry& file : fs::directory_iterator(Flag(flag), absent)) {
    if (is_dump(file.path().filename().string())) Outputs().push_back({flag, file.path()});
  }
}

void ListOutputs(std::string_view command, const std::string& model_path) {
  for (const std::string flag : {"outputs", "output", "trace", "save"}) {
    const std::string path = Flag(flag);
    if (path.empty()) continue;
    CheckWritable(path);
    // In these two cases an output may replace an input, since it is a later form of the same file.
    const bool resumes = flag == "save" && AreOneFile(path, Flag("resume"));
    const bool refits = command == "compile" && absl::EndsWithIgnoreCase(model_path, ".fritx") &&
                        AreOneFile(path, model_path);
    if (!resumes && !refits) Outputs().push_back({flag, path});
    if (command == "reduce") {
      Outputs().push_back({flag, fs::path(path).replace_extension(".safetensors")});
    }
  }
  AddDumps("dump_kernels", [](std::string_view name) { return name.starts_with("kernel_"); });
  AddDumps("cinn_pass_visualize_dir", [](std::string_view name) {
    return absl::StrContains(name, ".before.") || absl::StrContains(name, ".after.");
  });
}

}  // namespace

void CheckOutputs(std::string_view command, const std::string& model_path) {
  ListOutputs(command, model_path);
  CheckIsNoOutput(model_path, "the model");
  for (const std::string& path : LoadedPlugins()) CheckIsNoOutput(path, "a plugin");
  for (const std::string flag : {"inputs", "weights", "data", "eval_data", "resume"}) {
    if (Flag(flag).empty()) continue;
    const bool is_data = flag.ends_with("data");
    Require(!is_data || Flag("save").empty() ||
                !AreOneFile(fs::absolute(Flag("save")).parent_path(), Flag(flag)),
            "--save is in the folder of --", flag, ", where it would be taken for a shard");
    for (const std::string& path :
         (is_data ? training::PathsOfData : PathsOfTensorFile)(Flag(flag))) {
      CheckIsNoOutput(path, absl::StrCat("read for --", flag));
    }
  }
}

void CheckIsNoOutput(const std::string& input, std::string_view role) {
  for (const auto& [flag, path] : Outputs()) {
    Require(!AreOneFile(path, input), "--", flag, " would replace ", input, ", which is ", role,
            "; choose another --", flag);
  }
}

}  // namespace frit::tools
