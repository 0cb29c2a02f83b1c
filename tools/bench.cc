#include <algorithm>
#include <cstring>
#include <deque>
#include <fstream>
#include <limits>
#include <map>
#include <optional>

#include "absl/strings/str_format.h"
#include "frit/compiler/variants/session_internals.h"
#include "frit/hlir/backend.h"
#include "frit/ir/error.h"
#include "frit/ir/io/files.h"
#include "frit/tools/call.h"
#include "frit/tools/command.h"
#include "frit/tools/model.h"
#include "frit/tools/timing.h"
#include "gflags/gflags.h"
#include "nlohmann/json.hpp"

DEFINE_double(seconds, 1, "How long to time whole runs for. There are always at least five.");
DEFINE_bool(json, false, "Print one JSON object.");
DEFINE_string(trace, "", "A file to write one run's kernels to, for chrome://tracing or Perfetto.");

namespace frit::tools {
namespace {

using compiler::SessionInternals;

struct Measurement {
  double compile_ms = 0;
  double first_run_ms = 0;
  double median_ms = 0;
  int64_t runs = 0;
  int threads = 0;
  int64_t peak_rss_bytes = 0;
  // The bytes of the model's weights as loaded, and then as the executable holds them.
  int64_t weight_bytes = 0;
  int64_t constant_bytes = 0;
  int64_t arena_bytes = 0;
  std::vector<runtime::KernelTime> kernels;
  // What the target counts in one run.
  std::map<std::string, int64_t> counters;
};

// This avoids getrusage, whose figure includes the process that this one replaced through exec.
int64_t PeakResidentBytes() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != "VmHWM:";) continue;
  int64_t kibibytes = 0;
  Require(static_cast<bool>(status >> kibibytes), "cannot read the peak memory from /proc");
  return kibibytes * 1024;
}

// A file's tensors lie at any alignment.
Tensors InAlignedMemory(Tensors tensors) {
  for (Tensor& tensor : tensors) {
    const Tensor copy = runtime::AllocateHostTensor(tensor.type());
    std::memcpy(copy.data(), tensor.data(), tensor.num_bytes());
    tensor = copy;
  }
  return tensors;
}

std::string AsTrace(const std::vector<runtime::Profiler::Span>& spans) {
  nlohmann::json events = nlohmann::json::array();
  for (const auto& [step, start_ms, milliseconds] : spans) {
    events.push_back({{"name", step->name},
                      {"ph", "X"},
                      {"pid", 1},
                      {"tid", 1},
                      {"ts", 1e3 * start_ms},
                      {"dur", 1e3 * milliseconds},
                      {"args", {{"step", step->index}}}});
  }
  return nlohmann::json{{"traceEvents", events}}.dump();
}

Measurement Measure(const std::string& model_path) {
  const std::shared_ptr<runtime::ThreadPool> pool = PoolFromFlags();
  Measurement result{.threads = pool->num_threads()};
  Call call = CallFromFlags(model_path);
  const hlir::Backend& backend = hlir::GetBackend(call.target.key);
  result.weight_bytes = call.weight_bytes;
  const Tensors inputs = InAlignedMemory(std::move(call.inputs));
  std::optional<Session> session;
  result.compile_ms = call.import_ms + Milliseconds([&] {
                        SessionInternals::Bind(session.emplace(call.compile()), inputs, call.entry);
                      });
  runtime::Context& context = *SessionInternals::ContextOf(*session);
  Tensors outputs;
  const auto run_whole = [&](const SessionInternals::ProfilerFor& profiler_for) {
    const auto& last = SessionInternals::StartRun(*session, inputs, call.entry, profiler_for);
    // Random numbers may change the shapes from run to run.
    if (!std::ranges::equal(outputs, last.outputs(), {}, &Tensor::type, &runtime::Port::type))
      outputs = OrThrow(last.AllocateOutputs());
    OrThrow(SessionInternals::FinishRun(*session, inputs, outputs,
                                        profiler_for ? profiler_for(last) : nullptr));
  };
  result.first_run_ms = Milliseconds([&] { run_whole(nullptr); });
  const bool has_stages = session->BoundFor(inputs, call.entry) == nullptr;
  const uint64_t random_counter = session->random_counter();
  const auto run = [&](const SessionInternals::ProfilerFor& profiler_for = nullptr) {
    // The same draws keep the same stages.
    if (has_stages) session->set_random_counter(random_counter);
    if (has_stages || !context.has_device_memory()) return run_whole(profiler_for);
    // On a device, time the kernels alone, since copying inputs and outputs would take far longer.
    OrThrow(context.Rerun(profiler_for ? profiler_for(context.executable()) : nullptr));
  };

  Repeat(FLAGS_seconds / 5, 2, 1'000'000, run);
  const std::vector<double> times = Repeat(FLAGS_seconds, 5, 1'000'000, run);
  result.median_ms = runtime::Median(times);
  result.runs = std::ssize(times);
  result.peak_rss_bytes = PeakResidentBytes();
  std::map<std::string, int64_t> before = backend.Counters();
  run();
  for (const auto& [name, total] : backend.Counters()) result.counters[name] = total - before[name];

  // One for each stage.
  std::deque<std::pair<const runtime::Executable*, runtime::Profiler>> profilers;
  const auto profiler_for = [&](const runtime::Executable& stage) {
    for (auto& [own, profiler] : profilers) {
      if (own == &stage) return &profiler;
    }
    return &profilers.emplace_back(&stage, runtime::Profiler(stage)).second;
  };
  Repeat(FLAGS_seconds / 5, 3, 1000, [&] { run(profiler_for); });
  std::vector<runtime::Profiler::Span> spans;
  for (const auto& [stage, profiler] : profilers) {
    result.constant_bytes += stage->constant_bytes();
    result.arena_bytes = std::max(result.arena_bytes, stage->arena_bytes());
    std::ranges::move(profiler.Report(), std::back_inserter(result.kernels));
    const double start_ms = spans.empty() ? 0 : spans.back().start_ms + spans.back().milliseconds;
    for (const runtime::Profiler::Span& span : profiler.last_run())
      spans.emplace_back(span).start_ms += start_ms;
  }
  if (!FLAGS_trace.empty()) OrThrow(WriteFileAtomically(FLAGS_trace, AsTrace(spans)));
  return result;
}

std::string AsJson(const Measurement& result) {
  using Json = nlohmann::ordered_json;
  Json kernels = Json::array();
  for (const auto& [name, median_ms] : result.kernels) {
    kernels.push_back({{"name", name}, {"median_ms", median_ms}});
  }
  const Json json = {
      {"compile_ms", result.compile_ms},     {"first_run_ms", result.first_run_ms},
      {"median_ms", result.median_ms},       {"runs", result.runs},
      {"threads", result.threads},           {"peak_rss_bytes", result.peak_rss_bytes},
      {"weight_bytes", result.weight_bytes}, {"constant_bytes", result.constant_bytes},
      {"arena_bytes", result.arena_bytes},   {"kernels", kernels},
      {"counters", result.counters}};
  return json.dump() + "\n";
}

// Kernels of one name share a row, and the slowest row comes first.
std::string KernelTable(const std::vector<runtime::KernelTime>& kernels) {
  struct Row {
    double milliseconds = 0;
    int count = 0;
  };
  std::map<std::string, Row> by_name;
  double total = std::numeric_limits<double>::min();
  for (const auto& [name, median_ms] : kernels) {
    by_name[name].milliseconds += median_ms;
    ++by_name[name].count;
    total += median_ms;
  }
  std::vector<std::pair<std::string, Row>> rows(by_name.begin(), by_name.end());
  std::ranges::stable_sort(rows, std::greater(),
                           [](const auto& row) { return row.second.milliseconds; });
  std::string text = "        ms   share  count  kernel (fused ops are joined by +)\n";
  for (const auto& [name, row] : rows) {
    absl::StrAppendFormat(&text, "%10.4f  %5.1f%%  %5d  %s\n", row.milliseconds,
                          100 * row.milliseconds / total, row.count, name);
  }
  return text;
}

std::string AsText(const Measurement& result) {
  std::string text = absl::StrFormat(
      "%s\n"
      "compile      %.1f ms, to %d kernels\n"
      "median run   %.4f ms, of %d runs on %d threads\n"
      "peak memory  %.1f MB, with %.1f MB of weights and an arena of %.1f MB\n",
      KernelTable(result.kernels), result.compile_ms, result.kernels.size(), result.median_ms,
      result.runs, result.threads, result.peak_rss_bytes / 1e6, result.weight_bytes / 1e6,
      result.arena_bytes / 1e6);
  for (const auto& [name, count] : result.counters) {
    absl::StrAppendFormat(&text, "%s: %d in each run\n", name, count);
  }
  return text;
}

std::string Bench(const std::string& model_path) {
  Require(FLAGS_seconds >= 0, "--seconds must be zero or more");
  // Turn the cache off unless the flag is given, so that the compile time is a cold one.
  gflags::SetCommandLineOptionWithMode("kernel_cache", "false", gflags::SET_FLAGS_DEFAULT);
  const Measurement result = Measure(model_path);
  return FLAGS_json ? AsJson(result) : AsText(result);
}

}  // namespace

Command BenchCommand() {
  return {.name = "bench",
          .summary = "Measures a model's compile time, run time, memory and kernels.",
          .flags = WithBuildFlags({"seconds", "json", "trace", "train", "entry"}),
          .run = Bench};
}

}  // namespace frit::tools
