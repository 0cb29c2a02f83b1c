#include "frit/frontend/autodiff/autodiff.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_split.h"
#include "frit/frontend/autodiff/loop_rule.h"
#include "frit/frontend/autodiff/partial_rules.h"
#include "frit/frontend/autodiff/rules.h"
#include "frit/frontend/autodiff/scan_rule.h"
#include "frit/frontend/ops/copying.h"
#include "frit/frontend/ops/scan.h"
#include "frit/ir/error.h"
#include "frit/ir/primitives/primitives.h"

namespace frit::frontend {
namespace {

struct RuleTable {
  struct Entry {
    bool (*applies)(const Op&);
    GradientRule rule;
  };
  std::mutex mutex;
  std::map<std::string, Entry, std::less<>> rules;
  std::map<std::string, JointRule, std::less<>> joint_rules;
};

RuleTable& Table() {
  static auto* table = new RuleTable;
  return *table;
}

GradientRule FindRule(const Op& op) {
  const std::lock_guard lock(Table().mutex);
  const auto found = Table().rules.find(CanonicalOpName(op.def().name()));
  if (found != Table().rules.end() && found->second.applies(op)) return found->second.rule;
  const bool is_arithmetic = op.Has(kElementwise) && op.def().scalar_op != ScalarOp::kNone;
  return is_arithmetic ? ElementwiseGradient : GradientRule();
}

JointRule FindJointRule(const Op& op) {
  const std::lock_guard lock(Table().mutex);
  const auto found = Table().joint_rules.find(op.def().name());
  return found == Table().joint_rules.end() ? nullptr : found->second;
}

// Undoes a broadcast.
Value SumTo(Value g, const Sizes& shape) {
  g = BroadcastTo(g, BroadcastShapes(g.sizes(), shape));
  Ints axes;
  for (int64_t axis = 0; axis < g.rank(); ++axis) {
    const int64_t own = axis - (g.rank() - std::ssize(shape));
    const Size size = own < 0 ? 1 : shape[own];
    // The broadcast has guarded that the two are equal, or else that `size` is 1.
    const bool is_repeated = Same(size, 1) || size.hint() != g.dim(axis).hint();
    if (is_repeated && !Same(g.dim(axis), 1)) axes.push_back(axis);
  }
  return Reshape(axes.empty() ? g : ReduceSum(g, axes), shape);
}

// Whether the derivative can be infinite at a finite or infinite operand.
bool HasPole(const Op& op) {
  using enum ScalarOp;
  const ScalarOp kind = op.Has(kElementwise) ? op.def().scalar_op : kNone;
  if (kind == ScalarOp::kDivide) return !FillValueOf(op.operand(1));
  return kind == kExp || kind == kExpm1 || kind == kLog || kind == kLog1p || kind == kSqrt ||
         kind == kPow;
}

class Backward {
 public:
  Backward(Block& block, const Values& sources)
      : block_(block), varied_(sources.begin(), sources.end()) {
    for (const Op* op : block.ops()) MarkVaried(*op);
  }

  Values Run(const Values& outputs, const Values& seeds, Values sources) {
    Op* op = block_.return_op().previous();
    for (size_t index = 0; index < outputs.size(); ++index) {
      const InsertionScope scope(block_);
      Accumulate(outputs[index], seeds[index]);
    }
    sources_ = std::move(sources);
    while (op != nullptr) op = Visit(*op);
    Values gradients;
    for (Value source : sources_) gradients.push_back(GradientOf(source));
    return gradients;
  }

 private:
  void MarkVaried(const Op& op) {
    if (!std::ranges::any_of(op.operands(),
                             [&](Value operand) { return varied_.contains(operand); }))
      return;
    for (Value result : op.results()) {
      if (IsFloat(result.dtype())) varied_.insert(result);
    }
  }

  Value GradientOf(Value value) const {
    const auto found = gradients_.find(value);
    return found == gradients_.end() ? Value() : found->second;
  }

  void Accumulate(Value value, Value g) {
    if (!g || !varied_.contains(value)) return;
    g = Cast(SumTo(g, value.sizes()), value.dtype());
    const Value so_far = GradientOf(value);
    gradients_[value] = so_far ? so_far + g : g;
  }

  // Returns the op to visit next.
  Op* Visit(Op& op) {
    Values gradients;
    for (Value result : op.results()) gradients.push_back(GradientOf(result));
    const auto num_given =
        std::ranges::count_if(gradients, [](Value g) { return static_cast<bool>(g); });
    const bool is_reached =
        std::ranges::any_of(op.operands(), [&](Value x) { return varied_.contains(x); });
    if (num_given == 0 || !is_reached) return op.previous();

    const Location location = op.location();
    const GuardCause cause(GuardCause::kOp, op.def().name(), location.text());
    if (op.Is(aten::kScan)) return VisitScan(op, gradients);
    if (op.Is(kLoop)) return Replace(op, LoopAsScan, gradients);
    if (const JointRule joint = FindJointRule(op)) {
      const InsertionScope scope(block_, location);
      const Values of_operands = joint(op, gradients);
      for (int index = 0; index < std::ssize(of_operands); ++index)
        Accumulate(op.operand(index), of_operands[index]);
      return op.previous();
    }
    const GradientRule rule = num_given == 1 && gradients[0] ? FindRule(op) : nullptr;
    if (!rule && op.def().is_composite()) return Replace(op, op.def().decompose, gradients);
    const InsertionScope scope(block_, location);
    if (op.Is(kIf)) {
      DifferentiateIf(op, gradients);
      return op.previous();
    }
    if (!rule) Unsupported(op.Describe(), " has no gradient");
    for (int index = 0; index < op.num_operands(); ++index) {
      if (!varied_.contains(op.operand(index))) continue;
      Value g = rule(op, gradients[0], index);
      if (g && inner_steps_.contains(&op)) g = Select(Equal(gradients[0], 0), 0, g);
      if (g && norm_roots_.contains(&op)) g = Select(Equal(op.result(), 0), 0, g);
      Accumulate(op.operand(index), g);
    }
    return op.previous();
  }

  // Puts the ops that `build` adds in the op's place, to be visited next.
  Op* Replace(Op& op, const std::function<Values(const Op&)>& build, const Values& gradients) {
    Op* before = op.previous();
    Op& after = *op.next();
    const Values replacements = [&] {
      const InsertionScope scope(op);
      return build(op);
    }();
    for (Op* step = before != nullptr ? before->next() : &block_.first_op(); step != &op;
         step = step->next()) {
      MarkVaried(*step);
      if (!HasPole(*step)) continue;
      if (std::ranges::count(replacements, step->result()) == 0) inner_steps_.insert(step);
      if (step->def().scalar_op == ScalarOp::kSqrt && !op.Has(kElementwise))
        norm_roots_.insert(step);
    }
    for (Value result : op.results())
      std::ranges::replace(sources_, result, replacements[result.index()]);
    op.ReplaceWith(replacements);
    Op* last = after.previous();
    const InsertionScope scope(block_);
    for (size_t index = 0; index < gradients.size(); ++index)
      Accumulate(replacements[index], gradients[index]);
    return last;
  }

  Op* VisitScan(Op& op, const Values& gradients) {
    Op* before = op.previous();
    const Values operands = op.operands();
    std::vector<bool> wanted;
    for (Value operand : operands) wanted.push_back(varied_.contains(operand));
    const InsertionScope scope(block_, op.location());
    const Values of_operands = DifferentiateScan(op, gradients, wanted);
    for (size_t index = 0; index < operands.size(); ++index)
      Accumulate(operands[index], of_operands[index]);
    return before;
  }

  // The backward branch computes its forward branch again, since a block's values stay inside it.
  void DifferentiateIf(const Op& op, const Values& gradients) {
    Module& module = op.module();
    Values operands = op["operands"].values();
    Ints wanted = Iota(std::ssize(operands));
    std::erase_if(wanted, [&](int64_t index) { return !varied_.contains(operands[index]); });
    std::ranges::copy_if(gradients, std::back_inserter(operands),
                         [](Value g) { return static_cast<bool>(g); });

    std::vector<Block*> branches;
    for (const Block* forward : op.blocks()) {
      Block& branch = *branches.emplace_back(&module.NewBlock());
      const InsertionScope scope(branch, op.location());
      aten::Copies copies;
      for (Value input : forward->inputs()) copies[input] = branch.AddInput(input.symbolic_type());
      aten::CopyOps(forward->ops(), module, copies);
      Values outputs;
      Values seeds;
      for (size_t index = 0; index < gradients.size(); ++index) {
        if (!gradients[index]) continue;
        outputs.push_back(copies.at(forward->results()[index]));
        seeds.push_back(branch.AddInput(gradients[index].symbolic_type()));
      }
      Values sources;
      for (int64_t index : wanted) sources.push_back(branch.inputs()[index]);
      Values results = Differentiate(outputs, seeds, sources);
      for (size_t index = 0; index < results.size(); ++index) {
        if (!results[index]) results[index] = ZerosLike(sources[index]);
      }
      branch.SetResults(results);
    }
    const Op& backward = module.Create(GetOp(kIf), {op.operand(0), operands}, branches);
    for (Value result : backward.results()) Accumulate(operands[wanted[result.index()]], result);
  }

  Block& block_;
  Values sources_;
  // The float values that depend on a source.
  absl::flat_hash_set<Value> varied_;
  absl::flat_hash_map<Value, Value> gradients_;
  // Steps inside a composite that may overflow, or lie in a branch that is not selected, although
  // the composite as a whole is smooth. A zero gradient must stay zero through them, and not become
  // NaN.
  absl::flat_hash_set<const Op*> inner_steps_;
  // The square roots inside norms and standard deviations. Where such a result is zero, PyTorch
  // makes its gradient zero.
  absl::flat_hash_set<const Op*> norm_roots_;
};

}  // namespace

Values Differentiate(const Values& outputs, const Values& seeds, const Values& sources) {
  Require(!outputs.empty() && outputs.size() == seeds.size(), "each output needs one seed");
  for (size_t index = 0; index < outputs.size(); ++index) {
    Require(IsFloat(outputs[index].dtype()) &&
                seeds[index].symbolic_type() == outputs[index].symbolic_type(),
            "cannot differentiate ", outputs[index], " with the seed ", seeds[index]);
  }
  for (Value source : sources) {
    Require(IsFloat(source.dtype()), "cannot differentiate with respect to ", source);
  }
  const GuardCause cause(GuardCause::kPass, "autodiff");
  Block& block = outputs[0].block();
  if (&block == &block.module().body()) block.StartBackwardPass();
  return Backward(block, sources).Run(outputs, seeds, sources);
}

bool HasOwnGradient(const Op& op) { return FindRule(op) || FindJointRule(op) != nullptr; }

bool RegisterGradient(std::string_view op_names, const GradientRule& rule) {
  return RegisterGradientWhere(op_names, [](const Op&) { return true; }, rule);
}

bool RegisterJointGradient(std::string_view op_name, JointRule rule) {
  const std::lock_guard lock(Table().mutex);
  return Table().joint_rules.emplace(op_name, rule).second;
}

bool RegisterGradientWhere(std::string_view op_names, bool (*applies)(const Op&),
                           const GradientRule& rule) {
  const std::lock_guard lock(Table().mutex);
  for (std::string_view name : absl::StrSplit(op_names, '|')) {
    Require(Table().rules.emplace(name, RuleTable::Entry{applies, rule}).second, "the gradient of ",
            name, " is registered twice");
  }
  return true;
}

}  // namespace frit::frontend
