#pragma once

#include <string>
#include <vector>

#include "frit/frontend/import/pt2/number.h"

namespace frit::pt2 {

// An ATen op's arguments, among which there may be numbers that depend on symbolic sizes.
class AtenCall {
 public:
  explicit AtenCall(std::string op_name) : op_name_(std::move(op_name)) {}

  void Add(std::string parameter, Argument argument);
  void Add(std::string parameter, const Number& number);

  // A symbolic float is computed in each run if the op, or its form for tensors, gives the same
  // result for a tensor in that place. Otherwise it is pinned.
  Op& Create(Module& module, DType default_dtype) &&;

 private:
  bool TakeFloatsAsTensors(Module& module, DType default_dtype);

  std::string op_name_;
  NamedArguments arguments_;
  // By their positions in `arguments_`.
  std::vector<std::pair<size_t, Number>> floats_;
};

}  // namespace frit::pt2
