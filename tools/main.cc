// The `frit` command, with the backends, importers and passes that its binary links.

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "frit/hlir/backend.h"
#include "frit/ir/error.h"
#include "frit/tools/command.h"
#include "frit/tools/outputs.h"
#include "frit/tools/plugins.h"
#include "frit/tools/version.h"
#include "gflags/gflags.h"

DECLARE_bool(help);
DECLARE_bool(version);

namespace frit::tools {
namespace {

using Flag = gflags::CommandLineFlagInfo;

std::vector<Command> Commands() {
  return {RunCommand(),   CompileCommand(), OptCommand(),    BenchCommand(),  TrainCommand(),
          CheckCommand(), ReduceCommand(),  ReportCommand(), PassesCommand(), OpsCommand()};
}

std::vector<Flag> AllFlags() {
  std::vector<Flag> flags;
  gflags::GetAllFlags(&flags);
  return flags;
}

// Whether the flag is defined outside the command: by the passes, a backend or a plugin.
bool IsLibraryFlag(const Flag& flag) {
  const std::filesystem::path file = flag.filename;
  return file.parent_path() != std::filesystem::path(__FILE__).parent_path() &&
         !file.filename().string().starts_with("gflags");
}

std::string ToolHelp() {
  std::string text =
      "Frit compiles a tensor program to fast code.\n\nUsage: frit COMMAND [MODEL] [FLAGS]\n\n";
  for (const Command& command : Commands()) {
    absl::StrAppendFormat(&text, "  %-9s%s\n", command.name, command.summary);
  }
  return absl::StrCat(text, "\nTargets: ", absl::StrJoin(hlir::TargetKeys(), ", "),
                      "\n`frit COMMAND --help` lists a command's flags, and `frit --version` "
                      "prints the version.\n");
}

std::string FlagHelp(const Flag& flag) {
  const bool is_switch = flag.type == "bool" && flag.default_value == "false";
  return absl::StrCat("  --", flag.name, is_switch ? "" : "=" + flag.default_value, "\n      ",
                      flag.description, "\n");
}

std::string CommandHelp(const Command& command) {
  std::string text =
      absl::StrCat("Usage: frit ", command.name, command.takes_model ? " MODEL" : "",
                   command.run_on_several
                       ? " [FLAGS]\n       frit " + std::string(command.name) + " NAME=MODEL..."
                       : "",
                   " [FLAGS]\n\n", command.summary, "\n\nFlags, with their defaults:\n");
  for (std::string_view name : command.flags) {
    text += FlagHelp(gflags::GetCommandLineFlagInfoOrDie(std::string(name).c_str()));
  }
  text +=
      "  --plugin=\n      A shared library of your own ops, passes and APIs. It may be repeated.\n";
  text += "\nFlags of the pipeline. Each takes its default from the variable FLAGS_<name>:\n";
  for (const Flag& flag : AllFlags()) {
    if (IsLibraryFlag(flag)) text += FlagHelp(flag);
  }
  return text;
}

void RefuseOtherFlags(const Command& command) {
  for (const Flag& flag : AllFlags()) {
    Require(
        flag.is_default || IsLibraryFlag(flag) || std::ranges::count(command.flags, flag.name) > 0,
        "`frit ", command.name, "` does not take --", flag.name, "; see `frit ", command.name,
        " --help`");
  }
}

std::string Dispatch(std::vector<std::string> words) {
  if (FLAGS_version) return absl::StrCat("frit ", kVersion, "\n");
  const bool has_help_word = !words.empty() && words[0] == "help";
  if (has_help_word) words.erase(words.begin());
  const bool wants_help = FLAGS_help || has_help_word;
  if (words.empty() && wants_help) return ToolHelp();
  if (words.empty()) Fail("no command was given\n\n", ToolHelp());

  const std::vector<Command> commands = Commands();
  const auto command = std::ranges::find(commands, words[0], &Command::name);
  Require(command != commands.end(), "unknown command '", words[0], "'; see `frit --help`");
  if (wants_help) return CommandHelp(*command);
  RefuseOtherFlags(*command);
  const size_t num_words = command->takes_model ? 2 : 1;
  Require(words.size() >= num_words, "`frit ", command->name, "` needs a model file");
  if (command->run_on_several) return command->run_on_several({words.begin() + 1, words.end()});
  if (words.size() > num_words) Fail("unexpected argument '", words[num_words], "'");
  CheckOutputs(command->name, command->takes_model ? words.back() : "");
  return command->run(words.back());
}

// Sets the flags, and returns the other words after the program's name.
std::vector<std::string> ParseFlags(std::vector<char*> arguments) {
  int count = static_cast<int>(arguments.size());
  char** words = arguments.data();
  gflags::ParseCommandLineNonHelpFlags(&count, &words, /*remove_flags=*/true);
  return {words + 1, words + count};
}

int Main(std::vector<char*> arguments) {
  // A write past the limit on a file's size is then an error like a full disk.
  std::signal(SIGXFSZ, SIG_IGN);
  const absl::Status status = Guard([&] {
    // `bazel run` starts elsewhere, and the user's paths are relative to where they typed it.
    if (const char* directory = std::getenv("BUILD_WORKING_DIRECTORY")) {
      std::filesystem::current_path(directory);
    }
    LoadPlugins(arguments);
    std::cout << Dispatch(ParseFlags(arguments)) << std::flush;
    Require(std::cout.good(), "cannot write to the standard output");
  });
  // A rank whose error another rank reports has no message.
  if (!status.message().empty()) std::cerr << "frit: " << status.message() << "\n";
  return status.ok() ? 0 : 1;
}

}  // namespace
}  // namespace frit::tools

int main(int argc, char** argv) { return frit::tools::Main({argv, argv + argc}); }
