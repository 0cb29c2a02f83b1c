// fc_xpu_fuse_pass and conv2d_xpu_fuse_pass: the product, then a residual, then an activation.

#include "frit/backends/xpu/fuse_passes.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "frit/backends/xpu/ops.h"
#include "frit/backends/xpu/products.h"
#include "frit/ir/text/subgraph_rewriter.h"
#include "frit/passes/support.h"

namespace frit::xpu {
namespace {

using Match = SubgraphRewriter::Match;

// Lines of text IR that take %h to %y. They may bind %a and %b, which must then be these numbers.
struct Spelling {
  std::string_view activation;
  std::string_view lines;
  std::optional<double> a;
  std::optional<double> b;
};

// A longer spelling comes before the one that it starts with.
constexpr Spelling kSpellings[] = {
    {"relu6", "%y = aten.relu6.default(self=%h)"},
    {"relu6", "%y = aten.hardtanh.default(self=%h, min_val=%a, max_val=%b)", 0, 6},
    {"relu6", "%y = aten.clamp.default(self=%h, min=%a, max=%b)", 0, 6},
    {"relu6", "%low = max(x=%h, y=%a)\n  %y = min(x=%low, y=%b)", 0, 6},
    {"relu", "%y = aten.relu.default(self=%h)"},
    {"relu", "%y = max(x=%h, y=%a)", 0},
    {"swish", "%y = aten.silu.default(self=%h)"},
    {"swish", "%s = aten.sigmoid.default(self=%h)\n  %y = elementwise_mul(x=%h, y=%s)"},
    {"sigmoid", "%y = aten.sigmoid.default(self=%h)"},
    {"tanh", "%y = aten.tanh.default(self=%h)"},
    {"tanh", "%y = tanh(x=%h)"},
    {"gelu", "%y = aten.gelu.default(self=%h)"},
    {"leaky_relu", "%y = aten.leaky_relu.default(self=%h, negative_slope=%slope)"},
    {"hard_swish", "%y = aten.hardswish.default(self=%h)"},
    {"hard_sigmoid", "%y = aten.hardsigmoid.default(self=%h)"},
};

// A fused op's call as far as its activation, and the names that it binds.
struct Head {
  std::string inputs;
  std::string call;
};

Head FcHead() {
  return {"%x, %x_max, %w, %w_max, %bias",
          "fc_xpu(x=%x, x_max=%x_max, w=%w, w_max=%w_max, bias=%bias"};
}

Head Conv2dHead() {
  return {"%x, %x_max, %w, %w_max, %bias, %groups, %stride, %before, %after, %dilation",
          "conv2d_xpu(x=%x, x_max=%x_max, filter=%w, filter_max=%w_max, bias=%bias, "
          "groups=%groups, stride=%stride, pad_before=%before, pad_after=%after, "
          "dilation=%dilation"};
}

// None of these returns the op's %max, so they match only while nothing reads that.
std::string Graph(std::string_view inputs, std::string_view lines) {
  return absl::StrCat("graph(", inputs, "):\n  ", lines, "\n  return (%y)");
}

bool IsNumber(const Match& match, std::string_view name, std::optional<double> wanted) {
  if (!wanted) return true;
  const Argument& bound = match.find(name)->second;
  if (bound.Is<Scalar>()) return bound.real() == wanted;
  const std::optional<Scalar> fill = bound.Is<Value>() ? FillValueOf(bound.value()) : std::nullopt;
  return fill && fill->AsDouble() == wanted;
}

void AddActivations(const Head& head, SubgraphRewriter& rewriter) {
  for (const Spelling& spelling : kSpellings) {
    const bool has_slope = absl::StrContains(spelling.lines, "%slope");
    const std::string inputs = absl::StrCat(head.inputs, spelling.a ? ", %a" : "",
                                            spelling.b ? ", %b" : "", has_slope ? ", %slope" : "");
    const std::string plain = head.call + ")\n  ";
    const std::string fused = absl::StrCat(head.call, ", activation=\"", spelling.activation, "\"",
                                           has_slope ? ", slope=%slope" : "", ")");
    const auto filter = [spelling](const Match& match) {
      return IsNumber(match, "a", spelling.a) && IsNumber(match, "b", spelling.b) &&
             match.at("y").value().type() == match.at("h").value().type();
    };
    rewriter.Add(Graph(inputs, absl::StrCat("%h, %max = ", plain, spelling.lines)),
                 Graph(inputs, "%y, %max = " + fused), filter);
    const std::string with_shape = inputs + ", %shape";
    rewriter.Add(
        Graph(with_shape, absl::StrCat("%flat, %max = ", plain,
                                       "%h = reshape(x=%flat, shape=%shape)\n  ", spelling.lines)),
        Graph(with_shape, "%flat, %max = " + fused + "\n  %y = reshape(x=%flat, shape=%shape)"),
        filter);
  }
}

SubgraphRewriter FcEpilogues() {
  SubgraphRewriter rewriter;
  AddActivations(FcHead(), rewriter);
  return rewriter;
}

SubgraphRewriter Conv2dEpilogues() {
  const auto [inputs, call] = Conv2dHead();
  SubgraphRewriter rewriter;
  for (const char* operands : {"x=%h, y=%branch", "x=%branch, y=%h"}) {
    rewriter.Add(
        Graph(inputs + ", %branch",
              absl::StrCat("%h, %max = ", call, ")\n  %y = elementwise_add(", operands, ")")),
        Graph(inputs + ", %branch", "%y, %max = " + call + ", branch=%branch)"),
        [](const Match& match) {
          return match.at("branch").value().type() == match.at("h").value().type();
        });
  }
  AddActivations(
      {inputs + ", %branch, %branch_max", call + ", branch=%branch, branch_max=%branch_max"},
      rewriter);
  return rewriter;
}

bool Register(std::string name, std::string description, std::string_view primitive,
              std::string_view fused_op, SubgraphRewriter (*make_epilogues)()) {
  const auto run = [=](Module& module, const passes::PassContext& context) {
    const bool quantised = QuantiseProducts(module, primitive, WeightDType(context.target.arch));
    return make_epilogues().Run(module) || quantised;
  };
  return passes::RegisterPass({.name = std::move(name),
                               .description = std::move(description),
                               .run = run,
                               .capabilities = {{std::string(fused_op)}},
                               .is_lossy = true});
}

const bool kRegistered =
    Register("fc_xpu_fuse_pass",
             "Quantises a matmul by a constant, with its bias, batch norm and activation.", kMatmul,
             kFc, FcEpilogues) &&
    Register("conv2d_xpu_fuse_pass",
             "Quantises a convolution, with its bias, batch norm, scale, residual and activation.",
             kConv2d, kConv2dXpu, Conv2dEpilogues);

}  // namespace

bool IsActivation(const Op& composite) {
  const std::string start = absl::StrCat("= ", composite.name(), "(");
  return std::ranges::any_of(kSpellings, [&](const Spelling& spelling) {
    return absl::StrContains(spelling.lines, start);
  });
}

}  // namespace frit::xpu
