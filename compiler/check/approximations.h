#pragma once

#include <map>

#include "absl/container/flat_hash_set.h"
#include "frit/compiler/check/check.h"
#include "frit/ir/core/module.h"

namespace frit::compiler {

// Measures the ops that a lossy pass makes against those that they replace. It follows a value
// through the pass by its name, which a replacement takes over.
class ApproximationMeter {
 public:
  // Before the pass. Until `Measure`, every value of the module has a name of its own.
  ApproximationMeter(const Module& module, Tensors inputs);

  // After the pass. Each new op is given exact operands, so its error is its own.
  std::vector<Approximation> Measure(const Module& module);

 private:
  Tensors inputs_;
  // By the names that are lent. A value in a loop has a tensor for each iteration.
  std::map<std::string, Tensors> exact_;
  std::map<std::string, std::string> own_names_;
  absl::flat_hash_set<Value> old_values_;
};

// The largest difference, as a fraction of the largest exact value. Infinite if only one is a NaN.
double RelativeError(const Tensor& actual, const Tensor& exact);

}  // namespace frit::compiler
