// A row is one point of the parallel axes, or one vector of them. Its threads are its parts: each
// takes every nth step along the reduction axes, and they then combine what they have.

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <optional>

#include "absl/strings/str_cat.h"
#include "frit/backends/cuda/codegen/scalar_ops.h"
#include "frit/backends/cuda/codegen/schedules.h"
#include "frit/hlir/kernel/product.h"
#include "frit/hlir/kernel/stages.h"
#include "frit/ir/primitives/primitives.h"

namespace frit::cuda {
namespace {

using hlir::GenericForm;
using hlir::GenericNode;
using hlir::NodeId;

// A block of this many threads leaves each 128 registers, of which kept values may take half.
constexpr int64_t kMaxThreads = 512;
constexpr int64_t kMaxKeptRegisters = 64;
// A row that would otherwise be read again may take all but the few that its arithmetic needs.
constexpr int64_t kMaxKeptRegistersOfLongRow = 104;
constexpr int64_t kMinThreads = 128;

// The values that one stage computes and a later one needs again.
struct KeptValues {
  // By the stage that computes them.
  std::vector<std::vector<NodeId>> by_stage;
  // What they take for each point, at the stage where the most is kept.
  int64_t registers = 0;
};

KeptValues FindKeptValues(const GenericForm& form, const hlir::Stages& stages) {
  std::vector<int> first_stage(form.nodes.size(), -1);
  std::vector<int> last_stage(form.nodes.size(), -1);
  for (int number = 0; number < std::ssize(stages.passes); ++number) {
    std::vector<bool> is_needed(form.nodes.size());
    for (NodeId id : hlir::RootsOf(form, stages.passes[number])) is_needed[id] = true;
    for (size_t id = form.nodes.size(); id-- > 0;) {
      const GenericNode& node = form.nodes[id];
      if (!is_needed[id] || !(node.varies_along & form.reduction_axes())) continue;
      last_stage[id] = number;
      if (first_stage[id] >= 0) continue;
      if (node.kind != GenericNode::kIndex) first_stage[id] = number;
      for (NodeId dependency : node.Dependencies()) is_needed[dependency] = true;
    }
  }
  KeptValues kept{std::vector<std::vector<NodeId>>(stages.passes.size())};
  Ints registers(stages.passes.size());
  for (NodeId id = 0; id < std::ssize(form.nodes); ++id) {
    if (first_stage[id] < 0 || first_stage[id] == last_stage[id]) continue;
    kept.by_stage[first_stage[id]].push_back(id);
    for (int number = first_stage[id]; number < last_stage[id]; ++number) {
      registers[number] += CeilDiv(ByteWidth(form.nodes[id].dtype), 4);
      kept.registers = std::max(kept.registers, registers[number]);
    }
  }
  return kept;
}

// The first two stages of a softmax: max(x), and then sum(exp(x - shift)) with one shift for the
// row.
struct ExponentialSum {
  NodeId x;
  NodeId largest;
  NodeId power;
  NodeId sum;
};

std::optional<ExponentialSum> FindExponentialSum(const GenericForm& form,
                                                 const hlir::Stages& stages) {
  const auto is_lone = [&](size_t number, ScalarOp op) {
    const hlir::Stage& stage = stages.passes[number];
    return stage.stores.empty() && stage.reductions.size() == 1 &&
           form.nodes[stage.reductions[0]].op == op &&
           form.nodes[stage.reductions[0]].dtype == DType::kF32;
  };
  if (stages.passes.size() < 2 || !is_lone(0, ScalarOp::kMax) || !is_lone(1, ScalarOp::kAdd))
    return std::nullopt;
  ExponentialSum found{.largest = stages.passes[0].reductions[0],
                       .sum = stages.passes[1].reductions[0]};
  found.x = form.nodes[found.largest].operands[0];
  found.power = form.nodes[found.sum].operands[0];
  const auto applies = [](const GenericNode& node, ScalarOp op) {
    return node.kind == GenericNode::kApply && node.op == op;
  };
  if (!applies(form.nodes[found.power], ScalarOp::kExp)) return std::nullopt;
  const GenericNode& difference = form.nodes[form.nodes[found.power].operands[0]];
  const bool matches = applies(difference, ScalarOp::kSubtract) &&
                       difference.operands[0] == found.x &&
                       !(form.nodes[difference.operands[1]].varies_along & form.reduction_axes());
  return matches ? std::optional(found) : std::nullopt;
}

// The axis along which the most bytes are contiguous. Neighbouring threads follow it.
int ContiguousAxis(const GenericForm& form) {
  // A window's side is too short to share among threads.
  constexpr int64_t kShortestRun = 8;
  Ints bytes(form.axes.size());
  for (const Access& access : AccessesOf(form)) {
    for (const auto& [axis, factor] : access.index->axes) {
      const hlir::GenericAxis& about = form.axes[axis];
      if (form.is_contraction && about.is_reduction && about.extent.estimate() < kShortestRun)
        continue;
      if (hlir::IsUnit(factor)) bytes[axis] += access.bytes;
    }
  }
  return static_cast<int>(std::ranges::max_element(bytes) - bytes.begin());
}

struct Layout {
  Vector vector;
  // If so a row's parts are neighbouring threads. Otherwise neighbouring rows are.
  bool is_along_rows;
  // These two are estimates, where they are symbolic.
  int64_t rows;
  int64_t items;
  int64_t parts = 1;
  int64_t rows_in_block = 1;
  bool keeps_values = false;

  int64_t steps() const { return CeilDiv(items, parts); }
  int64_t threads() const { return parts * rows_in_block; }
};

Layout ChooseLayout(const BoundForm& bound, const KeptValues& kept, bool is_only_exponential_sum) {
  const GenericForm& form = bound.form;
  const Vector vector = VectorAlong(form, bound.alignments, ContiguousAxis(form));
  Layout layout{vector, form.axes[vector.axis].is_reduction,
                CountVectors(form, form.parallel_axes(), vector).estimate(),
                CountVectors(form, form.reduction_axes(), vector).estimate()};
  const auto add_parts = [&](const auto& wants_more) {
    while (layout.threads() < kMaxThreads && layout.steps() > 1 && wants_more()) layout.parts *= 2;
  };
  const auto add_rows = [&](const auto& wants_more) {
    while (layout.rows_in_block < layout.rows && wants_more()) layout.rows_in_block *= 2;
  };
  const auto is_underfilled = [&] {
    return layout.rows * layout.parts < bound.gpu.enough_threads();
  };
  const auto kept_registers = [&] { return layout.steps() * vector.lanes * kept.registers; };
  // This many threads read one cache line.
  const int64_t line = vector.lanes > 2 ? 8 : 32 / vector.lanes;
  if (layout.is_along_rows) {
    add_parts([&] {
      // One warp needs no barrier, which is worth a few more steps.
      const int64_t most_points = layout.parts == 32 ? 32 : 16;
      return layout.parts < std::min(line, layout.items / 2) || is_underfilled() ||
             layout.steps() * vector.lanes > most_points;
    });
  } else {
    add_rows([&] { return layout.rows_in_block < line; });
    add_parts([&] { return is_underfilled() && layout.steps() > (form.is_contraction ? 32 : 4); });
  }
  add_parts([&] { return kept_registers() > kMaxKeptRegisters / 2; });
  // Registers cannot hold a row of unknown length.
  const bool is_long_row =
      bound.gpu.has_long_row_schedules && layout.is_along_rows && !is_only_exponential_sum;
  layout.keeps_values =
      kept.registers > 0 && form.Extent(form.reduction_axes()).is_static() &&
      kept_registers() <= (is_long_row ? kMaxKeptRegistersOfLongRow : kMaxKeptRegisters);
  add_rows([&] {
    return layout.threads() < kMinThreads ||
           (!layout.is_along_rows && layout.rows_in_block < 32 && layout.threads() < kMaxThreads &&
            layout.rows / layout.rows_in_block >= 4 * bound.gpu.multiprocessors);
  });
  layout.rows_in_block = std::max(layout.rows_in_block, 32 / layout.parts);
  return layout;
}

class ReductionEmitter {
 public:
  explicit ReductionEmitter(const BoundForm& bound)
      : form_(bound.form),
        stages_(hlir::StagesOf(form_)),
        kept_(FindKeptValues(form_, stages_)),
        exponential_sum_(bound.gpu.has_long_row_schedules ? FindExponentialSum(form_, stages_)
                                                          : std::nullopt),
        layout_(ChooseLayout(bound, kept_, exponential_sum_ && stages_.passes.size() == 2)),
        row_vector_(layout_.is_along_rows ? Vector() : layout_.vector),
        varies_by_lane_(VariesByLane(form_, layout_.vector)),
        source_(bound) {}

  ReductionLaunch Emit() {
    const Size rows = CountVectors(form_, form_.parallel_axes(), layout_.vector);
    const Size blocks = CeilDiv(rows, layout_.rows_in_block);
    const bool along = layout_.is_along_rows;
    const int64_t inner = along ? layout_.parts : layout_.rows_in_block;
    source_.Add("__shared__ u64 shared[$0];", layout_.threads());
    source_.Add("const Count part = threadIdx.x $0 $1;", along ? "%" : "/", inner);
    has_row_ = source_.Clamped("row",
                               absl::Substitute("Count(blockIdx.x) * $0 + threadIdx.x $1 $2",
                                                layout_.rows_in_block, along ? "/" : "%", inner),
                               blocks * layout_.rows_in_block, rows);
    source_.Decode("row", form_.parallel_axes(), row_vector_);
    const bool is_online = exponential_sum_ && along && !layout_.keeps_values;
    if (is_online) EmitOnline(*exponential_sum_);
    for (size_t number = is_online ? 2 : 0; number < stages_.passes.size(); ++number)
      EmitStage(number);
    if (!stages_.row_stores.empty()) {
      source_.Add("$0{", If(Both(has_row_, "part == 0")));
      source_.Emit({.vector = row_vector_,
                    .known = known_,
                    .stores = hlir::StoresAt(form_, stages_.row_stores)});
      source_.Add("}");
    }
    return {source_.Finish(along ? "rows" : "columns", blocks, layout_.threads()), layout_.steps(),
            layout_.vector};
  }

 private:
  void EmitStage(size_t number) {
    const hlir::Stage& stage = stages_.passes[number];
    const std::vector<NodeId> kept =
        layout_.keeps_values ? kept_.by_stage[number] : std::vector<NodeId>();
    Work work{.vector = layout_.vector,
              .known = known_,
              .stores = hlir::StoresAt(form_, stage.stores),
              .wanted = kept};
    for (NodeId id : kept) {
      source_.Add("$0 kept$1[$2][$3];", DTypeName(form_.nodes[id].dtype), id, layout_.steps(),
                  varies_by_lane_[id] ? layout_.vector.lanes : 1);
      known_[id] = absl::Substitute("kept$0[k][$1]", id, varies_by_lane_[id] ? "l" : "0");
    }
    for (NodeId id : stage.reductions) {
      const GenericNode& node = form_.nodes[id];
      known_[id] = absl::Substitute("total$0[$1]", id, LaneOf(row_vector_));
      work.wanted.push_back(node.operands[0]);
      source_.Add("$0 total$1[$2];", DTypeName(node.dtype), id, row_vector_.lanes);
      ForEachRowLane(absl::StrCat(known_[id], " = ",
                                  Literal(ReductionIdentity(node.op, node.dtype), node.dtype)));
    }

    const std::string has_item = OpenLoop();
    work.guard = Both(has_row_, has_item);
    work.use = [&] {
      for (NodeId id : kept) source_.Add("$0 = $1;", known_[id], source_.Name(id));
      for (NodeId id : stage.reductions) {
        source_.Add("$0$1 = $2;", If(has_item), known_[id], Accumulated(id, work));
      }
    };
    source_.Emit(work);
    source_.Add("}");
    for (NodeId id : stage.reductions) CombineParts(id);
  }

  // Each thread keeps its own maximum so far, and its sum of exp(x - that). So the row is read
  // once.
  void EmitOnline(const ExponentialSum& online) {
    source_.Add("f32 peak = $0;\nf32 mass = 0;", Literal(-INFINITY, DType::kF32));
    const auto apply = [](ScalarOp op, const std::vector<std::string>& operands) {
      return ScalarExpression(op, DType::kF32, operands);
    };
    const std::string has_item = OpenLoop();
    const auto accumulate = [&] {
      const std::string x = source_.Name(online.x);
      // With a finite peak, a term of -Inf adds 0 and not NaN.
      source_.Add("const f32 gap = $0 - $1;", x,
                  apply(ScalarOp::kMax,
                        {"peak", Literal(std::numeric_limits<float>::lowest(), DType::kF32)}));
      source_.Add("const f32 ratio = $0;", apply(ScalarOp::kExp, {"(gap > 0 ? -gap : gap)"}));
      source_.Add("$0mass = gap > 0 ? mass * ratio + 1 : mass + ratio;", If(has_item));
      source_.Add("$0peak = $1;", If(has_item), apply(ScalarOp::kMax, {"peak", x}));
    };
    source_.Emit({.vector = layout_.vector,
                  .known = known_,
                  .guard = Both(has_row_, has_item),
                  .wanted = {online.x},
                  .use = accumulate});
    source_.Add("}");
    source_.Add("f32 total$0[1] = {peak};\nf32 total$1[1];", online.largest, online.sum);
    known_[online.largest] = absl::Substitute("total$0[0]", online.largest);
    CombineParts(online.largest);
    // The form's own term, at the thread's peak, moves the thread's sum to the row's shift.
    Work rescale{.known = known_, .wanted = {online.power}};
    rescale.known[online.x] = "peak";
    known_[online.sum] = absl::Substitute("total$0[0]", online.sum);
    rescale.use = [&] {
      source_.Add("$0 = mass * $1;", known_[online.sum], source_.Name(online.power));
    };
    source_.Add("{");
    source_.Emit(rescale);
    source_.Add("}");
    CombineParts(online.sum);
  }

  // Over a thread's share of the row. Returns the condition under which a step has an item.
  std::string OpenLoop() {
    const Size items = CountVectors(form_, form_.reduction_axes(), layout_.vector);
    const Size steps = CeilDiv(items, layout_.parts);
    source_.Add("#pragma unroll $0\nfor (Count k = 0; k < $1; ++k) {", Unrolling(), steps);
    std::string has_item = source_.Clamped("item", absl::Substitute("k * $0 + part", layout_.parts),
                                           steps * layout_.parts, items);
    source_.Decode("item", form_.reduction_axes(), layout_.vector);
    return has_item;
  }

  int64_t Unrolling() const {
    constexpr int64_t kCostOfALoopBody = 512;
    if (layout_.keeps_values) return layout_.steps();
    int64_t cost = 1;
    for (const GenericNode& node : form_.nodes) {
      if (node.varies_along & form_.reduction_axes()) cost += hlir::CostOf(node);
    }
    const int64_t affordable = std::max<int64_t>(kCostOfALoopBody / cost / layout_.vector.lanes, 1);
    // A 3x3 window then has constant offsets.
    return std::min(affordable, layout_.steps() <= 9 ? layout_.steps() : 4);
  }

  // The only place where a product is not rounded before it is added.
  std::string Accumulated(NodeId id, const Work& work) {
    const GenericNode& node = form_.nodes[id];
    const auto factors = hlir::FactorsOf(form_, id);
    if (factors && !work.known.contains(node.operands[0])) {
      return MultiplyAddExpression(node.dtype, source_.Name((*factors)[0]),
                                   source_.Name((*factors)[1]), known_.at(id));
    }
    return ScalarExpression(node.op, node.dtype, {known_.at(id), source_.Name(node.operands[0])});
  }

  void CombineParts(NodeId id) {
    if (layout_.parts == 1) return;
    const GenericNode& node = form_.nodes[id];
    ForEachRowLane(absl::Substitute(
        "$0 = AllReduce<$1, $2>($0, shared, []($3 a, $3 b) { return $4; })", known_[id],
        layout_.is_along_rows ? 1 : layout_.rows_in_block, layout_.parts, DTypeName(node.dtype),
        ScalarExpression(node.op, node.dtype, {"a", "b"})));
  }

  void ForEachRowLane(const std::string& statement) {
    if (row_vector_.lanes > 1) source_.Unrolled("l", row_vector_.lanes);
    source_.Add("$0;\n$1", statement, row_vector_.lanes > 1 ? "}" : "");
  }

  const GenericForm& form_;
  const hlir::Stages stages_;
  const KeptValues kept_;
  const std::optional<ExponentialSum> exponential_sum_;
  const Layout layout_;
  // The layout's vector, if that spans several rows.
  const Vector row_vector_;
  const std::vector<bool> varies_by_lane_;
  FormSource source_;
  std::string has_row_;
  std::map<NodeId, std::string> known_;
};

}  // namespace

ReductionLaunch ScheduleReduction(const BoundForm& bound) { return ReductionEmitter(bound).Emit(); }

}  // namespace frit::cuda
