#include "frit/ir/core/argument.h"

#include <algorithm>

#include "frit/ir/error.h"
#include "frit/ir/sizes/symbols.h"

namespace frit {

struct Argument::Symbolic {
  Sizes sizes;
  // An argument may outlive its module.
  std::shared_ptr<Symbols> owner;
};

Argument::Argument() = default;
Argument::Argument(const Size& size) : Argument(Sizes{size}) { variant_ = Scalar(size.hint()); }

Argument::Argument(const Sizes& list) : variant_(list.hints()) {
  const auto found = std::ranges::find_if(list, &Size::symbols);
  if (found == list.end()) return;
  symbolic_ = std::make_shared<const Symbolic>(list, found->symbols()->shared_from_this());
}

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
  return std::get<T>(variant());
}

const Sizes& Argument::written_sizes() const { return symbolic_->sizes; }

const Argument::Variant& Argument::variant() const {
  if (symbolic_) written_sizes().Pin();
  return variant_;
}

Size Argument::size() const { return symbolic_ && Is<Scalar>() ? written_sizes()[0] : integer(); }
Sizes Argument::sizes() const { return symbolic_ && Is<Ints>() ? written_sizes() : Sizes(ints()); }

Argument Argument::WithSizes(const std::function<Size(const Size&)>& replace) const {
  if (!symbolic_) return *this;
  Sizes replaced = written_sizes();
  for (Size& size : replaced) size = replace(size);
  return Is<Ints>() ? Argument(replaced) : Argument(replaced[0]);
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
    const DType kind = std::get<Scalar>(variant_).dtype();
    return IsFloat(kind) ? "a float" : kind == DType::kBool ? "a bool" : "an int";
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
  if ((!symbolic_ && !other.symbolic_) || KindName() != other.KindName()) {
    return HasEqualHints(other);
  }
  return Is<Ints>() ? sizes() == other.sizes() : size() == other.size();
}

bool Same(const Argument& a, const Argument& b) {
  if (!a.HasEqualHints(b)) return false;
  if (!a.symbolic_ && !b.symbolic_) return true;
  return a.Is<Ints>() ? Same(a.sizes(), b.sizes()) : Same(a.size(), b.size());
}

bool Argument::HasEqualHints(const Argument& other) const {
  if (Is<Floats>() && other.Is<Floats>()) {
    return std::equal(floats().begin(), floats().end(), other.floats().begin(),
                      other.floats().end(), [](Scalar a, Scalar b) { return a == b; });
  }
  return variant_ == other.variant_;
}

}  // namespace frit
