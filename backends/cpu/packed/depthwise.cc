#include "frit/backends/cpu/packed/depthwise.h"

#include <algorithm>
#include <memory>

#include "frit/backends/cpu/constant_weights.h"
#include "frit/backends/cpu/packed/convolution.h"
#include "frit/backends/cpu/packed/partition.h"
#include "frit/backends/cpu/packed/weight_panels.h"
#include "frit/backends/gemm/ops.h"
#include "frit/ir/error.h"

namespace frit::cpu::packed {
namespace {

// Its buffers are the images, the bias and the residual if it has them, the weight and the result.
class DepthwiseKernel : public runtime::Kernel {
 public:
  DepthwiseKernel(const Op& op, const gemm::Convolution& convolution, const WeightPanels& panels,
                  int threads)
      : patches_(PatchesOf(op)),
        panels_(panels),
        activation_(convolution.activation),
        has_bias_(convolution.bias),
        has_residual_(convolution.residual),
        pixels_(op.result().num_elements() / patches_.channels),
        workers_(WorkersFor(1.0 * op.result().num_elements() * panels.depth, threads)) {}

  int64_t scratch_bytes() const override { return panels_.is_prepacked ? 0 : panels_.bytes(); }

  void Run(const runtime::Launch& launch) const override {
    std::byte* const* buffers = launch.buffers;
    const auto next = [&] { return reinterpret_cast<float*>(*buffers++); };
    const float* images = next();
    Epilogue epilogue{.activation = activation_};
    if (has_bias_) epilogue.bias = {next(), 0, 1};
    if (has_residual_) epilogue.residual = {next(), patches_.channels, 1};
    const std::byte* weights = *buffers++;
    epilogue.out = {next(), patches_.channels, 1};
    if (!panels_.is_prepacked) {
      panels_.Pack(weights, launch.scratch, launch.pool);
      weights = launch.scratch;
    }
    launch.pool.ParallelFor(workers_, [&](int worker) {
      panels_.routines->convolve_depthwise(
          patches_, images, reinterpret_cast<const float*>(weights), pixels_ * worker / workers_,
          pixels_ * (worker + 1) / workers_, epilogue);
    });
  }

 private:
  Patches patches_;
  WeightPanels panels_;
  gemm::Activation activation_;
  bool has_bias_;
  bool has_residual_;
  int64_t pixels_;
  int workers_;
};

}  // namespace

bool CanConvolveDepthwise(const Op& op) {
  const gemm::Convolution convolution = gemm::ConvolutionOf(op);
  const Size channels = convolution.weight.dim(1);
  // Whole groups must fill the narrowest vector.
  constexpr int64_t kLeastLanes = 8;
  return CanConvolve(op) && convolution.groups > 1 && channels.is_static() &&
         kLeastLanes % channels.hint() == 0 &&
         Same(convolution.weight.dim(0), convolution.groups * channels);
}

hlir::BuiltKernel BuildDepthwise(const Op& op, const Routines& routines,
                                 const hlir::BuildOptions& options) {
  Require(CanConvolveDepthwise(op),
          "takes only NHWC f32 images, in groups of 1, 2, 4 or 8 inputs and as many outputs");
  const gemm::Convolution convolution = gemm::ConvolutionOf(op);
  WeightPanels panels = WeightPanels::OfFilters(convolution.weight, 1, routines);
  panels.is_prepacked = ConstantOf(convolution.weight) != nullptr;
  hlir::BuiltKernel built{.kernel = std::make_shared<DepthwiseKernel>(op, convolution, panels,
                                                                      options.pool->num_threads()),
                          .reads = {convolution.x},
                          .writes = {op.result()}};
  for (Value addend : {convolution.bias, convolution.residual}) {
    if (addend) built.reads.push_back(addend);
  }
  if (panels.is_prepacked) {
    built.constants = {panels.Prepack(convolution.weight, options)};
  } else {
    built.reads.push_back(convolution.weight);
  }
  return built;
}

}  // namespace frit::cpu::packed
