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
  KnownSizes(Module& module, KnownValues& known) : module_(module), known_(known) {}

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
    bool is_decided = false;
  };

  bool Follows(Value value) const;
  const Entry& Evaluate(Value value, bool may_guard);
  void ReadData(Value value, int depth);
  void Compute(Value value, const Values& sources, bool may_guard);

  Module& module_;
  KnownValues& known_;
  absl::flat_hash_map<Value, Entry> entries_;
};

}  // namespace frit::onnx_import
