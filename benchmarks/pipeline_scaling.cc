// Times the default pipelines on programs of 10,000 and 100,000 ops.

#include <gflags/gflags.h>

#include <cstdio>
#include <ctime>
#include <random>

#include "absl/strings/str_format.h"
#include "frit/ir/error.h"
#include "frit/ir/primitives/primitives.h"
#include "frit/passes/flags.h"

DEFINE_string(target, "cpu", "The target whose pipelines to time.");
DEFINE_string(program, "", "Time only this program: chain, fan or transformer.");
DEFINE_int32(repeats, 3, "Each time is the least of this many runs.");

namespace frit {
namespace {

constexpr int64_t kTokens = 8;
constexpr int64_t kHeads = 2;
constexpr int64_t kWidth = 16;

// Writes ATen-level ops, as an importer would.
class Writer {
 public:
  explicit Writer(int64_t num_ops) : num_ops_(num_ops) {}

  bool IsFull() const { return program_.module().num_ops_created() >= num_ops_; }

  Value Input() { return program_.module().body().AddInput({DType::kF32, {kTokens, kWidth}}, "x"); }

  Value Aten(std::string_view name, Arguments arguments) {
    return Call(program_.module(), absl::StrCat("aten.", name), std::move(arguments));
  }

  Value Weight(const Shape& shape) {
    std::vector<double> elements(NumElements(shape));
    for (double& element : elements) element = std::normal_distribution()(random_);
    return Parameter(program_.module(), {absl::StrCat("w", program_.module().num_ops_created())},
                     Tensor::FromDoubles({DType::kF32, shape}, elements), /*trainable=*/true);
  }

  frontend::Program Finish(const Values& outputs) {
    std::vector<OutputName> names;
    while (names.size() < outputs.size()) names.push_back({absl::StrCat("y", names.size())});
    program_.module().SetOutputs(outputs, names);
    return std::move(program_);
  }

 private:
  frontend::Program program_;
  int64_t num_ops_;
  std::mt19937 random_;
};

Values Chain(Writer& w) {
  const Value input = w.Input();
  Value x = input;
  for (int64_t step = 2; !w.IsFull(); ++step) {
    x = w.Aten("tanh.default", {w.Aten("add.Tensor", {w.Aten("mul.Tensor", {x, step}), input})});
    x = w.Aten("view.default", {w.Aten("t.default", {x}), input.shape()});
  }
  return {x};
}

// Half of the branches are outputs, and half meet in one concatenation.
Values Fan(Writer& w) {
  const Value x = w.Input();
  Values outputs;
  Values pieces;
  for (int64_t branch = 2; !w.IsFull(); ++branch) {
    (branch % 2 == 0 ? outputs : pieces)
        .push_back(w.Aten("tanh.default", {w.Aten("mul.Tensor", {x, branch})}));
  }
  outputs.push_back(w.Aten("cat.default", {pieces}));
  return outputs;
}

Values Transformer(Writer& w) {
  const auto linear = [&](Value x, int64_t width) {
    return w.Aten("linear.default", {x, w.Weight({width, x.size(-1)}), w.Weight({width})});
  };
  const auto add_and_norm = [&](Value x, Value y) {
    return w.Aten("layer_norm.default", {w.Aten("add.Tensor", {x, y}), Ints{kWidth},
                                         w.Weight({kWidth}), w.Weight({kWidth})});
  };
  const auto heads = [&](Value x) {
    const Value split = w.Aten("view.default", {linear(x, kWidth), Ints{1, kTokens, kHeads, -1}});
    return w.Aten("transpose.int", {split, 1, 2});
  };
  Value x = w.Input();
  while (!w.IsFull()) {
    Value y = w.Aten("scaled_dot_product_attention.default", {heads(x), heads(x), heads(x)});
    y = w.Aten("reshape.default", {w.Aten("transpose.int", {y, 1, 2}), x.shape()});
    x = add_and_norm(x, linear(y, kWidth));
    x = add_and_norm(x, linear(w.Aten("gelu.default", {linear(x, 2 * kWidth)}), kWidth));
  }
  return {x};
}

double SecondsToOptimize(Values (*write)(Writer&), int64_t num_ops,
                         const passes::OptimizeOptions& options) {
  double least = std::numeric_limits<double>::infinity();
  for (int repeat = 0; repeat < FLAGS_repeats; ++repeat) {
    Writer writer(num_ops);
    frontend::Program program = writer.Finish(write(writer));
    // Processor time, so that other work on the machine counts for little.
    const std::clock_t start = std::clock();
    const hlir::Graph graph =
        OrThrow(passes::Optimize(std::move(program), {}, {FLAGS_target}, options));
    least = std::min(least, static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC);
  }
  return least;
}

void Report() {
  const passes::PipelineOptions flags = OrThrow(passes::PipelineOptionsFromFlags());
  absl::PrintF(
      "| program | pipeline | 10,000 ops | 100,000 ops | ratio |\n|---|---|---|---|---|\n");
  for (const auto& [name, write] :
       {std::pair{"chain", &Chain}, {"fan", &Fan}, {"transformer", &Transformer}}) {
    if (!FLAGS_program.empty() && FLAGS_program != name) continue;
    for (const auto& [pipeline, options] :
         {std::pair{"training", passes::DefaultTrainingOptimizeOptions({FLAGS_target}, flags)},
          {"inference", passes::DefaultInferenceOptimizeOptions({FLAGS_target}, flags)}}) {
      const double small = SecondsToOptimize(write, 10'000, options);
      const double large = SecondsToOptimize(write, 100'000, options);
      absl::PrintF("| %s | %s | %.3f s | %.3f s | %.1f |\n", name, pipeline, small, large,
                   large / small);
    }
  }
}

}  // namespace
}  // namespace frit

int main(int argc, char** argv) {
  gflags::ParseCommandLineFlags(&argc, &argv, /*remove_flags=*/true);
  const absl::Status status = frit::Guard(frit::Report);
  if (!status.ok()) absl::FPrintF(stderr, "%s\n", status.message());
  return status.ok() ? 0 : 1;
}
