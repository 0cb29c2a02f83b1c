// A matrix product in tiles of shared memory.

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "frit/backends/cuda/codegen/scalar_ops.h"
#include "frit/backends/cuda/codegen/schedules.h"
#include "frit/hlir/kernel/product.h"

namespace frit::cuda {
namespace {

using hlir::AxisSet;
using hlir::GenericForm;
using hlir::GenericNode;
using hlir::NodeId;

// A block is a square of threads, and takes this many steps of the sum at a time.
constexpr int64_t kSide = 16;

struct Factor {
  std::string_view name;
  NodeId id;
  // The parallel axes that the other factor ignores.
  AxisSet axes;
  Size extent;

  int64_t in_thread() const { return extent.estimate() > 2 * kSide ? 4 : 2; }
  int64_t in_block() const { return kSide * in_thread(); }
  Size tiles() const { return CeilDiv(extent, in_block()); }
};

bool IsContiguousAlongTheSum(const GenericForm& form, NodeId id) {
  const GenericNode& node = form.nodes[id];
  if (node.kind != GenericNode::kLoad) {
    return std::ranges::any_of(node.operands,
                               [&](NodeId of) { return IsContiguousAlongTheSum(form, of); });
  }
  const auto is_unit = [](const auto& term) { return hlir::IsUnit(term.second); };
  return std::ranges::none_of(node.index.axes, [&](const auto& term) {
    return is_unit(term) && !form.axes[term.first].is_reduction;
  });
}

// Fills the factor's tile for the steps from `first_step` on, with zeros past its edges.
void FillTile(FormSource& source, const GenericForm& form, const Factor& factor) {
  const bool along_sum = IsContiguousAlongTheSum(form, factor.id);
  source.Unrolled("k", factor.in_thread());
  source.Add(R"(const u32 step = (k * $0 + threadIdx.x) $1 $3;
                const u32 place = (k * $0 + threadIdx.x) $2 $3;)",
             kSide * kSide, along_sum ? "%" : "/", along_sum ? "/" : "%",
             along_sum ? kSide : factor.in_block());
  const Size length = form.Extent(form.reduction_axes());
  const std::string has_term =
      source.Clamped("term", "first_step + step", RoundUp(length, kSide), length);
  source.Clamped("line", absl::StrCat("first_", factor.name, " + place"),
                 factor.tiles() * factor.in_block(), factor.extent);
  source.Decode("term", form.reduction_axes());
  source.Decode("line", factor.axes);
  source.Emit({.wanted = {factor.id}, .use = [&] {
                 source.Add("$0_tile[step][place] = $1 ? $2 : 0;", factor.name,
                            has_term.empty() ? "true" : has_term, source.Name(factor.id));
               }});
  source.Add("}");
}

}  // namespace

std::optional<ReductionLaunch> ScheduleProduct(const BoundForm& bound) {
  const GenericForm& form = bound.form;
  const std::optional<hlir::Product> product = hlir::ProductOf(form);
  if (!product) return std::nullopt;
  const DType dtype = form.nodes[product->sum].dtype;
  const auto factor = [&](std::string_view name, int operand) {
    const auto [id, axes] = product->factors[operand];
    return Factor{name, id, axes, form.Extent(axes)};
  };
  // The columns are what the result is contiguous along.
  const int first = product->factors[0].own_axes & std::bit_floor(form.parallel_axes()) ? 1 : 0;
  const Factor row = factor("row", first);
  const Factor column = factor("column", 1 - first);
  if (std::min(row.extent.estimate(), column.extent.estimate()) < kSide) return std::nullopt;
  const AxisSet batch = product->batch_axes;
  const Size length = form.Extent(form.reduction_axes());

  FormSource source(bound);
  source.Add(R"(typedef $0 T;
                const Count first_column = Count(blockIdx.x) % $1 * $2;
                const Count first_row = Count(blockIdx.x) / $1 % $3 * $4;
                const Count batch = Count(blockIdx.x) / $1 / $3;
                const u32 my_column = threadIdx.x % $5 * $6;
                const u32 my_row = threadIdx.x / $5 * $7;
                alignas(16) __shared__ T column_tile[$5][$2 + 4];
                alignas(16) __shared__ T row_tile[$5][$4 + 4];
                T totals[$7][$6] = {};)",
             DTypeName(dtype), column.tiles(), column.in_block(), row.tiles(), row.in_block(),
             kSide, column.in_thread(), row.in_thread());
  source.Decode("batch", batch);
  source.Add("#pragma unroll 1\nfor (Count first_step = 0; first_step < $0; first_step += $1) {",
             length, kSide);
  FillTile(source, form, row);
  FillTile(source, form, column);
  source.Add("__syncthreads();");
  source.Unrolled("step", kSide);
  source.Unrolled("m", row.in_thread());
  source.Unrolled("n", column.in_thread());
  source.Add("totals[m][n] = $0;\n}\n}\n}\n__syncthreads();\n}",
             MultiplyAddExpression(dtype, "row_tile[step][my_row + m]",
                                   "column_tile[step][my_column + n]", "totals[m][n]"));

  source.Unrolled("m", row.in_thread());
  source.Unrolled("n", column.in_thread());
  const std::string has_row =
      source.Clamped("row", "first_row + my_row + m", row.tiles() * row.in_block(), row.extent);
  const std::string has_column = source.Clamped("column", "first_column + my_column + n",
                                                column.tiles() * column.in_block(), column.extent);
  source.Decode("row", row.axes);
  source.Decode("column", column.axes);
  source.Emit({.known = {{product->sum, "totals[m][n]"}},
               .stores = form.stores,
               .guard = Both(has_row, has_column)});
  source.Add("}\n}");
  return ReductionLaunch{
      source.Finish("product", column.tiles() * row.tiles() * form.Extent(batch), kSide * kSide),
      CeilDiv(length.estimate(), kSide)};
}

}  // namespace frit::cuda
