#include "frit/backends/cpu/packed/gemm.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "frit/backends/cpu/constant_weights.h"
#include "frit/backends/cpu/packed/product.h"
#include "frit/backends/cpu/packed/weight_panels.h"
#include "frit/ir/error.h"

namespace frit::cpu::packed {

hlir::BuiltKernel BuildGemms(std::vector<gemm::Problem> problems, const Routines& routines,
                             const hlir::BuildOptions& options, bool prepack,
                             bool skips_zero_rows) {
  std::vector<Product> products;
  for (gemm::Problem& problem : problems) {
    Require(CanMultiply(problem), "takes only f32 operands that are not empty");
    const gemm::Problem::Matrices& y = problem.y;
    std::optional<WeightPanels> panels;
    if (prepack && ConstantOf(y.value) != nullptr &&
        std::ranges::count(y.batch_strides, 0) == std::ssize(problem.batch)) {
      panels = {.routines = &routines,
                .is_prepacked = true,
                .columns = problem.columns,
                .depth = problem.depth,
                .element_bytes = ByteWidth(y.value.dtype()),
                .offset = y.offset,
                .row_stride = y.row_stride,
                .column_stride = y.column_stride};
    }
    products.emplace_back(std::move(problem), routines, options, panels);
    if (skips_zero_rows) products.back().SkipZeroRows();
  }
  return Product::Assemble(std::move(products), options);
}

}  // namespace frit::cpu::packed
