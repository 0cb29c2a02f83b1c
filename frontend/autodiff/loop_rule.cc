#include "frit/frontend/autodiff/loop_rule.h"

#include "frit/frontend/ops/copying.h"
#include "frit/frontend/ops/scan.h"
#include "frit/ir/error.h"
#include "frit/ir/primitives/primitives.h"

namespace frit::frontend {
namespace {

// Copies the block's ops to the insertion point, and gives its results.
Values Apply(const Block& block, Values carried, const Values& invariants) {
  carried.insert(carried.end(), invariants.begin(), invariants.end());
  aten::Copies copies;
  aten::Pair(block.inputs(), carried, copies);
  aten::CopyOps(block.ops(), carried.at(0).module(), copies);
  return aten::CopiesOf(block.results(), copies);
}

Value CountSteps(const Op& loop) {
  Module& module = loop.module();
  Values carried = loop["carried"].values();
  carried.push_back(SizeValue(module, 0));
  std::vector<Block*> blocks;
  for (const Block* original : loop.blocks()) {
    Block& block = *blocks.emplace_back(&module.NewBlock());
    const InsertionScope scope(block, loop.location());
    Values own = carried;
    Values invariants = loop["invariants"].values();
    for (Value& value : own) value = block.AddInput(value.symbolic_type());
    for (Value& value : invariants) value = block.AddInput(value.symbolic_type());
    Values results = Apply(*original, {own.begin(), own.end() - 1}, invariants);
    if (original == loop.blocks()[1]) results.push_back(own.back() + 1);
    block.SetResults(results);
  }
  return module.Create(GetOp(kLoop), {carried, loop["invariants"]}, blocks).results().back();
}

}  // namespace

Values LoopAsScan(const Op& loop) {
  // The two runs would draw different numbers, and so might take different numbers of steps.
  if (loop.HasWithin(kRandom)) Unsupported(loop.Describe(), " has no gradient through a random op");
  if (&loop.parent() != &loop.module().body())
    Unsupported(loop.Describe(), " has no gradient inside a branch or another loop");
  const aten::ScanValues operands{loop["carried"].values(),
                                  {Arange(loop.module(), ReadSize(CountSteps(loop), 0))},
                                  loop["invariants"].values()};
  return aten::Scan(operands, /*reverse=*/false, loop.location(),
                    [&](const aten::ScanValues& step) {
                      return Apply(*loop.blocks()[1], step.carried, step.invariants);
                    });
}

}  // namespace frit::frontend
