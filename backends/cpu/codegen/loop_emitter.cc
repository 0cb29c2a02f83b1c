#include "frit/backends/cpu/codegen/loop_emitter.h"

#include <algorithm>
#include <cstddef>
#include <numeric>

#include "frit/backends/cpu/codegen/scalar_ops.h"
#include "frit/backends/cpu/codegen/tile_emitter.h"
#include "frit/backends/cpu/codegen/x86.h"
#include "frit/backends/cpu/generated/generated_kernel.h"
#include "frit/hlir/kernel/product.h"
#include "frit/ir/primitives/primitives.h"

namespace frit::cpu {
namespace {

using hlir::AxisBit;
using hlir::GenericNode;
using hlir::NodeId;
using Emit = std::function<void()>;

// A float sum moves to a second accumulator after about this many terms, so that its error grows
// with this number and not with the length of the reduction.
constexpr int64_t kMaxSerialTerms = 512;

// One reduction's running value, for one row of the tile.
struct Accumulator {
  NodeId node;
  int row;
  Expr identity;
  Expr partial;
  Expr total;
};

class LoopEmitter {
 public:
  LoopEmitter(FunctionBuilder& builder, const hlir::GenericForm& form, const Schedule& schedule,
              const std::vector<bool>& streams)
      : builder_(builder),
        form_(form),
        schedule_(schedule),
        streams_(streams),
        tiles_(builder, form, schedule) {
    for (const hlir::GenericStore& store : form.stores) stored_values_.push_back(store.value);
  }

  void Run() {
    LLVMTypeRef i64 = builder_.Type(DType::kI64);
    ParallelLoops(0, builder_.Argument(offsetof(KernelCall, begin), i64),
                  builder_.Argument(offsetof(KernelCall, end), i64));
    if (std::ranges::count(streams_, true) > 0) builder_.CallIntrinsic(kStoreFence, {}, {});
    LLVMBuildRetVoid(builder_.get());
  }

 private:
  Tile& tile() { return tiles_.tile(); }
  Size Trips(int axis, int step) const { return CeilDiv(form_.axes[axis].extent, step); }
  bool VectorsReduce() const {
    return (form_.reduction_axes() & AxisBit(schedule_.vector_axis)) != 0;
  }
  int ReductionStep(int axis, int lanes) const { return axis == schedule_.vector_axis ? lanes : 1; }

  // Steps [begin, end) along an axis. A last, shorter step gets code of its own, so that no other
  // needs a mask. If its length is symbolic, it goes by single rows or by masked vectors.
  void Loop(int axis, int step, Expr begin, Expr end, const std::vector<NodeId>& roots,
            const std::function<void(Expr)>& body) {
    tiles_.Hoist(roots);
    const Tile outside = tile();
    LLVMBasicBlockRef before = builder_.current_block();
    const auto iteration = [&](Expr number, Expr origin, int64_t size) {
      tile().origin[axis] = origin;
      tile().open_axes |= AxisBit(axis);
      tile().innermost_axis = axis;
      tile().before_innermost_loop = before;
      if (axis == schedule_.vector_axis) tile().lanes = static_cast<int>(size);
      if (axis == schedule_.tile_axis) tile().rows = static_cast<int>(size);
      body(number);
      tile() = outside;
    };
    const Size& extent = form_.axes[axis].extent;
    const Size rest = extent % step;
    const Expr whole_steps = builder_.Number(extent / step);
    if (whole_steps.constant() != 0) {
      builder_.For(begin, Same(rest, 0) ? end : AtMost(end, whole_steps), [&](Expr number) {
        iteration(number, Same(extent, step) ? builder_.Int(0) : number * step, step);
      });
    }
    if (Same(rest, 0)) return;
    builder_.If(end > whole_steps, [&] {
      if (rest.is_static()) return iteration(whole_steps, whole_steps * step, rest.hint());
      const int size = axis == schedule_.vector_axis ? std::min(step, schedule_.masked_lanes) : 1;
      builder_.For(builder_.Int(0), builder_.Number(CeilDiv(rest, size)), [&](Expr number) {
        if (!ExactQuotient(rest, size)) tile().active_lanes = builder_.Number(rest) - number * size;
        iteration(whole_steps, whole_steps * step + number * size, size);
      });
    });
  }

  // Does units [begin, end) of those that the loops from `depth` inward have.
  void ParallelLoops(int depth, Expr begin, Expr end) {
    if (schedule_.panel.node != hlir::kNoNode && depth == schedule_.panel_depth) {
      ReductionLoops(0, 1, {schedule_.panel.node}, [&] { tiles_.Fill(schedule_.panel); }, nullptr);
      tile().filled_stashes.push_back(schedule_.panel);
    }
    if (depth == std::ssize(schedule_.parallel_loops)) return Row();
    const int axis = schedule_.parallel_loops[depth];
    const int step = schedule_.Step(axis);
    if (depth >= schedule_.num_shared_loops) {
      return Loop(axis, step, builder_.Int(0), builder_.Number(Trips(axis, step)), stored_values_,
                  [&](Expr) { ParallelLoops(depth + 1, begin, end); });
    }
    Size inner_units = 1;
    for (int later = depth + 1; later < schedule_.num_shared_loops; ++later) {
      const int other = schedule_.parallel_loops[later];
      inner_units *= Trips(other, schedule_.Step(other));
    }
    const Expr inner = builder_.Number(inner_units);
    Loop(axis, step, begin / inner, (end + (inner - 1)) / inner, stored_values_, [&](Expr number) {
      ParallelLoops(depth + 1, AtLeast(begin - number * inner, 0),
                    AtMost(end - number * inner, inner));
    });
  }

  // `flush`, if given, is called at least once in about every kMaxSerialTerms calls of `body`.
  void ReductionLoops(size_t depth, int lanes, const std::vector<NodeId>& roots, const Emit& body,
                      const Emit& flush) {
    if (depth == schedule_.reduction_loops.size()) return body();
    const int axis = schedule_.reduction_loops[depth];
    const int step = ReductionStep(axis, lanes);
    const Size trips = Trips(axis, step);
    const int64_t inner_trips = SerialTerms(depth + 1, lanes).most();
    const bool flushes_here = flush && inner_trips <= kMaxSerialTerms;
    const auto loop = [&](Expr begin, Expr end) {
      Loop(axis, step, begin, end, roots, [&](Expr) {
        ReductionLoops(depth + 1, lanes, roots, body, flushes_here ? nullptr : flush);
      });
    };
    if (!flushes_here) return loop(builder_.Int(0), builder_.Number(trips));
    const int64_t chunk = kMaxSerialTerms / inner_trips;
    tiles_.Hoist(roots);
    const Tile outside = tile();
    builder_.For(builder_.Int(0), builder_.Number(CeilDiv(trips, chunk)), [&](Expr number) {
      loop(number * chunk, AtMost(number * chunk + chunk, builder_.Number(trips)));
      flush();
    });
    tile() = outside;
  }

  Size SerialTerms(size_t depth, int lanes) const {
    Size terms = 1;
    for (; depth < schedule_.reduction_loops.size(); ++depth) {
      const int axis = schedule_.reduction_loops[depth];
      terms *= Trips(axis, ReductionStep(axis, lanes));
    }
    return terms;
  }

  void Row() {
    for (const Stage& stage : schedule_.stages) RunStage(stage);
    Stores(schedule_.row_stores);
  }

  void Stores(const std::vector<int>& numbers) {
    const auto interleaves = [&](int number) { return tiles_.Interleaves(form_.stores[number]); };
    if (std::ranges::all_of(numbers, interleaves)) {
      // A store may overwrite what another's value is loaded from.
      for (int number : numbers) {
        for (int row = 0; row < tile().rows; ++row) tiles_.Value(form_.stores[number].value, row);
      }
      for (int number : numbers) tiles_.StoreInterleaved(form_.stores[number]);
      return;
    }
    for (int row = 0; row < tile().rows; ++row) {
      for (int number : numbers) tiles_.Value(form_.stores[number].value, row);
      for (int number : numbers) {
        const hlir::GenericStore& store = form_.stores[number];
        tiles_.Store(store, row, store.buffer >= 0 && streams_[store.buffer]);
      }
    }
  }

  void RunStage(const Stage& stage) {
    std::vector<NodeId> roots;
    for (int number : stage.stores) roots.push_back(form_.stores[number].value);
    std::vector<Accumulator> accumulators;
    bool has_float_sum = false;
    for (NodeId id : stage.reductions) {
      const GenericNode& node = form_.nodes[id];
      roots.push_back(node.operands[0]);
      has_float_sum |= node.op == ScalarOp::kAdd && IsFloat(node.dtype);
      LLVMTypeRef type = builder_.Type(node.dtype, VectorsReduce() ? stage.lanes : tile().lanes);
      const Expr identity = builder_.Constant(ReductionIdentity(node.op, node.dtype), type);
      for (int row = 0; row < tile().rows; ++row) {
        accumulators.push_back(
            {id, row, identity, builder_.Variable(type), builder_.Variable(type)});
        builder_.Store(identity, accumulators.back().partial);
        builder_.Store(identity, accumulators.back().total);
      }
    }
    // A contraction's registers have no room for a second set, which pays only on a long sum.
    const bool flushes = has_float_sum && SerialTerms(0, stage.lanes).most() >
                                              kMaxSerialTerms * (form_.is_contraction ? 16 : 2);

    const Emit body = [&] {
      for (NodeId load : stage.prefetches) tiles_.PrefetchNextRow(load);
      for (const Stash& stash : stage.stashes) tiles_.Fill(stash);
      for (const Accumulator& accumulator : accumulators) Accumulate(accumulator);
      Stores(stage.stores);
    };
    const Emit flush = [&] {
      for (const Accumulator& each : accumulators) {
        builder_.Store(Combine(each, Read(each, each.total), Read(each, each.partial)), each.total);
        builder_.Store(each.identity, each.partial);
      }
    };
    ReductionLoops(0, stage.lanes, roots, body, flushes ? flush : nullptr);

    for (const Accumulator& each : accumulators) {
      const Expr result = Read(each, flushes ? each.total : each.partial);
      tile().values[{each.node, each.row}] = VectorsReduce() ? CombineLanes(each, result) : result;
    }
    std::ranges::copy(stage.stashes, std::back_inserter(tile().filled_stashes));
  }

  Expr Read(const Accumulator& accumulator, Expr variable) {
    return builder_.Load(accumulator.identity.type(), variable);
  }

  Expr Combine(const Accumulator& accumulator, Expr a, Expr b) {
    const GenericNode& node = form_.nodes[accumulator.node];
    return EmitScalarOp(node.op, node.dtype, {a, b});
  }

  void Accumulate(const Accumulator& accumulator) {
    const GenericNode& node = form_.nodes[accumulator.node];
    // A short last step is filled up with the identity.
    const auto padded = [&](NodeId id) {
      Expr value = tiles_.Value(id, accumulator.row).Spread(tile().lanes);
      if (tile().active_lanes && VectorsReduce())
        value = Select(tiles_.Mask(), value, accumulator.identity.Lane(0));
      if (value.lanes() == accumulator.identity.lanes()) return value;
      std::vector<int> picks(accumulator.identity.lanes(), value.lanes());
      std::iota(picks.begin(), picks.begin() + value.lanes(), 0);
      return value.Shuffle(accumulator.identity.Lane(0).Spread(value.lanes()), picks);
    };
    const Expr partial = Read(accumulator, accumulator.partial);
    const auto factors = hlir::FactorsOf(form_, accumulator.node);
    const bool fuses = factors && IsFloat(node.dtype) && !tiles_.IsStashed(node.operands[0]);
    builder_.Store(fuses ? Fma(padded((*factors)[0]), padded((*factors)[1]), partial)
                         : Combine(accumulator, partial, padded(node.operands[0])),
                   accumulator.partial);
  }

  Expr CombineLanes(const Accumulator& accumulator, Expr vector) {
    while (vector.lanes() > 1) {
      std::vector<int> low(vector.lanes() / 2);
      std::vector<int> high(low.size());
      std::iota(low.begin(), low.end(), 0);
      std::iota(high.begin(), high.end(), vector.lanes() / 2);
      vector = Combine(accumulator, vector.Shuffle(vector, low), vector.Shuffle(vector, high));
    }
    return vector;
  }

  FunctionBuilder& builder_;
  const hlir::GenericForm& form_;
  const Schedule& schedule_;
  const std::vector<bool>& streams_;
  TileEmitter tiles_;
  std::vector<NodeId> stored_values_;
};

}  // namespace

void EmitKernel(FunctionBuilder& builder, const hlir::GenericForm& form, const Schedule& schedule,
                const std::vector<bool>& streams) {
  LoopEmitter(builder, form, schedule, streams).Run();
}

}  // namespace frit::cpu
