#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace frit::tools {

struct Command {
  std::string_view name;
  std::string_view summary;
  bool takes_model = true;
  // The command's own flags. Every command also takes those that choose the passes.
  std::vector<std::string_view> flags;
  // Returns what to print, so that a failure prints no part of it. Throws on failure.
  std::string (*run)(const std::string& model_path) = nullptr;
  // In place of `run`, for a command that takes one model or more. It checks its outputs itself.
  std::string (*run_on_several)(const std::vector<std::string>& models) = nullptr;
};

Command RunCommand();
Command CompileCommand();
Command OptCommand();
Command BenchCommand();
Command TrainCommand();
Command CheckCommand();
Command ReduceCommand();
Command ReportCommand();
Command PassesCommand();
Command OpsCommand();

}  // namespace frit::tools
