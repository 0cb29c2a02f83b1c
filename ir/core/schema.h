#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "frit/ir/core/argument.h"

namespace frit {

// An op's name and parameters, written much as ATen writes them:
//
//   aten.add.Tensor(Tensor self, Operand other, Scalar alpha=1)
//
// A type followed by `?` also takes None. The types are:
//   Tensor, Tensor[], Tensor?[]   operands
//   Operand                       a tensor or a number
//   Scalar, bool, int, float, str, DType, int[], float[], str[]
//   Data                          a constant tensor's elements
//   Any                           anything, such as a device or a memory format
class Schema {
 public:
  struct Parameter {
    std::string name;
    std::string type = "Any";
    bool takes_none = false;
    std::optional<Argument> default_value;
  };

  Schema() = default;
  Schema(const char* signature) : Schema(std::string_view(signature)) {}
  Schema(const std::string& signature) : Schema(std::string_view(signature)) {}
  Schema(std::string_view signature);
  Schema(std::string name, std::vector<Parameter> parameters);

  const std::string& name() const { return name_; }
  const std::vector<Parameter>& parameters() const { return parameters_; }
  // -1 if there is none.
  int Find(std::string_view parameter_name) const;

  // Each returns one argument for each parameter, with defaults filled in and kinds checked. An
  // int becomes a float, and a lone int a list, where the parameter asks for that.
  Arguments Bind(Arguments leading) const;
  Arguments BindByName(NamedArguments named) const;

 private:
  std::string name_;
  std::vector<Parameter> parameters_;
};

}  // namespace frit
