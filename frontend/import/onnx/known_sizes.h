#pragma once

#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "frit/frontend/import/onnx/known_values.h"
#include "frit/frontend/import/onnx/size_numbers.h"

namespace frit::onnx_import {

// Follows symbolic sizes through the short tensors in which ONNX does its arithmetic on shapes.
class KnownSizes {
 public:
  // A model that `runs_in_stages` anyway reads a size that it could otherwise only pin.
  KnownSizes(Module& module, KnownValues& known, bool runs_in_stages)
      : module_(module), known_(known), before_reading_(runs_in_stages ? kGuards : kPins) {}

  // The elements of a value that decides a shape, with the guards that they need. Otherwise as
  // `KnownValues::FindOrSpecialise`.
  std::optional<std::vector<SizeNumber>> Decide(Value value);
  // Like `Decide`, but each integer that depends on data is read as a size in each run.
  std::optional<std::vector<SizeNumber>> DecideOrRead(Value value);
  // Whether the value follows from symbolic sizes and constants alone.
  bool FollowsFromSizes(Value value);
  // The value as a constant or as one size, if it was computed from sizes and needs no guard for
  // that. So a head's size is a plain number, though it was read from a symbolic shape.
  Value Simplified(Value value);

 private:
  struct Entry {
    std::vector<MaybeNumber> numbers;
    bool has_sizes = false;
    bool has_data = false;
    Effort effort = kNoGuards;
  };

  bool Follows(Value value) const;
  const Entry& Evaluate(Value value, Effort effort);
  void ReadData(Value value, int depth);
  void Compute(Value value, const Values& sources, Effort effort);

  Module& module_;
  KnownValues& known_;
  const Effort before_reading_;
  absl::flat_hash_map<Value, Entry> entries_;
};

}  // namespace frit::onnx_import
