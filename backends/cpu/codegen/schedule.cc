#include "frit/backends/cpu/codegen/schedule.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <functional>
#include <optional>
#include <utility>

#include "frit/hlir/kernel/product.h"

namespace frit::cpu {
namespace {

using hlir::AxisBit;
using hlir::AxisSet;
using hlir::GenericAffine;
using hlir::GenericForm;
using hlir::GenericNode;
using hlir::kNoNode;
using hlir::NodeId;

// Stashes stay in any L2 cache beside the data that streams through. This is not read from the
// machine because it affects rounding: a product that is stashed is not fused into a sum.
constexpr int64_t kMaxStashBytes = 128 << 10;
// A task this costly outweighs waking a thread for it.
constexpr int64_t kCostPerTask = 48 << 10;
constexpr int kTransposeTile = 8;

class Scheduler {
 public:
  Scheduler(const GenericForm& form, const Isa& isa, const runtime::Machine& machine)
      : form_(form), isa_(isa), caches_(machine.caches), reduction_axes_(form.reduction_axes()) {}

  Schedule Run() && {
    schedule_.masked_lanes = isa_.vector_lanes;
    const bool has_avx512 = isa_.llvm_cpu == kAvx512.llvm_cpu;
    schedule_.permuted_lanes = (has_avx512 ? kAvx512 : kAvx2).vector_lanes;
    if (has_avx512) schedule_.least_masked_width = 1;
    ChooseVectorAxis();
    MakeStages();
    form_.is_contraction ? TileContraction() : TilePointwise();
    OrderLoops();
    if (!form_.is_contraction) PlanStashes();
    PlanPrefetches();
    ShareOutWork();
    return std::move(schedule_);
  }

 private:
  const GenericNode& node(NodeId id) const { return form_.nodes[id]; }
  int num_axes() const { return static_cast<int>(form_.axes.size()); }
  // These two are for costs, so they estimate what is symbolic.
  int64_t Points(AxisSet axes) const { return hlir::TypicalExtent(form_, axes); }
  int64_t extent(int axis) const { return Points(AxisBit(axis)); }
  int64_t Reuse(NodeId id) const { return hlir::ReuseOf(form_, id); }
  bool IsReduction(int axis) const { return (reduction_axes_ & AxisBit(axis)) != 0; }

  // Whether a vector along `axis` is one load or store.
  bool IsContiguous(const GenericAffine& index, int axis) const {
    return (hlir::IsUnit(index.FactorOf(axis)) || Same(index.FactorOf(axis), 0)) &&
           !(form_.VariesAlong({.nodes = index.nodes}) & AxisBit(axis));
  }

  // The short axis within this one in every result, such as that of a complex number's parts.
  int InterleavedAxis(int vector_axis) const {
    const int axis = vector_axis + 1;
    if (reduction_axes_ != 0 || axis != num_axes() - 1) return kNoAxis;
    return IsShortStride(form_.axes[axis].extent) ? axis : kNoAxis;
  }

  // Roughly the instructions that the kernel takes with this vector axis.
  double CostWithVectorsAlong(int axis) const {
    const double vectors_per_point = static_cast<double>(CeilDiv(extent(axis), isa_.vector_lanes)) /
                                     static_cast<double>(extent(axis));
    const auto rows = static_cast<double>(Points(form_.parallel_axes()));
    const auto times = [&](AxisSet varies_along) {
      if (!(varies_along & reduction_axes_))
        return rows * (IsReduction(axis) ? 1 : vectors_per_point);
      return rows * static_cast<double>(Points(reduction_axes_)) * vectors_per_point;
    };
    const bool interleaves = InterleavedAxis(axis) != kNoAxis;
    const auto access = [&](const GenericAffine& index, bool is_shuffled) {
      if (is_shuffled && IsShortStride(index.FactorOf(axis)) && index.nodes.empty())
        return static_cast<double>(index.FactorOf(axis).hint());
      return IsContiguous(index, axis)
                 ? 1.0
                 : static_cast<double>(std::min<int64_t>(extent(axis), isa_.vector_lanes));
    };
    double cost = 0;
    for (NodeId id = 0; id < std::ssize(form_.nodes); ++id) {
      const GenericNode& each = node(id);
      double each_cost = each.kind == GenericNode::kLoad
                             ? access(each.index, each.predicate == kNoNode)
                             : hlir::CostOf(each);
      if (each.kind == GenericNode::kReduce && IsReduction(axis)) each_cost = 12;
      if (each.predicate != kNoNode && (node(each.predicate).varies_along & AxisBit(axis)))
        each_cost += 2;
      if (form_.is_contraction && !IsReduction(axis) && (each.varies_along & reduction_axes_)) {
        // A panel or a register tile spreads the cost over the rows that share the value.
        each_cost /= static_cast<double>(Reuse(id));
      }
      cost += each_cost * times(each.varies_along);
    }
    for (const hlir::GenericStore& store : form_.stores) {
      cost += 1.5 * access(store.index, interleaves) * times(form_.VariesAlong(store.index));
    }
    return cost;
  }

  void ChooseVectorAxis() {
    double least = 0;
    for (int axis = 0; axis < num_axes(); ++axis) {
      const double cost = CostWithVectorsAlong(axis);
      if (axis > 0 && cost > least) continue;
      least = cost;
      schedule_.vector_axis = axis;
    }
  }

  // Visits each node that `roots` need and that varies along `axes`, once. A reduction's operand
  // belongs to another stage. `visit` returns whether to go on to the node's dependencies.
  void Walk(std::vector<NodeId> roots, AxisSet axes,
            const std::function<bool(NodeId)>& visit) const {
    std::vector<bool> seen(form_.nodes.size());
    while (!roots.empty()) {
      const NodeId id = roots.back();
      roots.pop_back();
      if (seen[id] || node(id).kind == GenericNode::kReduce || !(node(id).varies_along & axes))
        continue;
      seen[id] = true;
      if (visit(id)) std::ranges::copy(node(id).Dependencies(), std::back_inserter(roots));
    }
  }

  int64_t Cost(const std::vector<NodeId>& roots, AxisSet axes) const {
    int64_t cost = 0;
    Walk(roots, axes, [&](NodeId id) {
      const bool is_scattered = !IsContiguous(node(id).index, schedule_.vector_axis);
      cost += node(id).kind == GenericNode::kLoad && is_scattered ? 3 * isa_.vector_lanes
                                                                  : hlir::CostOf(node(id));
      return true;
    });
    return cost;
  }

  std::vector<NodeId> RootsOf(const hlir::Stage& stage) const {
    return hlir::RootsOf(form_, stage);
  }

  // Cheap code needs several vectors at once to hide latencies. Costly code has too few registers.
  int LanesFor(int64_t cost, int most_vectors) const {
    const int vectors = cost <= 2 ? most_vectors : cost <= 12 ? 4 : cost <= 80 ? 2 : 1;
    return std::min(vectors, most_vectors) * isa_.vector_lanes;
  }

  void MakeStages() {
    hlir::Stages stages = hlir::StagesOf(form_);
    for (hlir::Stage& pass : stages.passes) schedule_.stages.push_back({std::move(pass)});
    schedule_.row_stores = std::move(stages.row_stores);
    if (!IsReduction(schedule_.vector_axis)) return;
    for (Stage& each : schedule_.stages) {
      // A row of unknown length may be short, and then many accumulators only cost time.
      const bool is_narrow =
          form_.is_contraction || !form_.axes[schedule_.vector_axis].extent.is_static();
      const int lanes = LanesFor(Cost(RootsOf(each), reduction_axes_), is_narrow ? 2 : 4);
      each.lanes = static_cast<int>(
          std::min<uint64_t>(lanes, std::bit_ceil<uint64_t>(extent(schedule_.vector_axis))));
    }
  }

  void TilePointwise() {
    const int vector_axis = schedule_.vector_axis;
    if (vector_axis == kNoAxis || IsReduction(vector_axis)) return;
    int64_t cost = Cost(RootsOf({.stores = schedule_.row_stores}), AxisBit(vector_axis));
    for (const Stage& stage : schedule_.stages) {
      cost = std::max(cost, Cost(RootsOf(stage), reduction_axes_));
    }
    // A column reduction takes wide strips, so that it reads whole runs of memory.
    schedule_.lanes = LanesFor(cost, reduction_axes_ != 0 ? 8 : 4);
    for (const hlir::GenericStore& store : form_.stores) {
      if (!IsContiguous(store.index, vector_axis)) schedule_.lanes = isa_.vector_lanes;
    }

    if (const int axis = InterleavedAxis(vector_axis); axis != kNoAxis) {
      schedule_.tile_axis = axis;
      schedule_.rows = static_cast<int>(extent(axis));
      return;
    }

    // A load across the vector axis is read along its own rows, and transposed in registers.
    constexpr int64_t kMaxUnrolledCost = 64;
    if (reduction_axes_ != 0 || cost > kMaxUnrolledCost + 2 * isa_.vector_lanes ||
        extent(vector_axis) < kTransposeTile)
      return;
    for (const GenericNode& load : form_.nodes) {
      if (load.kind != GenericNode::kLoad || IsContiguous(load.index, vector_axis)) continue;
      for (const auto& [axis, factor] : load.index.axes) {
        if (!IsSquareAcross(form_, load, vector_axis, axis) || extent(axis) < kTransposeTile)
          continue;
        schedule_.tile_axis = axis;
        schedule_.rows = schedule_.lanes = kTransposeTile;
      }
    }
  }

  void TileContraction() {
    const int vector_axis = schedule_.vector_axis;
    const std::optional<hlir::Product> product = hlir::ProductOf(form_);
    if (!product) return TilePointwise();
    // The factor that is read as vectors, which all the rows of a tile share.
    NodeId shared = kNoNode;
    for (const auto& [factor, own_axes] : product->factors) {
      if (!(node(factor).varies_along & AxisBit(vector_axis)) || Reuse(factor) == 1) continue;
      if (shared == kNoNode || Reuse(factor) > Reuse(shared)) shared = factor;
    }
    if (shared == kNoNode) return TilePointwise();

    // The accumulators take three quarters of the registers, and the operands the rest.
    const int registers_per_row = isa_.vector_registers / 8;
    constexpr int64_t kMostRows = 6;
    for (int axis = 0; axis < num_axes(); ++axis) {
      if (IsReduction(axis) || (node(shared).varies_along & AxisBit(axis))) continue;
      const int64_t rows = CeilDiv(extent(axis), CeilDiv(extent(axis), kMostRows));
      if (rows < schedule_.rows) continue;
      schedule_.tile_axis = axis;
      schedule_.rows = static_cast<int>(rows);
    }
    if (IsReduction(vector_axis)) return;
    const DType dtype = node(shared).dtype;
    schedule_.lanes = registers_per_row * isa_.vector_lanes / (ByteWidth(dtype) == 8 ? 2 : 1);

    constexpr int64_t kReuseThatRepaysACopy = 24;
    // Each of the cores that share the L3 cache, commonly eight, keeps a panel of its own.
    const int64_t max_panel_bytes = caches_.l3 / 8;
    const Size bytes = StashBytes(shared);
    const bool is_plain_load = Cost({shared}, reduction_axes_) == 1;
    if (bytes.estimate() <= max_panel_bytes &&
        Reuse(shared) > (is_plain_load ? kReuseThatRepaysACopy : schedule_.rows)) {
      schedule_.panel = {shared, 0};
      schedule_.scratch_bytes = bytes;
    }
  }

  Size StashBytes(NodeId id) const {
    // A masked step writes a whole vector.
    const Size points = form_.Extent(reduction_axes_);
    const int spare = points.is_static() ? 0 : schedule_.masked_lanes;
    return RoundUp((points + spare) * schedule_.lanes * ByteWidth(node(id).dtype), 64);
  }

  void OrderLoops() {
    const bool has_panel = schedule_.panel.node != kNoNode;
    const AxisSet outside_panel = has_panel ? node(schedule_.panel.node).varies_along : 0;
    const auto rank = [&](int axis) {
      const int place = axis == schedule_.vector_axis ? 2 : axis == schedule_.tile_axis ? 1 : 0;
      return outside_panel & AxisBit(axis) ? place - 3 : place;
    };
    for (int axis = 0; axis < num_axes(); ++axis) {
      (IsReduction(axis) ? schedule_.reduction_loops : schedule_.parallel_loops).push_back(axis);
    }
    std::ranges::stable_sort(schedule_.parallel_loops, {}, rank);
    std::ranges::stable_sort(schedule_.reduction_loops, {},
                             [&](int axis) { return axis == schedule_.vector_axis; });
    schedule_.panel_depth = std::popcount(outside_panel & ~reduction_axes_);
  }

  void PlanStashes() {
    constexpr int64_t kCostOfAStash = 2;
    constexpr int kNotYet = -1;
    std::vector<int> first_stage(form_.nodes.size(), kNotYet);
    std::vector<bool> is_stashed(form_.nodes.size());
    for (int number = 0; number < std::ssize(schedule_.stages); ++number) {
      const Stage& stage = schedule_.stages[number];
      Walk(RootsOf(stage), reduction_axes_, [&](NodeId id) {
        if (first_stage[id] == kNotYet) {
          first_stage[id] = number;
        } else if (!is_stashed[id] && node(id).dtype != DType::kBool &&
                   CostBeyond(id, is_stashed) > kCostOfAStash &&
                   (schedule_.scratch_bytes + StashBytes(id)).estimate() <= kMaxStashBytes) {
          is_stashed[id] = true;
          schedule_.stages[first_stage[id]].stashes.push_back({id, schedule_.scratch_bytes});
          schedule_.scratch_bytes += StashBytes(id);
        }
        return !is_stashed[id];
      });
    }
  }

  // The cost of computing a node again, given the stashes so far.
  int64_t CostBeyond(NodeId root, const std::vector<bool>& is_stashed) const {
    int64_t cost = 0;
    Walk({root}, reduction_axes_, [&](NodeId id) {
      cost += is_stashed[id]                        ? 1
              : node(id).kind == GenericNode::kLoad ? Cost({id}, reduction_axes_)
                                                    : hlir::CostOf(node(id));
      return !is_stashed[id];
    });
    return cost;
  }

  void PlanPrefetches() {
    // The next row must fit in the L1 cache beside this one. A small buffer is likely to be in the
    // L2 cache still, and needs no prefetching.
    const int64_t max_row_bytes = std::min<int64_t>(caches_.l1 / 2, 16 << 10);
    const int64_t cached_buffer_bytes = std::min<int64_t>(caches_.l2, 512 << 10);
    if (schedule_.stages.size() < 2 || schedule_.parallel_loops.empty() ||
        !IsReduction(schedule_.vector_axis))
      return;
    const Stage& first = schedule_.stages[0];
    Walk(RootsOf(first), reduction_axes_, [&](NodeId id) {
      const GenericNode& load = node(id);
      if (load.kind == GenericNode::kLoad && load.index.nodes.empty() &&
          Same(load.index.FactorOf(schedule_.vector_axis), 1) &&
          !Same(load.index.FactorOf(schedule_.parallel_loops.back()), 0) &&
          Points(reduction_axes_) * ByteWidth(load.dtype) <= max_row_bytes &&
          form_.buffers[load.buffer].num_bytes().estimate() > cached_buffer_bytes) {
        schedule_.stages[1].prefetches.push_back(id);
      }
      return true;
    });
  }

  // The units do not depend on the number of threads, and none splits a reduction. So results are
  // the same for any number of threads.
  void ShareOutWork() {
    constexpr int64_t kEnoughUnits = 256;
    constexpr int64_t kMostTasks = 1000000;
    Size cost = 0;
    for (const GenericNode& each : form_.nodes)
      cost += hlir::CostOf(each) * form_.Extent(each.varies_along);
    for (const hlir::GenericStore& store : form_.stores)
      cost += 2 * form_.Extent(form_.VariesAlong(store.index));
    schedule_.max_tasks = Min(Max(cost / kCostPerTask, 1), kMostTasks);
    const int64_t enough_units = std::min(kEnoughUnits, 8 * (schedule_.max_tasks.most() - 1));
    AxisSet inside = form_.parallel_axes() | reduction_axes_;
    for (int axis : schedule_.parallel_loops) {
      if (schedule_.num_units.least() >= enough_units) break;
      // A symbolic loop may run once, so it never makes enough units. But small ones need no split.
      if (!schedule_.num_units.is_static() && form_.Extent(inside).is_static() &&
          cost.estimate() / schedule_.num_units.estimate() < kCostPerTask / 2) {
        break;
      }
      schedule_.num_units *= CeilDiv(form_.axes[axis].extent, schedule_.Step(axis));
      ++schedule_.num_shared_loops;
      inside &= ~AxisBit(axis);
    }
  }

  const GenericForm& form_;
  const Isa& isa_;
  const runtime::Machine::Caches caches_;
  const AxisSet reduction_axes_;
  Schedule schedule_;
};

}  // namespace

bool IsSquareAcross(const GenericForm& form, const GenericNode& load, int vector_axis,
                    int tile_axis) {
  const AxisSet both = AxisBit(vector_axis) | AxisBit(tile_axis);
  if (!hlir::IsUnit(load.index.FactorOf(tile_axis)) ||
      (form.VariesAlong({.nodes = load.index.nodes}) & both))
    return false;
  // A square that is switched off is read from the buffer's start, which must hold one.
  return load.predicate == kNoNode || (!(form.nodes[load.predicate].varies_along & both) &&
                                       KnownAtMost(0, load.index.FactorOf(vector_axis)));
}

Schedule MakeSchedule(const GenericForm& form, const Isa& isa, const runtime::Machine& machine) {
  return Scheduler(form, isa, machine).Run();
}

}  // namespace frit::cpu
