// Ops whose results' shapes depend on data.

#include "frit/frontend/ops/masks.h"

#include "frit/frontend/host_ops/host_ops.h"
#include "frit/frontend/ops/scan.h"
#include "frit/frontend/ops/support.h"

namespace frit::aten {
namespace {

// Tensors that one mask indexes must get the same size, so its count is made only once.
Value CountOf(Value mask) {
  for (const Op* user : mask.users()) {
    if (user->Is(frontend::kCountTrue)) return user->result();
  }
  return Call(mask.module(), frontend::kCountTrue, {mask});
}

// One row for each position.
Value Coordinates(Value positions, const Sizes& shape) {
  if (shape.empty()) return Fill(positions.module(), {positions.dim(0), 0}, 0, DType::kI64);
  return Aten("stack.default", {Unraveled(positions, shape), 1});
}

Values FindNonzero(const Op& op) { return {TruePositions(op.operand(0))}; }

Value FirstNonzero(const Op& op) {
  const Value x = op["self"].value();
  const Value positions =
      Call(op.module(), frontend::kTruePositions, {Cast(x, DType::kBool), op["size"]});
  return Select(Unsqueeze(Less(positions, 0), 1), op["fill_value"].size(),
                Coordinates(positions, x.sizes()));
}

Sizes MaskedShape(const Op& op) {
  Require(op["mask"].value().dtype() == DType::kBool, "the mask must be bool, not ",
          op["mask"].value());
  return BroadcastShapes(op["self"].value().sizes(), op["mask"].value().sizes());
}

// The order of a matrix's rows, by stable sorts from its last column to its first.
Value LexicalOrder(Value rows) {
  if (Same(rows.dim(1), 1)) return Argsort(Flatten(rows), 0, /*descending=*/false);
  const ScanValues operands{.carried = {Arange(rows.module(), rows.dim(0))},
                            .sequences = {Transpose(rows, {1, 0})}};
  return Scan(operands, /*reverse=*/true, {}, [](const ScanValues& step) {
    const Value order = step.carried[0];
    return Values{Gather(order, {Argsort(Gather(step.sequences[0], {order}, {0}), 0, false)}, {0})};
  })[0];
}

// With the axis of the entries first.
Value EntriesOf(const Op& op) {
  const Value x = op["self"].value();
  const Argument& dim = Optional(op, "dim");
  return dim.is_none() ? Flatten(x) : MoveAxes(x, NormalizeAxis(dim.integer(), x.rank()), 0);
}

template <bool kSorts>
Values FindRuns(const Op& op) {
  const auto [order, is_first, starts] = Runs::Find(EntriesOf(op), kSorts);
  return {order, is_first, starts};
}

Values Unique(const Op& op) {
  const Value x = op["self"].value();
  const Runs runs{Found(op, 0), Found(op, 1), Found(op, 2)};
  const Value entries = Detached(Gather(EntriesOf(op), {runs.Firsts()}, {0}));
  if (const Argument& dim = Optional(op, "dim"); !dim.is_none()) {
    return {MoveAxes(entries, 0, NormalizeAxis(dim.integer(), x.rank())), runs.Numbers(),
            runs.Lengths()};
  }
  const Value none = Fill(op.module(), {0}, 0, DType::kI64);
  const Value numbers = op.def().name().starts_with("aten.unique_consecutive")
                            ? Cumsum(Cast(runs.is_first, DType::kI64), 0) - 1
                            : runs.Numbers();
  return {entries, Flag(op, "return_inverse") ? Reshape(numbers, x.sizes()) : none,
          Flag(op, "return_counts") ? runs.Lengths() : none};
}

Values FindBins(const Op& op) {
  const Value x = op["self"].value();
  Require(x.rank() == 1 && IsInteger(x.dtype()), "needs a vector of integers, not ", x);
  const Size least = op["minlength"].size();
  Require(least >= 0, "'minlength' must not be negative");
  if (x.dim(0) == 0) return {Arange(op.module(), least)};
  const Value count = Max(Cast(ReduceMax(x, {0}), DType::kI64) + 1, least);
  return {Arange(op.module(), ReadSize(count, least.least()))};
}

Value Bincount(const Op& op) {
  const Value x = op["self"].value();
  Assert(GreaterEqual(x, 0), "bincount: a value is negative");
  const Value weights = op["weights"].value();
  const Value terms = !weights ? Fill(op.module(), x.sizes(), 1, DType::kI64)
                      : weights.dtype() == DType::kF32 ? weights
                                                       : Cast(weights, DType::kF64);
  return Scatter(Fill(op.module(), Found(op).sizes(), 0, terms.dtype()), {x}, {0}, terms, "add");
}

// With the axis to repeat along.
std::pair<Value, int64_t> RepeatedOf(const Op& op) {
  const Value x = op["self"].value();
  if (op["dim"].is_none()) return {Flatten(x), 0};
  return {x, NormalizeAxis(op["dim"].integer(), x.rank())};
}

// One for each element.
Value RepeatsOf(const Op& op) {
  const Value repeats = op["repeats"].value();
  Require(repeats.rank() <= 1 && IsInteger(repeats.dtype()),
          "the repeats must be a vector of integers, not ", repeats);
  if (Optional(op, "self").is_none()) return Cast(Flatten(repeats), DType::kI64);
  const auto [x, axis] = RepeatedOf(op);
  return BroadcastTo(Cast(repeats, DType::kI64), {x.dim(axis)});
}

void CountRepeats(Op& op) {
  if (!op["output_size"].is_none()) return;
  op.SetArgument("output_size", ReadSize(Max(Sum(RepeatsOf(op), {0}), 0), 0));
}

// Which element each of the result's is: the count of those whose copies have ended by then.
Value RepeatedPositions(const Op& op) {
  const Value repeats = RepeatsOf(op);
  const Size size = op["output_size"].size();
  Assert(GreaterEqual(repeats, 0), "repeat_interleave: a repeat is negative");
  Assert(Equal(Sum(repeats, {0}), size),
         "repeat_interleave: the repeats do not add up to output_size");
  const Value ends = Min(Max(Cumsum(repeats, 0), 0), size);
  const Value endings = Scatter(Fill(op.module(), {size + 1}, 0, DType::kI64), {ends}, {0},
                                Fill(op.module(), ends.sizes(), 1, DType::kI64), "add");
  return Cumsum(Narrow(endings, 0, 0, size), 0);
}

const bool kRegistered = [] {
  DefineFromData("nonzero.default|argwhere.default(Tensor self)", FindNonzero,
                 [](const Op& op) { return Coordinates(Found(op), op.operand(0).sizes()); });
  for (std::string_view signature :
       {"nonzero_numpy.default(Tensor self)", "where.default(Tensor condition)"}) {
    DefineFromData(signature, FindNonzero, [](const Op& op) {
      return Unraveled(Found(op), AtLeast1d(op.operand(0)).sizes());
    });
  }
  Define("nonzero_static.default(Tensor self, int size, int fill_value=-1)", FirstNonzero);
  DefineFromData(
      "masked_select.default(Tensor self, Tensor mask)",
      [](const Op& op) {
        return Values{TruePositions(BroadcastTo(op.operand(1), MaskedShape(op)))};
      },
      [](const Op& op) {
        return Gather(Flatten(BroadcastTo(op.operand(0), MaskedShape(op))), {Found(op)}, {0});
      });
  DefineFromData(
      "_unique2.default(Tensor self, bool sorted=True, bool return_inverse=False, bool "
      "return_counts=False)",
      FindRuns<true>, Unique);
  DefineFromData("_unique.default(Tensor self, bool sorted=True, bool return_inverse=False)",
                 FindRuns<true>, [](const Op& op) {
                   const Values results = Unique(op);
                   return Values{results[0], results[1]};
                 });
  DefineFromData(
      "unique_dim.default(Tensor self, int dim, bool sorted=True, bool return_inverse=False, bool "
      "return_counts=False)",
      FindRuns<true>, Unique);
  DefineFromData(
      "unique_consecutive.default(Tensor self, bool return_inverse=False, bool "
      "return_counts=False, int? dim=None)",
      FindRuns<false>, Unique);
  DefineFromData("bincount.default(Tensor self, Tensor? weights=None, int minlength=0)", FindBins,
                 Bincount, kHasEffects);
  DefineReading(
      "repeat_interleave.Tensor(Tensor repeats, int? output_size=None)", CountRepeats,
      [](const Op& op) { return Cast(RepeatedPositions(op), op.operand(0).dtype()); }, kHasEffects);
  DefineReading(
      "repeat_interleave.self_Tensor(Tensor self, Tensor repeats, int? dim=None, int? "
      "output_size=None)",
      CountRepeats,
      [](const Op& op) {
        const auto [x, axis] = RepeatedOf(op);
        return IndexSelect(x, axis, RepeatedPositions(op));
      },
      kHasEffects);
  return true;
}();

}  // namespace

Value TruePositions(Value x) {
  const Value mask = Cast(x, DType::kBool);
  return Call(x.module(), frontend::kTruePositions,
              {mask, ReadSize(CountOf(mask), 0, mask.numel())});
}

Values Unraveled(Value positions, const Sizes& shape) {
  Values indices(shape.size());
  for (size_t axis = shape.size(); axis-- > 1;) {
    indices[axis] = positions % shape[axis];
    positions = positions / shape[axis];
  }
  indices.at(0) = positions;
  return indices;
}

Runs Runs::Find(Value x, bool sorts) {
  const Value positions = Arange(x.module(), x.dim(0));
  const Value rows = Reshape(x, {x.dim(0), CountOver(x, Range(1, x.rank()))});
  const Value order = sorts ? LexicalOrder(rows) : positions;
  const Value previous = Gather(order, {Max(positions - 1, 0)}, {0});
  const Value differs = NotEqual(Gather(rows, {order}, {0}), Gather(rows, {previous}, {0}));
  const Value is_first = Equal(positions, 0) | ReduceMax(differs, {1});
  return {order, is_first, TruePositions(is_first)};
}

Value Runs::Firsts() const { return Gather(order, {starts}, {0}); }

Value Runs::Lengths() const {
  const Value next = Arange(starts.module(), starts.dim(0)) + 1;
  const Value next_start = Gather(starts, {Min(next, starts.dim(0) - 1)}, {0});
  return Select(Less(next, starts.dim(0)), next_start, order.dim(0)) - starts;
}

Value Runs::Numbers() const {
  return Scatter(order, {order}, {0}, Cumsum(Cast(is_first, DType::kI64), 0) - 1, "assign");
}

}  // namespace frit::aten
