// Finds attention in its written-out form: a GEMM, masks, a softmax and a second GEMM.

#include <algorithm>
#include <cmath>

#include "frit/backends/gemm/attention_rules.h"
#include "frit/ir/primitives/views.h"

namespace frit::gemm {
namespace {

using frontend::Attention;

constexpr size_t kMaxMasks = 4;

bool IsPlainGemm(const Op* op) {
  if (op == nullptr || !IsGemm(*op)) return false;
  const Gemm gemm = GemmOf(*op);
  return !gemm.x.view && !gemm.y.view && gemm.activation.kind == Activation::kNone &&
         gemm.y.value.dtype() == op->result().dtype() && !op->result().is_empty();
}

// A softmax along the last axis, with the guard that exporters put after it.
struct Weights {
  const Op* softmax = nullptr;
  // What makes the softmax's operand, but for reshapes, if nothing else reads that.
  const Op* scores = nullptr;
  bool masked_rows_give_zeros = false;
  bool nan_rows_give_zeros = false;
};

bool IsFillOf(Value value, double number) {
  const std::optional<Scalar> fill = FillValueOf(value);
  return fill && fill->AsDouble() == number;
}

// Whether `condition` is ~any(~(scores == -inf)) along each row.
bool FindsMaskedRows(Value condition, Value scores) {
  for (std::string_view name : {"bitwise_not", "reduce_max", "bitwise_not"}) {
    const Op* op = condition.ProducerIf(name);
    if (op == nullptr ||
        (name == "reduce_max" && (!KeepsDims(*op) || AxesOf(*op) != Ints{scores.rank() - 1}))) {
      return false;
    }
    condition = op->operand(0);
  }
  const Op* equal = condition.ProducerIf("equal");
  return equal != nullptr && equal->operand(0) == scores &&
         Same(condition.sizes(), scores.sizes()) && IsFillOf(equal->operand(1), -INFINITY);
}

std::optional<Weights> FindWeights(Value value) {
  const Op* guard = ExclusiveProducer(value);
  const bool is_guarded = guard != nullptr && guard->Is(kSelect) && IsFillOf(guard->operand(1), 0);
  const Op* softmax = is_guarded ? guard->operand(2).producer() : guard;
  if (softmax == nullptr || !softmax->Is("softmax") || softmax->result().rank() < 2 ||
      AxesOf(*softmax) != Ints{softmax->result().rank() - 1} ||
      !Same(softmax->result().symbolic_type(), guard->result().symbolic_type())) {
    return std::nullopt;
  }
  const Value scores = softmax->operand(0);
  const Value result = softmax->result();
  Weights weights{softmax, ExclusiveProducer(scores),
                  (*softmax)["masked_rows_give_zeros"].boolean()};
  if (!is_guarded) return weights;
  const Op* is_nan = guard->operand(0).ProducerIf("not_equal");
  if (is_nan != nullptr && is_nan->operands() == Values{result, result} && result.num_uses() == 3) {
    weights.nan_rows_give_zeros = true;
  } else if (FindsMaskedRows(guard->operand(0), scores) && result.num_uses() == 1 &&
             scores.num_uses() == 2) {
    const Op* reshape = scores.ProducerIf(kReshape);
    weights.scores =
        reshape != nullptr ? ExclusiveProducer(reshape->operand(0)) : scores.producer();
    weights.masked_rows_give_zeros = true;
  } else {
    return std::nullopt;
  }
  return weights;
}

// An add or a select on the scores.
struct Mask {
  const Op* op;
  // Which operand the scores are.
  int side;
};

// Collects the masks between the scores and their GEMM, outermost first, and returns that GEMM.
const Op* FindScores(const Op* op, std::vector<Mask>& masks) {
  if (op == nullptr || IsGemm(*op)) return op;
  if ((!op->Is(kAdd) && !op->Is(kSelect)) || masks.size() == kMaxMasks) return nullptr;
  const int first = op->Is(kSelect) ? 1 : 0;
  for (int side : {first, first + 1}) {
    if (!Same(op->operand(side).symbolic_type(), op->result().symbolic_type())) continue;
    masks.push_back({op, side});
    if (const Op* found = FindScores(ExclusiveProducer(op->operand(side)), masks)) return found;
    masks.pop_back();
  }
  return nullptr;
}

// The axes before the scores' last two, cut wherever a reshape on the way cuts them. A key that
// several heads share, or a mask that is added in another shape, then has strides along each.
class BatchAxes {
 public:
  explicit BatchAxes(const Size& matrices) : cuts_{1} {
    if (!Same(matrices, 1)) cuts_.push_back(matrices);
  }

  void CutAs(const Sizes& shape) {
    Size cut = 1;
    for (const Size& size : shape) {
      cut *= size;
      const auto above = std::ranges::find_if(
          cuts_, [&](const Size& other) { return ExactQuotient(other, cut).has_value(); });
      if (above != cuts_.end() && !Same(*above, cut) && ExactQuotient(cut, above[-1])) {
        cuts_.insert(above, cut);
      }
    }
  }

  Sizes With(const Size& rows, const Size& columns) const {
    Sizes shape;
    for (size_t cut = 1; cut < cuts_.size(); ++cut) shape.push_back(cuts_[cut] / cuts_[cut - 1]);
    shape.insert(shape.end(), {rows, columns});
    return shape;
  }

 private:
  // Each is the number of elements in the axes before it, and divides the next.
  Sizes cuts_;
};

Value SwapLastTwo(Value x) { return SwapAxes(x, x.rank() - 2, x.rank() - 1); }

class Match {
 public:
  Match(const Op& scores, std::vector<Mask> masks, const Weights& weights, const Op& mix)
      : scores_(scores),
        masks_(std::move(masks)),
        softmax_(*weights.softmax),
        mix_(mix),
        queries_(softmax_.result().dim(-2)),
        keys_(softmax_.result().dim(-1)),
        batch_(softmax_.result().numel() / queries_ / keys_),
        attention_{.masked_rows_give_zeros = weights.masked_rows_give_zeros,
                   .nan_rows_give_zeros = weights.nan_rows_give_zeros} {}

  // Adds ops whether or not it succeeds.
  std::optional<Attention> Build() {
    const Gemm first = GemmOf(scores_);
    const Gemm second = GemmOf(mix_);
    SymbolicView out = DenseView(mix_.result().sizes());
    if (!second.out_axes.empty()) out = Transposed(out, InversePermutation(second.out_axes));
    const Sizes& product = scores_.result().sizes();
    // Heads that share a key may be stacked as rows.
    const auto stacks_queries = [&](const Sizes& shape) {
      return ExactQuotient(shape.end()[-2], queries_).has_value();
    };
    if (!first.out_axes.empty() || second.x.transpose || second.bias || second.residual ||
        second.alpha != 1 || !Same(product.back(), keys_) || !Same(second.x.value.dim(-1), keys_) ||
        !stacks_queries(product) || !stacks_queries(out.shape) ||
        !Same(NumElements(out.shape) / out.shape.back() * keys_, softmax_.result().numel())) {
      return std::nullopt;
    }
    for (const Sizes& shape : {product, out.shape, softmax_.result().sizes()}) batch_.CutAs(shape);
    for (const Mask& mask : masks_) batch_.CutAs(mask.op->result().sizes());
    for (Value shared : {first.y.value, second.y.value}) {
      if (const Op* reshape = shared.ProducerIf(kReshape))
        batch_.CutAs(reshape->operand(0).sizes());
    }

    const Value query = first.x.transpose ? SwapLastTwo(first.x.value) : first.x.value;
    Sizes each_query = product;
    each_query.back() = query.dim(-1);
    attention_.operands = {
        {{Reshape(BroadcastTo(query, each_query), batch_.With(queries_, query.dim(-1)))},
         {ByKey(first.y.value, !first.y.transpose, product)},
         {ByKey(second.y.value, second.y.transpose, out.shape)}}};
    attention_.scale = first.alpha;
    const bool has_masks =
        std::ranges::all_of(masks_, [&](const Mask& mask) { return Apply(mask); }) &&
        (!first.bias || Add(first.beta == 1 ? first.bias : first.bias * first.beta, product)) &&
        (!first.residual || Add(first.residual, product));
    const std::optional<SymbolicView> written =
        Reshaped(out, batch_.With(queries_, out.shape.back()));
    if (!has_masks || !written) return std::nullopt;
    Ints order = Iota(std::ssize(written->shape));
    // An axis of one element has no stride, and may stay last.
    std::ranges::stable_sort(order, std::greater(), [&](int64_t axis) {
      return Same(written->shape[axis], 1) && axis + 1 < std::ssize(order)
                 ? INT64_MAX
                 : written->strides[axis].estimate();
    });
    if (!IsContiguous(Transposed(*written, order))) return std::nullopt;
    if (!std::ranges::is_sorted(order)) attention_.out_axes = order;
    return attention_;
  }

 private:
  // The right factor of `product`, with a row for each key, once for each matrix of the batch.
  Value ByKey(Value y, bool swaps, const Sizes& product) const {
    if (swaps) y = SwapLastTwo(y);
    Sizes repeated = product;
    repeated.end()[-2] /= queries_;
    repeated.back() = keys_;
    repeated.push_back(y.dim(-1));
    if (!Same(NumElements(repeated), y.numel())) {
      Sizes once = y.sizes();
      once.insert(once.end() - 2, 1);
      y = BroadcastTo(Reshape(y, once), repeated);
    }
    return Reshape(y, batch_.With(keys_, y.dim(-1)));
  }

  // `mask` broadcasts to `scores`, which is a reshape of the op's scores. This gives it the shape
  // in which it broadcasts to those, or is null if there is none.
  Value AlignedMask(Value mask, const Sizes& scores) const {
    mask = Unbroadcast(mask);
    const std::optional<Sizes> shape = AddendShape(mask, scores, batch_.With(queries_, keys_));
    return shape ? Reshape(mask, *shape) : Value();
  }

  bool Add(Value addend, const Sizes& scores) {
    addend = AlignedMask(addend, scores);
    if (!addend) return false;
    if (attention_.fill) addend = Select(Equal(attention_.fill, 0), addend, 0);
    attention_.bias = attention_.bias ? attention_.bias + addend : addend;
    return true;
  }

  // Whether the condition is that a key's position is at most the query's.
  bool IsCausal(Value condition) const {
    const auto counts = [](Value positions, const Size& size, int64_t axis) {
      positions = Unbroadcast(positions);
      const bool is_along_axis = Same(positions.numel(), size) && positions.rank() >= -axis &&
                                 Same(positions.dim(axis), size);
      if (const Op* reshape = positions.ProducerIf(kReshape)) positions = reshape->operand(0);
      return is_along_axis && positions.ProducerIf(kArange) != nullptr;
    };
    const Op* test = Unbroadcast(condition).ProducerIf("less_equal");
    return test != nullptr && counts(test->operand(0), keys_, -1) &&
           counts(test->operand(1), queries_, -2);
  }

  bool Apply(const Mask& mask) {
    const Op& op = *mask.op;
    if (op.Is(kAdd)) return Add(op.operand(1 - mask.side), op.result().sizes());
    const std::optional<Scalar> number = FillValueOf(op.operand(3 - mask.side));
    const bool is_causal = mask.side == 1 && IsFillOf(op.operand(2), -INFINITY) &&
                           op.result().rank() >= 2 && Same(op.result().dim(-1), keys_) &&
                           Same(op.result().dim(-2), queries_) && IsCausal(op.operand(0));
    // What is added under a select has to be masked by it, which takes the mask itself.
    if (is_causal && &mask == &masks_.back() && !attention_.fill && !GemmOf(scores_).bias &&
        !GemmOf(scores_).residual) {
      return attention_.is_causal = true;
    }
    const Value condition = AlignedMask(op.operand(0), op.result().sizes());
    if (!number || number->AsDouble() == 0 || !condition || attention_.fill) return false;
    const Value kept = ScalarLike(op.result(), 0);
    const Value masked = ScalarLike(op.result(), *number);
    attention_.fill =
        mask.side == 1 ? Select(condition, kept, masked) : Select(condition, masked, kept);
    return true;
  }

  const Op& scores_;
  const std::vector<Mask> masks_;
  const Op& softmax_;
  const Op& mix_;
  const Size queries_;
  const Size keys_;
  BatchAxes batch_;
  Attention attention_;
};

}  // namespace

bool RaiseAttention(Op& op, Rewriter& rewriter, const passes::PassContext& context) {
  if (!IsPlainGemm(&op)) return false;
  const std::optional<Weights> weights = FindWeights(op.operand(0));
  std::vector<Mask> masks;
  const Op* scores = weights ? FindScores(weights->scores, masks) : nullptr;
  if (!IsPlainGemm(scores) || scores->operand(0).is_empty()) return false;

  const Op* call =
      CreateIfTaken(op, context, [&] { return Match(*scores, masks, *weights, op).Build(); });
  if (call == nullptr) return false;
  rewriter.Replace(op, Reshape(call->result(), op.result().sizes()));
  return true;
}

}  // namespace frit::gemm
