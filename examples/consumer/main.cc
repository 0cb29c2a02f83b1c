// Adds a pass to Frit's default training pipeline, from another workspace, and runs the result.

#include <iostream>

#include "frit/compiler/compile.h"
#include "frit/frontend/builder.h"
#include "frit/passes/flags.h"
#include "frit/passes/support.h"
#include "gflags/gflags.h"

namespace {

using frit::OrThrow;

bool DropDoubleNegation(frit::Op& op, frit::Rewriter& rewriter) {
  const frit::Op* inner = op.Is("negative") ? op.operand(0).ProducerIf("negative") : nullptr;
  if (inner != nullptr) frit::passes::Forward(op, {inner->operand(0)}, rewriter);
  return inner != nullptr;
}

const bool kRegistered =
    frit::passes::RegisterRule("DropDoubleNegation", frit::passes::PassKind::kGraph,
                               "Drops pairs of negations.", DropDoubleNegation);

void Run() {
  const frit::TensorType type{frit::DType::kF32, {3}};
  frit::frontend::Builder builder;
  const frit::Value x = builder.Input("x", type);
  const frit::Value y = builder.Name(builder.Relu(-(-x)), "y");

  frit::passes::PipelineOptions pipeline = OrThrow(frit::passes::PipelineOptionsFromFlags());
  pipeline.enable_passes += ",DropDoubleNegation";
  const frit::Target target{"cpu"};
  const frit::hlir::Graph graph = OrThrow(
      frit::passes::Optimize(OrThrow(builder.Build({y})), {}, target,
                             frit::passes::DefaultTrainingOptimizeOptions(target, pipeline)));
  std::cout << "ops:";
  for (const frit::Op* op : graph.module().body().ops()) std::cout << " " << op->name();

  const auto context = OrThrow(frit::runtime::Context::Create(OrThrow(frit::Compile(graph))));
  const frit::NamedTensors outputs =
      OrThrow(context->Run({{"x", frit::Tensor::FromDoubles(type, {-1, 2, 3})}}));
  std::cout << "\ny:";
  for (double value : outputs.at("y").ToDoubles()) std::cout << " " << value;
  std::cout << "\n";
}

}  // namespace

int main(int argc, char** argv) {
  gflags::ParseCommandLineFlags(&argc, &argv, /*remove_flags=*/true);
  const absl::Status status = frit::Guard(Run);
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? 0 : 1;
}
