#pragma once

#include <concepts>
#include <functional>
#include <memory>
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
//
// An int or a list of ints may be symbolic. `size` and `sizes` read it as it is, and the getters
// that give plain numbers pin it.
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
  Argument(const Size& size);
  Argument(const Sizes& list);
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
  Size size() const;
  Sizes sizes() const;
  const Floats& floats() const;
  const Strings& strings() const;
  const Tensor& tensor() const;
  // Null for None.
  Value value() const;
  const Values& values() const;

  const Variant& variant() const;

  // Whether it holds a size that is not a plain integer.
  bool is_symbolic() const { return symbolic_ != nullptr && !written_sizes().is_static(); }
  // With the hints in place of symbolic sizes. It pins nothing.
  const Variant& hints() const { return variant_; }
  // With each size that was made symbolic replaced.
  Argument WithSizes(const std::function<Size(const Size&)>& replace) const;

  // "an int", "a tensor", and so on.
  std::string_view KindName() const;

  // Floats and tensors compare by their bits.
  bool operator==(const Argument& other) const;
  // Likewise, but it records no guard, and sizes must be equal in every call.
  friend bool Same(const Argument& a, const Argument& b);

 private:
  friend class Module;
  friend class Op;
  struct Symbolic;

  const Sizes& written_sizes() const;
  bool HasEqualHints(const Argument& other) const;
  template <typename T>
  const T& Get(std::string_view wanted) const;

  Variant variant_;
  // Null unless the int or the ints were made from symbols.
  std::shared_ptr<const Symbolic> symbolic_;
};

using Arguments = std::vector<Argument>;
using NamedArguments = std::vector<std::pair<std::string, Argument>>;

}  // namespace frit
