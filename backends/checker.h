#pragma once

#include <map>

#include "frit/backends/approximations.h"
#include "frit/backends/kernels.h"
#include "frit/ir/compare.h"
#include "frit/passes/manager.h"
#include "frit/runtime/executable.h"

namespace frit::backends {

// Holds each stage of one compilation to the stage before it. Its methods throw on a divergence.
class Checker {
 public:
  Checker(const Module& original, CheckOptions options);

  // It checks each pass, and refers to this object.
  passes::PassHook Hook();

  // The same kernels, each of which also compares what it writes with the reference evaluation of
  // its ops on the inputs that it really had. So no error carries over from one to the next.
  GroupKernels Instrumented(GroupKernels kernels) const;
  // Runs the executable once. `stage` names it in messages.
  void CheckExecutable(std::string_view stage,
                       const std::shared_ptr<const runtime::Executable>& executable) const;

 private:
  struct Result {
    Tensor value;
    Tolerance tolerance;
  };
  // One run's outputs and assigned parameters, as "output 'y'" and "parameter 'w'".
  using Results = std::map<std::string, Result>;

  void CheckPass(std::string_view pass, const Module& module);
  void CheckLossyPass(std::string_view pass, const Module& module);
  Results EvaluateAfter(std::string_view stage, const Module& module) const;
  Results Evaluate(const Module& module) const;
  void Compare(std::string_view stage, const Results& actual) const;

  CheckOptions options_;
  Tensors inputs_;
  Results expected_;
  // Before any lossy pass.
  Results exact_;
  std::optional<ApproximationMeter> meter_;
};

}  // namespace frit::backends
