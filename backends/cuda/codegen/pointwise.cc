#include <algorithm>
#include <bit>
#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "frit/backends/cuda/codegen/scalar_ops.h"
#include "frit/backends/cuda/codegen/schedules.h"

namespace frit::cuda {
namespace {

using hlir::GenericForm;
using hlir::GenericNode;
using hlir::NodeId;

constexpr int64_t kThreads = 256;

// Stores are row-major, so this is the axis along which they are contiguous.
int LastAxis(const GenericForm& form) { return static_cast<int>(form.axes.size()) - 1; }

int64_t PowerOfTwoAtLeast(int64_t count) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(count)));
}

// The loads that pass through shared memory, and the axis along which they are contiguous.
struct CrossLoads {
  int axis = -1;
  std::vector<NodeId> ids;
  int64_t widths = 0;
};

CrossLoads FindCrossLoads(const GenericForm& form) {
  // So that the tiles fit in 48 KB.
  constexpr int64_t kMaxWidths = 24;
  const int last = LastAxis(form);
  CrossLoads best;
  for (int axis = 0; axis < last; ++axis) {
    CrossLoads loads{axis};
    for (NodeId id = 0; id < std::ssize(form.nodes); ++id) {
      const GenericNode& node = form.nodes[id];
      if (node.kind != GenericNode::kLoad || !hlir::IsUnit(node.index.FactorOf(axis)) ||
          hlir::IsUnit(node.index.FactorOf(last)) || Same(node.index.FactorOf(last), 0) ||
          loads.widths + ByteWidth(node.dtype) > kMaxWidths) {
        continue;
      }
      loads.ids.push_back(id);
      loads.widths += ByteWidth(node.dtype);
    }
    if (loads.widths > best.widths) best = loads;
  }
  return best;
}

// One axis of a tile.
struct Side {
  Vector vector;
  Size extent;
  int64_t size;
  std::string_view name;
};

// Opens two scopes, in which neighbouring threads are neighbours along `fast`.
void OpenTileLoop(FormSource& source, const Side& fast, const Side& slow, int64_t threads) {
  const int64_t across = fast.size / fast.vector.lanes;
  source.Unrolled("k", CeilDiv(across * slow.size, threads));
  source.Add("const u32 $0 = (k * $1 + threadIdx.x) % $2 * $3;", fast.name, threads, across,
             fast.vector.lanes);
  source.Add("const u32 $0 = (k * $1 + threadIdx.x) / $2;", slow.name, threads, across);
  std::string inside =
      across * slow.size < threads ? absl::StrCat(slow.name, " < ", slow.size) : "";
  for (const Side& side : {fast, slow}) {
    source.Add("const Index i$0 = first_$1 + $1;", side.vector.axis, side.name);
    if (ExactQuotient(side.extent, side.size)) continue;
    inside =
        Both(inside, absl::StrCat("Count(i", side.vector.axis, ") < ", source.Number(side.extent)));
  }
  source.Add("$0{", If(inside));
}

}  // namespace

KernelLaunch SchedulePointwise(const BoundForm& bound) {
  constexpr int64_t kMaxRepeats = 4;
  const GenericForm& form = bound.form;
  const Vector vector = VectorAlong(form, bound.alignments, LastAxis(form));
  const Size items = CountVectors(form, form.parallel_axes(), vector);
  const int64_t typical = items.estimate();
  // Narrow accesses keep the memory busy only if each thread has several in flight.
  const int64_t repeats = std::clamp<int64_t>(typical / bound.gpu.resident_threads(), 1,
                                              std::max<int64_t>(kMaxRepeats / vector.lanes, 1));
  const int64_t threads =
      std::min(RoundUp(typical, 32), typical < bound.gpu.resident_threads() ? 128 : kThreads);
  const Size blocks = CeilDiv(items, threads * repeats);

  FormSource source(bound);
  source.Unrolled("k", repeats);
  const std::string has_item = source.Clamped(
      "item", absl::Substitute("(Count(blockIdx.x) * $0 + k) * $1 + threadIdx.x", repeats, threads),
      blocks * repeats * threads, items);
  source.Decode("item", form.parallel_axes(), vector);
  source.Emit({.vector = vector, .stores = form.stores, .guard = has_item});
  source.Add("}");
  return source.Finish("pointwise", blocks, threads);
}

std::optional<KernelLaunch> ScheduleTranspose(const BoundForm& bound) {
  // Along a shorter axis a warp's reads already fall in a few runs.
  constexpr int64_t kShortestRow = 8;
  const GenericForm& form = bound.form;
  const CrossLoads loads = FindCrossLoads(form);
  if (loads.ids.empty() || form.axes.back().extent.estimate() < kShortestRow) return std::nullopt;

  const bool is_large = loads.widths <= 4 && hlir::TypicalExtent(form, form.parallel_axes()) >=
                                                 bound.gpu.resident_threads();
  const int64_t edge = is_large ? 64 : 32;
  const auto side = [&](int axis, int64_t most, std::string_view name) {
    const Size extent = form.axes[axis].extent;
    return Side{VectorAlong(form, bound.alignments, axis), extent,
                std::min(PowerOfTwoAtLeast(extent.estimate()), most), name};
  };
  const Side column =
      side(LastAxis(form), edge * edge / side(loads.axis, edge, "row").size, "column");
  const Side row = side(loads.axis, edge * edge / column.size, "row");
  const int64_t threads = std::clamp<int64_t>(row.size * column.size / 4, 32, kThreads);
  const Size columns = CeilDiv(column.extent, column.size);
  const Size rows = CeilDiv(row.extent, row.size);
  const hlir::AxisSet others =
      form.parallel_axes() & ~hlir::AxisBit(loads.axis) & ~hlir::AxisBit(LastAxis(form));

  FormSource source(bound);
  source.Add(R"(const Count first_column = Count(blockIdx.x) % $0 * $1;
                const Count first_row = Count(blockIdx.x) / $0 % $2 * $3;
                const Count plane = Count(blockIdx.x) / $0 / $2;)",
             columns, column.size, rows, row.size);
  source.Decode("plane", others);
  Work write{.vector = column.vector, .stores = form.stores};
  for (NodeId id : loads.ids) {
    // The spare element spreads a row over the banks.
    source.Add("__shared__ $0 tile$1[$2][$3 + 1];", DTypeName(form.nodes[id].dtype), id,
               column.size, row.size);
    write.known[id] = absl::Substitute("tile$0[column + $1][row]", id, LaneOf(column.vector));
  }
  OpenTileLoop(source, row, column, threads);
  source.Emit({.vector = row.vector, .wanted = loads.ids, .use = [&] {
                 for (NodeId id : loads.ids) {
                   source.Add("tile$0[column][row + $1] = $2;", id, LaneOf(row.vector),
                              source.Name(id));
                 }
               }});
  source.Add("}\n}\n__syncthreads();");
  OpenTileLoop(source, column, row, threads);
  source.Emit(write);
  source.Add("}\n}");
  return source.Finish("transpose", columns * rows * form.Extent(others), threads);
}

}  // namespace frit::cuda
