// Compiled once for each instruction set. FRIT_ISA is its name, FRIT_LANES is the number of floats
// in its vectors, and FRIT_ROUTINES is the table to define. The jobs are headers so that each
// instruction set takes one compilation.

#include "frit/backends/cpu/packed/routines.h"
#include "frit/backends/cpu/packed/simd/depthwise.h"
#include "frit/backends/cpu/packed/simd/dot_products.h"
#include "frit/backends/cpu/packed/simd/few_queries.h"
#include "frit/backends/cpu/packed/simd/patches.h"
#include "frit/backends/cpu/packed/simd/product.h"
#include "frit/backends/cpu/packed/simd/range_check.h"
#include "frit/backends/cpu/packed/simd/softmax.h"
#include "frit/backends/cpu/packed/simd/softmax_gradient.h"
#include "frit/backends/cpu/packed/simd/transpose.h"
#include "frit/backends/cpu/packed/simd/winograd.h"

namespace frit::cpu::packed {

using namespace FRIT_ISA;

extern const Routines FRIT_ROUTINES;
constinit const Routines FRIT_ROUTINES = {
    .lanes = kLanes,
    .panel_width = kPanelWidth,
    .depth_block = kLanes == 8 ? 256 : 384,
    .multiply = Multiply,
    .multiply_columns = MultiplyColumns,
    .copy_patches = CopyPatches,
    .convolve_depthwise = ConvolveDepthwise,
    .transpose = Transpose,
    .is_within = IsWithin,
    .add_to_softmax = AddToSoftmax,
    .finish_softmax = FinishSoftmax,
    .differentiate_softmax = DifferentiateSoftmax,
    .attend_few = AttendFew,
    .widen_f16 = WidenF16,
    .transform_weights =
        [](int size, const float* taps, int64_t channels, float* panels) {
          (size == 2 ? TransformWeights<TwoOutputs> : TransformWeights<FourOutputs>)(taps, channels,
                                                                                     panels);
        },
    .transform_input =
        [](const WinogradTile& tile, const float* image) {
          (tile.size == 2 ? TransformInput<TwoOutputs> : TransformInput<FourOutputs>)(tile, image);
        },
    .transform_output =
        [](const WinogradTile& tile, const Epilogue& epilogue) {
          return (tile.size == 2 ? TransformOutput<TwoOutputs>
                                 : TransformOutput<FourOutputs>)(tile, epilogue);
        },
};

}  // namespace frit::cpu::packed
