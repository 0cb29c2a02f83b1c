// Plans each of a program's cuDNN calls on the real library, with no GPU.
//
// Each line of the input is a request in JSON: a `model` file, and optionally `train`, `bf16`,
// `deterministic_megabytes`, `cache_dir` and `memory`. Each line of the output counts that
// program's calls, and lists those that cuDNN declined. With `memory` the program is also compiled,
// to say what it holds and whether a run waits. The one argument is a capability such as 90.

#include <filesystem>
#include <iostream>
#include <map>
#include <string>

#include "frit/backends/cuda/driver/driver.h"
#include "frit/backends/cuda/libraries/library_kernel.h"
#include "frit/compiler/compile.h"
#include "frit/frontend/import/load.h"
#include "frit/hlir/external_api_registry.h"
#include "frit/ir/error.h"
#include "frit/passes/optimize.h"
#include "frit/tests/cuda/planning/described_gpu.h"
#include "frit/training/step.h"
#include "nlohmann/json.hpp"

namespace frit::cuda {
namespace {

using Json = nlohmann::json;

hlir::Graph GraphOf(const Json& request, const Target& target) {
  frontend::Program program = OrThrow(frontend::LoadProgram(
      request.at("model").get<std::string>(), {.warn = [](std::string_view) {}, .symbolic = true}));
  const bool is_bf16 = request.value("bf16", false);
  if (!request.value("train", false)) {
    return OrThrow(
        passes::Optimize(std::move(program), {}, target,
                         passes::DefaultInferenceOptimizeOptions(
                             target, {.enable_passes = is_bf16 ? "MixedPrecision" : ""})));
  }
  const training::TrainingOptions options{.precision = is_bf16 ? training::Precision::kBf16
                                                               : training::Precision::kF32};
  return OrThrow(
      passes::Optimize(OrThrow(training::BuildTrainingStep(std::move(program), options, target)),
                       {}, target, passes::DefaultTrainingOptimizeOptions(target)));
}

Json MemoryOf(const hlir::Graph& graph, const CompileOptions& options) {
  const auto executable = OrThrow(Compile(graph, options));
  int64_t state_bytes = 0;
  for (const runtime::State& state : executable->plan().states)
    state_bytes += state.initial_value.num_bytes();
  std::map<int64_t, int64_t> second_copies;
  Strings waiting;
  for (const runtime::Step* step : executable->steps()) {
    bool waits = !step->is_replayable || !step->undo.empty();
    for (const runtime::Range& write : step->writes) {
      const runtime::Buffer& buffer = executable->plan().buffers[write.buffer];
      if (write.bytes == 0 || buffer.kind != runtime::Buffer::kNextState) continue;
      second_copies[buffer.index] = buffer.bytes;
      waits |= !step->heeds_failure;
    }
    if (waits) waiting.push_back(step->name);
  }
  int64_t second_copy_bytes = 0;
  for (const auto& [state, bytes] : second_copies) second_copy_bytes += bytes;
  return {{"state", state_bytes},
          {"second_copies", second_copy_bytes},
          {"workspace", executable->workspace_bytes()},
          {"constants", executable->constant_bytes()},
          {"waiting", waiting}};
}

Json Plan(const Json& request, const Target& target) {
  const hlir::Graph graph = GraphOf(request, target);
  hlir::BuildOptions options{.target = target, .cache_dir = request.value("cache_dir", "")};
  options.libraries.deterministic_megabytes =
      request.value("deterministic_megabytes", options.libraries.deterministic_megabytes);
  Json answer = {{"calls", Json::object()}, {"declined", Json::array()}};
  if (request.value("memory", false))
    answer["memory"] = MemoryOf(graph, {.target = target, .libraries = options.libraries});
  const GpuScope scope(0);
  for (const Op* op : graph.module().body().AllOps()) {
    if (!op->api().starts_with("cudnn")) continue;
    answer["calls"][op->api()] = answer["calls"].value(op->api(), 0) + 1;
    const absl::Status status =
        Guard([&] { hlir::ExternalApiRegistry::Bind(*op, options).kernel->Prepare(); });
    if (!status.ok())
      answer["declined"].push_back(
          absl::StrCat(op->Describe(), " ", op->result(), ": ", status.message()));
  }
  answer["searches"] = TakeSearches();
  return answer;
}

}  // namespace
}  // namespace frit::cuda

int main(int /*count*/, char** arguments) {
  using namespace frit;
  const absl::Status status = Guard([&] {
    const cuda::SharedLibrary driver(
        "the driver's double",
        std::filesystem::path(arguments[0]).replace_filename("libcuda.so.1"));
    // So that a refusal shows.
    cuda::SetWrittenOutPlanner(nullptr);
    cuda::PlanForDescribedGpu(std::stoi(arguments[1]));
    for (std::string line; std::getline(std::cin, line);) {
      std::cout << cuda::Plan(cuda::Json::parse(line), {"cuda", absl::StrCat("sm_", arguments[1])})
                << '\n'
                << std::flush;
    }
  });
  std::cerr << status.message();
  return status.ok() ? 0 : 1;
}
