#include <optional>

#include "frit/backends/cpu/constant_weights.h"
#include "frit/backends/cpu/libraries/apis.h"
#include "frit/backends/cpu/packed/convolution.h"
#include "frit/backends/cpu/packed/separable_op.h"
#include "frit/passes/support.h"

namespace frit::cpu {
namespace {

using gemm::Convolution;

// Only a library call, so that an op which is denied one stays as it is.
std::optional<Convolution> LayerAt(const Op* op) {
  const bool is_call =
      op != nullptr && (op->api() == kOnednnConvolution || op->api() == kPackedConvolution ||
                        op->api() == kDepthwiseConvolution);
  if (!is_call || !packed::CanConvolve(*op) || ConstantOf(op->operand(1)) == nullptr) {
    return std::nullopt;
  }
  return gemm::ConvolutionOf(*op);
}

bool IsPointwise(const Convolution& layer) {
  const Window& window = layer.window;
  const Ints ones = {1, 1};
  const Ints zeros = {0, 0};
  return layer.groups == 1 && window.size == ones && window.stride == ones &&
         window.pad_before == zeros && window.pad_after == zeros;
}

bool IsDepthwise(const Convolution& layer) {
  return layer.groups == layer.weight.size(0) && layer.weight.size(1) == 1;
}

// The layers that end in a depthwise one, if nothing else reads what passes between them.
std::optional<packed::Separable> EndingInDepthwise(const Op* op) {
  const std::optional<Convolution> depthwise = LayerAt(op);
  if (!depthwise || !IsDepthwise(*depthwise) || depthwise->residual ||
      depthwise->x.num_uses() > 1) {
    return std::nullopt;
  }
  // With channels that do not fill its vectors, the kernel is slower than oneDNN's three.
  constexpr int64_t kLeastLanes = 8;
  if (op->api() == kOnednnConvolution && depthwise->groups % kLeastLanes != 0) return std::nullopt;
  const std::optional<Convolution> first = LayerAt(depthwise->x.producer());
  if (!first || !IsPointwise(*first) || first->residual) return std::nullopt;
  return packed::Separable{*first, *depthwise};
}

std::optional<packed::Separable> EndingInPointwise(const Op* op) {
  const std::optional<Convolution> last = LayerAt(op);
  if (!last || !IsPointwise(*last) || last->x.num_uses() > 1) return std::nullopt;
  std::optional<packed::Separable> layers = EndingInDepthwise(last->x.producer());
  if (layers) layers->last = last;
  return layers;
}

// Runs of three go first, and then pairs.
bool JoinLayers(Module& module, const passes::PassContext&) {
  bool changed = false;
  for (const auto match : {EndingInPointwise, EndingInDepthwise}) {
    changed |= ApplyRule(module, [&](Op& op, Rewriter& rewriter) {
      const std::optional<packed::Separable> layers = match(&op);
      if (!layers) return false;
      Op& joined = packed::Create(*layers);
      joined.set_api(kSeparableConvolution);
      rewriter.Replace(op, joined.result());
      return true;
    });
  }
  return changed;
}

const bool kRegistered = passes::RegisterPass(
    {"SeparableConvolution", passes::PassKind::kGraph,
     "Makes one call on the CPU of a depthwise convolution and the pointwise ones around it.",
     JoinLayers});

}  // namespace
}  // namespace frit::cpu
