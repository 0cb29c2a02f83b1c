// Gathers and scatters.

#include <algorithm>

#include "frit/frontend/ops/masks.h"
#include "frit/frontend/ops/numbers.h"
#include "frit/frontend/ops/support.h"

namespace frit::aten {
namespace {

bool IsMask(Value index) {
  return index && (index.dtype() == DType::kBool || index.dtype() == DType::kU8);
}

// A negative index counts from the end.
Value Wrapped(Value index, Size length) {
  Require(IsInteger(index.dtype()), "an index must be an integer, not ", index);
  index = Cast(index, DType::kI64);
  return Select(Less(index, 0), index + length, index);
}

// The list in x[:, i, j], as the primitives take it.
struct AdvancedIndex {
  AdvancedIndex(Value x, const Values& given) {
    Require(std::ssize(given) <= x.rank(), "too many indices for ", x);
    for (int64_t axis = 0; axis < std::ssize(given); ++axis) {
      if (!given[axis]) continue;
      Require(!IsMask(given[axis]), "a mask must first be turned into indices");
      indices.push_back(Wrapped(given[axis], x.dim(axis)));
      axes.push_back(axis);
      shape = BroadcastShapes(shape, given[axis].sizes());
    }
    Require(!axes.empty(), "needs an index");
    if (axes.back() - axes[0] + 1 == std::ssize(axes)) place = axes[0];
  }

  Values indices;
  Ints axes;
  Sizes shape;
  // Where the indices' axes are in the result: in place if they are adjacent, else in front.
  int64_t place = 0;
};

// Gives each of a mask's axes an index, which has the positions at which the mask is true.
void ReplaceMasks(Op& op) {
  const Value x = op["self"].value();
  if (std::ranges::none_of(op["indices"].values(), IsMask)) return;
  Values indices;
  for (Value index : Values(op["indices"].values())) {
    if (!IsMask(index)) {
      indices.push_back(index);
      continue;
    }
    const auto first = x.sizes().begin() + std::ssize(indices);
    Require(index.rank() > 0 && std::ssize(indices) + index.rank() <= x.rank() &&
                index.sizes() == Sizes(first, first + index.rank()),
            "the mask ", index, " does not fit axis ", indices.size(), " of ", x);
    std::ranges::copy(Unraveled(TruePositions(index), index.sizes()), std::back_inserter(indices));
  }
  op.SetArgument("indices", std::move(indices));
}

// That needs no count of the elements that the mask picks.
bool PutsOneValueUnderAMask(const Op& op) {
  return std::ranges::any_of(op["indices"].values(), IsMask) && op.num_operands() == 3 &&
         Same(op["values"].value().numel(), 1);
}

Value Index(const Op& op) {
  const Value x = op["self"].value();
  const AdvancedIndex index(x, op["indices"].values());
  return MoveAxes(Gather(x, index.indices, index.axes), 0, index.place, std::ssize(index.shape));
}

std::string_view AddOrAssign(bool adds) { return adds ? "add" : "assign"; }

Value IndexPut(const Op& op) {
  const Value x = op["self"].value();
  const Values& given = op["indices"].values();
  Value values = Cast(op["values"].value(), x.dtype());
  if (PutsOneValueUnderAMask(op)) {
    const auto mask = std::ranges::find_if(given, IsMask);
    const int64_t later_axes = x.rank() - (mask - given.begin()) - mask->rank();
    Require(later_axes >= 0, "too many indices for ", x);
    const Value picks =
        Reshape(Cast(*mask, DType::kBool), Joined(mask->sizes(), Sizes(later_axes, 1)));
    values = Reshape(values, {});
    if (Flag(op, "accumulate")) values = Cast(Widen(x) + Widen(values), x.dtype());
    return Select(BroadcastTo(picks, x.sizes()), values, x);
  }
  const AdvancedIndex index(x, given);
  const Sizes shape = Spliced(Permute(x.sizes(), OtherAxes(index.axes, x.rank())), index.place,
                              index.place, index.shape);
  while (values.rank() > std::ssize(shape) && values.dim(0) == 1) {
    values = Reshape(values, Spliced(values.sizes(), 0, 1, {}));
  }
  values = MoveAxes(BroadcastTo(values, shape), index.place, 0, std::ssize(index.shape));
  return Scatter(x, index.indices, index.axes, values, AddOrAssign(Flag(op, "accumulate")));
}

Value IndexVector(const Op& op) {
  Require(op["index"].value().rank() <= 1, "the index must be a vector, not ", op["index"].value());
  return AtLeast1d(op["index"].value());
}

Value SelectByIndex(const Op& op) {
  const Value x = op["self"].value();
  const Value result = IndexSelect(AtLeast1d(x), AxisOf(x, op["dim"].integer()), IndexVector(op));
  return x.rank() == 0 ? Reshape(result, {}) : result;
}

// Combines `source` into the slices of `self` that `index` picks along `dim`.
Value UpdateSlices(const Op& op, Value source, std::string_view combine) {
  const Value x = AtLeast1d(op["self"].value());
  const Value index = IndexVector(op);
  const int64_t axis = AxisOf(x, op["dim"].integer());
  const Sizes shape = Spliced(x.sizes(), axis, axis + 1, index.sizes());
  source = AtLeast1d(source);
  Require(source.sizes() == shape, "'source' must be ", ToString(shape), ", not ", source);
  return Reshape(Scatter(x, {index}, {axis}, MoveAxes(source, axis, 0), combine),
                 op["self"].value().sizes());
}

Value IndexFill(const Op& op) {
  const Value x = AtLeast1d(op["self"].value());
  const int64_t axis = AxisOf(x, op["dim"].integer());
  const Value index = Wrapped(IndexVector(op), x.dim(axis));
  // By a mask, so that a repeated index counts once in the gradient of the value.
  const Value is_filled =
      Scatter(Fill(op.module(), {x.dim(axis)}, false, DType::kBool), {index}, {0},
              Fill(op.module(), index.sizes(), true, DType::kBool), "assign");
  return Reshape(Select(Along(is_filled, axis, x.rank()), ElementWithin(op, "value", x.dtype()), x),
                 op["self"].value().sizes());
}

Value GatherAlong(const Op& op) {
  const Value x = AtLeast1d(op["self"].value());
  const Value index = op["index"].value();
  Require(AtLeast1d(index).rank() == x.rank(), "the index ", index, " must have the rank of ", x);
  return Reshape(TakeAlong(x, AxisOf(x, op["dim"].integer()), AtLeast1d(index)), index.sizes());
}

Value TakeAlongDim(const Op& op) {
  Value x = op["self"].value();
  Value index = op["indices"].value();
  if (op["dim"].is_none()) return Gather(Flatten(x), {Flatten(index)}, {0});
  Require(index.rank() == x.rank(), "the index ", index, " must have the rank of ", x);
  const int64_t axis = NormalizeAxis(op["dim"].integer(), x.rank());
  const Sizes shape = BroadcastShapes(Spliced(x.sizes(), axis, axis + 1, {1}), index.sizes());
  x = BroadcastTo(x, Spliced(shape, axis, axis + 1, {x.dim(axis)}));
  return TakeAlong(x, axis, BroadcastTo(Wrapped(index, x.dim(axis)), shape));
}

// As torch.scatter, into `x`, by the op's `dim` and `index`.
Value ScatterAlong(const Op& op, Value x, const Argument& source, std::string_view combine) {
  const Value index = AtLeast1d(op["index"].value());
  if (index.is_empty()) return x;
  Value updates = AsTensor(op.module(), source, x.dtype());
  if (updates.rank() == index.rank()) {
    for (int64_t axis = 0; axis < index.rank(); ++axis)
      updates = Narrow(updates, axis, 0, index.dim(axis));
  }
  return Reshape(Scatter(AtLeast1d(x), IndicesAlong(AxisOf(x, op["dim"].integer()), index),
                         Iota(AtLeast1d(x).rank()), BroadcastTo(updates, index.sizes()), combine),
                 x.sizes());
}

Value ScatterSource(const Op& op) {
  const Argument& reduce = Optional(op, "reduce");
  const bool multiplies = reduce == Argument("multiply");
  Require(reduce.is_none() || multiplies || reduce.string() == "add",
          "'reduce' must be add or multiply");
  if (!Optional(op, "value").is_none()) CheckWithin(op, "value", op["self"].value().dtype());
  return ScatterAlong(op, op["self"].value(), op.arguments()[3],
                      multiplies ? "mul" : AddOrAssign(!reduce.is_none()));
}

Value ScatterReduce(const Op& op) {
  struct Reduction {
    std::string_view name;
    std::string_view combine;
    ScalarOp scalar_op;
  };
  constexpr Reduction kReductions[] = {{"sum", "add", ScalarOp::kAdd},
                                       {"mean", "add", ScalarOp::kAdd},
                                       {"prod", "mul", ScalarOp::kMultiply},
                                       {"amax", "max", ScalarOp::kMax},
                                       {"amin", "min", ScalarOp::kMin}};
  const auto* reduction = std::ranges::find(kReductions, op["reduce"].string(), &Reduction::name);
  Require(reduction != std::end(kReductions), "'reduce' must be sum, mean, prod, amax or amin");
  const bool includes_self = Flag(op, "include_self");
  Value x = op["self"].value();
  if (!includes_self)
    x = ScatterAlong(op, x, ReductionIdentity(reduction->scalar_op, x.dtype()), "assign");
  x = ScatterAlong(op, x, op["src"], reduction->combine);
  if (reduction->name != "mean") return x;
  const Value counts =
      Max(ScatterAlong(op, Fill(op.module(), x.sizes(), includes_self, x.dtype()), 1, "add"), 1);
  // Integers round down.
  return IsFloat(x.dtype()) ? x / counts : x / counts - Cast(Less(x % counts, 0), x.dtype());
}

Value MaskedScatter(const Op& op) {
  const Sizes shape = BroadcastShapes(op["self"].value().sizes(), op["mask"].value().sizes());
  const Value mask = Flatten(BroadcastTo(op["mask"].value(), shape));
  // The extra first element is what unmasked positions read, even from an empty source.
  const Value source = PadOrCrop(Flatten(op["source"].value()), {1}, {0});
  const Value picked = Gather(source, {Cumsum(Cast(mask, DType::kI64), 0)}, {0});
  return Select(Reshape(mask, shape), Reshape(picked, shape), op["self"].value());
}

void CountClasses(Op& op) {
  if (op["num_classes"].size() != -1) return;
  op.SetArgument("num_classes", ReadSize(Max(Aten("max.default", {op["self"]}), 0) + 1, 0));
}

Value OneHot(const Op& op) {
  const Value x = op["self"].value();
  const Size classes = op["num_classes"].size();
  Assert(GreaterEqual(x, 0) & Less(x, classes), "a class is out of range");
  return Cast(Equal(Unsqueeze(x, x.rank()), Arange(op.module(), classes)), DType::kI64);
}

const bool kRegistered = [] {
  Define(
      "embedding.default(Tensor weight, Tensor indices, int padding_idx=-1, "
      "bool scale_grad_by_freq=False, bool sparse=False)",
      [](const Op& op) {
        const Value weight = op["weight"].value();
        Require(weight.rank() == 2, "the weight must be a matrix, not ", weight);
        return Gather(weight, {op["indices"].value()}, {0});
      });
  DefineReading("index.Tensor|_unsafe_index.Tensor(Tensor self, Tensor?[] indices)", ReplaceMasks,
                Index);
  Define("index_select.default(Tensor self, int dim, Tensor index)", SelectByIndex);
  Define("gather.default(Tensor self, int dim, Tensor index, bool sparse_grad=False)", GatherAlong);
  Define("take.default(Tensor self, Tensor index)", [](const Op& op) {
    const Value x = Flatten(op["self"].value());
    return Gather(x, {Wrapped(op["index"].value(), x.dim(0))}, {0});
  });
  Define("take_along_dim.default(Tensor self, Tensor indices, int? dim=None)", TakeAlongDim);
  DefineReading("one_hot.default(Tensor self, int num_classes=-1)", CountClasses, OneHot,
                kHasEffects);

  DefineReading(
      "index_put.default|_unsafe_index_put.default(Tensor self, Tensor?[] indices, Tensor values, "
      "bool accumulate=False)",
      [](Op& op) {
        if (!PutsOneValueUnderAMask(op)) ReplaceMasks(op);
      },
      IndexPut);
  Define("index_add.default(Tensor self, int dim, Tensor index, Tensor source, Scalar alpha=1)",
         [](const Op& op) {
           const Value source = op["source"].value();
           return UpdateSlices(op, ScaledWithin(source, op, "alpha", source.dtype()), "add");
         });
  Define("index_copy.default(Tensor self, int dim, Tensor index, Tensor source)",
         [](const Op& op) { return UpdateSlices(op, op["source"].value(), "assign"); });
  Define(
      "index_fill.int_Scalar|index_fill.int_Tensor(Tensor self, int dim, Tensor index, Operand "
      "value)",
      IndexFill);
  Define("scatter.src(Tensor self, int dim, Tensor index, Tensor src)", ScatterSource);
  Define("scatter.value(Tensor self, int dim, Tensor index, Scalar value)", ScatterSource);
  Define("scatter.reduce(Tensor self, int dim, Tensor index, Tensor src, str reduce)",
         ScatterSource);
  Define("scatter.value_reduce(Tensor self, int dim, Tensor index, Scalar value, str reduce)",
         ScatterSource);
  Define("scatter_add.default(Tensor self, int dim, Tensor index, Tensor src)",
         [](const Op& op) { return ScatterAlong(op, op["self"].value(), op["src"], "add"); });
  Define(
      "scatter_reduce.two(Tensor self, int dim, Tensor index, Tensor src, str reduce, "
      "bool include_self=True)",
      ScatterReduce);
  Define("masked_scatter.default(Tensor self, Tensor mask, Tensor source)", MaskedScatter);
  return true;
}();

}  // namespace
}  // namespace frit::aten
