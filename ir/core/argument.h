#pragma once

#include <concepts>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "frit/ir/core/value.h"
#include "frit/ir/tensor/scalar.h"
#include "frit/ir/tensor/tensor.h"

namespace frit {

using Floats = std::vector<double>;
using Strings = std::vector<std::string>;

// What an op holds under one name of its schema: operands, or a literal. Each getter throws if
// the argument is of another kind.
class Argument {
 public:
  // `Values` may hold nulls, for ATen's lists of optional tensors.
  using Variant = std::variant<std::monostate, Scalar, std::string, DType, Ints, Floats, Strings,
                               Tensor, Value, Values>;

  // None.
  Argument();
  template <typename T>
    requires std::is_arithmetic_v<T>
  Argument(T number) : Argument(Scalar(number)) {}
  Argument(Scalar number);
  Argument(std::string text);
  Argument(std::string_view text);
  Argument(const char* text);
  Argument(DType dtype);
  Argument(Ints list);
  Argument(Floats list);
  Argument(Strings list);
  Argument(Tensor tensor);
  // A null value gives None.
  Argument(Value value);
  Argument(Values list);

  // Out of line, because a variant's special members are slow to compile.
  Argument(const Argument&);
  Argument(Argument&&) noexcept;
  Argument& operator=(const Argument&);
  Argument& operator=(Argument&&) noexcept;
  ~Argument();

  bool is_none() const { return Is<std::monostate>(); }
  template <typename T>
  bool Is() const {
    return std::holds_alternative<T>(variant_);
  }

  Scalar scalar() const;
  bool boolean() const { return scalar().AsDouble() != 0; }
  int64_t integer() const { return scalar().AsInt(); }
  double real() const { return scalar().AsDouble(); }
  const std::string& string() const;
  DType dtype() const;
  const Ints& ints() const;
  const Floats& floats() const;
  const Strings& strings() const;
  const Tensor& tensor() const;
  // Null for None.
  Value value() const;
  const Values& values() const;

  const Variant& variant() const { return variant_; }
  // "an int", "a tensor", and so on.
  std::string_view KindName() const;

  // Floats and tensors compare by their bits.
  bool operator==(const Argument& other) const;

 private:
  friend class Op;
  template <typename T>
  const T& Get(std::string_view wanted) const;

  Variant variant_;
};

using Arguments = std::vector<Argument>;
using NamedArguments = std::vector<std::pair<std::string, Argument>>;

}  // namespace frit
