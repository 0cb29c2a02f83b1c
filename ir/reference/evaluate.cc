#include "frit/ir/reference/evaluate.h"

#include "absl/container/flat_hash_map.h"
#include "frit/ir/core/specialize.h"
#include "frit/ir/core/stages.h"
#include "frit/ir/error.h"
#include "frit/ir/process/interruption.h"
#include "frit/ir/tensor/random.h"

namespace frit {

Tensors EvaluateOp(const Op& op, const Tensors& operands, EvaluationState& state) {
  CheckInterruption();
  try {
    if (op.def().evaluate)
      return (state.evaluator ? state.evaluator : op.def().evaluate)(op, operands, state);
    if (!op.def().is_composite()) Unsupported("not implemented");
    EvaluationState unobserved{.random_counter = state.random_counter,
                               .evaluator = state.evaluator};
    return EvaluateBlock(Expand(op)->body(), operands, unobserved);
  } catch (const Error& error) {
    throw error.Within(op.Describe());
  }
}

Tensors EvaluateBlock(const Block& block, const Tensors& inputs, EvaluationState& state) {
  Require(inputs.size() == block.inputs().size(), "expected ", block.inputs().size(),
          " inputs, not ", inputs.size());
  struct Live {
    Tensor tensor;
    int64_t uses_left;
  };
  absl::flat_hash_map<Value, Live> live;
  const auto define = [&](const Values& values, const Tensors& tensors) {
    for (Value value : values) {
      const Tensor& tensor = tensors[value.index()];
      Require(tensor.type() == value.type(), "'", value.name(), "' must be ", value.type(),
              ", not ", tensor.type());
      if (value.num_uses() > 0) live[value] = {tensor, value.num_uses()};
    }
  };
  const auto take_operands = [&](const Op& op) {
    Tensors tensors;
    for (Value operand : op.operands()) {
      Live& entry = live.at(operand);
      tensors.push_back(entry.tensor);
      if (--entry.uses_left == 0) live.erase(operand);
    }
    return tensors;
  };

  define(block.inputs(), inputs);
  for (const Op* op : block.ops()) {
    const Tensors results = EvaluateOp(*op, take_operands(*op), state);
    if (state.observer) state.observer(*op, results);
    define(op->results(), results);
  }
  return take_operands(block.return_op());
}

std::vector<StageCall> EvaluateEarlierStages(const std::vector<std::unique_ptr<Module>>& stages,
                                             const Tensors& inputs, EvaluationState& state) {
  std::vector<StageCall> calls = {{SymbolValuesFor(*stages[0], inputs), inputs}};
  NamedTensors known;
  for (Value input : stages[0]->body().inputs()) known[input.name()] = inputs[input.index()];
  while (calls.size() < stages.size()) {
    const Module& stage = *stages[calls.size() - 1];
    const Module& next = *stages[calls.size()];
    StageCall call{calls.back().symbol_values};
    if (stage.symbols().RangeBrokenBy(call.symbol_values) ||
        stage.symbols().GuardBrokenBy(call.symbol_values)) {
      break;
    }
    const Tensors outputs =
        EvaluateBlock(Specialize(stage, call.symbol_values)->body(), calls.back().inputs, state);
    for (size_t index = 0; index < outputs.size(); ++index) {
      known[stage.output_names()[index].name] = outputs[index];
      if (call.symbol_values.size() < next.symbols().hints().size())
        call.symbol_values.push_back(outputs[index].Get(0).AsInt());
    }
    for (Value input : next.body().inputs()) call.inputs.push_back(known.at(input.name()));
    calls.push_back(std::move(call));
  }
  return calls;
}

Tensors Evaluate(const Module& module, const Tensors& inputs, EvaluationState& state) {
  if (ReadsSizes(module)) {
    const auto stages = CutIntoStages(*WithHints(module, SymbolValuesFor(module, inputs)));
    EvaluationState earlier = state;
    earlier.random_counter = NextRandomCounter(state.random_counter);
    const std::vector<StageCall> calls = EvaluateEarlierStages(stages, inputs, earlier);
    // If that stopped early, this fails with the guard.
    return Evaluate(*Specialize(*stages[calls.size() - 1], calls.back().symbol_values),
                    calls.back().inputs, state);
  }
  if (module.has_symbols()) {
    const Ints values = SymbolValuesFor(module, inputs);
    return Evaluate(*Specialize(*WithHints(module, values), values), inputs, state);
  }
  state.random_counter = NextRandomCounter(state.random_counter);
  state.assignments.clear();
  Tensors outputs = EvaluateBlock(module.body(), inputs, state);
  for (const auto& [name, tensor] : state.assignments) state.parameters[name] = tensor;
  return outputs;
}

Tensors Evaluate(const Module& module, const Tensors& inputs) {
  EvaluationState state;
  return Evaluate(module, inputs, state);
}

}  // namespace frit
