#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace frit::tools {

struct Command {
  std::string_view name;
  std::string_view summary;
  bool takes_model = true;
  // Besides those that choose the passes, which every command takes.
  std::vector<std::string_view> flags;
  // Returns what to print, so that a failure prints no part of it. Throws on failure.
  std::string (*run)(const std::string& model_path);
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
