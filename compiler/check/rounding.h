#pragma once

#include <memory>

#include "absl/container/flat_hash_map.h"
#include "frit/ir/reference/compare.h"
#include "frit/ir/reference/evaluate.h"

// Some programs magnify a rounding error without limit: a value crosses the step of a quantiser,
// or Adam divides a gradient that is only noise by its own size. Two right computations then end
// far apart. What is here tells that from a fault.
namespace frit::compiler {

// A copy with plain sizes. Reading those of the module itself would pin them.
std::unique_ptr<Module> AtHints(const Module& module);

// Remembers a module before a pass, so that the two can be evaluated in step afterwards.
class PassAligner {
 public:
  explicit PassAligner(const Module& module);

  // Evaluates the module after the pass. Where an op that the pass kept is given what it was given
  // before, but for rounding, it reads the earlier value. So no rounding error gets past such an
  // op, and every larger error does.
  Tensors Evaluate(const Module& after, const Tensors& inputs, EvaluationState& state) const;

 private:
  std::unique_ptr<Module> before_;
  // From each op of the body to its copy in `before_`.
  absl::flat_hash_map<const Op*, const Op*> copies_;
};

// Result `index` of the block as the reference gives it, but with the element of `actual` wherever
// other roundings within the block could move the result that far.
Tensor AllowingForRounding(const Block& block, const Tensors& inputs, uint64_t random_counter,
                           size_t index, const Tensor& actual, const Tolerance& tolerance);

}  // namespace frit::compiler
