// Backpropagation through time: a scan in the other direction, over values that the first saved.

#include "frit/frontend/autodiff/scan_rule.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "frit/frontend/autodiff/rules.h"
#include "frit/frontend/ops/copying.h"
#include "frit/frontend/ops/scan.h"
#include "frit/frontend/ops/support.h"
#include "frit/ir/primitives/views.h"

namespace frit::frontend {
namespace {

using aten::Copies;
using aten::CopiesOf;
using aten::Pair;
using aten::ScanValues;

bool Holds(const Values& list, Value value) { return std::ranges::count(list, value) > 0; }

void AddOnce(Values& list, Value value) {
  if (!Holds(list, value)) list.push_back(value);
}

Values Chained(Values front, const Values& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

// An invariant's gradient is a sum over the steps. This is how to take that of one of its terms.
enum class Summation : uint8_t {
  // Apply the term's op to its operands' sums.
  kLinear,
  // Stack the operands, and sum over their rows and the steps at once, in one large op.
  kProduct,
  kReduction,
  // Add the term to a carried value in each step.
  kRunning,
};

Summation SummationOf(Value term) {
  const Op* op = term.producer();
  // What has another use is computed in each step anyway.
  if (op == nullptr || !op->is_backward() || term.num_uses() > 1) return Summation::kRunning;
  if (op->Is(kMatmul) && term.rank() == 2 && MatmulOf(*op).transpose_x &&
      !MatmulOf(*op).transpose_y) {
    return Summation::kProduct;
  }
  if (op->Is(kReduceSum)) return Summation::kReduction;
  const bool is_linear = op->Is(kAdd) || op->Is(kReshape) || op->Is(kTranspose) || op->Is(kSlice) ||
                         (op->Is(kCast) && IsFloat(op->operand(0).dtype())) ||
                         (op->Is(kPad) && FillerOf(*op).AsDouble() == 0);
  return is_linear ? Summation::kLinear : Summation::kRunning;
}

// The step and its gradient are first built side by side, in a module of their own. Each scan then
// gets a copy of its part.
class ScanGradient {
 public:
  explicit ScanGradient(Op& scan)
      : scan_(scan),
        module_(scan.module()),
        location_(scan.location()),
        is_reversed_(aten::IsReversed(scan)),
        operands_(aten::SplitLikeOperands(scan, scan.operands())) {
    const Block& step = *scan.blocks()[0];
    for (Value input : step.inputs()) both_.body().AddInput(input.symbolic_type());
    Copies copies;
    Pair(step.inputs(), both_.body().inputs(), copies);
    aten::CopyOps(step.ops(), both_, copies);
    both_.body().SetResults(CopiesOf(step.results(), copies));
    inputs_ = aten::SplitLikeOperands(scan, both_.body().inputs());
  }

  Values Build(const Values& gradients, const std::vector<bool>& wanted) {
    const Values of_inputs = DifferentiateStep(gradients, wanted);
    const ScanValues of_step = aten::SplitLikeOperands(scan_, of_inputs);
    FindVarying();
    for (Value g : of_step.carried) {
      if (g) passed_back_.push_back(g);
    }
    for (Value g : of_step.sequences) {
      if (g) AddOnce(stacked_, g);
    }
    for (Value g : of_step.invariants) {
      if (g) PlanSum(g);
    }
    ReplaceForward();
    const Values of_carried = BuildBackward();

    Values results;
    auto next = of_carried.begin();
    for (Value g : of_step.carried) results.push_back(g ? *next++ : g);
    for (Value g : of_step.sequences) results.push_back(g ? stacks_.at(g) : g);
    for (Value g : of_step.invariants) results.push_back(g ? SumOverSteps(g) : g);
    return results;
  }

 private:
  // Returns a gradient for each of the step's inputs, and sets the seeds.
  Values DifferentiateStep(const Values& gradients, const std::vector<bool>& wanted) {
    Block& body = both_.body();
    const Values inputs = body.inputs();
    const auto is_carried = [&](Value value) {
      return value.index() < std::ssize(inputs_.carried);
    };
    Values outputs;
    for (Value result : scan_.results()) {
      const Value g = gradients[result.index()];
      if (is_carried(result) ? !IsFloat(result.dtype()) : !g) continue;
      const Value output = outputs.emplace_back(body.results()[result.index()]);
      const auto kind = is_carried(result) ? &ScanValues::carried : &ScanValues::sequences;
      (seeds_.*kind).push_back(body.AddInput(output.symbolic_type()));
      (given_.*kind).push_back(g ? g : ZerosLike(result));
    }
    Values sources = inputs;
    std::erase_if(sources, [&](Value input) {
      return is_carried(input) ? !IsFloat(input.dtype()) : !wanted[input.index()];
    });
    const Values of_sources =
        Differentiate(outputs, Chained(seeds_.carried, seeds_.sequences), sources);
    // A loop's rule reads its number of steps, since it took this copy for a whole program.
    if (std::ranges::any_of(body.ops(), [](const Op* op) { return op->Is(kReadSize); }))
      Unsupported(scan_.Describe(), " has no gradient through a loop inside it");
    Values of_inputs(inputs.size());
    Values used = body.results();
    for (size_t index = 0; index < sources.size(); ++index) {
      const Value source = sources[index];
      const Value g = of_sources[index];
      of_inputs[source.index()] = g || !is_carried(source) ? g : ZerosLike(source);
      if (g) used.push_back(g);
    }
    results_ = body.results();
    // So that the counts of uses are whole.
    body.SetResults(used);
    return of_inputs;
  }

  void FindVarying() {
    for (Value input : Chained(inputs_.carried, inputs_.sequences)) varying_.insert(input);
    const auto varies = [&](Value value) { return varying_.contains(value); };
    for (Op* op : both_.body().ops()) {
      if (op->is_backward()) {
        // A backward step has another number than its forward step, and so draws other numbers.
        if (op->HasWithin(kRandom))
          Unsupported(scan_.Describe(), " has no gradient through a random op in a branch");
        continue;
      }
      forward_ops_.push_back(op);
      if (op->HasWithin(kRandom) || std::ranges::any_of(op->operands(), varies))
        varying_.insert(op->results().begin(), op->results().end());
    }
  }

  void PlanSum(Value term) {
    if (Holds(stacked_, term)) return;
    const Summation summation = SummationOf(term);
    if (summation == Summation::kRunning) return AddOnce(running_, term);
    for (Value operand : term.producer()->operands()) {
      if (summation == Summation::kLinear) {
        PlanSum(operand);
      } else {
        AddOnce(varying_.contains(operand) ? saved_ : stacked_, operand);
      }
    }
  }

  Value SumOverSteps(Value term) const {
    if (const auto found = sums_.find(term); found != sums_.end()) return found->second;
    if (Holds(stacked_, term)) return ReduceSum(stacks_.at(term), {0});
    const Op& op = *term.producer();
    Values operands = op.operands();
    if (SummationOf(term) == Summation::kLinear) {
      for (Value& operand : operands) operand = SumOverSteps(operand);
      return module_.CreateCopy(op, operands).result();
    }
    operands = CopiesOf(operands, stacks_);
    if (op.Is(kReduceSum)) {
      Ints axes = {0};
      for (int64_t axis : AxesOf(op)) axes.push_back(axis + 1);
      return Reshape(ReduceSum(operands[0], axes), term.sizes());
    }
    for (Value& stack : operands)
      stack = Reshape(stack, {stack.dim(0) * stack.dim(1), stack.dim(2)});
    return Matmul(operands[0], operands[1], true, false, MatmulOf(op).alpha);
  }

  // What the backward step returns, with a running sum as its term.
  Values BackwardResults() const { return Chained(Chained(passed_back_, running_), stacked_); }

  // The new scan also gives the sequence of each value that the backward pass reads.
  void ReplaceForward() {
    Values read = BackwardResults();
    backward_ops_ = aten::OpsNeededFor(both_.body(), read, varying_);
    for (const Op* op : backward_ops_) read = Chained(std::move(read), op->operands());
    for (Value value : read) {
      if (varying_.contains(value)) AddOnce(read_back_, value);
    }
    Values outputs(results_.begin() + std::ssize(inputs_.carried), results_.end());
    for (Value value : Chained(read_back_, saved_)) {
      if (!Holds(inputs_.sequences, value)) AddOnce(outputs, value);
    }
    const Values carried(results_.begin(), results_.begin() + std::ssize(inputs_.carried));

    const InsertionScope scope(scan_);
    Values results = aten::Scan(operands_, is_reversed_, location_, [&](const ScanValues& inputs) {
      Copies copies;
      Pair(inputs_.carried, inputs.carried, copies);
      Pair(inputs_.sequences, inputs.sequences, copies);
      Pair(inputs_.invariants, inputs.invariants, copies);
      aten::CopyOps(forward_ops_, module_, copies);
      return CopiesOf(Chained(carried, outputs), copies);
    });
    Pair(outputs, {results.begin() + std::ssize(carried), results.end()}, stacks_);
    Pair(inputs_.sequences, operands_.sequences, stacks_);
    results.resize(results_.size());
    scan_.ReplaceWith(results);
  }

  // Returns the gradients of the first carried values that are floats.
  Values BuildBackward() {
    ScanValues operands{given_.carried, Chained(given_.sequences, CopiesOf(read_back_, stacks_)),
                        operands_.invariants};
    // Only a sequence gives a scan its length.
    if (operands.sequences.empty()) operands.sequences = {operands_.sequences[0]};
    for (Value term : running_) {
      operands.carried.push_back(Fill(module_, term.sizes(), 0, aten::OpMath(term.dtype())));
    }
    const size_t first_sum = passed_back_.size();
    Values results = aten::Scan(operands, !is_reversed_, location_, [&](const ScanValues& inputs) {
      Copies copies;
      Pair(seeds_.carried, inputs.carried, copies);
      Pair(Chained(seeds_.sequences, read_back_), inputs.sequences, copies);
      Pair(inputs_.invariants, inputs.invariants, copies);
      aten::CopyOps(backward_ops_, module_, copies);
      Values next = CopiesOf(BackwardResults(), copies);
      for (size_t index = first_sum; index < inputs.carried.size(); ++index) {
        next[index] = inputs.carried[index] + aten::Widen(next[index]);
      }
      return next;
    });
    for (size_t index = 0; index < running_.size(); ++index) {
      sums_[running_[index]] = Cast(results[first_sum + index], running_[index].dtype());
    }
    Pair(stacked_, {results.end() - std::ssize(stacked_), results.end()}, stacks_);
    results.resize(first_sum);
    return results;
  }

  Op& scan_;
  Module& module_;
  const Location location_;
  const bool is_reversed_;
  const ScanValues operands_;
  // The gradients of the scan's results.
  ScanValues given_;

  // The step and its gradient. The members from here to `stacked_` are its ops and values.
  Module both_;
  std::vector<Op*> forward_ops_;
  // With the forward ops that are the same in every step, whose results are not saved.
  std::vector<Op*> backward_ops_;
  ScanValues inputs_;
  Values results_;
  ScanValues seeds_;
  // The forward values that differ from step to step.
  absl::flat_hash_set<Value> varying_;
  // Those of them that the backward step reads, and those that a sum after it reads.
  Values read_back_;
  Values saved_;
  // What the backward scan carries to the step before, what it adds up, and what it stacks.
  Values passed_back_;
  Values running_;
  Values stacked_;

  // For values of the step, their sequences and their sums over all steps.
  Copies stacks_;
  Copies sums_;
};

}  // namespace

Values DifferentiateScan(Op& scan, const Values& gradients, const std::vector<bool>& wanted) {
  return ScanGradient(scan).Build(gradients, wanted);
}

}  // namespace frit::frontend
