#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <iostream>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "frit/ir/io/files.h"
#include "frit/ir/io/safetensors.h"
#include "frit/ir/text/text.h"
#include "frit/tools/command.h"
#include "frit/tools/model.h"
#include "frit/tools/plugins.h"
#include "frit/tools/shrinking.h"
#include "gflags/gflags.h"

DECLARE_string(output);
DEFINE_string(script, "",
              "A shell command that is given a .frit file and its inputs, and exits with another "
              "status than 0 while "
              "the fault remains. The default is `frit check` with these flags.");

namespace frit::tools {
namespace {

// The `frit check` command for a smaller case. It leaves out the flags that are already applied to
// the program, and keeps the others.
Strings CheckCommandLine() {
  Strings words = {"/proc/self/exe", "check"};
  for (const std::string& path : LoadedPlugins()) words.push_back("--plugin=" + path);
  std::vector<gflags::CommandLineFlagInfo> flags;
  gflags::GetAllFlags(&flags);
  Strings spent = {"inputs", "weights", "fetch", "output", "train"};
  if (!IsDefault("train")) spent.emplace_back("precision");
  for (const gflags::CommandLineFlagInfo& flag : flags) {
    if (!flag.is_default && std::ranges::count(spent, flag.name) == 0) {
      words.push_back(absl::StrCat("--", flag.name, "=", flag.current_value));
    }
  }
  if (!IsDefault("train") && IsDefault("pipeline") && IsDefault("passes"))
    words.push_back("--pipeline=training");
  return words;
}

void Write(const Case& test, const std::string& stem) {
  NamedTensors inputs;
  for (Value input : test.module->body().inputs())
    inputs[input.name()] = test.inputs[input.index()];
  OrThrow(WriteSafetensors(stem + ".safetensors", inputs));
  OrThrow(WriteFileAtomically(stem + ".frit", PrintModule(*test.module, {.locations = true})));
}

struct Verdict {
  int status = 0;
  std::string last_line;

  // Whether both show the same fault, so that shrinking does not slip from one fault to another.
  // Kernels' names are not compared, since a name changes with the kernel's ops.
  bool IsLike(const Verdict& other) const {
    const auto start = [](const std::string& line) {
      Strings words = absl::StrSplit(line, absl::ByAnyChar(" :"), absl::SkipEmpty());
      words.resize(words.size() > 1 && words[1] == "pass" ? 3 : 2);
      return words;
    };
    return status == other.status && (!FLAGS_script.empty() || !WIFEXITED(status) ||
                                      start(last_line) == start(other.last_line));
  }
};

// In a process of its own, since the fault may be a crash.
Verdict Judge(const Case& test, const std::string& folder) {
  const std::string stem = folder + "/model";
  const std::string log = folder + "/log";
  Write(test, stem);
  Strings words = FLAGS_script.empty() ? CheckCommandLine()
                                       : Strings{"/bin/sh", "-c", FLAGS_script + " \"$@\"", "sh"};
  words.push_back(stem + ".frit");
  words.push_back(absl::StrCat(FLAGS_script.empty() ? "--inputs=" : "", stem, ".safetensors"));
  std::vector<char*> arguments;
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  const absl::Cleanup destroy = [&] { posix_spawn_file_actions_destroy(&actions); };
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log.c_str(),
                                   O_WRONLY | O_CREAT | O_TRUNC, 0600);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  pid_t child = 0;
  OrThrow(absl::ErrnoToStatus(
      posix_spawn(&child, arguments[0], &actions, nullptr, arguments.data(), environ),
      "cannot start the check"));
  Verdict verdict;
  Require(waitpid(child, &verdict.status, 0) == child, "lost the check's process");
  const MappedFile output = OrThrow(MappedFile::Open(log));
  const std::string_view text = absl::StripAsciiWhitespace(output.contents());
  verdict.last_line = text.substr(text.rfind('\n') + 1);
  return verdict;
}

std::string Reduce(const std::string& model_path) {
  Require(absl::EndsWithIgnoreCase(FLAGS_output, ".frit"),
          "`frit reduce` needs --output, with a name that ends in .frit");
  const std::string stem =
      FLAGS_output.substr(0, FLAGS_output.size() - std::string_view(".frit").size());
  PassesFromFlags();
  LoadedModel model = LoadModel(model_path, ShapesFromFlags());
  Case test{.inputs = InputsFor(model)};
  test.module = std::move(model.program).TakeModule();

  std::string folder = std::filesystem::temp_directory_path() / "frit-reduce-XXXXXX";
  Require(mkdtemp(folder.data()) != nullptr, "cannot create ", folder);
  const absl::Cleanup remove = [&] {
    std::error_code ignored;
    std::filesystem::remove_all(folder, ignored);
  };
  const Verdict original = Judge(test, folder);
  Require(original.status != 0, FLAGS_script.empty() ? "`frit check`" : "the script",
          " finds no fault in ", model_path);
  constexpr int kFirstStatusOfShell = 126;
  Require(!WIFEXITED(original.status) ||
              (WEXITSTATUS(original.status) | 1) != (kFirstStatusOfShell | 1),
          "the script cannot be run: ", original.last_line);
  Verdict last = original;
  test = Shrink(std::move(test), [&](const Case& smaller) {
    const Verdict verdict = Judge(smaller, folder);
    if (!verdict.IsLike(original)) return false;
    last = verdict;
    std::cerr << "still fails with " << smaller.module->body().AllOps().size() << " ops\n";
    return true;
  });
  Write(test, stem);
  constexpr int64_t kMostPrintedElements = 16;
  return absl::StrCat(
      PrintModule(*test.module, {.header = false, .elide_constants_above = kMostPrintedElements}),
      "# ", last.last_line, "\n# Written to ", stem, ".frit, with its inputs in ", stem,
      ".safetensors\n");
}

}  // namespace

Command ReduceCommand() {
  return {.name = "reduce",
          .summary = "Shrinks a model that fails `frit check`, or a script, to a few lines.",
          .flags = WithBuildFlags({"output", "script", "rtol", "atol", "train"}),
          .run = Reduce};
}

}  // namespace frit::tools
