// Models how a program scales to more cores than the machine has. It is built for that many
// workers, whose tasks then run one after another on this thread. Each is timed, and a job counts
// for as long as its slowest worker would take. The model knows nothing of shared bandwidth or of
// other caches.

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <deque>
#include <map>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "frit/compiler/compile.h"
#include "frit/frontend/import/load.h"
#include "frit/ir/error.h"
#include "frit/ir/io/tensor_files.h"
#include "frit/runtime/context.h"
#include "frit/runtime/profiler.h"
#include "gflags/gflags.h"

DEFINE_string(workers, "16,64", "The numbers of workers to model.");
DEFINE_double(barrier_us, 2, "What starting and ending a job on several workers is taken to cost.");
DEFINE_int32(rounds, 9, "Each kernel's time is its median over this many runs.");
DEFINE_int32(kernels, 0, "How many of the kernels that lose the most time to list.");

namespace frit {
namespace {

using Clock = std::chrono::steady_clock;

double MillisecondsSince(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

// The pieces that each worker has left. One that has none takes the last of a neighbour's, as in
// Frit's pool.
double CriticalPath(std::vector<std::deque<double>> pieces) {
  constexpr size_t kNeighbours = 7;
  std::multimap<double, size_t> free_at;
  for (size_t worker = 0; worker < pieces.size(); ++worker) free_at.emplace(0, worker);
  double now = 0;
  while (!free_at.empty()) {
    const size_t worker = free_at.begin()->second;
    now = free_at.extract(free_at.begin()).key();
    for (size_t step = 0; step <= kNeighbours; ++step) {
      std::deque<double>& left = pieces[(worker + step) % pieces.size()];
      if (left.empty()) continue;
      free_at.emplace(now + (step == 0 ? left.front() : left.back()), worker);
      step == 0 ? left.pop_front() : left.pop_back();
      break;
    }
  }
  return now;
}

class ModelledPool : public runtime::ThreadPool {
 public:
  explicit ModelledPool(int num_threads) : num_threads_(num_threads) {}

  int num_threads() const override { return num_threads_; }

  void ParallelFor(int count, absl::FunctionRef<void(int)> task) override {
    ShareOut(count, count, 1, [&](int, int64_t first, int64_t end) {
      for (int64_t index = first; index < end; ++index) task(static_cast<int>(index));
    });
  }

  void ShareOut(int workers, int64_t units, int64_t grain, Work work) override {
    const int64_t lanes = std::min<int64_t>({workers, units, num_threads_});
    if (lanes <= 1 || is_in_job_) return units > 0 ? work(0, 0, units) : void();
    is_in_job_ = true;
    const Clock::time_point start = Clock::now();
    std::vector<std::deque<double>> pieces(lanes);
    for (int lane = 0; lane < lanes; ++lane) {
      const int64_t end = units * (lane + 1) / lanes;
      for (int64_t first = units * lane / lanes, size = 0; first < end; first += size) {
        size = grain * lanes >= units || 2 * (end - first) < 3 * grain ? end - first : grain;
        const Clock::time_point piece_start = Clock::now();
        work(lane, first, first + size);
        pieces[lane].push_back(MillisecondsSince(piece_start));
      }
    }
    const double modelled = CriticalPath(std::move(pieces)) + FLAGS_barrier_us / 1e3;
    jobs.push_back({start, MillisecondsSince(start) - modelled});
    is_in_job_ = false;
  }

  // Called as a run starts.
  void AsOneCaller(absl::FunctionRef<void()> run) override {
    jobs.clear();
    run_start = Clock::now();
    run();
  }

  struct Job {
    Clock::time_point start;
    double saved_ms;
  };
  std::vector<Job> jobs;
  Clock::time_point run_start;

 private:
  int num_threads_;
  bool is_in_job_ = false;
};

// A program that is built for one number of workers.
class Trial {
 public:
  Trial(const frontend::Program& program, int workers)
      : pool_(std::make_shared<ModelledPool>(workers)) {
    CompileOptions options;
    options.pool = pool_;
    executable_ = OrThrow(Compile(program, options));
    context_ = OrThrow(runtime::Context::Create(executable_));
    outputs_ = OrThrow(executable_->AllocateOutputs());
  }

  void Run(const NamedTensors& inputs) {
    runtime::Profiler profiler(*executable_);
    OrThrow(
        context_->Run(runtime::OrderInputs(executable_->inputs(), inputs), outputs_, &profiler));
    std::map<const runtime::Step*, double> totals;
    auto job = pool_->jobs.begin();
    for (const auto& [step, start_ms, milliseconds] : profiler.last_run()) {
      const auto end =
          pool_->run_start + std::chrono::duration<double, std::milli>(start_ms + milliseconds);
      totals[step] += milliseconds;
      for (; job != pool_->jobs.end() && job->start < end; ++job) totals[step] -= job->saved_ms;
    }
    for (const auto& [step, total] : totals) samples_[step].push_back(total);
  }

  // By name.
  std::map<std::string, double> KernelTimes() const {
    std::map<std::string, double> times;
    for (const auto& [step, samples] : samples_) times[step->name] += runtime::Median(samples);
    return times;
  }

  double Milliseconds() const {
    double total = 0;
    for (const auto& [name, time] : KernelTimes()) total += time;
    return total;
  }

  int workers() const { return pool_->num_threads(); }

 private:
  std::shared_ptr<ModelledPool> pool_;
  std::shared_ptr<const runtime::Executable> executable_;
  std::unique_ptr<runtime::Context> context_;
  Tensors outputs_;
  std::map<const runtime::Step*, std::vector<double>> samples_;
};

void ListLosses(const Trial& alone, const Trial& many) {
  std::map<std::string, double> own = alone.KernelTimes();
  std::multimap<double, std::string, std::greater<>> losses;
  for (const auto& [name, time] : many.KernelTimes()) {
    losses.emplace(time - own[name] / many.workers(),
                   absl::StrFormat("%9.4f ms, %5.1fx  %s", time, own[name] / time, name));
  }
  int left = FLAGS_kernels;
  for (auto loss = losses.begin(); loss != losses.end() && left-- > 0; ++loss)
    std::puts(loss->second.c_str());
}

// The folder is one that `benchmarks/run --export-only` wrote.
void ModelScaling(const std::string& folder) {
  const frontend::Program program = OrThrow(frontend::LoadProgram(folder + "/model.pt2"));
  const NamedTensors inputs = ReadTensorFile(folder + "/inputs.safetensors");
  std::deque<Trial> trials;
  trials.emplace_back(program, 1);
  for (std::string_view text : absl::StrSplit(FLAGS_workers, ',')) {
    int workers = 0;
    Require(absl::SimpleAtoi(text, &workers) && workers > 0, "--workers takes positive numbers");
    trials.emplace_back(program, workers);
  }
  for (int round = 0; round < FLAGS_rounds; ++round) {
    for (Trial& trial : trials) trial.Run(inputs);
  }
  absl::PrintF("%s: %.2f ms on one thread\n", folder, trials[0].Milliseconds());
  for (size_t index = 1; index < trials.size(); ++index) {
    absl::PrintF("  a modelled %.1fx on %d workers\n",
                 trials[0].Milliseconds() / trials[index].Milliseconds(), trials[index].workers());
    ListLosses(trials[0], trials[index]);
  }
}

}  // namespace
}  // namespace frit

int main(int argc, char** argv) {
  gflags::ParseCommandLineFlags(&argc, &argv, true);
  const absl::Status status = frit::Guard([&] {
    for (int index = 1; index < argc; ++index) frit::ModelScaling(argv[index]);
  });
  if (!status.ok()) absl::FPrintF(stderr, "%s\n", status.message());
  return status.ok() ? 0 : 1;
}
