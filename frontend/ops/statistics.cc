// Order statistics, sums that pass over NaN, and histograms.

#include <algorithm>
#include <cmath>

#include "frit/frontend/host_ops/host_ops.h"
#include "frit/frontend/ops/support.h"

namespace frit::aten {
namespace {

// The lines of `self` along `dim`, or all of it as one line, along the last axis.
class Lines {
 public:
  explicit Lines(const Op& op) : self_(op["self"].value()), keeps_dims_(Flag(op, "keepdim")) {
    axes_ = ReducedAxes(self_, Optional(op, "dim"));
    lines_ = axes_.size() == 1 ? MoveAxes(self_, axes_[0], self_.rank() - 1) : Flatten(self_);
    last_ = lines_.rank() - 1;
    Require(lines_.dim(last_) > 0, "has no value over an empty axis of ", self_);
  }

  Value Sorted() const {
    return TakeAlong(lines_, last_, Argsort(lines_, last_, /*descending=*/false));
  }
  int64_t axis() const { return last_; }
  Size length() const { return lines_.dim(last_); }
  // How many of each line are not NaN, which come last.
  Value CountNumbers() const { return Sum(Cast(~IsNan(lines_), DType::kI64), {last_}, kKeepDims); }

  // The shape of the op's result.
  Sizes ReducedShape() const {
    Sizes shape = self_.sizes();
    for (int64_t axis : axes_) shape[axis] = 1;
    return keeps_dims_ ? shape : Permute(shape, OtherAxes(axes_, self_.rank()));
  }

  // The element of each line that has this rank, and where it was.
  Values At(Value rank) const {
    rank = BroadcastTo(rank, Spliced(lines_.sizes(), last_, last_ + 1, {1}));
    const Value position = Call(rank.module(), frontend::kRankedPosition, {lines_, rank});
    return {Reshape(TakeAlong(lines_, last_, position), ReducedShape()),
            Reshape(position, ReducedShape())};
  }

 private:
  Value self_;
  bool keeps_dims_;
  Ints axes_;
  int64_t last_;
  Value lines_;
};

// The lower of the two middle elements.
template <bool kSkipsNan>
Values Median(const Op& op) {
  const Lines lines(op);
  const Value count = lines.CountNumbers();
  const Value middle = Max(count - 1, 0) / 2;
  return lines.At(kSkipsNan ? middle : Select(Less(count, lines.length()), count, middle));
}

template <bool kSkipsNan>
Value MedianOfAll(const Op& op) {
  const Value x = op["self"].value();
  return x.numel() == 0 ? ScalarLike(x, std::nan("")) : Median<kSkipsNan>(op)[0];
}

Values KthValue(const Op& op) {
  const Lines lines(op);
  const Size k = op["k"].size();
  Require(k >= 1 && k <= lines.length(), "'k' must be from 1 to ", lines.length(), ", not ", k);
  return lines.At(SizeValue(op.module(), k - 1));
}

// The last element of the first longest run.
Values Mode(const Op& op) {
  const Lines lines(op);
  const Value x = lines.Sorted();
  const Value positions = Positions(x, lines.axis());
  const Value previous = IndexSelect(x, lines.axis(), Max(Flatten(positions) - 1, 0));
  const Value starts = Aten("cummax.default", {Select(NotEqual(x, previous), positions, 0), -1});
  return lines.At(Aten("argmax.default", {positions - starts, -1, kKeepDims}));
}

template <bool kSkipsNan>
Value Quantile(const Op& op) {
  const DType dtype = RequireFloat(op["self"].value()).dtype();
  const Value q = AsTensor(op.module(), op["q"], dtype);
  Require(q.rank() <= 1, "'q' must be a number or a vector, not ", q);
  Assert(GreaterEqual(q, 0) & LessEqual(q, 1), "quantile: q is not from 0 to 1");
  const Lines lines(op);
  const Value count = lines.CountNumbers();
  const Value fraction = Select(GreaterEqual(q, 0), Min(q, 1), 0);
  const Value among_numbers = Flatten(fraction) * Cast(Max(count - 1, 0), dtype);
  const Value rank = kSkipsNan
                         ? among_numbers
                         : Select(Less(count, lines.length()), lines.length() - 1, among_numbers);
  const Value sorted = lines.Sorted();
  const auto at = [&](ScalarOp rounding) {
    const Value whole = Min(Cast(Unary(rounding, rank), DType::kI64), lines.length() - 1);
    return TakeAlong(sorted, lines.axis(), whole);
  };
  const std::string& how = op["interpolation"].string();
  Value result;
  if (how == "linear" || how == "midpoint") {
    const Value weight = how == "linear" ? rank - Floor(rank) : ScalarLike(rank, 0.5);
    result = Aten("lerp.Tensor", {at(ScalarOp::kFloor), at(ScalarOp::kCeil), weight});
  } else {
    Require(how == "lower" || how == "higher" || how == "nearest",
            "'interpolation' must be linear, lower, higher, midpoint or nearest");
    result = at(how == "lower"    ? ScalarOp::kFloor
                : how == "higher" ? ScalarOp::kCeil
                                  : ScalarOp::kRound);
  }
  return Reshape(MoveAxes(result, lines.axis(), 0), Joined(q.sizes(), lines.ReducedShape()));
}

Value SumOfNumbers(const Op& op) {
  const Value x = op["self"].value();
  return Aten("sum.dim_IntList", {Select(IsNan(x), 0, x), op["dim"], op["keepdim"], op["dtype"]});
}

Value MeanOfNumbers(const Op& op) {
  const Value sum = RequireFloat(SumOfNumbers(op));
  const Value count =
      Aten("sum.dim_IntList", {~IsNan(RequireFloat(op.operand(0))), op["dim"], op["keepdim"]});
  return Cast(Widen(sum) / Cast(count, OpMath(sum.dtype())), sum.dtype());
}

// The ends of a histogram's bins: those given, or else those of the data. They differ.
std::pair<Value, Value> Bounds(Value x, const Floats& given) {
  Require(given.empty() || (std::isfinite(given[0] - given[1]) && given[0] <= given[1]),
          "the range must be finite, and its start at most its end");
  if (!given.empty() || x.numel() == 0)
    return {ScalarLike(x, given.empty() ? 0 : given[0]),
            ScalarLike(x, given.empty() ? 0 : given[1])};
  const Value low = ReduceMin(x, {0});
  const Value high = ReduceMax(x, {0});
  Assert(Less(Max(Abs(low), Abs(high)), kInfinity), "a histogram's range is not finite");
  return {low, high};
}

// What is outside all bins goes to one more.
Value CountInBins(Value bins, Value is_inside, Value weights, Size count) {
  const Value sums =
      Scatter(Fill(bins.module(), {count + 1}, 0, weights.dtype()),
              {Select(is_inside, bins, count)}, {0}, BroadcastTo(weights, bins.sizes()), "add");
  return Narrow(sums, 0, 0, count);
}

Value Histc(const Op& op) {
  const Value x = Widen(Detached(Flatten(op["self"].value())));
  const Size count = op["bins"].size();
  Require(count > 0, "'bins' must be positive");
  const Floats range = {op["min"].real(), op["max"].real()};
  const Value reals = IsFloat(x.dtype()) ? x : Cast(x, DType::kF64);
  auto [low, high] = Bounds(reals, range[0] == range[1] && !x.is_empty() ? Floats() : range);
  const Value margin = Cast(Equal(low, high), reals.dtype());
  low = low - margin;
  high = high + margin;
  const Value bins =
      Min(Max(Cast((reals - low) * count / (high - low), DType::kI64), 0), count - 1);
  const Value counts = CountInBins(bins, GreaterEqual(reals, low) & LessEqual(reals, high),
                                   Fill(op.module(), {}, 1, DType::kI64), count);
  return Cast(counts, op["self"].value().dtype());
}

// Of points with one column for each axis of the histogram. The edges follow it.
Values HistogramOf(const Op& op, Value points) {
  const Argument& bins = op["bins"];
  const int64_t rank = points.size(1);
  Values edges = bins.Is<Values>()  ? bins.values()
                 : bins.Is<Value>() ? Values{bins.value()}
                                    : Values();
  if (edges.empty()) {
    const Sizes counts = bins.Is<Ints>() ? bins.sizes() : Sizes{bins.size()};
    const Floats range = op["range"].is_none() ? Floats() : op["range"].floats();
    Require(std::ssize(counts) == rank && (range.empty() || std::ssize(range) == 2 * rank),
            "needs a count of bins, and two ends or none, for each of ", rank, " axes");
    for (int64_t axis = 0; axis < rank; ++axis) {
      const auto [low, high] =
          Bounds(Flatten(Narrow(points, 1, axis, 1)),
                 range.empty() ? range : Floats{range[2 * axis], range[2 * axis + 1]});
      const bool has_no_range = range.empty() && points.is_empty();
      const Value margin = Cast(Equal(low, high), points.dtype()) * 0.5;
      edges.push_back(Aten("linspace.default", {has_no_range ? low : low - margin,
                                                has_no_range ? high + 1 : high + margin,
                                                counts[axis] + 1, points.dtype()}));
    }
  }
  Require(std::ssize(edges) == rank, "needs edges for each of ", rank, " axes");
  Sizes shape;
  Value cells = Fill(op.module(), {points.dim(0)}, 0, DType::kI64);
  Value is_inside = Fill(op.module(), {}, true, DType::kBool);
  for (int64_t axis = 0; axis < rank; ++axis) {
    const Value own = edges[axis];
    Require(own.rank() == 1 && own.dim(0) > 1,
            "each axis needs a vector of at least two edges, not ", own);
    const Size count = shape.emplace_back(own.dim(0) - 1);
    const Value x = Flatten(Narrow(points, 1, axis, 1));
    cells = cells * count + Min(Aten("bucketize.Tensor", {x, own, false, true}) - 1, count - 1);
    is_inside =
        is_inside & GreaterEqual(x, Narrow(own, 0, 0, 1)) & LessEqual(x, Narrow(own, 0, count, 1));
  }
  const Value weight = op["weight"].value();
  Value counts =
      Reshape(CountInBins(cells, is_inside, weight ? Flatten(weight) : ScalarLike(points, 1),
                          NumElements(shape)),
              shape);
  if (Flag(op, "density")) {
    counts = counts / Sum(counts, Iota(rank));
    // One width at a time, since a cell's volume may underflow.
    for (int64_t axis = 0; axis < rank; ++axis)
      counts = counts / Along(Aten("diff.default", {edges[axis]}), axis, rank);
  }
  edges.insert(edges.begin(), counts);
  std::ranges::transform(edges, edges.begin(), Detached);
  return edges;
}

Values Histogram(const Op& op) {
  return HistogramOf(op, Along(RequireFloat(op["self"].value()), 0, 2));
}

Values HistogramOfPoints(const Op& op) {
  const Value x = RequireFloat(op["self"].value());
  Require(x.rank() >= 2, "needs at least two axes, not ", x);
  return HistogramOf(op, Reshape(x, {CountOver(x, Iota(x.rank() - 1)), x.dim(-1)}));
}

const bool kRegistered = [] {
  Define("median.default(Tensor self)", MedianOfAll<false>);
  Define("nanmedian.default(Tensor self)", MedianOfAll<true>);
  Define("median.dim(Tensor self, int dim, bool keepdim=False)", Median<false>);
  Define("nanmedian.dim(Tensor self, int dim, bool keepdim=False)", Median<true>);
  Define("kthvalue.default(Tensor self, int k, int dim=-1, bool keepdim=False)", KthValue);
  Define("mode.default(Tensor self, int dim=-1, bool keepdim=False)", Mode);
  constexpr std::string_view kOfQuantile =
      "(Tensor self, Operand q, int? dim=None, bool keepdim=False, str interpolation='linear')";
  Define(absl::StrCat("quantile.default|quantile.scalar", kOfQuantile), Quantile<false>,
         kHasEffects);
  Define(absl::StrCat("nanquantile.default|nanquantile.scalar", kOfQuantile), Quantile<true>,
         kHasEffects);
  constexpr std::string_view kOfSum =
      ".default(Tensor self, int[]? dim=None, bool keepdim=False, DType? dtype=None)";
  Define(absl::StrCat("nansum", kOfSum), SumOfNumbers, kPrefersF32);
  Define(absl::StrCat("nanmean", kOfSum), MeanOfNumbers, kPrefersF32);

  Define("histc.default(Tensor self, int bins=100, Scalar min=0, Scalar max=0)", Histc,
         kHasEffects);
  const auto define_histogram = [](std::string_view start, const Decomposition& decomposition) {
    Define(absl::StrCat(start, ", Tensor? weight=None, bool density=False)"), decomposition,
           kHasEffects);
  };
  define_histogram("histogram.bin_ct(Tensor self, int bins=100, float[]? range=None", Histogram);
  define_histogram("histogram.bins_tensor(Tensor self, Tensor bins", Histogram);
  define_histogram("histogramdd.default(Tensor self, int[] bins, float[]? range=None",
                   HistogramOfPoints);
  define_histogram("histogramdd.TensorList_bins(Tensor self, Tensor[] bins, float[]? range=None",
                   HistogramOfPoints);
  return true;
}();

}  // namespace
}  // namespace frit::aten
