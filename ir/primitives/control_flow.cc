#include <algorithm>

#include "frit/ir/primitives/support.h"
#include "frit/ir/process/interruption.h"
#include "frit/ir/tensor/random.h"

namespace frit {
namespace {

std::string Listed(const Values& values) {
  std::string text;
  for (Value value : values) absl::StrAppend(&text, text.empty() ? "" : ", ", value);
  return absl::StrCat("(", text, ")");
}

void CheckSameTypes(std::string_view what, const Values& actual, const Values& wanted) {
  if (SymbolicTypesOf(actual) != SymbolicTypesOf(wanted)) {
    Fail(what, " must be ", Listed(wanted), ", not ", Listed(actual));
  }
}

void CheckCondition(Value condition) {
  Require(condition.dtype() == DType::kBool && condition.numel() == 1,
          "the condition must be one bool, not ", condition);
}

bool IsTrue(const Tensor& condition) { return condition.Get(0).AsInt() != 0; }

SymbolicTypes InferIf(const Op& op) {
  CheckCondition(op.operand(0));
  for (const Block* block : op.blocks()) {
    CheckSameTypes("a branch's inputs", block->inputs(), op["operands"].values());
  }
  CheckSameTypes("the else branch's results", op.blocks()[1]->results(), op.blocks()[0]->results());
  return SymbolicTypesOf(op.blocks()[0]->results());
}

Tensors EvaluateIf(const Op& op, const Tensors& operands, EvaluationState& state) {
  return EvaluateBlock(*op.blocks()[IsTrue(operands[0]) ? 0 : 1],
                       Tensors(operands.begin() + 1, operands.end()), state);
}

SymbolicTypes InferLoop(const Op& op) {
  for (const Block* block : op.blocks()) {
    CheckSameTypes("a block's inputs", block->inputs(), op.operands());
  }
  Require(op.blocks()[0]->results().size() == 1, "the first block must return the condition alone");
  CheckCondition(op.blocks()[0]->results()[0]);
  CheckSameTypes("the body's results", op.blocks()[1]->results(), op["carried"].values());
  return SymbolicTypesOf(op["carried"].values());
}

Tensors EvaluateLoop(const Op& op, const Tensors& operands, EvaluationState& state) {
  Tensors values = operands;
  const uint64_t counter = state.random_counter;
  for (uint64_t i = 0; IsTrue(EvaluateBlock(*op.blocks()[0], values, state)[0]); ++i) {
    CheckInterruption();
    state.random_counter = IterationRandomCounter(counter, i);
    std::ranges::move(EvaluateBlock(*op.blocks()[1], values, state), values.begin());
  }
  state.random_counter = counter;
  values.resize(op.results().size());
  return values;
}

const bool kRegistered[] = {
    RegisterOp({.schema = "if(Tensor condition, Tensor[] operands=[])",
                .num_blocks = 2,
                .evaluate = EvaluateIf,
                .infer_symbolic = InferIf}),
    RegisterOp({.schema = "loop(Tensor[] carried, Tensor[] invariants=[])",
                .num_blocks = 2,
                .evaluate = EvaluateLoop,
                .infer_symbolic = InferLoop}),
};

}  // namespace
}  // namespace frit
