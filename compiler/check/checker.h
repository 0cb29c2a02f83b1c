#pragma once

#include <map>

#include "frit/compiler/check/approximations.h"
#include "frit/compiler/check/known_results.h"
#include "frit/compiler/check/rounding.h"
#include "frit/compiler/plan/built_graph.h"
#include "frit/ir/reference/compare.h"
#include "frit/passes/manager.h"
#include "frit/runtime/executable.h"

namespace frit::compiler {

// Holds each stage of one compilation to the stage before it. Symbolic sizes are checked at their
// hints. Its methods throw on a divergence.
class Checker {
 public:
  Checker(const Module& original, CheckOptions options);

  // It checks each pass, and refers to this object.
  passes::PassHook Hook();

  // Compares each kernel with the reference evaluation of its ops, on the inputs that it really
  // had, and then the executable as a whole.
  void CheckKernels(const BuiltGraph& built) const;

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
  Results EvaluateAligned(const Module& module) const;
  Results Run(std::string_view stage,
              const std::shared_ptr<const runtime::Executable>& executable) const;
  // Whether a difference from `expected_` may yet be put down to rounding that is magnified.
  bool NeedsCloserLook(const Results& actual) const;
  void Compare(std::string_view stage, const Results& actual, const Results& expected,
               bool is_magnified = false) const;
  static std::optional<std::string> FindDifference(const Results& actual, const Results& expected);

  CheckOptions options_;
  Tensors inputs_;
  Results expected_;
  // Before any lossy pass.
  Results exact_;
  mutable KnownResults known_;
  std::optional<ApproximationMeter> meter_;
  std::optional<PassAligner> aligner_;
};

}  // namespace frit::compiler
