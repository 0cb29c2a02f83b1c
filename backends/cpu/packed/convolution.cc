#include "frit/backends/cpu/packed/convolution.h"

#include <optional>
#include <utility>

#include "frit/backends/cpu/constant_weights.h"
#include "frit/backends/cpu/packed/product.h"
#include "frit/backends/cpu/packed/weight_panels.h"
#include "frit/backends/gemm/problem.h"
#include "frit/ir/error.h"

namespace frit::cpu::packed {
namespace {

using gemm::Problem;

bool ReadsEachPixelOnce(const Slide& slide) {
  return slide.taps == 1 && slide.stride == 1 && slide.image == slide.result;
}

}  // namespace

bool CanConvolve(const Op& op) {
  return HasRoutines() && op.result().dtype() == DType::kF32 && WindowOf(op).channels_last &&
         !op.operand(0).is_empty() && !op.result().is_empty();
}

Slide SlideOf(const Window& window, int axis, Value images, Value result) {
  return {.image = images.size(1 + axis),
          .result = result.size(1 + axis),
          .taps = window.size[axis],
          .stride = window.stride[axis],
          .dilation = window.dilation[axis],
          .pad_before = window.pad_before[axis]};
}

Patches PatchesOf(const Op& op) {
  const Value x = op.operand(0);
  const Window window = WindowOf(op);
  return {SlideOf(window, 0, x, op.result()), SlideOf(window, 1, x, op.result()), x.size(3),
          op.operand(1).size(1), x.num_elements()};
}

hlir::BuiltKernel BuildConvolution(const Op& op, const Routines& routines,
                                   const hlir::BuildOptions& options, bool prepack) {
  Require(CanConvolve(op), "takes only NHWC f32 images that are not empty");
  const auto [x, weight, window, groups, bias, residual, activation] = gemm::ConvolutionOf(op);
  const int64_t outputs = weight.size(0);
  std::optional<WeightPanels> panels = WeightPanels::OfFilters(weight, groups, routines);
  std::optional<Patches> patches = PatchesOf(op);
  const int64_t columns = panels->columns;
  const int64_t depth = panels->depth;
  const auto matrices = [](Value value, int64_t group_stride, int64_t row_stride,
                           int64_t column_stride = 1) {
    return Problem::Matrices{.value = value,
                             .batch_strides = {group_stride},
                             .row_stride = row_stride,
                             .column_stride = column_stride};
  };
  Problem problem{.batch = {groups},
                  .rows = op.result().num_elements() / outputs,
                  .columns = columns,
                  .depth = depth,
                  .x = matrices(x, patches->group_channels, patches->channels),
                  .y = matrices(weight, columns * depth, 1, depth),
                  .bias = matrices(bias, columns, 0),
                  .residual = matrices(residual, columns, outputs),
                  .out = matrices(op.result(), columns, outputs),
                  .activation = activation};
  if (ReadsEachPixelOnce(patches->down) && ReadsEachPixelOnce(patches->across)) patches.reset();
  panels->is_prepacked = prepack && ConstantOf(weight) != nullptr;
  // With one tap the weight is a plain matrix, which needs no room for a whole copy.
  if (!panels->is_prepacked && panels->taps == 1) panels.reset();
  return Product::Assemble({Product(std::move(problem), routines, options, panels, patches)},
                           options);
}

}  // namespace frit::cpu::packed
