#include "frit/backends/cpu/onednn/calls.h"
#include "frit/ir/primitives/views.h"

namespace frit::cpu::onednn {
namespace {

using gemm::Problem;

// A broadcast axis gets one element, as oneDNN wants it. The value is null if the matrices are not
// dense.
Operand OperandOf(const Problem::Matrices& matrices, Shape shape, int64_t rows, int64_t columns,
                  bool may_be_transposed = false) {
  shape.insert(shape.end(), {rows, columns});
  Ints strides = matrices.batch_strides;
  strides.insert(strides.end(), {matrices.row_stride, matrices.column_stride});
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (strides[axis] == 0) shape[axis] = 1;
  }
  const View view{shape, strides};
  Ints order = Iota(std::ssize(shape));
  if (may_be_transposed && !IsContiguous(view)) std::swap(order.end()[-1], order.end()[-2]);
  if (matrices.offset != 0 || !IsContiguous(Transposed(view, order))) return {};
  return {matrices.value, shape, Permute(RowMajorStrides(Permute(shape, order)), order)};
}

// On a thread pool, oneDNN has no fast convolution for NCHW.
Operand ImageOf(Value image, bool channels_last) {
  const Shape shape = image.sizes().hints();
  const Shape nhwc = channels_last ? shape : Permute(shape, {0, 2, 3, 1});
  const View view = Transposed(DenseView(nhwc), {0, 3, 1, 2});
  return {image, view.shape, view.strides, channels_last ? Ints() : RowMajorStrides(view.shape)};
}

// On a small image, a window's outer taps may only ever fall on padding.
void DropIdleTaps(Call& call) {
  Call::Convolution& window = *call.convolution;
  for (int k = 0; k < 2; ++k) {
    int64_t& taps = call.weight.shape.end()[k - 2];
    const int64_t step = window.gaps[k] + 1;
    const int64_t last_start = (call.out.shape[2 + k] - 1) * window.stride[k];
    for (; taps > 1 && last_start < window.pad_before[k] && window.pad_before[k] >= step; --taps) {
      window.pad_before[k] -= step;
      call.weight.offset += call.weight.strides.end()[k - 2];
    }
    for (; taps > 1 && (taps - 1) * step >= window.pad_before[k] + call.x.shape[2 + k] &&
           window.pad_after[k] >= step;
         --taps) {
      window.pad_after[k] -= step;
    }
  }
}

Call ForwardCall(Value x, Value weight, Value out, const Window& window, int64_t groups) {
  Shape weight_shape = weight.sizes().hints();
  if (groups > 1) {
    weight_shape[0] /= groups;
    weight_shape.insert(weight_shape.begin(), groups);
  }
  Call call{.convolution = {{.stride = window.stride,
                             .gaps = {window.dilation[0] - 1, window.dilation[1] - 1},
                             .pad_before = window.pad_before,
                             .pad_after = window.pad_after}},
            .x = ImageOf(x, window.channels_last),
            .weight = {weight, weight_shape, RowMajorStrides(weight_shape)},
            .out = ImageOf(out, window.channels_last)};
  DropIdleTaps(call);
  return call;
}

Problem AtHints(const gemm::SymbolicProblem& p) {
  const auto plain = [](const gemm::SymbolicProblem::Matrices& of) {
    return Problem::Matrices{of.value, of.offset.hint(), of.batch_strides.hints(),
                             of.row_stride.hint(), of.column_stride.hint()};
  };
  return {p.batch.hints(), p.rows.hint(), p.columns.hint(), p.depth.hint(),
          plain(p.x),      plain(p.y),    plain(p.bias),    plain(p.residual),
          plain(p.out),    p.alpha,       p.beta,           p.activation};
}

}  // namespace

std::optional<Call> MatmulCall(const Problem& p) {
  if (p.is_empty() || p.beta != 1) return std::nullopt;
  Call call{.x = OperandOf(p.x, p.batch, p.rows, p.depth, /*may_be_transposed=*/true),
            .weight = OperandOf(p.y, p.batch, p.depth, p.columns, /*may_be_transposed=*/true),
            .out = OperandOf(p.out, p.batch, p.rows, p.columns),
            .alpha = p.alpha,
            .activation = p.activation};
  if (!call.x.value || !call.weight.value || !call.out.value) return std::nullopt;
  for (const Problem::Matrices* matrices : {&p.bias, &p.residual}) {
    if (!matrices->value) continue;
    const Operand addend = OperandOf(*matrices, p.batch, p.rows, p.columns);
    if (!addend.value) return std::nullopt;
    const bool is_row = NumElements(addend.shape) == p.columns && addend.shape.back() == p.columns;
    if (is_row && p.alpha == 1 && !call.bias.value) {
      call.bias = addend;
    } else if (is_row || addend.shape == call.out.shape) {
      call.addends.push_back(addend);
    } else {
      return std::nullopt;
    }
  }
  return call;
}

std::optional<Call> MatmulCallForAnyShape(const Op& op) {
  const gemm::Gemm product = gemm::GemmOf(op);
  if (product.x.view || product.y.view || !product.out_axes.empty()) return std::nullopt;
  const Value out = op.result();
  for (Value addend : {product.bias, product.residual}) {
    if (!addend || Same(addend.numel(), out.numel())) continue;
    const bool is_row =
        addend.rank() > 0 && Same(addend.dim(-1), out.dim(-1)) && Same(addend.numel(), out.dim(-1));
    if (!is_row) return std::nullopt;
  }
  return MatmulCall(AtHints(gemm::SymbolicProblemsOf(op).front()));
}

Call ConvolutionCall(const Op& op) {
  const auto [x, weight, window, groups, bias, residual, activation] = gemm::ConvolutionOf(op);
  Call call = ForwardCall(x, weight, op.result(), window, groups);
  call.activation = activation;
  if (bias) call.bias = {bias, bias.sizes().hints(), {1}};
  if (residual) call.addends = {ImageOf(residual, window.channels_last)};
  return call;
}

Call ConvolutionGradientCall(const Op& op) {
  const auto [direction, x, weight, y, window, groups] = Conv2dOf(op);
  const bool is_of_data = direction == Conv2dView::kBackwardData;
  Call call = ForwardCall(x, weight, y, window, groups);
  std::swap(is_of_data ? call.x : call.weight, call.out);
  call.convolution->direction =
      is_of_data ? Call::Convolution::kBackwardData : Call::Convolution::kBackwardFilter;
  return call;
}

}  // namespace frit::cpu::onednn
