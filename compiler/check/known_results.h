#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "frit/ir/reference/evaluate.h"

namespace frit::compiler {

// Remembers what each primitive gave. Most passes leave most of a model's primitives with the same
// operands, bit for bit, so the evaluation after a pass then does only what is new.
class KnownResults {
 public:
  // An `EvaluationState::evaluator`. Its results must not be changed.
  Tensors operator()(const Op& op, const Tensors& operands, EvaluationState& state);

 private:
  struct Call {
    const OpDef* def;
    // With a placeholder for each tensor or list of them.
    Arguments arguments;
    Tensors operands;
    Tensors results;
  };

  // The one kept tensor with these bytes, which is this one if it is the first. Null if there is no
  // room.
  Tensor Kept(const Tensor& tensor);

  absl::flat_hash_map<std::string_view, Tensor> by_bytes_;
  absl::flat_hash_set<std::pair<const void*, int64_t>> kept_;
  // By the addresses of the operands.
  absl::flat_hash_map<std::vector<const void*>, std::vector<Call>> calls_;
  int64_t bytes_ = 0;
};

}  // namespace frit::compiler
