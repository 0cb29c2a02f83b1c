#include "frit/frontend/ops/scan.h"

#include <algorithm>
#include <vector>

#include "frit/frontend/ops/copying.h"
#include "frit/frontend/ops/support.h"

namespace frit::aten {
namespace {

void Append(Values& list, const Values& more) { list.insert(list.end(), more.begin(), more.end()); }

Values AddInputsLike(Block& block, Values values) {
  for (Value& value : values) value = block.AddInput(value.symbolic_type());
  return values;
}

SymbolicType EntryType(Value sequence) {
  Require(sequence.rank() > 0, "a sequence needs an axis, and cannot be ", sequence);
  return {sequence.dtype(), Sizes(sequence.sizes().begin() + 1, sequence.sizes().end())};
}

void CheckScan(const Op& op) {
  const Block& step = *op.blocks()[0];
  const ScanValues operands = SplitLikeOperands(op, op.operands());
  Require(!operands.sequences.empty(), "needs a sequence");
  Require(std::ssize(step.inputs()) == op.num_operands(), "its block must take ", op.num_operands(),
          " inputs, not ", step.inputs().size());
  SymbolicTypes wanted = SymbolicTypesOf(op.operands());
  for (size_t index = 0; index < operands.sequences.size(); ++index) {
    const Value sequence = operands.sequences[index];
    wanted[operands.carried.size() + index] = EntryType(sequence);
    Require(sequence.dim(0) == operands.sequences[0].dim(0), "the sequences ",
            operands.sequences[0], " and ", sequence, " differ in length");
  }
  for (Value input : step.inputs()) {
    Require(input.symbolic_type() == wanted[input.index()], "its block's input ", input.index(),
            " must be ", wanted[input.index()], ", not ", input);
  }
  Require(step.results().size() >= operands.carried.size(), "its block must return ",
          operands.carried.size(), " carried values");
  for (size_t index = 0; index < operands.carried.size(); ++index) {
    Require(step.results()[index].symbolic_type() == wanted[index], "a step turns the carried ",
            wanted[index], " into ", step.results()[index]);
  }
}

class ScanAsLoop {
 public:
  explicit ScanAsLoop(const Op& op)
      : op_(op),
        module_(op.module()),
        step_(*op.blocks()[0]),
        operands_(SplitLikeOperands(op, op.operands())),
        inputs_(SplitLikeOperands(op, step_.inputs())),
        outputs_(step_.results().begin() + std::ssize(inputs_.carried), step_.results().end()),
        length_(operands_.sequences[0].dim(0)) {}

  Values Build() {
    if (Same(length_, 1)) return OnlyStep();
    // The loop carries these results, and then the time.
    Values carried = operands_.carried;
    for (Value output : outputs_) {
      carried.push_back(Fill(module_, Joined(Sizes{length_}, output.sizes()), 0, output.dtype()));
    }
    if (Same(length_, 0)) return carried;
    carried.push_back(SizeValue(module_, IsReversed(op_) ? length_ - 1 : 0));
    Values invariants = operands_.sequences;
    Append(invariants, Hoist());
    invariants.push_back(SizeValue(module_, IsReversed(op_) ? -1 : length_));
    const std::vector<Block*> blocks = {Test(carried, invariants), Body(carried, invariants)};
    Values results = module_.Create(GetOp(kLoop), {carried, invariants}, blocks).results();
    results.pop_back();
    return results;
  }

 private:
  Values OnlyStep() const {
    Copies copies;
    for (Value input : step_.inputs())
      copies[input] = Reshape(op_.operand(input.index()), input.sizes());
    CopyOps(step_.ops(), module_, copies);
    Values results = CopiesOf(step_.results(), copies);
    for (size_t index = inputs_.carried.size(); index < results.size(); ++index) {
      results[index] = Unsqueeze(results[index], 0);
    }
    return results;
  }

  // Computes before the loop what is the same in every step, such as a slice or a cast of a weight.
  // Returns those of the values that the loop reads.
  Values Hoist() {
    Copies outside;
    Pair(inputs_.invariants, operands_.invariants, outside);
    const auto is_outside = [&](Value value) { return outside.contains(value); };
    for (Op* part : step_.ops()) {
      // A broadcast or a fill costs nothing where it is fused, and memory where it is passed in.
      const bool is_fixed = !part->HasWithin(kRandom) && !part->HasWithin(kHasEffects) &&
                            !part->Is(kBroadcastTo) &&
                            std::ranges::all_of(part->operands(), is_outside);
      if (is_fixed) CopyOps({&part, 1}, module_, outside);
      if (!is_fixed || part->num_operands() == 0) repeated_.push_back(part);
    }
    Values read = step_.results();
    for (const Op* part : repeated_) Append(read, part->operands());
    for (Value value : read) {
      const bool is_source = value.producer() != nullptr && value.producer()->num_operands() == 0;
      if (is_outside(value) && !is_source && std::ranges::count(hoisted_, value) == 0)
        hoisted_.push_back(value);
    }
    return CopiesOf(hoisted_, outside);
  }

  Block* Test(const Values& carried, const Values& invariants) const {
    Block& block = module_.NewBlock();
    const InsertionScope scope(block, op_.location());
    const Value time = AddInputsLike(block, carried).back();
    const Value end = AddInputsLike(block, invariants).back();
    block.SetResults({NotEqual(time, end)});
    return &block;
  }

  // Each carried value is written after its last reader, so that the plan can write it in place.
  Block* Body(const Values& carried, const Values& invariants) const {
    Block& block = module_.NewBlock();
    const InsertionScope scope(block, op_.location());
    Values next = AddInputsLike(block, carried);
    const Values fixed = AddInputsLike(block, invariants);
    const Value time = next.back();
    Copies copies;
    Pair(inputs_.carried, next, copies);
    Pair(hoisted_, {fixed.begin() + std::ssize(inputs_.sequences), fixed.end()}, copies);
    for (size_t index = 0; index < inputs_.sequences.size(); ++index) {
      copies[inputs_.sequences[index]] = Gather(fixed[index], {time}, {0});
    }
    const auto store_outputs = [&](bool computed) {
      for (size_t index = 0; index < outputs_.size(); ++index) {
        if ((outputs_[index].producer() != nullptr) != computed) continue;
        Value& sequence = next[inputs_.carried.size() + index];
        sequence = Scatter(sequence, {time}, {0}, copies.at(outputs_[index]), "assign");
      }
    };
    store_outputs(/*computed=*/false);
    CopyOps(repeated_, module_, copies);
    store_outputs(/*computed=*/true);
    for (size_t index = 0; index < inputs_.carried.size(); ++index) {
      next[index] = copies.at(step_.results()[index]);
    }
    next.back() = time + (IsReversed(op_) ? -1 : 1);
    block.SetResults(next);
    return &block;
  }

  const Op& op_;
  Module& module_;
  const Block& step_;
  const ScanValues operands_;
  const ScanValues inputs_;
  const Values outputs_;
  const Size length_;
  // The step's ops that stay in the loop, and its values that are passed to them from outside.
  std::vector<Op*> repeated_;
  Values hoisted_;
};

const bool kRegistered =
    RegisterOp({.schema = "scan(Tensor[] carried, Tensor[] sequences, Tensor[] invariants=[], "
                          "bool reverse=False)",
                .num_blocks = 1,
                .decompose = [](const Op& op) {
                  CheckScan(op);
                  return ScanAsLoop(op).Build();
                }});

}  // namespace

ScanValues SplitLikeOperands(const Op& scan, const Values& values) {
  for (const char* list : {"carried", "sequences", "invariants"}) {
    Require(std::ranges::count(scan[list].values(), Value()) == 0, "'", list, "' holds a None");
  }
  const auto sequences = values.begin() + std::ssize(scan["carried"].values());
  const auto invariants = sequences + std::ssize(scan["sequences"].values());
  return {{values.begin(), sequences}, {sequences, invariants}, {invariants, values.end()}};
}

bool IsReversed(const Op& scan) { return scan["reverse"].boolean(); }

Values Scan(const ScanValues& operands, bool reverse, const Location& location,
            const std::function<Values(const ScanValues&)>& step) {
  Module& module = operands.sequences.at(0).module();
  Block& block = module.NewBlock();
  {
    const InsertionScope scope(block, location);
    ScanValues inputs{.carried = AddInputsLike(block, operands.carried)};
    for (Value sequence : operands.sequences)
      inputs.sequences.push_back(block.AddInput(EntryType(sequence)));
    inputs.invariants = AddInputsLike(block, operands.invariants);
    block.SetResults(step(inputs));
  }
  const Arguments arguments = {operands.carried, operands.sequences, operands.invariants, reverse};
  return module.Create(GetOp(kScan), arguments, {&block}).results();
}

}  // namespace frit::aten
