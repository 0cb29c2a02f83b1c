#pragma once

#include <optional>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "frit/frontend/import/load.h"

namespace frit::onnx_import {

// Evaluates at compile time the values that decide shapes, such as a Reshape's second input.
class KnownValues {
 public:
  KnownValues(Module& module, const frontend::LoadOptions& options)
      : module_(module), options_(options) {}

  // Nothing if the value depends on an input of the model.
  std::optional<Tensor> Find(Value value) { return Evaluate(value, /*specialises=*/false); }
  // Like `Find`, but also takes the values of small inputs from the options, and makes each run
  // check that they are unchanged. Throws if such a value is needed and not given.
  std::optional<Tensor> FindOrSpecialise(Value value) {
    return Evaluate(value, /*specialises=*/true);
  }

  // A nested block's input has the value of `outer` whenever the block runs.
  void Link(Value block_input, Value outer) { outer_[block_input] = outer; }

  // Turns the parameters whose values were used at compile time into constants, since replacing
  // them later would have no effect.
  void FreezeParametersRead();

 private:
  std::optional<Tensor> Evaluate(Value value, bool specialises);
  bool Specialise(Value input);
  Values SourcesOf(Value value) const;
  bool Compute(Value value, const Values& sources, bool specialises);

  Module& module_;
  const frontend::LoadOptions& options_;
  absl::flat_hash_map<Value, Tensor> known_;
  // What `Find` has failed on.
  absl::flat_hash_set<Value> unknown_;
  absl::flat_hash_map<Value, Value> outer_;
  Values parameters_read_;
};

}  // namespace frit::onnx_import
