#include "frit/ir/reference/compare.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "absl/strings/str_format.h"
#include "frit/ir/error.h"
#include "frit/ir/primitives/primitives.h"

namespace frit {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

DType Coarser(DType a, DType b) { return FormatOf(a).epsilon >= FormatOf(b).epsilon ? a : b; }

void Account(const std::vector<Op*>& ops, Tolerance& tolerance) {
  for (const Op* op : ops) {
    if (op->def().is_composite()) {
      Account(Expand(*op)->body().ops(), tolerance);
      continue;
    }
    for (const Block* block : op->blocks()) Account(block->ops(), tolerance);
    if (op->num_operands() == 0 || op->Has(kMovesElements)) continue;
    ++tolerance.num_ops;
    if (op->results().empty() || op->result().is_empty()) continue;
    tolerance.reduction_length = std::max(tolerance.reduction_length, ReductionSize(*op).hint());
    for (Value result : op->results()) {
      if (IsFloat(result.dtype()))
        tolerance.precision = Coarser(tolerance.precision, result.dtype());
    }
  }
}

// Rounding errors add like a random walk. Sums of halves are kept in f32, so their length counts
// at that precision.
double DefaultFraction(DType dtype, const Tolerance& tolerance) {
  const DType precision = Coarser(tolerance.precision, dtype);
  const double sum_epsilon = FormatOf(IsHalf(precision) ? DType::kF32 : precision).epsilon;
  return FormatOf(precision).epsilon * (1 + std::log2(1 + tolerance.num_ops)) +
         sum_epsilon * 8 * std::sqrt(tolerance.reduction_length + tolerance.num_ops);
}

std::string IndexOf(int64_t position, const Shape& shape) {
  Ints index = RowMajorStrides(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    index[axis] = position / index[axis] % shape[axis];
  }
  return ToString(index);
}

std::string Printed(Scalar value) {
  return value.is_float() ? absl::StrFormat("%.9g", value.AsDouble()) : absl::StrCat(value.AsInt());
}

// Keeps the element that is furthest past its bound.
struct Worst {
  int64_t count = 0;
  int64_t position = 0;
  double error = 0;
  double allowed = 0;

  void Add(int64_t new_position, double new_error, double new_allowed) {
    if (count++ == 0 || new_error - new_allowed > error - allowed) {
      *this = {count, new_position, new_error, new_allowed};
    }
  }
};

Worst CompareFloats(const Tensor& actual, const Tensor& expected, const Tolerance& tolerance) {
  const bool is_explicit = tolerance.rtol || tolerance.atol;
  const double fraction = DefaultFraction(expected.dtype(), tolerance);
  const double scale = std::max({LargestFiniteMagnitude(expected), tolerance.least_scale,
                                 FormatOf(expected.dtype()).smallest_normal});
  const auto bound = [&](double magnitude) {
    if (!is_explicit) return fraction * std::max(scale, magnitude) + tolerance.noise;
    return tolerance.atol.value_or(1e-8) + tolerance.rtol.value_or(1e-5) * magnitude;
  };
  const std::vector<double> got = actual.ToDoubles();
  const std::vector<double> wanted = expected.ToDoubles();
  Worst worst;
  for (int64_t i = 0; i < std::ssize(got); ++i) {
    if (got[i] == wanted[i]) continue;
    if (tolerance.equal_nan && std::isnan(got[i]) && std::isnan(wanted[i])) continue;
    if (!std::isfinite(got[i]) || !std::isfinite(wanted[i])) {
      worst.Add(i, kInfinity, 0);
      continue;
    }
    const double error = std::abs(got[i] - wanted[i]);
    const double allowed = bound(std::abs(wanted[i]));
    if (error > allowed) worst.Add(i, error, allowed);
  }
  return worst;
}

Worst CompareIntegers(const Tensor& actual, const Tensor& expected) {
  const Ints got = actual.ToInts();
  const Ints wanted = expected.ToInts();
  Worst worst;
  for (int64_t i = 0; i < std::ssize(got); ++i) {
    if (got[i] == wanted[i]) continue;
    worst.Add(i, std::abs(static_cast<double>(static_cast<__int128>(got[i]) - wanted[i])), 0);
  }
  return worst;
}

}  // namespace

FloatFormat FormatOf(DType dtype) {
  if (dtype == DType::kBF16) return {0x1p-7, 0x1p-126, 0x1.fep127};
  if (dtype == DType::kF16) return {0x1p-10, 0x1p-14, 0x1.ffcp15};
  if (dtype == DType::kF32) return {0x1p-23, 0x1p-126, 0x1.fffffep127};
  return {0x1p-52, 0x1p-1022, std::numeric_limits<double>::max()};
}

Tolerance ToleranceFor(const std::vector<Op*>& ops) {
  Tolerance tolerance;
  Account(ops, tolerance);
  return tolerance;
}

Tolerance ToleranceFor(const Module& module) { return ToleranceFor(module.body().ops()); }

std::optional<std::string> FindMismatch(const Tensor& actual, const Tensor& expected,
                                        const Tolerance& tolerance) {
  if (actual.type() != expected.type()) {
    return absl::StrCat("the type is ", actual.type(), ", not ", expected.type());
  }
  const Worst worst = IsFloat(expected.dtype()) ? CompareFloats(actual, expected, tolerance)
                                                : CompareIntegers(actual, expected);
  if (worst.count == 0) return std::nullopt;
  return absl::StrFormat(
      "element %s is %s, not %s (error %.3g, allowed %.3g; %d of %d elements differ)",
      IndexOf(worst.position, expected.shape()), Printed(actual.Get(worst.position)),
      Printed(expected.Get(worst.position)), worst.error, worst.allowed, worst.count,
      expected.num_elements());
}

SummedTerms SummedTermsOf(Value value) {
  double factor = 1;
  const Op* op = value.producer();
  for (const int group = op ? op->group() : kNoGroup; op != nullptr && op->group() == group;) {
    const ScalarOp scalar_op = op->def().scalar_op;
    if (scalar_op == ScalarOp::kAdd || scalar_op == ScalarOp::kSubtract) {
      return {op->operands(), factor};
    }
    if (scalar_op == ScalarOp::kMultiply || scalar_op == ScalarOp::kDivide) {
      const auto scale = op->Has(kElementwise) ? FillValueOf(op->operand(1)) : std::nullopt;
      if (!scale || !std::isnormal(scale->AsDouble())) break;
      factor *= std::pow(std::abs(scale->AsDouble()), scalar_op == ScalarOp::kDivide ? -1 : 1);
    } else if (!op->Has(kMovesElements) && scalar_op != ScalarOp::kCast) {
      break;
    }
    op = op->operand(0).producer();
  }
  return {};
}

double SummedTerms::ScaleOf(const Tensor& term, int64_t count) const {
  const double largest = LargestFiniteMagnitude(term);
  if (term.num_elements() <= count || count == 0 || largest == 0) return factor * largest;
  double squares = 0;
  for (double value : term.ToDoubles()) {
    if (std::abs(value) <= largest) squares += (value / largest) * (value / largest);
  }
  const double walk = std::sqrt(squares / count);
  return factor * largest * std::max(walk, 1.0);
}

double LargestFiniteMagnitude(const Tensor& tensor) {
  // Attention masks use the lowest number for -Inf. As a scale it would hide every error.
  const double masked =
      IsFloat(tensor.dtype()) ? -0.99 * FormatOf(tensor.dtype()).largest : -kInfinity;
  double largest = 0;
  for (double value : tensor.ToDoubles()) {
    if (value > masked && value < kInfinity) largest = std::max(largest, std::abs(value));
  }
  return largest;
}

}  // namespace frit
