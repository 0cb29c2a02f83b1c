#pragma once

#include <optional>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "frit/frontend/import/load.h"

namespace frit::onnx_import {

// Enough for two numbers for each axis, as in a list of pads. A larger tensor is data.
inline constexpr int64_t kMaxShapeElements = 2 * kMaxRank;

// Evaluates at compile time the values that decide shapes, such as a Reshape's second input.
class KnownValues {
 public:
  KnownValues(Module& module, const frontend::LoadOptions& options)
      : module_(module), options_(options) {}

  // Nothing if the value depends on an input of the model, or on a symbolic size.
  std::optional<Tensor> Find(Value value) { return Evaluate(value, kConstants); }
  // Like `Find`, but pins the sizes.
  std::optional<Tensor> FindOrPin(Value value) { return Evaluate(value, kSizes); }
  // Like `FindOrPin`, but also takes the values of small inputs from the options, and makes each
  // run check that they are unchanged. Throws if such a value is needed and not given.
  std::optional<Tensor> FindOrSpecialise(Value value) { return Evaluate(value, kInputs); }

  // A nested block's input has the value of `outer` whenever the block runs.
  void Link(Value block_input, Value outer) { outer_[block_input] = outer; }
  // Its producer's operands, or what it is linked to.
  Values SourcesOf(Value value) const;

  // Turns the parameters whose values were used at compile time into constants, since replacing
  // them later would have no effect.
  void FreezeParametersRead();

 private:
  // What a value may be computed from. Each includes those before it.
  enum Reach : uint8_t { kConstants, kSizes, kInputs };

  std::optional<Tensor> Evaluate(Value value, Reach reach);
  bool MayBeSpecialised(Value input) const;
  bool DependsOnData(Value value);
  bool Specialise(Value input);
  bool Compute(Value value, const Values& sources, Reach reach);

  Module& module_;
  const frontend::LoadOptions& options_;
  absl::flat_hash_map<Value, Tensor> known_;
  // What `Find` has failed on.
  absl::flat_hash_set<Value> unknown_;
  absl::flat_hash_map<Value, bool> depends_on_data_;
  absl::flat_hash_map<Value, Value> outer_;
  Values parameters_read_;
};

}  // namespace frit::onnx_import
