#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "frit/ir/core/module.h"

// The reference interpreter, which every pass and backend is tested against. Each op computes in
// f64 or i64 and then rounds to its result's dtype. Errors are thrown, with the op and its
// location.
namespace frit {

// What lasts from one run to the next.
struct EvaluationState {
  uint64_t random_counter = 0;
  // Each assigned parameter's present value, under its first name.
  NamedTensors parameters;
  // This run's assignments, which take effect when it ends.
  NamedTensors assignments;
  // If set, sees each op of the module with its results.
  std::function<void(const Op&, const Tensors&)> observer;
  // If set, is called in place of each primitive's evaluation, in composites too.
  std::function<Tensors(const Op&, const Tensors& operands, EvaluationState&)> evaluator;
};

// Results may share memory with operands and constants. These two pin symbolic sizes.
Tensors EvaluateOp(const Op& op, const Tensors& operands, EvaluationState& state);
Tensors EvaluateBlock(const Block& block, const Tensors& inputs, EvaluationState& state);

// One run, with inputs and outputs in the body's order. The inputs give any symbols their values.
Tensors Evaluate(const Module& module, const Tensors& inputs, EvaluationState& state);
Tensors Evaluate(const Module& module, const Tensors& inputs);

// What one run gives one of the stages from `CutIntoStages`.
struct StageCall {
  Ints symbol_values;
  Tensors inputs;
};
// Runs all but the last stage, as part of the run that `state` is in. It returns the call of each
// stage, up to the first whose guards fail.
std::vector<StageCall> EvaluateEarlierStages(const std::vector<std::unique_ptr<Module>>& stages,
                                             const Tensors& inputs, EvaluationState& state);

}  // namespace frit
