#include "frit/ir/strided/view.h"

#include <algorithm>

#include "frit/ir/error.h"
#include "frit/ir/primitives/views.h"

namespace frit {
namespace {

struct Run {
  int64_t size;
  int64_t stride;
};

// The longest runs of evenly spaced elements, innermost first.
std::vector<Run> RunsOf(const View& view) {
  std::vector<Run> runs;
  for (size_t axis = view.shape.size(); axis-- > 0;) {
    if (view.shape[axis] == 1) continue;
    if (!runs.empty() && view.strides[axis] == runs.back().stride * runs.back().size) {
      runs.back().size *= view.shape[axis];
    } else {
      runs.push_back({view.shape[axis], view.strides[axis]});
    }
  }
  return runs;
}

}  // namespace

View DenseView(const Shape& shape) { return {shape, RowMajorStrides(shape)}; }

View Broadcast(const View& view, const Shape& shape) {
  View result{shape, Ints(shape.size(), 0), view.offset};
  for (int64_t back = 1; back <= std::ssize(view.shape); ++back) {
    if (view.shape.end()[-back] != 1) result.strides.end()[-back] = view.strides.end()[-back];
  }
  return result;
}

View Transposed(const View& view, const Ints& axes) {
  return {Permute(view.shape, axes), Permute(view.strides, axes), view.offset};
}

std::optional<View> Reshaped(const View& view, const Shape& shape) {
  if (NumElements(shape) == 0) return std::nullopt;
  std::vector<Run> runs = RunsOf(view);
  auto run = runs.begin();
  View result{shape, Ints(shape.size(), 0), view.offset};
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 1) continue;
    if (run->size % shape[axis] != 0) return std::nullopt;
    result.strides[axis] = run->stride;
    *run = {run->size / shape[axis], run->stride * shape[axis]};
    if (run->size == 1) ++run;
  }
  return result;
}

std::optional<View> ViewThrough(const Op& op, const View& view) {
  const Shape& shape = op.result().shape();
  if (op.Is(kReshape) || op.Is(kIdentity)) return Reshaped(view, shape);
  if (op.Is(kTranspose)) return Transposed(view, AxesOf(op));
  if (op.Is(kBroadcastTo)) return Broadcast(view, shape);
  if (!op.Is(kSlice) || NumElements(shape) == 0) return std::nullopt;
  View result{shape, view.strides, view.offset};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    result.offset += SliceOf(op).starts[axis] * view.strides[axis];
    result.strides[axis] *= shape[axis] > 1 ? SliceOf(op).steps[axis] : 0;
  }
  return result;
}

bool IsContiguous(const View& view) {
  const std::vector<Run> runs = RunsOf(view);
  return runs.empty() || (runs.size() == 1 && runs[0].stride == 1);
}

bool IsBlasMatrix(const View& view) {
  const auto is_inner = [&](int64_t inner, int64_t outer) {
    const int64_t length = view.shape.end()[inner];
    return (length == 1 || view.strides.end()[inner] == 1) &&
           (view.shape.end()[outer] == 1 || view.strides.end()[outer] >= length);
  };
  return std::ranges::min(view.strides) >= 0 && (is_inner(-1, -2) || is_inner(-2, -1));
}

Value CopyOfView(Value source, const View& view) {
  Require(view.shape.size() == view.strides.size(), "a view needs one stride for each axis");
  CheckShape(view.shape);
  Value position = Fill(source.module(), view.shape, view.offset, DType::kI64);
  __int128 last = view.offset;
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    Require(view.strides[axis] >= 0, "a view's strides cannot be negative");
    last += static_cast<__int128>(view.strides[axis]) * (view.shape[axis] - 1);
    Shape along_axis(view.shape.size(), 1);
    along_axis[axis] = view.shape[axis];
    const Value index = Reshape(Arange(source.module(), view.shape[axis]), along_axis);
    position = position + index * view.strides[axis];
  }
  Require(view.offset >= 0 && last < source.num_elements(), "a view reaches outside ",
          source.type());
  return Gather(Reshape(source, {source.num_elements()}), {position}, {0});
}

std::string ViewParameters(const std::string& name) {
  return absl::StrCat(", int[] ", name, "_shape=[], int[] ", name, "_strides=[], int ", name,
                      "_offset=0");
}

ViewedOperand ViewedOperandOf(const Op& op, const std::string& name) {
  ViewedOperand operand{.value = op[name].value()};
  if (op.def().schema.Find(name + "_shape") >= 0 && !op[name + "_shape"].ints().empty()) {
    operand.view = {op[name + "_shape"].ints(), op[name + "_strides"].ints(),
                    op[name + "_offset"].integer()};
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
