#include <algorithm>
#include <ctime>
#include <filesystem>
#include <optional>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "frit/ir/core/specialize.h"
#include "frit/ir/io/files.h"
#include "frit/ir/reference/compare.h"
#include "frit/ir/text/text.h"
#include "frit/tools/command.h"
#include "frit/tools/model.h"
#include "frit/tools/report/groups.h"
#include "frit/tools/report/page.h"
#include "frit/tools/report/passes.h"
#include "frit/tools/report/shapes.h"
#include "frit/tools/timing.h"
#include "gflags/gflags.h"

DECLARE_string(output);

namespace frit::tools {
namespace {

std::vector<runtime::KernelTime> Profile(
    const std::shared_ptr<const runtime::Executable>& executable, const Tensors& inputs,
    double seconds) {
  const auto context = OrThrow(runtime::Context::Create(executable));
  const Tensors outputs = OrThrow(executable->AllocateOutputs());
  runtime::Profiler profiler(*executable);
  Repeat(seconds / 4, 1, 1000, [&] { OrThrow(context->Run(inputs, outputs)); });
  Repeat(seconds, 5, 1000, [&] { OrThrow(context->Run(inputs, outputs, &profiler)); });
  return profiler.Report();
}

struct Rate {
  double runs_per_second;
  // How much of the time the threads had a processor. They spin between kernels.
  double share_of_processors;
};

// Of the kernels of a program that is given as text.
Rate RateOf(std::string_view text, CompileOptions options) {
  frontend::Program program(OrThrow(ParseModule(text)));
  Tensors inputs;
  for (Value input : program.module().body().inputs()) {
    const Tensor& tensor = inputs.emplace_back(runtime::AllocateHostTensor(input.type()));
    std::fill_n(tensor.data<float>(), tensor.num_elements(), 1);
  }
  options.optimize.reset();
  options.dump_dir.clear();
  const auto executable = OrThrow(Compile(std::move(program), options));
  double kernels_ms = 0;
  const std::clock_t start = std::clock();
  const double wall_ms = Milliseconds([&] {
    for (const auto& kernel : Profile(executable, inputs, 0.1)) kernels_ms += kernel.median_ms;
  });
  const double processor_ms = 1e3 * static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  return {1e3 / kernels_ms, processor_ms / wall_ms / options.pool->num_threads()};
}

std::string Report(const std::string& model_path) {
  Require(absl::EndsWithIgnoreCase(FLAGS_output, ".html"),
          "`frit report` needs --output, with a name that ends in .html");
  LoadedModel model = LoadModel(model_path, ShapesFromFlags());
  RefuseSizesFromData(model.program.module(), "it has no one graph to report on: use frit bench");
  const Tensors inputs = InputsFor(model);
  const CompileOptions options = CompileOptionsFromFlags();
  nlohmann::json data = {{"model", std::filesystem::path(model_path).filename().string()},
                         {"target", options.target.key},
                         {"threads", options.pool->num_threads()},
                         {"passes", nlohmann::json::array()}};
  passes::OptimizeOptions optimize = PassesFromFlags();
  optimize.hooks.push_back(RecordPasses(data["passes"]));
  const hlir::Graph graph =
      OrThrow(passes::Optimize(std::move(model.program), {}, options.target, optimize));
  // The graph is ready, so the model runs no pass. Its kernels may still add guards.
  CompileOptions build = options;
  build.optimize.emplace();
  std::optional<Model> compiled;
  data["build_ms"] = Milliseconds([&] {
    compiled = CompileAtHints(model_path, frontend::Program(graph.module().Clone()), build);
  });
  const std::shared_ptr<const runtime::Executable> executable = OrThrow(compiled->BindAtHints());
  data["shapes"] = DescribeShapes(*OrThrow(compiled->Signature()).symbols);
  data["groups"] = DescribeGroups(graph, options.target, Profile(executable, inputs, 1));
  data["memory"] = DescribeMemory(*executable);
  data["arena_bytes"] = executable->arena_bytes();
  data["constant_bytes"] = executable->constant_bytes();
  const Rate products =
      RateOf("graph(%x: f32[1024,1024]): %y = matmul(x=%x, y=%x) return (%y)", options);
  const Rate copies = RateOf("graph(%x: f32[33554432]): %y = negative(x=%x) return (%y)", options);
  data["flops_per_second"] = 2 * 0x1p30 * products.runs_per_second;
  data["bytes_per_second"] = 8 * 0x1p25 * copies.runs_per_second;
  constexpr double kUndisturbed = 0.8;
  const double share = std::min(products.share_of_processors, copies.share_of_processors);
  if (options.target.key == "cpu" && share < kUndisturbed) {
    const std::string warning = absl::StrCat(
        "the floor was measured under load: Frit's threads had a processor ",
        static_cast<int>(100 * share), "% of the time, so the floor and the times are too long");
    Warn(warning);
    data["warning"] = warning;
  }

  // With no '<' in the data, no name from a model can end its script element.
  const std::string text =
      data.dump(-1, ' ', /*ensure_ascii=*/true, nlohmann::json::error_handler_t::replace);
  OrThrow(WriteFileAtomically(
      FLAGS_output,
      absl::StrReplaceAll(kPage, {{"DATA", absl::StrReplaceAll(text, {{"<", "\\u003c"}})}})));
  return "";
}

}  // namespace

Command ReportCommand() {
  return {.name = "report",
          .summary =
              "Writes a page of a model's passes, guards, fusion groups, kernel times and memory.",
          .flags = WithBuildFlags({"output", "train"}),
          .run = Report};
}

}  // namespace frit::tools
