#include "frit/ir/core/argument.h"

#include <algorithm>

#include "frit/ir/error.h"

namespace frit {

Argument::Argument() = default;
Argument::Argument(Scalar number) : variant_(number) {}
Argument::Argument(std::string text) : variant_(std::move(text)) {}
Argument::Argument(std::string_view text) : variant_(std::string(text)) {}
Argument::Argument(const char* text) : variant_(std::string(text)) {}
Argument::Argument(DType dtype) : variant_(dtype) {}
Argument::Argument(Ints list) : variant_(std::move(list)) {}
Argument::Argument(Floats list) : variant_(std::move(list)) {}
Argument::Argument(Strings list) : variant_(std::move(list)) {}
Argument::Argument(Tensor tensor) : variant_(std::move(tensor)) {}
Argument::Argument(Value value) : variant_(value ? Variant(value) : Variant()) {}
Argument::Argument(Values list) : variant_(std::move(list)) {}

Argument::Argument(const Argument&) = default;
Argument::Argument(Argument&&) noexcept = default;
Argument& Argument::operator=(const Argument&) = default;
Argument& Argument::operator=(Argument&&) noexcept = default;
Argument::~Argument() = default;

template <typename T>
const T& Argument::Get(std::string_view wanted) const {
  if (!Is<T>()) Fail("expected ", wanted, ", not ", KindName());
  return std::get<T>(variant_);
}

Scalar Argument::scalar() const { return Get<Scalar>("a number"); }
const std::string& Argument::string() const { return Get<std::string>("a string"); }
DType Argument::dtype() const { return Get<DType>("a dtype"); }
const Ints& Argument::ints() const { return Get<Ints>("a list of ints"); }
const Floats& Argument::floats() const { return Get<Floats>("a list of floats"); }
const Strings& Argument::strings() const { return Get<Strings>("a list of strings"); }
const Tensor& Argument::tensor() const { return Get<Tensor>("tensor data"); }
Value Argument::value() const { return is_none() ? Value() : Get<Value>("a tensor"); }
const Values& Argument::values() const { return Get<Values>("a list of tensors"); }

std::string_view Argument::KindName() const {
  if (Is<Scalar>()) {
    return scalar().is_float() ? "a float" : scalar().dtype() == DType::kBool ? "a bool" : "an int";
  }
  // In the order of Variant.
  constexpr std::string_view kNames[] = {"None",
                                         "",
                                         "a string",
                                         "a dtype",
                                         "a list of ints",
                                         "a list of floats",
                                         "a list of strings",
                                         "tensor data",
                                         "a tensor",
                                         "a list of tensors"};
  return kNames[variant_.index()];
}

bool Argument::operator==(const Argument& other) const {
  if (Is<Floats>() && other.Is<Floats>()) {
    return std::equal(floats().begin(), floats().end(), other.floats().begin(),
                      other.floats().end(), [](Scalar a, Scalar b) { return a == b; });
  }
  return variant_ == other.variant_;
}

}  // namespace frit
