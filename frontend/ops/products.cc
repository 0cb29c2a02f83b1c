// Matrix products and einsum.

#include <algorithm>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "frit/frontend/ops/numbers.h"
#include "frit/frontend/ops/support.h"
#include "frit/frontend/quantized/ops.h"

namespace frit::aten {
namespace {

Value AsRows(Value x) { return Reshape(x, {CountOver(x, Iota(x.rank() - 1)), x.dim(-1)}); }

Sizes WithLast(Value x, const Sizes& last) {
  return Spliced(x.sizes(), x.rank() - 1, x.rank(), last);
}

Value Linear(const Op& op) {
  const Value x = op["input"].value();
  const Value weight = op["weight"].value();
  const Value bias = op["bias"].value();
  Require(x.rank() >= 1 && (weight.rank() == 1 || weight.rank() == 2), "cannot multiply ", x,
          " by the weight ", weight);
  const Sizes shape = WithLast(x, WithLast(weight, {}));
  const Value product = Matmul(AsRows(x), AsRows(weight), false, true);
  if (bias && bias.rank() > 1) return Reshape(product, shape) + bias;
  return Reshape(bias ? product + bias : product, shape);
}

Value ScaledProduct(Value x, Value y, double alpha) {
  Require(x.rank() >= 1 && y.rank() >= 1, "cannot multiply ", x, " by ", y);
  // Threads can share one long sum, where they could not share a product of one element.
  if (x.rank() == 1 && y.rank() == 1 && IsFloat(x.dtype())) {
    Require(x.symbolic_type() == y.symbolic_type(), "cannot multiply ", x, " by ", y);
    return Cast(Scaled(Sum(Widen(x) * Widen(y), {0}), alpha), x.dtype());
  }
  const auto multiply = [&](Value a, Value b) { return Matmul(a, b, false, false, alpha); };
  if (y.rank() == 1) return Reshape(multiply(AsRows(x), Unsqueeze(y, 1)), WithLast(x, {}));
  if (y.rank() == 2) return Reshape(multiply(AsRows(x), y), WithLast(x, {y.dim(1)}));
  if (x.rank() > 1) return multiply(x, y);
  return Reshape(multiply(AsRows(x), y), Spliced(y.sizes(), y.rank() - 2, y.rank() - 1, {}));
}

Value Product(Value x, Value y) { return ScaledProduct(x, y, 1); }

// Of the op's last two operands.
template <int kFirstRank, int kSecondRank>
Value ScaledProductOfRanks(const Op& op, double alpha) {
  const Value x = op.operand(op.num_operands() - 2);
  const Value y = op.operand(op.num_operands() - 1);
  Require(x.rank() == kFirstRank && y.rank() == kSecondRank, "needs operands of rank ", kFirstRank,
          " and ", kSecondRank, ", not ", x, " and ", y);
  return ScaledProduct(x, y, alpha);
}

template <int kFirstRank, int kSecondRank>
Value ProductOfRanks(const Op& op) {
  return ScaledProductOfRanks<kFirstRank, kSecondRank>(op, 1);
}

template <int kFirstRank, int kSecondRank>
Value AddProduct(const Op& op) {
  // The sum is scaled before it is rounded, because alpha may be what keeps it within f16.
  const DType math = OpMath(op.operand(1).dtype());
  const Scalar alpha = NumberWithin(op, "alpha", math);
  const Value product = IsHalf(op.operand(1).dtype())
                            ? ScaledProductOfRanks<kFirstRank, kSecondRank>(op, alpha.AsDouble())
                            : Scaled(ProductOfRanks<kFirstRank, kSecondRank>(op), alpha);
  const Value bias = op["self"].value();
  Require(BroadcastShapes(bias.sizes(), product.sizes()) == product.sizes(), "cannot broadcast ",
          bias, " to the product ", product);
  // A NaN in the bias must not get through a beta of 0.
  return op["beta"].real() == 0 ? product : product + ScaledWithin(bias, op, "beta", math);
}

Value Outer(Value x, Value y) {
  Require(x.rank() == 1 && y.rank() == 1, "needs two vectors, not ", x, " and ", y);
  return Unsqueeze(x, 1) * y;
}

// A tensor with one label for each axis.
struct Term {
  Value value;
  Ints labels;

  Ints AxesFor(const Ints& wanted) const {
    Ints axes;
    for (int64_t label : wanted) axes.push_back(std::ranges::find(labels, label) - labels.begin());
    return axes;
  }
  Sizes SizesOf(const Ints& wanted) const { return Permute(value.sizes(), AxesFor(wanted)); }
  Value Arranged(const Ints& order) const { return PermuteAxes(value, AxesFor(order)); }
  // One matrix for each element of the batch.
  Value Stacked(const Ints& batch, const Ints& rows, const Ints& columns) const {
    return Reshape(
        Arranged(Joined(batch, Joined(rows, columns))),
        Joined(SizesOf(batch), {NumElements(SizesOf(rows)), NumElements(SizesOf(columns))}));
  }
};

Ints Only(Ints labels, const Ints& allowed) {
  std::erase_if(labels, [&](int64_t label) { return !Contains(allowed, label); });
  return labels;
}

Ints Except(Ints labels, const Ints& unwanted) {
  std::erase_if(labels, [&](int64_t label) { return Contains(unwanted, label); });
  return labels;
}

Term SumAllBut(const Term& term, const Ints& kept) {
  const Ints axes = term.AxesFor(Except(term.labels, kept));
  if (axes.empty()) return term;
  // As in `sum`, integers become i64.
  const DType dtype = IsFloat(term.value.dtype()) ? term.value.dtype() : DType::kI64;
  return {Cast(Sum(Widen(Cast(term.value, dtype)), axes), dtype), Only(term.labels, kept)};
}

Term Contract(const Term& first, const Term& second, const Ints& kept) {
  const Term x = SumAllBut(first, Joined(kept, second.labels));
  const Term y = SumAllBut(second, Joined(kept, first.labels));
  const Ints batch = Only(Only(x.labels, y.labels), kept);
  const Ints inner = Except(x.labels, kept);
  const Ints rows = Except(x.labels, y.labels);
  const Ints columns = Except(y.labels, x.labels);
  const bool transpose_y = !inner.empty() && y.labels.back() == inner.back();
  const DType dtype = ResultType({x.value, y.value});
  const Value left = Cast(x.Stacked(batch, rows, inner), dtype);
  const Value right = Cast(
      transpose_y ? y.Stacked(batch, columns, inner) : y.Stacked(batch, inner, columns), dtype);
  const Value product = inner.empty() ? left * right : Matmul(left, right, false, transpose_y);
  return {Reshape(product, Joined(x.SizesOf(Joined(batch, rows)), y.SizesOf(columns))),
          Joined(batch, Joined(rows, columns))};
}

// Takes the diagonal of each repeated label, and drops axes of one element, which broadcast.
Term Simplified(Term term) {
  for (int64_t axis = 0; axis < term.value.rank(); ++axis) {
    const int64_t label = term.labels[axis];
    const int64_t first = term.AxesFor({label})[0];
    if (first == axis) continue;
    Require(term.value.dim(first) == term.value.dim(axis), "a repeated label has two sizes");
    return Simplified(
        {Diagonal(term.value, 0, first, axis),
         Joined(Permute(term.labels, OtherAxes({first, axis}, term.value.rank())), {label})});
  }
  Ints labels = term.labels;
  std::erase_if(labels, [&](int64_t label) { return Same(term.SizesOf({label})[0], 1); });
  return {Reshape(term.value, term.SizesOf(labels)), labels};
}

// The labels that are still needed once the terms at `first` and `second` are contracted.
Ints NeededBeyond(const std::vector<Ints>& terms, size_t first, size_t second, Ints output) {
  for (size_t other = 0; other < terms.size(); ++other) {
    if (other != first && other != second) output = Joined(output, terms[other]);
  }
  return output;
}

// Each step's result takes the place of its first term, and its second is removed.
struct ContractionOrder {
  std::vector<std::pair<size_t, size_t>> steps;
  double multiplies = 0;
};

// It tries every order for a few terms. With more it takes the cheapest step each time. Only a
// clear gain moves it from the order of writing, which is the one that rounds as PyTorch does.
ContractionOrder CheapestOrder(const std::vector<Ints>& terms, const Ints& output,
                               const std::map<int64_t, Size>& sizes) {
  constexpr size_t kFewTerms = 6;
  constexpr double kClearGain = 1.25;
  const auto labels_of = [&](size_t first, size_t second) {
    return Joined(terms[first], Except(terms[second], terms[first]));
  };
  const auto completed = [&](size_t first, size_t second) {
    std::vector<Ints> rest = terms;
    rest[first] = Only(labels_of(first, second), NeededBeyond(terms, first, second, output));
    rest.erase(rest.begin() + static_cast<int64_t>(second));
    return CheapestOrder(rest, output, sizes);
  };
  ContractionOrder best;
  const size_t candidates = std::min(terms.size(), 4 * kFewTerms);
  for (size_t first = 0; first < candidates; ++first) {
    for (size_t second = first + 1; second < candidates; ++second) {
      ContractionOrder order =
          terms.size() <= kFewTerms ? completed(first, second) : ContractionOrder();
      double multiplies = 1;
      for (int64_t label : labels_of(first, second))
        multiplies *= static_cast<double>(sizes.at(label).estimate());
      order.multiplies += multiplies;
      order.steps.insert(order.steps.begin(), {first, second});
      if (best.steps.empty() || kClearGain * order.multiplies < best.multiplies) best = order;
    }
  }
  if (terms.size() <= kFewTerms) return best;
  ContractionOrder order = completed(best.steps[0].first, best.steps[0].second);
  order.steps.insert(order.steps.begin(), best.steps[0]);
  return order;
}

// Multiplies the terms, and sums over each label that is not in `output`.
Value SumOfProducts(std::vector<Term> terms, const Ints& output) {
  std::map<int64_t, Size> sizes;
  for (const Term& term : terms) {
    for (int64_t label : term.labels) {
      Size& size = sizes.try_emplace(label, 1).first->second;
      size = BroadcastShapes(Sizes{size}, term.SizesOf({label}))[0];
    }
  }
  // Only now have guards shown which symbolic sizes are 1.
  for (Term& term : terms) term = Simplified(term);
  Sizes shape;
  for (int64_t label : output) {
    Require(sizes.contains(label) && std::ranges::count(output, label) == 1,
            "each label of the output must be distinct, and be an operand's");
    shape.push_back(sizes[label]);
  }
  const auto all_labels = [&] {
    std::vector<Ints> labels;
    for (const Term& term : terms) labels.push_back(term.labels);
    return labels;
  };
  const bool is_alone = terms.size() == 1;
  const auto steps = CheapestOrder(all_labels(), output, sizes).steps;
  // In another order than PyTorch's, a step in halves could overflow.
  const DType dtype = terms[0].value.dtype();
  const bool widens =
      std::ranges::any_of(steps, [](auto step) { return step.second > 1; }) && IsHalf(dtype) &&
      std::ranges::all_of(terms, [&](const Term& term) { return term.value.dtype() == dtype; });
  for (Term& term : terms) term.value = widens ? Widen(term.value) : term.value;
  for (const auto& [first, second] : steps) {
    terms[first] =
        Contract(terms[first], terms[second], NeededBeyond(all_labels(), first, second, output));
    terms.erase(terms.begin() + static_cast<int64_t>(second));
  }
  Term result = terms[0];
  if (is_alone && sizes.size() > output.size() && !IsFloat(result.value.dtype())) {
    result.value = Cast(result.value, DType::kI64);
  }
  result = SumAllBut(result, output);
  if (widens) result.value = Cast(result.value, dtype);
  return Reshape(result.Arranged(Only(output, result.labels)), shape);
}

// A letter is its own label. An ellipsis stands for -count, ..., -1, so that ellipses line up.
Ints ParseLabels(std::string_view text, int64_t ellipsis_count) {
  Ints labels;
  for (bool has_ellipsis = false; !text.empty();) {
    if (!has_ellipsis && absl::ConsumePrefix(&text, "...")) {
      has_ellipsis = true;
      for (int64_t label = -ellipsis_count; label < 0; ++label) labels.push_back(label);
      continue;
    }
    Require(absl::ascii_isalpha(text[0]), "the equation has a bad label at '", text, "'");
    labels.push_back(text[0]);
    text.remove_prefix(1);
  }
  return labels;
}

Value Einsum(const Op& op) {
  const std::string equation = absl::StrReplaceAll(op["equation"].string(), {{" ", ""}});
  const size_t arrow = equation.find("->");
  std::vector<Term> terms;
  Ints all_labels;
  int64_t ellipsis_count = 0;
  for (std::string_view text : absl::StrSplit(std::string_view(equation).substr(0, arrow), ',')) {
    Require(std::ssize(terms) < op.num_operands(), "the equation has more terms than operands");
    const Value value = op.operand(static_cast<int>(terms.size()));
    const int64_t unlabelled = value.rank() - std::ssize(ParseLabels(text, 0));
    terms.push_back({value, ParseLabels(text, unlabelled)});
    Require(std::ssize(terms.back().labels) == value.rank(), "'", text, "' does not fit ", value);
    ellipsis_count = std::max(ellipsis_count, unlabelled);
    all_labels = Joined(all_labels, terms.back().labels);
  }
  Require(std::ssize(terms) == op.num_operands(), "the equation has fewer terms than operands");
  if (arrow != std::string::npos) {
    return SumOfProducts(terms, ParseLabels(equation.substr(arrow + 2), ellipsis_count));
  }
  Ints output = ParseLabels("...", ellipsis_count);
  for (int64_t letter = 'A'; letter <= 'z'; ++letter) {
    if (std::ranges::count(all_labels, letter) == 1) output.push_back(letter);
  }
  return SumOfProducts(terms, output);
}

Value Tensordot(const Op& op) {
  const Value x = op["self"].value();
  const Value y = op["other"].value();
  const Ints x_axes = AxesOf(x, op["dims_self"].ints());
  const Ints y_axes = AxesOf(y, op["dims_other"].ints());
  Require(x_axes.size() == y_axes.size(), "needs as many axes of each operand");
  Ints y_labels = Range(x.rank(), x.rank() + y.rank());
  for (size_t i = 0; i < y_axes.size(); ++i) y_labels[y_axes[i]] = x_axes[i];
  return Cast(SumOfProducts({{x, Iota(x.rank())}, {y, y_labels}},
                            Except(Joined(Iota(x.rank()), y_labels), x_axes)),
              x.dtype());
}

const bool kRegistered = [] {
  Define("linear.default(Tensor input, Tensor weight, Tensor? bias=None)", Linear);
  Define("matmul.default(Tensor self, Tensor other)",
         [](const Op& op) { return Product(op.operand(0), op.operand(1)); });
  Define("dot.default(Tensor self, Tensor tensor)", ProductOfRanks<1, 1>);
  Define("mv.default(Tensor self, Tensor vec)", ProductOfRanks<2, 1>);
  Define("mm.default(Tensor self, Tensor mat2)", ProductOfRanks<2, 2>);
  Define("_int_mm.default(Tensor self, Tensor mat2)", [](const Op& op) {
    Require(op.operand(0).rank() == 2 && op.operand(1).rank() == 2, "takes two matrices");
    return frontend::IntegerMatmul(op.operand(0), op.operand(1), {}, {});
  });
  Define("bmm.default(Tensor self, Tensor mat2)", ProductOfRanks<3, 3>);
  Define("addmv.default(Tensor self, Tensor mat, Tensor vec, Scalar beta=1, Scalar alpha=1)",
         AddProduct<2, 1>);
  Define("addmm.default(Tensor self, Tensor mat1, Tensor mat2, Scalar beta=1, Scalar alpha=1)",
         AddProduct<2, 2>);
  Define(
      "baddbmm.default(Tensor self, Tensor batch1, Tensor batch2, Scalar beta=1, Scalar alpha=1)",
      AddProduct<3, 3>);
  Define("outer.default(Tensor self, Tensor vec2)",
         [](const Op& op) { return ApplyPromoted(op, kArithmetic, Outer); });
  Define("einsum.default(str equation, Tensor[] tensors, int[]? path=None)", Einsum);
  Define("tensordot.default(Tensor self, Tensor other, int[] dims_self, int[] dims_other)",
         Tensordot);
  return true;
}();

}  // namespace
}  // namespace frit::aten
