// Primitives that move elements by a rule known at compile time.

#include "frit/ir/primitives/support.h"
#include "frit/ir/tensor/strided_copy.h"

namespace frit {
namespace {

using primitives::CheckAxes;
using primitives::CheckSameDType;

void CheckOneForEachAxis(const Op& op, std::initializer_list<std::string_view> parameters) {
  for (std::string_view name : parameters) {
    Require(std::ssize(op[name].sizes()) == op.operand(0).rank(), "'", name,
            "' needs one entry for each axis of ", op.operand(0));
  }
}

// Where an axis of h becomes h/k and k, this guards that k divides h. One guard on the count of
// elements would pin the sizes, if two axes were split so.
void GuardEvenSplits(const Sizes& from, const Sizes& to) {
  for (const Size& whole : from) {
    for (const Size& part : to) {
      if (part.is_static() || part.hint() == 0 || whole.hint() % part.hint() != 0) continue;
      const int64_t factor = whole.hint() / part.hint();
      if (factor > 1 && Same(whole / factor, part) && whole == part * factor) break;
    }
  }
}

Sizes ReshapeShape(const Op& op) {
  Sizes shape = op["shape"].sizes();
  CheckShape(shape.hints());
  if (Same(NumElements(shape), op.operand(0).numel())) return shape;
  GuardEvenSplits(op.operand(0).sizes(), shape);
  if (NumElements(shape) != op.operand(0).numel()) {
    Fail("cannot reshape ", op.operand(0), " to ", ToString(shape));
  }
  return shape;
}

Sizes TransposeShape(const Op& op) {
  CheckOneForEachAxis(op, {"axes"});
  CheckAxes(op["axes"].ints(), op.operand(0).rank());
  return Permute(op.operand(0).sizes(), op["axes"].ints());
}

Sizes BroadcastShape(const Op& op) {
  Sizes shape = op["shape"].sizes();
  if (BroadcastShapes(op.operand(0).sizes(), shape) != shape) {
    Fail("cannot broadcast ", op.operand(0), " to ", ToString(shape));
  }
  return shape;
}

Sizes SliceShape(const Op& op) {
  CheckOneForEachAxis(op, {"starts", "sizes", "steps"});
  const Sizes starts = op["starts"].sizes();
  Sizes sizes = op["sizes"].sizes();
  CheckShape(sizes.hints());
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (IsAlwaysZero(sizes[axis])) continue;
    const Size limit = op.operand(0).sizes()[axis];
    const Size first = starts[axis];
    const int64_t step = op["steps"].ints()[axis];
    const __int128 reach = static_cast<__int128>(step) * (sizes[axis].hint() - 1);
    const auto is_inside = [&](const Size& index) { return index >= 0 && index < limit; };
    const auto ends_are_inside = [&] {
      const Size last = first + step * (sizes[axis] - 1);
      // An empty slice passes these two.
      if (MayBeEmpty(sizes[axis]))
        return step > 0 ? first >= 0 && last < limit : last >= 0 && first < limit;
      return is_inside(first) && is_inside(last);
    };
    // So that adding the two does not overflow.
    const auto is_small = [](__int128 n) { return n >= -kMaxElements && n <= kMaxElements; };
    Require(is_small(reach) && is_small(first.hint()) && ends_are_inside(), "reaches outside axis ",
            axis, " of ", op.operand(0));
  }
  return sizes;
}

Tensors EvaluateView(const Op& op, const Tensors& operands, EvaluationState&) {
  const Shape& shape = op.result().shape();
  const auto [strides, offset] = ViewOfOperand(op);
  if (op.def().name() == kReshape) return {operands[0].Reshaped(shape)};
  return {operands[0].CopyOfView(shape, strides, offset)};
}

bool RegisterView(Schema schema, FusionKind kind, Sizes (*shape)(const Op&)) {
  return RegisterOp({.schema = std::move(schema),
                     .traits = kMovesElements,
                     .fusion_kind = kind,
                     .evaluate = EvaluateView,
                     .infer_symbolic = [shape](const Op& op) {
                       return SymbolicTypes{{op.operand(0).dtype(), shape(op)}};
                     }});
}

void PlaceAt(const Tensor& piece, const Tensor& whole, int64_t offset) {
  if (piece.num_elements() == 0) return;
  const int64_t width = ByteWidth(piece.dtype());
  StridedCopy(piece.shape(), width, piece.data(), RowMajorStrides(piece.shape()),
              whole.data() + offset * width, RowMajorStrides(whole.shape()));
}

SymbolicTypes InferConcat(const Op& op) {
  Require(op.num_operands() > 0, "needs an operand");
  const Value first = op.operand(0);
  const int64_t axis = op["axis"].integer();
  CheckAxes({axis}, first.rank());
  Sizes shape = first.sizes();
  Size total = 0;
  for (Value piece : op.operands()) {
    CheckSameDType(first, piece);
    if (piece.rank() == first.rank()) shape[axis] = piece.dim(axis);
    Require(piece.sizes() == shape, "cannot join ", first, " and ", piece, " along axis ", axis);
    if (total.hint() <= kMaxElements) total += shape[axis];
  }
  shape[axis] = total;
  return {{first.dtype(), shape}};
}

Tensors EvaluateConcat(const Op& op, const Tensors& operands, EvaluationState&) {
  const Tensor result(op.result().type());
  const int64_t axis = op["axis"].integer();
  int64_t start = 0;
  for (const Tensor& piece : operands) {
    PlaceAt(piece, result, start * RowMajorStrides(result.shape())[axis]);
    start += piece.shape()[axis];
  }
  return {result};
}

SymbolicTypes InferPad(const Op& op) {
  CheckOneForEachAxis(op, {"before", "after"});
  SymbolicType type = op.operand(0).symbolic_type();
  for (int64_t axis = 0; axis < type.rank(); ++axis) {
    for (const Size& amount : {op["before"].sizes()[axis], op["after"].sizes()[axis]}) {
      Require(amount >= 0 && amount.hint() <= kMaxElements, "cannot pad by ", amount);
      if (!Same(amount, 0)) primitives::GuardNotEmpty(op.operand(0).dim(axis));
      type.shape[axis] += amount;
    }
  }
  return {type};
}

Tensors EvaluatePad(const Op& op, const Tensors& operands, EvaluationState&) {
  const Tensor result = Tensor::Full(op.result().type(), op["value"].scalar());
  const Ints strides = RowMajorStrides(result.shape());
  int64_t offset = 0;
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    offset += op["before"].ints()[axis] * strides[axis];
  }
  PlaceAt(operands[0], result, offset);
  return {result};
}

const bool kRegistered[] = {
    RegisterView("reshape(Tensor x, int[] shape)", FusionKind::kInjective, ReshapeShape),
    RegisterView("transpose(Tensor x, int[] axes)", FusionKind::kInjective, TransposeShape),
    RegisterView("broadcast_to(Tensor x, int[] shape)", FusionKind::kBroadcast, BroadcastShape),
    RegisterView("slice(Tensor x, int[] starts, int[] sizes, int[] steps)", FusionKind::kInjective,
                 SliceShape),
    RegisterOp({.schema = "concat(Tensor[] xs, int axis)",
                .fusion_kind = FusionKind::kInjective,
                .evaluate = EvaluateConcat,
                .infer_symbolic = InferConcat}),
    RegisterOp({.schema = "pad(Tensor x, int[] before, int[] after, Scalar value=0)",
                .fusion_kind = FusionKind::kInjective,
                .evaluate = EvaluatePad,
                .infer_symbolic = InferPad}),
};

}  // namespace

StridedView ViewOfOperand(const Op& op) {
  const std::string_view name = op.def().name();
  const Shape& from = op.operand(0).shape();
  const Shape& to = op.result().shape();
  if (name == kBroadcastTo) return {BroadcastStrides(from, to)};
  if (name == kTranspose) return {Permute(RowMajorStrides(from), op["axes"].ints())};
  if (name == kReshape || name == kIdentity) return {RowMajorStrides(to)};
  Require(name == kSlice, name, " is not a view");
  StridedView view{RowMajorStrides(from)};
  if (NumElements(to) == 0) return view;
  for (size_t axis = 0; axis < to.size(); ++axis) {
    view.offset += op["starts"].ints()[axis] * view.strides[axis];
    // The step along an axis of one element may be huge.
    if (to[axis] > 1) view.strides[axis] *= op["steps"].ints()[axis];
  }
  return view;
}

Value Reshape(Value x, const Sizes& shape) {
  return Same(x.sizes(), shape) ? x : Call(x.module(), kReshape, {x, shape});
}

Value BroadcastTo(Value x, const Sizes& shape) {
  // Where the hints agree, a broadcast would guard that the sizes do.
  const bool fits = x.sizes().hints() == shape.hints() &&
                    BroadcastShapes(x.sizes(), shape) == shape && Same(x.sizes(), shape);
  return fits ? x : Call(x.module(), kBroadcastTo, {x, shape});
}

Value Transpose(Value x, Ints axes) {
  return Call(x.module(), kTranspose, {x, primitives::Normalized(std::move(axes), x.rank())});
}

Value SwapAxes(Value x, int64_t first, int64_t second) {
  Ints axes = Iota(x.rank());
  std::swap(axes[NormalizeAxis(first, x.rank())], axes[NormalizeAxis(second, x.rank())]);
  return Transpose(x, std::move(axes));
}

Value Slice(Value x, const Sizes& starts, const Sizes& sizes, Ints steps) {
  return Call(x.module(), kSlice, {x, starts, sizes, std::move(steps)});
}

Value SliceAxis(Value x, int64_t axis, Size start, Size size, int64_t step) {
  axis = NormalizeAxis(axis, x.rank());
  Sizes starts(x.rank(), 0);
  Sizes sizes = x.sizes();
  Ints steps(x.rank(), 1);
  starts[axis] = start;
  sizes[axis] = size;
  steps[axis] = step;
  return Slice(x, starts, sizes, std::move(steps));
}

Value Concat(Values xs, int64_t axis) {
  Require(!xs.empty(), "concat needs an operand");
  const Value first = xs[0];
  return Call(first.module(), kConcat, {std::move(xs), NormalizeAxis(axis, first.rank())});
}

Value Pad(Value x, const Sizes& before, const Sizes& after, Scalar value) {
  return Call(x.module(), kPad, {x, before, after, value});
}

}  // namespace frit
