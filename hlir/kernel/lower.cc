#include "frit/hlir/kernel/lower.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "frit/hlir/kernel/expression_lowering.h"
#include "frit/hlir/kernel/generic_form.h"
#include "frit/ir/primitives/views.h"
#include "frit/ir/process/interruption.h"

namespace frit::hlir {
namespace {

constexpr size_t kMaxAxes = 60;

// A value that the kernel stores, or the condition of an assertion.
struct Root {
  Value value;
  const Op* assertion = nullptr;
};

std::vector<Root> RootsOf(const Group& group) {
  std::vector<Root> roots;
  for (Value output : group.outputs) roots.push_back({output});
  for (const Op* op : group.ops) {
    if (op->Is(kAssert)) roots.push_back({op->operand(0), op});
  }
  std::erase_if(roots, [](const Root& root) { return root.value.is_empty(); });
  return roots;
}

// The fewest axes that can work. Lowering splits them where an op needs it.
std::vector<GenericAxis> CoarsestAxes(const Op* reduction, const Size& num_elements) {
  std::vector<GenericAxis> axes;
  const auto add = [&](const Size& extent, bool is_reduction) {
    if (!NeedsAnAxis(extent)) return;
    if (axes.empty() || axes.back().is_reduction != is_reduction) axes.push_back({1, is_reduction});
    axes.back().extent *= extent;
  };
  if (reduction == nullptr) {
    add(num_elements, false);
  } else if (reduction->fusion_kind() == FusionKind::kContraction) {
    add(reduction->result().numel(), false);
    add(ReductionSize(*reduction), true);
  } else {
    const Value x = reduction->operand(0);
    for (int64_t axis = 0; axis < x.rank(); ++axis) {
      add(x.dim(axis), Contains(AxesOf(*reduction), axis));
    }
  }
  return axes;
}

// Keeps only the inputs that a load reads: the rest are fills, or are sliced away.
void AssignBuffers(const Group& group, GenericGroup& lowered) {
  GenericForm& form = lowered.form;
  std::vector<int> numbers(group.inputs.size(), -1);
  for (GenericNode& node : form.nodes) {
    if (node.kind != GenericNode::kLoad) continue;
    if (numbers[node.buffer] < 0) {
      numbers[node.buffer] = form.num_reads++;
      lowered.reads.push_back(group.inputs[node.buffer]);
    }
    node.buffer = numbers[node.buffer];
  }
  for (GenericStore& store : form.stores) {
    if (store.buffer >= 0) store.buffer += form.num_reads;
  }
  form.buffers = SymbolicTypesOf(lowered.reads);
  for (Value write : lowered.writes) form.buffers.push_back(write.symbolic_type());
}

bool IsViewOfInput(Value value, const Group& group) {
  while (std::ranges::count(group.inputs, value) == 0) {
    if (!value.producer()->Has(kMovesElements)) return value.ProducerIf(kFillConstant) != nullptr;
    value = value.producer()->operand(0);
  }
  return true;
}

// A contraction reads each operand element many times, so work that is fused into an operand would
// be repeated. Its tiles also leave no registers for a second reduction or a full store.
bool BurdensAContraction(const Group& group, const GenericForm& form) {
  const auto is_reduce = [](const GenericNode& node) { return node.kind == GenericNode::kReduce; };
  const auto is_full = [&](const GenericStore& store) { return form.IsFull(store); };
  if (form.is_contraction && (std::ranges::count_if(form.nodes, is_reduce) > 1 ||
                              std::ranges::any_of(form.stores, is_full))) {
    return true;
  }
  return std::ranges::any_of(group.ops, [&](const Op* op) {
    return op->fusion_kind() == FusionKind::kContraction && NeedsAnAxis(ReductionSize(*op)) &&
           (!form.is_contraction || !std::ranges::all_of(op->operands(), [&](Value operand) {
             return IsViewOfInput(operand, group);
           }));
  });
}

// Repeating this many instructions takes about as long as launching a separate kernel.
constexpr int64_t kTolerableWaste = 1 << 17;

// An op that feeds a fused gather, pad or concat is computed once for each element of the result,
// which may be far more elements than the op has.
bool MultipliesCostlyWork(const Group& group, const GenericForm& form) {
  double fused = 0;
  for (const GenericNode& node : form.nodes) {
    if (CostOf(node) > 1) fused += 1.0 * CostOf(node) * TypicalExtent(form, node.varies_along);
  }
  double unfused = 0;
  bool enlarges = false;
  for (const Op* op : group.ops) {
    enlarges |= op->Is(kGather) || op->Is(kPad) || op->Is(kConcat);
    if (!op->Has(kElementwise) || op->results().empty()) continue;
    const int cost = CostOf(GenericNode{.kind = GenericNode::kApply, .op = op->def().scalar_op});
    if (cost > 1) unfused += 1.0 * cost * op->result().numel().estimate();
  }
  return enlarges && fused > 2 * unfused + kTolerableWaste;
}

// The loads that take their lanes from places that data decides, along the innermost axis.
bool GathersLanes(const GenericForm& form, const GenericNode& node) {
  return node.kind == GenericNode::kLoad &&
         std::cmp_equal(std::bit_width(form.VariesAlong({.nodes = node.index.nodes})),
                        form.axes.size());
}

// Resizing an image's width and then enlarging its height in one kernel would resize each row again
// for every row that is made from it.
bool MultipliesGathers(const Group& group, const GenericForm& form) {
  const auto is_gather = [](const Op* op) { return op->Is(kGather); };
  if (std::ranges::count_if(group.ops, is_gather) < 2) return false;
  int64_t fused = 0;
  for (const GenericNode& node : form.nodes) {
    if (GathersLanes(form, node)) fused += TypicalExtent(form, node.varies_along);
  }
  int64_t unfused = 0;
  for (const Op* op : group.ops) {
    if (is_gather(op) && Contains(AxesOf(*op), op->operand(0).rank() - 1))
      unfused += op->result().numel().estimate();
  }
  return unfused > 0 && fused > unfused + unfused / 2 + kTolerableWaste;
}

// Each tap of a resize would compute its table again.
bool GathersAComputedTableTwice(const Group& group) {
  absl::flat_hash_map<Value, Ints> picked;
  for (const Op* op : group.ops) {
    if (op->Is(kGather) && !IsViewOfInput(op->operand(0), group))
      picked[op->operand(0)].push_back(op->result().numel().estimate());
  }
  return std::ranges::any_of(picked, [](const auto& entry) {
    const auto& [table, counts] = entry;
    return counts.size() > 1 &&
           std::reduce(counts.begin(), counts.end()) > table.numel().estimate() + kTolerableWaste;
  });
}

// Each piece of a fused concat is computed for every element, as a decoder's one new key would be
// for its whole cache.
bool BurdensAConcat(const Group& group, const Op& concat) {
  constexpr int kMaxPieces = 4;
  constexpr int64_t kTolerableElements = 1 << 12;
  const int64_t elements = concat.result().numel().estimate();
  if (concat.num_operands() > kMaxPieces) return true;
  if (elements <= kTolerableElements) return false;
  const auto is_small_and_computed = [&](Value piece) {
    return piece.numel().estimate() < elements / (2 * kMaxPieces) && !IsViewOfInput(piece, group);
  };
  // A gather's index would differ from lane to lane, by the piece that each lane is in.
  const bool follows_gather = std::any_of(group.ops.begin(), std::ranges::find(group.ops, &concat),
                                          [](const Op* op) { return op->Is(kGather); });
  return follows_gather || std::ranges::any_of(concat.operands(), is_small_and_computed);
}

// Loops in row-major order compute a node anew for each step of an outer axis that it ignores.
bool RepeatsCostlyWork(const GenericForm& form) {
  constexpr int kCheap = 8;
  constexpr int kGatherCost = 16;
  int64_t cost = 0;
  int64_t waste = 0;
  for (const GenericNode& node : form.nodes) {
    const AxisSet loops = std::bit_ceil(node.varies_along + 1) - 1;
    const bool is_in_reduction = (node.varies_along & form.reduction_axes()) != 0;
    const AxisSet repeated =
        loops & ~node.varies_along & (is_in_reduction ? ~0 : form.parallel_axes());
    const bool gathers = GathersLanes(form, node);
    if ((node.kind != GenericNode::kApply && !gathers) || repeated == 0) continue;
    const int own_cost = gathers ? kGatherCost : CostOf(node);
    cost += own_cost;
    waste +=
        own_cost * TypicalExtent(form, node.varies_along) * (TypicalExtent(form, repeated) - 1);
  }
  return cost > kCheap && waste > kTolerableWaste;
}

std::optional<GenericGroup> LowerWithoutGuards(const Group& group) {
  CheckInterruption();
  const std::vector<Root> roots = RootsOf(group);
  if (roots.empty()) return GenericGroup();
  const Op* reduction = nullptr;
  for (const Op* op : group.ops) {
    if (op->fusion_kind() == FusionKind::kOpaque) return std::nullopt;
    if (NeedsAnAxis(ReductionSize(*op)) && !op->result().is_empty()) reduction = op;
  }

  for (std::vector<GenericAxis> axes = CoarsestAxes(reduction, roots[0].value.numel());
       axes.size() <= kMaxAxes;) {
    FormBuilder builder(axes);
    GenericForm& form = builder.form();
    form.is_contraction =
        reduction != nullptr && reduction->fusion_kind() == FusionKind::kContraction;
    ExpressionLowering lowering(group, builder);
    GenericGroup lowered;
    for (const auto& [value, assertion] : roots) {
      const bool is_one_for_each_row = Same(value.numel(), form.Extent(form.parallel_axes()));
      const Position position =
          builder.PositionOver(is_one_for_each_row ? form.parallel_axes() : ~AxisSet{0});
      if (!Same(NumElements(position.shape), value.numel())) return std::nullopt;
      GenericStore store{.index = position.Offset(),
                         .value = builder.Cast(lowering.Element(value, position), value.dtype())};
      if (assertion != nullptr) {
        store.check = lowering.Check(*assertion, MessageOf(*assertion));
      } else {
        store.buffer = static_cast<int>(lowered.writes.size());
        lowered.writes.push_back(value);
      }
      form.stores.push_back(std::move(store));
    }
    if (!builder.stopped()) {
      lowered.checks = std::move(lowering.checks());
      lowered.form = std::move(builder).Finish();
      AssignBuffers(group, lowered);
      return lowered;
    }
    if (!builder.wanted_split()) break;
    const auto [axis, inner_extent] = *builder.wanted_split();
    axes[axis].extent = *ExactQuotient(axes[axis].extent, inner_extent);
    axes.insert(axes.begin() + axis + 1, {inner_extent, axes[axis].is_reduction});
  }
  return std::nullopt;
}

void PinSizes(const Group& group) {
  for (const Op* op : group.ops) {
    const GuardCause cause(GuardCause::kOp, op->name(), op->location().text());
    for (const Argument& argument : op->arguments()) argument.variant();
    TypesOf(op->operands());
    TypesOf(op->results());
  }
}

}  // namespace

std::optional<GenericGroup> LowerGeneric(const Group& group, bool may_pin) {
  std::optional<GenericGroup> lowered = LowerWithoutGuards(group);
  if (lowered || !may_pin) return lowered;
  PinSizes(group);
  return LowerWithoutGuards(group);
}

std::optional<LoweredGroup> Lower(const Group& group) {
  PinSizes(group);
  std::optional<GenericGroup> lowered = LowerWithoutGuards(group);
  if (!lowered) return std::nullopt;
  auto& [form, reads, writes, checks] = *lowered;
  return LoweredGroup{Pinned(form), std::move(reads), std::move(writes), std::move(checks)};
}

bool LowersWithoutWaste(const Group& group) {
  for (const Op* op : group.ops) {
    if (op->Is(kConcat) && BurdensAConcat(group, *op)) return false;
  }
  const std::optional<GenericGroup> lowered = LowerWithoutGuards(group);
  return lowered && !BurdensAContraction(group, lowered->form) &&
         !RepeatsCostlyWork(lowered->form) && !MultipliesCostlyWork(group, lowered->form) &&
         !MultipliesGathers(group, lowered->form) && !GathersAComputedTableTwice(group);
}

}  // namespace frit::hlir
