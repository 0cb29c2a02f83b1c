#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "frit/ir/core/module.h"

namespace frit::pt2 {

class Number;
using Numbers = std::vector<Number>;

// A Python number that may depend on symbolic sizes: PyTorch's SymInt, SymFloat or SymBool. An int
// is a `Size`. A float or a bool keeps the formula that gives it, and so needs no guard until it is
// used.
class Number {
 public:
  Number() = default;
  Number(Scalar plain) : hint_(plain), size_(plain.AsInt()) {}
  Number(Size size) : hint_(size.hint()), size_(size) {}

  // As `ApplyFunction`. Where an int result has no form as a `Size`, this pins the arguments.
  static Number Apply(std::string_view function, const Numbers& arguments);

  Scalar hint() const { return hint_; }
  bool is_static() const;
  // Its truth, with the guards that keep it so.
  bool Decide() const;
  Scalar Pin() const;

  // These two keep an int symbolic, and pin anything else.
  Size AsSize() const;
  Argument AsArgument() const;
  // As a tensor of rank 0, which is bool, i64 or f64.
  Value AsValue(Module& module) const;

 private:
  struct Formula;
  struct Fraction;

  bool is_int() const { return hint_.dtype() == DType::kI64; }
  static std::optional<Size> ApplyToSizes(std::string_view function, const Numbers& arguments);
  std::optional<Fraction> AsFraction() const;
  // The two sides of a comparison, as ints that compare in the same way.
  std::optional<std::pair<Size, Size>> ComparedSizes() const;

  Scalar hint_;
  // Unless there is a formula, or it is a float.
  Size size_;
  std::shared_ptr<const Formula> formula_;
};

// As `a == b`, but it pins no symbol where two inequalities can say the same.
bool EqualWithoutPinning(const Size& a, const Size& b);

}  // namespace frit::pt2
