// Compiled once for each instruction set, as packed/simd/routines.cc is. FRIT_FLOAT_ROUTINES is the
// table of that file whose panels are as wide.

#include "frit/backends/cpu/quantized/routines.h"
#include "frit/backends/cpu/quantized/simd/depthwise.h"
#include "frit/backends/cpu/quantized/simd/integer_product.h"
#include "frit/backends/cpu/quantized/simd/rounded_product.h"
#include "frit/backends/cpu/quantized/simd/widened_product.h"

namespace frit::cpu::packed {
extern const Routines FRIT_FLOAT_ROUTINES;
}  // namespace frit::cpu::packed

namespace frit::cpu::quantized {

using namespace FRIT_ISA;

extern const Routines FRIT_ROUTINES;
constinit const Routines FRIT_ROUTINES = {
    .floats = &packed::FRIT_FLOAT_ROUTINES,
    .record_bytes = {sizeof(Record<Nibbles>), sizeof(Record<Bytes<false>>)},
    .block_depth = kBlockDepth,
    .block_stride = kBlockStride,
    .round_rows = RoundRows,
    .multiply_groups =
        [](const GroupedProduct& product) {
          if (product.records == nullptr)
            return MultiplyWidened(product, packed::FRIT_FLOAT_ROUTINES);
          product.weight.bits == 4 ? MultiplyRounded<Nibbles>(product)
                                   : MultiplyRounded<Bytes<false>>(product);
        },
    .fill_block = FillBlock,
    .multiply_integers = MultiplyIntegers,
    .convolve_depthwise = ConvolveDepthwise,
};

}  // namespace frit::cpu::quantized
