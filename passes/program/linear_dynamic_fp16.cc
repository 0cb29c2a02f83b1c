#include "frit/ir/text/subgraph_rewriter.h"
#include "frit/passes/support.h"

namespace frit::passes {
namespace {

constexpr std::string_view kLinears[] = {
    "aten.linear.default(input=%x, weight=%weight, bias=%bias)",
    "quantized.linear_dynamic_fp16_unpacked_weight.default(X=%x, weight=%weight, bias=%bias)",
};

// What PyTorch's packed linear takes.
bool CanPack(const SubgraphRewriter::Match& match) {
  const Value weight = match.at("weight").value();
  const Value bias = match.at("bias").value();
  return weight.dtype() == DType::kF32 && weight.rank() == 2 &&
         (!bias || bias.sizes() == Sizes{weight.dim(0)});
}

// `ending` takes a pattern from the linear's result, %h, to its return.
bool Register(std::string name, std::string description, std::string_view ending,
              std::string_view packed_op) {
  const auto run = [=](Module& module, const PassContext&) {
    constexpr std::string_view kHeader = "graph(%x, %weight, %bias):\n";
    const std::string replacement = absl::StrCat(
        kHeader,
        "  %packed = quantized.linear_prepack_fp16.default(W=%weight, B=%bias)\n  %y = ", packed_op,
        "(X=%x, W_prepack=%packed)\n  return (%y)");
    SubgraphRewriter rewriter;
    for (std::string_view linear : kLinears) {
      rewriter.Add(absl::StrCat(kHeader, "  %h = ", linear, "\n", ending), replacement, CanPack);
    }
    return rewriter.Run(module);
  };
  return RegisterPass({.name = std::move(name),
                       .kind = PassKind::kProgram,
                       .description = std::move(description),
                       .run = run,
                       .is_lossy = true});
}

const bool kRegistered[] = {
    Register("LinearDynamicFp16UnpackedWeight", "Holds the weights of linear layers in f16.",
             "  return (%h)", "quantized.linear_dynamic_fp16.default"),
    Register("LinearReluDynamicFp16UnpackedWeight",
             "Holds in f16 the weights of linear layers that feed only a relu, and fuses the two.",
             "  %y = aten.relu.default(self=%h)\n  return (%y)",
             "quantized.linear_relu_dynamic_fp16.default"),
};

}  // namespace
}  // namespace frit::passes
