#include "frit/ir/strided/view.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "frit/ir/error.h"
#include "frit/ir/primitives/views.h"

namespace frit {
namespace {

struct Run {
  Size size;
  Size stride;
};

// The longest runs of evenly spaced elements, innermost first.
template <typename AnyView>
std::vector<Run> RunsOf(const AnyView& view) {
  std::vector<Run> runs;
  for (size_t axis = view.shape.size(); axis-- > 0;) {
    if (Same(view.shape[axis], 1)) continue;
    if (!runs.empty() && Same(view.strides[axis], runs.back().stride * runs.back().size)) {
      runs.back().size *= view.shape[axis];
    } else {
      runs.push_back({view.shape[axis], view.strides[axis]});
    }
  }
  return runs;
}

bool AreContiguous(const std::vector<Run>& runs) {
  return runs.empty() || (runs.size() == 1 && Same(runs[0].stride, 1));
}

template <typename AnyView, typename List>
AnyView BroadcastView(const AnyView& view, const List& shape) {
  AnyView result{shape, List(shape.size(), 0), view.offset};
  for (int64_t back = 1; back <= std::ssize(view.shape); ++back) {
    if (!Same(view.shape.end()[-back], 1)) result.strides.end()[-back] = view.strides.end()[-back];
  }
  return result;
}

bool HasNoElements(const Sizes& shape) {
  return std::ranges::any_of(shape, [](const Size& size) { return Same(size, 0); });
}

}  // namespace

View DenseView(const Shape& shape) { return {shape, RowMajorStrides(shape)}; }

View Broadcast(const View& view, const Shape& shape) { return BroadcastView(view, shape); }

SymbolicView Broadcast(const SymbolicView& view, const Sizes& shape) {
  return BroadcastView(view, shape);
}

View Transposed(const View& view, const Ints& axes) {
  return {Permute(view.shape, axes), Permute(view.strides, axes), view.offset};
}

SymbolicView Transposed(const SymbolicView& view, const Ints& axes) {
  return {Permute(view.shape, axes), Permute(view.strides, axes), view.offset};
}

std::optional<SymbolicView> Reshaped(const SymbolicView& view, const Sizes& shape) {
  if (HasNoElements(shape)) return std::nullopt;
  std::vector<Run> runs = RunsOf(view);
  auto run = runs.begin();
  SymbolicView result{shape, Sizes(shape.size(), 0), view.offset};
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (Same(shape[axis], 1)) continue;
    const std::optional<Size> rest =
        run == runs.end() ? std::nullopt : ExactQuotient(run->size, shape[axis]);
    if (!rest) return std::nullopt;
    result.strides[axis] = run->stride;
    *run = {*rest, run->stride * shape[axis]};
    if (Same(run->size, 1)) ++run;
  }
  return result;
}

std::optional<SymbolicView> ViewThrough(const Op& op, const SymbolicView& view) {
  const std::string& name = op.def().name();
  const Sizes& shape = op.result().sizes();
  if (name == kReshape || name == kIdentity) return Reshaped(view, shape);
  if (name == kTranspose) return Transposed(view, AxesOf(op));
  if (name == kBroadcastTo) return Broadcast(view, shape);
  if (name != kSlice || op.result().is_empty()) return std::nullopt;
  const Sizes starts = OffsetsOf(op);
  SymbolicView result{shape, view.strides, view.offset};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    result.offset += starts[axis] * view.strides[axis];
    result.strides[axis] *= Same(shape[axis], 1) ? 0 : StepsOf(op)[axis];
  }
  return result;
}

bool IsContiguous(const View& view) { return AreContiguous(RunsOf(view)); }
bool IsContiguous(const SymbolicView& view) { return AreContiguous(RunsOf(view)); }

bool IsBlasMatrix(const SymbolicView& view) {
  const auto is_inner = [&](int64_t inner, int64_t outer) {
    const Size length = view.shape.end()[inner];
    return (Same(length, 1) || Same(view.strides.end()[inner], 1)) &&
           (Same(view.shape.end()[outer], 1) || KnownAtMost(length, view.strides.end()[outer]));
  };
  const auto ascends = [](const Size& stride) { return KnownAtMost(0, stride); };
  return std::ranges::all_of(view.strides, ascends) && (is_inner(-1, -2) || is_inner(-2, -1));
}

Value CopyOfView(Value source, const SymbolicView& view) {
  Require(view.shape.size() == view.strides.size(), "a view needs one stride for each axis");
  CheckShape(view.shape.hints());
  Module& module = source.module();
  Value position = BroadcastTo(SizeValue(module, view.offset), view.shape);
  Size last = view.offset;
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    const Size& size = view.shape[axis];
    const Size& stride = view.strides[axis];
    Require(stride >= 0, "a view's strides cannot be negative");
    const __int128 reach = last.hint() + static_cast<__int128>(stride.hint()) * (size.hint() - 1);
    Require(reach >= -kMaxElements && reach <= kMaxElements, "a view reaches outside ", source);
    last += stride * (size - 1);
    Sizes along_axis(view.shape.size(), 1);
    along_axis[axis] = size;
    position = position + Reshape(Arange(module, size), along_axis) * stride;
  }
  Require(view.offset >= 0 && last < source.numel(), "a view reaches outside ", source);
  return Gather(Reshape(source, {source.numel()}), {position}, {0});
}

std::string ViewParameters(const std::string& name) {
  return absl::StrCat(", int[] ", name, "_shape=[], int[] ", name, "_strides=[], int ", name,
                      "_offset=0");
}

ViewedOperand ViewedOperandOf(const Op& op, const std::string& name) {
  ViewedOperand operand{.value = op[name].value()};
  if (op.def().schema.Find(name + "_shape") < 0) return operand;
  if (Sizes shape = op[name + "_shape"].sizes(); !shape.empty()) {
    operand.view = {std::move(shape), op[name + "_strides"].sizes(), op[name + "_offset"].size()};
  }
  return operand;
}

void AppendArguments(const ViewedOperand& operand, const std::string& name,
                     NamedArguments& arguments) {
  arguments.emplace_back(name, operand.value);
  if (!operand.view) return;
  arguments.emplace_back(name + "_shape", operand.view->shape);
  arguments.emplace_back(name + "_strides", operand.view->strides);
  arguments.emplace_back(name + "_offset", operand.view->offset);
}

}  // namespace frit
