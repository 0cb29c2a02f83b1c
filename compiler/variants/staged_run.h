#pragma once

#include <memory>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "frit/compiler/variants/model_core.h"

namespace frit::compiler {

// One session's runs of programs whose shapes depend on data. It keeps each stage's executable and
// outputs, which the next run uses again if its sizes are the same. Errors are thrown.
class StagedRun {
 public:
  using RunStage =
      absl::FunctionRef<void(const std::shared_ptr<const runtime::Executable>&,
                             std::span<const Tensor> inputs, std::span<const Tensor> outputs)>;

  // Runs all but the last stage, on inputs in the first one's order. If a stage refuses the sizes
  // that it is given, this adds to `misses` and returns false.
  bool RunEarlierStages(const Binding& binding, std::span<const Tensor> inputs, RunStage run,
                        Misses& misses);

  // These two are for after a run that returned true.
  const std::shared_ptr<const runtime::Executable>& last_stage() const {
    return stages_.back().executable;
  }
  Tensors TakeInputsOfLastStage() { return std::move(next_inputs_); }

 private:
  struct Stage {
    Ints symbol_values;
    std::shared_ptr<const runtime::Executable> executable;
    Tensors outputs;
  };

  bool BindLater(size_t stage, const Ints& symbol_values, Misses& misses);

  std::shared_ptr<const Variant> variant_;
  std::vector<Stage> stages_;
  Tensors next_inputs_;
};

}  // namespace frit::compiler
