// Holds a target to the interpreter on random programs. With a model and its inputs as arguments it
// tries that instead, with the settings of --seed, which is how `frit reduce` calls it.

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <iostream>
#include <numeric>

#include "frit/compiler/plan/lowering.h"
#include "frit/frontend/import/load.h"
#include "frit/ir/error.h"
#include "frit/ir/io/safetensors.h"
#include "frit/passes/pass.h"
#include "frit/runtime/executable.h"
#include "frit/tests/fuzz/shape_trial.h"
#include "frit/tests/fuzz/trial.h"
#include "gflags/gflags.h"

DEFINE_string(target, "cpu", "The target to test.");
DEFINE_bool(shapes, false, "Compile each program with symbolic sizes, and run it at many shapes.");
DEFINE_uint64(seed, 0, "The first program's seed.");
DEFINE_int64(programs, 1000, "How many to try.");
DEFINE_int32(most_faults, 1, "Stop after this many.");
DEFINE_string(folder, "", "Where to write each failing program and its inputs.");
DEFINE_bool(counts, false,
            "Print how often each op was generated and each pass changed a program.");

namespace frit::fuzz {
namespace {

// With fewer programs, a share says little.
constexpr int64_t kFewestForShares = 20;

char crash_message[64];

void ReportCrash(int signal) {
  if (write(STDERR_FILENO, crash_message, std::strlen(crash_message)) >= 0)
    std::signal(signal, SIG_DFL);
  std::raise(signal);
}

void Save(const Sample& sample, uint64_t seed) {
  const std::string stem = absl::StrCat(FLAGS_folder, "/", seed);
  Write(sample, stem);
  std::cout << "  frit reduce " << stem << ".frit --inputs=" << stem
            << ".safetensors --output=" << stem << ".small.frit --script='"
            << gflags::ProgramInvocationName() << " --target=" << FLAGS_target << " --seed=" << seed
            << "'\n";
}

void PrintCounts(std::string_view kind, const std::map<std::string, int64_t>& counts,
                 const Strings& all) {
  std::string missing;
  for (const std::string& name : all) {
    const int64_t count = counts.contains(name) ? counts.at(name) : 0;
    if (FLAGS_counts) std::cout << "  " << count << " " << name << "\n";
    if (count == 0) absl::StrAppend(&missing, " ", name);
  }
  std::cout << all.size() - std::ranges::count(missing, ' ') << " of " << all.size() << " " << kind
            << (missing.empty() || !FLAGS_counts ? "" : "; not" + missing) << "\n";
}

void Print(Statistics statistics) {
  Strings ops;
  Strings pass_names;
  for (const OpDef* def : AllOps()) {
    if (CanBeGenerated(*def)) ops.push_back(def->name());
  }
  for (const passes::Pass* pass : passes::AllPasses()) pass_names.push_back(pass->name);
  PrintCounts("ops were generated", statistics.ops, ops);
  PrintCounts("passes changed a program", statistics.passes, pass_names);
  for (const auto& [event, count] : statistics.events) std::cout << count << " " << event << "\n";
  std::ranges::sort(statistics.sizes);
  std::cout << statistics.sizes.size() << " programs, of a median of "
            << statistics.sizes.at(statistics.sizes.size() / 2) << " ops besides constants\n";
}

bool HasFault(uint64_t seed, Statistics& statistics) {
  const auto report = [&](const std::optional<std::string>& fault) {
    if (fault && FLAGS_target == "cuda" && fault->find("run only on the CPU") != fault->npos) {
      ++statistics.events["programs with an op that the target refuses by name"];
      return false;
    }
    if (fault) std::cout << "seed " << seed << ": " << *fault << std::endl;
    return fault.has_value();
  };
  if (FLAGS_shapes) {
    return report(TryAtManyShapes(seed, OptionsFor(seed, FLAGS_target, statistics), statistics,
                                  FLAGS_folder));
  }
  const Sample sample = Prepare(seed, statistics);
  if (!report(Try(sample, seed, FLAGS_target, statistics))) return false;
  if (!FLAGS_folder.empty()) Save(sample, seed);
  return true;
}

// A compiler that pinned every size would have no fault either.
void CheckReuse(const Statistics& statistics) {
  const int64_t reused = statistics.runs_on_first_compilation;
  const int64_t ops = std::reduce(statistics.sizes.begin(), statistics.sizes.end());
  std::cout << reused << " of " << statistics.later_runs
            << " runs at other shapes were on the first compilation\n"
            << statistics.ops_left_out << " ops held at one size only and were left out, and "
            << ops << " stayed\n";
  if (FLAGS_programs < kFewestForShares) return;
  Require(statistics.later_runs >= FLAGS_programs && 2 * reused >= statistics.later_runs,
          "too few runs were on the first compilation");
  Require(4 * statistics.ops_left_out <= ops, "too many ops were left out");
}

int Fuzz() {
  constexpr unsigned kHangSeconds = 120;
  Statistics statistics;
  int faults = 0;
  for (int signal : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGALRM})
    std::signal(signal, ReportCrash);
  for (uint64_t seed = FLAGS_seed; seed < FLAGS_seed + FLAGS_programs && faults < FLAGS_most_faults;
       ++seed) {
    absl::StrCat("seed ", seed, ": it crashed or hung\n", std::string(1, '\0'))
        .copy(crash_message, sizeof crash_message);
    alarm(kHangSeconds);
    faults += HasFault(seed, statistics) ? 1 : 0;
  }
  Print(statistics);
  // A run that skips its programs would find no fault either.
  Require(faults > 0 || 2 * statistics.compared >= std::ssize(statistics.sizes), "only ",
          statistics.compared, " programs were compared with the interpreter");
  if (FLAGS_shapes && faults == 0) CheckReuse(statistics);
  return faults == 0 ? 0 : 1;
}

int Replay(const std::string& model, const std::string& inputs) {
  Sample sample{OrThrow(frontend::LoadProgram(model))};
  sample.inputs = runtime::OrderInputs(compiler::InputPorts(sample.program.module()),
                                       OrThrow(ReadSafetensors(inputs)));
  Statistics statistics;
  const std::optional<std::string> fault = Try(sample, FLAGS_seed, FLAGS_target, statistics);
  if (fault) std::cout << *fault << "\n";
  if (!FLAGS_folder.empty()) {
    const std::string stem = FLAGS_folder + "/transformed";
    Write(Transformed(sample, FLAGS_seed, FLAGS_target, statistics), stem);
    std::cout << "frit check " << stem << ".frit --inputs=" << stem << ".safetensors "
              << FlagsOf(FLAGS_seed, FLAGS_target) << "\n";
  }
  return fault ? 1 : 0;
}

}  // namespace
}  // namespace frit::fuzz

int main(int argc, char** argv) {
  gflags::ParseCommandLineFlags(&argc, &argv, /*remove_flags=*/true);
  const absl::StatusOr<int> status = frit::Guard(
      [&] { return argc == 3 ? frit::fuzz::Replay(argv[1], argv[2]) : frit::fuzz::Fuzz(); });
  if (!status.ok()) std::cerr << status.status().message() << "\n";
  return status.value_or(2);
}
