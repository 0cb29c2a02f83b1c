// Finds a GELU or a SiLU that a model writes out, however it arranges the formula.

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <optional>

#include "frit/backends/gemm/activation.h"
#include "frit/backends/gemm/rewriting.h"
#include "frit/passes/support.h"

namespace frit::gemm {
namespace {

// In x, from the constant term up.
using Cubic = std::array<double, 4>;

// plain(x) + factor(x) · curve(argument(x)). A sigmoid is written with tanh.
struct Formula {
  Cubic plain = {};
  Cubic factor = {};
  ScalarOp curve = ScalarOp::kNone;
  Cubic argument = {};
};
using Found = std::optional<Formula>;

Cubic Sum(Cubic a, const Cubic& b, double scale = 1) {
  for (size_t power = 0; power < a.size(); ++power) a[power] += scale * b[power];
  return a;
}

std::optional<Cubic> Product(const Cubic& a, const Cubic& b) {
  Cubic product = {};
  for (size_t i = 0; i < a.size(); ++i) {
    for (size_t j = 0; j < b.size(); ++j) {
      if (a[i] == 0 || b[j] == 0) continue;
      if (i + j >= product.size()) return std::nullopt;
      product[i + j] += a[i] * b[j];
    }
  }
  return product;
}

// A model's constants have f32's digits.
bool IsNear(const Cubic& a, const Cubic& b) {
  return std::ranges::equal(
      a, b, [](double p, double q) { return std::abs(p - q) <= 3e-7 * std::abs(q); });
}

class Reader {
 public:
  explicit Reader(Value x) : x_(x) {}

  Found Read(Value value) {
    if (value == x_) return Formula{.plain = {0, 1}};
    if (const std::optional<Scalar> number = FillValueOf(value))
      return Formula{.plain = {number->AsDouble()}};
    const Op* op = value.producer();
    if (op == nullptr || !passes::IsElementwisePrimitive(*op) || --ops_left_ < 0 ||
        !Same(value.symbolic_type(), x_.symbolic_type())) {
      return std::nullopt;
    }
    const Found first = Read(op->operand(0));
    const ScalarOp kind = op->def().scalar_op;
    if (!first || op->num_operands() > 2) return std::nullopt;
    if (op->num_operands() == 1) return OfOne(kind, *first);
    const Found second = Read(op->operand(1));
    if (!second) return std::nullopt;
    return first->curve == ScalarOp::kNone ? OfTwo(kind, *second, first->plain, /*is_swapped=*/true)
           : second->curve == ScalarOp::kNone
               ? OfTwo(kind, *first, second->plain, /*is_swapped=*/false)
               : std::nullopt;
  }

 private:
  static Found OfOne(ScalarOp kind, const Formula& x) {
    if (kind == ScalarOp::kNegate) return OfTwo(ScalarOp::kMultiply, x, {-1}, false);
    const bool is_curve =
        kind == ScalarOp::kTanh || kind == ScalarOp::kErf || kind == ScalarOp::kExp;
    if (!is_curve || x.curve != ScalarOp::kNone) return std::nullopt;
    return Formula{.factor = {1}, .curve = kind, .argument = x.plain};
  }

  // `other` is the second operand, or if they are swapped the first.
  static Found OfTwo(ScalarOp kind, Formula x, Cubic other, bool is_swapped) {
    if (kind == ScalarOp::kAdd) {
      x.plain = Sum(x.plain, other);
      return x;
    }
    if (kind == ScalarOp::kDivide) {
      const Cubic& divisor = is_swapped ? x.plain : other;
      if (divisor != Cubic{divisor[0]} || divisor[0] == 0) return std::nullopt;
      if (!is_swapped) return OfTwo(ScalarOp::kMultiply, x, {1 / other[0]}, false);
      if (x.curve == ScalarOp::kNone) return Formula{.plain = Sum({}, other, 1 / x.plain[0])};
      if (x.curve != ScalarOp::kExp || x.factor != x.plain) return std::nullopt;
      // 1 / (1 + exp(u)) = (1 + tanh(-u / 2)) / 2.
      const Cubic half = Sum({}, other, 0.5 / x.plain[0]);
      return Formula{half, half, ScalarOp::kTanh, Sum({}, x.argument, -0.5)};
    }
    const std::optional<Cubic> plain = Product(x.plain, other);
    const std::optional<Cubic> factor = Product(x.factor, other);
    if (kind != ScalarOp::kMultiply || !plain || !factor) return std::nullopt;
    return Formula{*plain, *factor, x.curve, x.argument};
  }

  Value x_;
  int ops_left_ = 24;
};

Activation::Kind KindOf(const Formula& formula) {
  constexpr double kSlope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  if (!IsNear(formula.plain, {0, 0.5}) || !IsNear(formula.factor, {0, 0.5}))
    return Activation::kNone;
  const auto is = [&](ScalarOp curve, const Cubic& argument) {
    return formula.curve == curve && IsNear(formula.argument, argument);
  };
  return is(ScalarOp::kErf, {0, std::numbers::sqrt2 / 2})         ? Activation::kGelu
         : is(ScalarOp::kTanh, {0, kSlope, 0, 0.044715 * kSlope}) ? Activation::kGeluTanh
         : is(ScalarOp::kTanh, {0, 0.5})                          ? Activation::kSilu
                                                                  : Activation::kNone;
}

// Each of the three multiplies by x within a step or two of its end.
Values CandidatesFor(const Op& op, int depth = 3) {
  Values candidates = op.operands();
  for (Value operand : op.operands()) {
    const Op* producer = operand.producer();
    if (depth > 1 && producer != nullptr && (producer->Is(kMultiply) || producer->Is(kDivide)))
      std::ranges::copy(CandidatesFor(*producer, depth - 1), std::back_inserter(candidates));
  }
  return candidates;
}

bool Raise(Op& op, Rewriter& rewriter, const passes::PassContext&) {
  if ((!op.Is(kMultiply) && !op.Is(kDivide)) || op.result().dtype() != DType::kF32) return false;
  for (Value x : CandidatesFor(op)) {
    if (x.num_uses() < 2 || FillValueOf(x)) continue;
    const Found formula = Reader(x).Read(op.result());
    const Activation::Kind kind = formula ? KindOf(*formula) : Activation::kNone;
    if (kind == Activation::kNone) continue;
    rewriter.Replace(op, Activate({kind}, x));
    return true;
  }
  return false;
}

const bool kRegistered = RegisterRule(
    "RaiseActivations", passes::PassKind::kProgram,
    "Makes one op of a GELU or a SiLU that is written out, so that a GEMM can take it.", Raise);

}  // namespace
}  // namespace frit::gemm
