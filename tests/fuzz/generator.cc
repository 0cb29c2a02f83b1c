#include "frit/tests/fuzz/generator.h"

#include <algorithm>
#include <set>

#include "absl/strings/match.h"
#include "frit/frontend/barrier.h"
#include "frit/frontend/collectives/collectives.h"
#include "frit/ir/error.h"
#include "frit/tests/fuzz/pool.h"

namespace frit::fuzz {
namespace {

constexpr int kTriesForEachOp = 40;

// Those that are not made in a way of their own.
const std::vector<const OpDef*>& GuessedOps(bool composites) {
  static const auto* lists = [] {
    auto* both = new std::array<std::vector<const OpDef*>, 2>;
    for (const OpDef* def : AllOps()) {
      const bool is_special = def->num_blocks > 0 || def->name() == kConstant ||
                              def->name() == kParameter || def->name() == kAssign;
      if (CanBeGenerated(*def) && !is_special) (*both)[def->is_composite()].push_back(def);
    }
    return both;
  }();
  return (*lists)[composites];
}

void Grow(Pool& pool, int64_t steps, int depth);

// A block over stand-ins for `operands`. `finish` gives its results.
Block* NewBlock(Pool& outer, const Values& operands, int64_t steps, int depth,
                const std::function<Values(Pool&)>& finish) {
  Block& block = outer.module().NewBlock();
  Pool pool(outer.dice, block, outer.style(), nullptr);
  for (Value operand : operands) pool.Add(block.AddInput(operand.type()), outer.TensorOf(operand));
  Grow(pool, steps, depth + 1);
  const InsertionScope scope(block);
  block.SetResults(finish(pool));
  return &block;
}

Values SomeValues(Pool& pool) {
  Values values(1 + pool.dice.Below(3));
  std::ranges::generate(values, [&] { return pool.dice.Pick(pool.values()); });
  return values;
}

Values OfTypes(Pool& pool, const Values& like) {
  Values values;
  for (Value value : like) values.push_back(pool.OfType(value.type()));
  return values;
}

void AddIf(Pool& pool, int depth) {
  const Values operands = SomeValues(pool);
  Block* then = NewBlock(pool, operands, 3, depth, [](Pool& inner) {
    return Values{inner.values().back(), inner.dice.Pick(inner.values())};
  });
  Block* otherwise = NewBlock(pool, operands, 3, depth,
                              [&](Pool& inner) { return OfTypes(inner, then->results()); });
  pool.module().Create(GetOp(kIf), {pool.OfType({DType::kBool, {}}), operands}, {then, otherwise});
}

void AddLoop(Pool& pool, int depth) {
  const Values carried = SomeValues(pool);
  Values operands = carried;
  std::ranges::copy(SomeValues(pool), std::back_inserter(operands));
  const Values invariants(operands.begin() + std::ssize(carried), operands.end());
  // The counter is each block's first input, and is not in its pool.
  const auto counted = [&](int64_t steps, const std::function<Values(Pool&, Value)>& finish) {
    Block& block = pool.module().NewBlock();
    const Value counter = block.AddInput({DType::kI64, {}});
    Pool inner(pool.dice, block, pool.style(), nullptr);
    for (Value operand : operands)
      inner.Add(block.AddInput(operand.type()), pool.TensorOf(operand));
    Grow(inner, steps, depth + 1);
    const InsertionScope scope(block);
    block.SetResults(finish(inner, counter));
    return &block;
  };
  Block* test =
      counted(0, [&](Pool&, Value counter) { return Values{Less(counter, pool.dice.Below(4))}; });
  Block* body = counted(4, [&](Pool& inner, Value counter) {
    Values next = OfTypes(inner, carried);
    next.insert(next.begin(), counter + 1);
    return next;
  });
  Values start = carried;
  start.insert(start.begin(), Fill(pool.module(), {}, 0, DType::kI64));
  pool.module().Create(GetOp(kLoop), {start, invariants}, {test, body});
}

void Grow(Pool& pool, int64_t steps, int depth) {
  Dice& dice = pool.dice;
  for (; steps > 0; --steps) {
    const int64_t kind = dice.Below(40);
    std::function<void()> add;
    if (kind < 2 && depth < 2 && !pool.values().empty()) {
      add = [&] { kind == 0 ? AddIf(pool, depth) : AddLoop(pool, depth); };
    } else if (kind < 9) {
      // The later patterns are slow to compile.
      add = [&, index = std::min(dice.Below(NumPatterns()), dice.Below(NumPatterns()))] {
        AddPattern(index, pool);
      };
    } else {
      add = [&, def = dice.Pick(GuessedOps(kind >= 22))] { AddByGuessing(*def, pool); };
    }
    for (int tries = kind < 9 ? 4 : kTriesForEachOp; tries > 0 && !pool.Try(add);) --tries;
  }
}

void AssignSomeParameters(Pool& pool) {
  for (const Op* op : pool.block().ops()) {
    if (!op->Is(kParameter) || !pool.dice.OneIn(4)) continue;
    pool.Try([&] {
      const Value next = pool.OfType(op->result().type());
      Assign(op->result(), pool.dice.OneIn(2) ? next : Max(op->result(), next));
    });
  }
}

}  // namespace

// A small result may come of a large intermediate value.
bool IsCheap(const Op& op) {
  if (op.def().is_composite()) {
    return std::ranges::all_of(Expand(op)->body().ops(),
                               [](const Op* part) { return IsCheap(*part); });
  }
  if (op.results().empty()) return true;
  const double elements = op.results()[0].num_elements();
  if (op.Is(kMatmul))
    return elements * op.operand(0).size(op["transpose_x"].boolean() ? -2 : -1) < 7e7;
  if (op.Is(kConv2d)) return elements * op.operand(1).num_elements() <= 2e7 * op.operand(1).size(0);
  return elements < 1e6;
}

bool CanBeGenerated(const OpDef& def) {
  // A trial compiles one stage. Indexing is of use without its masks.
  const bool reads_sizes =
      def.name() == kReadSize || (def.read_sizes && !absl::StrContains(def.name(), "index"));
  // Only CheckFusionAccuracyPass makes the first of these, and only Python runs the second.
  const bool needs_ranks = std::ranges::count(frontend::kCollectives, def.name()) > 0 ||
                           def.name() == frontend::kRunFailure;
  return def.is_implemented() && !needs_ranks && def.name() != frontend::kBarrier && !reads_sizes &&
         def.name() != "assert_all_close" && def.name() != "call_back";
}

Sample Generate(uint64_t seed, Flavor flavor) {
  Dice dice(seed);
  Sample sample;
  Module& module = sample.program.module();
  const auto usual = dice.Pick<DType>({DType::kF32, DType::kF32, DType::kF32, DType::kF32,
                                       DType::kF32, DType::kF64, DType::kF64, DType::kF16,
                                       DType::kBF16, DType::kI32, DType::kI64});
  Pool pool(dice, module.body(), {flavor, flavor.is_smooth ? DType::kF64 : usual}, &sample.inputs);
  do Grow(pool, 7 + dice.Below(8), 0);
  while (pool.values().empty());
  AssignSomeParameters(pool);

  // Most of what nothing reads is returned, and some of the rest.
  Values outputs;
  std::vector<OutputName> names;
  for (Value value : pool.values()) {
    const bool is_last = value == pool.values().back();
    if (is_last || (value.num_uses() == 0 ? !dice.OneIn(8) : dice.OneIn(12))) {
      outputs.push_back(value);
      names.push_back({absl::StrCat("y", names.size())});
    }
  }
  module.SetOutputs(std::move(outputs), std::move(names));
  return sample;
}

}  // namespace frit::fuzz
