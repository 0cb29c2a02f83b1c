// Adds max(x, 0)² to Frit from outside: an op, a pass that finds it in programs, and a function
// that computes it on the CPU. Link this file, or build it as a plugin for the `frit` command.

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "frit/hlir/external_api_registry.h"
#include "frit/ir/error.h"
#include "frit/ir/primitives/primitives.h"
#include "frit/ir/text/subgraph_rewriter.h"
#include "frit/passes/pass.h"

namespace example {
namespace {

constexpr char kOp[] = "example.squared_relu";
constexpr char kApi[] = "example_squared_relu_f32";

// The op. Its decomposition gives it its types and its meaning, and runs it on any target.
frit::Values Decompose(const frit::Op& op) {
  const frit::Value positive = frit::Max(op.operand(0), 0);
  return {positive * positive};
}

// The pass. The relu must have no user outside the pattern.
bool FuseSquaredRelu(frit::Module& module, const frit::passes::PassContext&) {
  return frit::SubgraphRewriter()
      .Add(R"(
        graph(%x):
          %positive = aten.relu.default(self=%x)
          %y = aten.mul.Tensor(self=%positive, other=%positive)
          return (%y))",
           R"(
        graph(%x):
          %y = example.squared_relu(x=%x)
          return (%y))")
      .Run(module);
}

// The external API. A real one would call a library here.
class SquaredReluKernel : public frit::runtime::Kernel {
 public:
  explicit SquaredReluKernel(int64_t size) : size_(size) {}

  void Run(const frit::runtime::Launch& launch) const override {
    const auto* x = reinterpret_cast<const float*>(launch.buffers[0]);
    auto* y = reinterpret_cast<float*>(launch.buffers[1]);
    const int pieces = launch.pool.num_threads();
    launch.pool.ParallelFor(pieces, [&](int piece) {
      for (int64_t i = size_ * piece / pieces; i < size_ * (piece + 1) / pieces; ++i) {
        const float positive = std::max(x[i], 0.0f);
        y[i] = positive * positive;
      }
    });
  }

 private:
  int64_t size_;
};

// An op that the API declines is decomposed, and fused like any other.
std::optional<std::string> ChooseApi(const frit::Op& op) {
  if (op.result().dtype() != frit::DType::kF32) return std::nullopt;
  return kApi;
}

frit::hlir::BuiltKernel Bind(const frit::Op& op, const frit::hlir::BuildOptions&) {
  // A stored graph may name this API for any op.
  frit::Require(op.def().name() == kOp && ChooseApi(op), kApi, " takes only ", kOp, " on f32");
  return {.kernel = std::make_shared<SquaredReluKernel>(op.result().num_elements()),
          .reads = op.operands(),
          .writes = op.results()};
}

const bool kRegistered[] = {
    frit::RegisterOp({.schema = "example.squared_relu(Tensor x)", .decompose = Decompose}),
    frit::passes::RegisterPass(
        {.name = "FuseSquaredRelu",
         .kind = frit::passes::PassKind::kProgram,
         .description = "Turns a relu times itself into example.squared_relu.",
         .run = FuseSquaredRelu}),
    frit::hlir::ExternalApiRegistry::Register(kOp, "cpu", ChooseApi),
    frit::hlir::ExternalApiRegistry::RegisterBinder(kApi, "cpu", Bind),
};

}  // namespace
}  // namespace example
