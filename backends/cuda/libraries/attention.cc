// Which attention goes to cuDNN, and how its operands are laid out there.

#include "frit/frontend/attention/attention.h"

#include <algorithm>
#include <cmath>

#include "frit/backends/cuda/driver/arch.h"
#include "frit/backends/cuda/libraries/attention_graphs.h"
#include "frit/hlir/external_api_registry.h"
#include "frit/ir/error.h"

namespace frit::cuda {
namespace {

using frontend::Attention;
using Operand = AttentionCall::Operand;

constexpr char kForwardApi[] = "cudnn_attention";
constexpr char kAnyShapeApi[] = "cudnn_attention_any_shape";
constexpr char kBackwardApi[] = "cudnn_attention_backward";
// Elements in the 16 bytes that the kernels load at a time.
constexpr int64_t kVector = 8;
// A grid has at most this many blocks along the axes of the batch and the heads.
constexpr int64_t kMostBlocks = 65535;

bool IsBackward(const Op& op) { return op.def().name() == frontend::kAttentionBackward; }

SymbolicView WithFourAxes(SymbolicView view) {
  view.strides.insert(view.strides.begin(), 4 - view.shape.size(), 0);
  view.shape.insert(view.shape.begin(), 4 - view.shape.size(), 1);
  return view;
}

// Of the result, or of a gradient.
SymbolicView ViewOfOutput(Value output, const Attention& attention) {
  const SymbolicView view = DenseView(output.sizes());
  return attention.out_axes.empty() ? view
                                    : Transposed(view, InversePermutation(attention.out_axes));
}

bool HasAlignedRows(const SymbolicView& view) {
  const auto is_aligned = [](const Size& size) { return ExactQuotient(size, kVector).has_value(); };
  for (size_t axis = 0; axis + 1 < view.shape.size(); ++axis) {
    if (!Same(view.shape[axis], 1) &&
        (Same(view.strides[axis], 0) || !is_aligned(view.strides[axis])))
      return false;
  }
  return is_aligned(view.shape.back()) && Same(view.strides.back(), 1) && is_aligned(view.offset);
}

// What the library has kernels for, on any GPU from Ampere on.
bool HasKernel(const Op& op, const Attention& attention) {
  const DType dtype = op.result().dtype();
  const size_t rank = attention.SizesOf(Attention::kQuery).size();
  if (!IsHalf(dtype) || rank > 4 || attention.fill || attention.key_length ||
      attention.nan_rows_give_zeros || attention.transposed_masks || attention.dropout >= 1 ||
      !std::isnormal(static_cast<float>(attention.scale)) || attention.scale < 0) {
    return false;
  }
  // The library compiles a kernel for each size of head.
  for (const ViewedOperand& operand : attention.operands)
    operand.symbolic_view().shape.back().Pin();
  if (!HasAlignedRows(ViewOfOutput(op.result(), attention))) return false;
  for (const ViewedOperand& operand : attention.operands) {
    if (operand.value.dtype() != dtype || !HasAlignedRows(operand.symbolic_view())) return false;
  }
  const auto sizes_of = [&](Attention::Role role) {
    return WithFourAxes(attention.operands[role].symbolic_view()).shape;
  };
  const Sizes query = sizes_of(Attention::kQuery);
  const Sizes key = sizes_of(Attention::kKey);
  if (const Value bias = attention.bias) {
    if (bias.dtype() != dtype && bias.dtype() != DType::kF32) return false;
    if (bias.rank() == 0 || bias.rank() > 4 || bias.dim(-1) != key[2] || bias.numel() > INT32_MAX)
      return false;
  }
  return std::ranges::none_of(attention.operands,
                              [](const ViewedOperand& operand) {
                                return operand.value.is_empty() ||
                                       operand.value.numel() > INT32_MAX;
                              }) &&
         !op.result().is_empty() && key[2] > 1 && query[0] <= kMostBlocks &&
         query[1] <= kMostBlocks;
}

// The library gives zeros for a query that sees no key. AttentionRewriter puts NaN back there.
bool NeedsNan(const Attention& attention) {
  return attention.bias && !attention.masked_rows_give_zeros;
}

std::optional<std::string> Choose(const Op& op, const Target& target) {
  if (!IsHalf(op.result().dtype()) || !IsAmpereOrLater(target)) return std::nullopt;
  const Attention attention = frontend::AttentionOf(op);
  // With dropout, the two passes must agree on who runs them, even if they are compiled apart.
  const bool is_trained = IsBackward(op) || attention.dropout != 0;
  const int64_t width = std::max(attention.SizesOf(Attention::kQuery).back().estimate(),
                                 attention.SizesOf(Attention::kValue).back().estimate());
  const int64_t most_width = !is_trained || CapabilityOf(target) == 90 ? 256 : 128;
  if (width > most_width || (is_trained && NeedsNan(attention)) ||
      frontend::UsesGradientOfScores(op) || !HasKernel(op, attention)) {
    return std::nullopt;
  }
  // On Blackwell, the library's backward kernel for this does not compile.
  if (attention.dropout != 0 && attention.SizesOf(Attention::kQuery).end()[-2] == 1)
    return std::nullopt;
  if (IsBackward(op)) return kBackwardApi;
  return std::ranges::all_of(op.operands(), &Value::is_static) ? kForwardApi : kAnyShapeApi;
}

// An axis of one element may have any stride, but the library checks each.
View WithPlausibleStrides(View view) {
  int64_t extent = 1;
  for (size_t axis = 0; axis < 4; ++axis) {
    if (view.shape[axis] > 1) extent = std::max(extent, view.shape[axis] * view.strides[axis]);
  }
  for (size_t axis = 0; axis < 3; ++axis) {
    if (view.shape[axis] == 1) view.strides[axis] = extent;
  }
  return view;
}

hlir::BuiltKernel Bind(const Op& op, const hlir::BuildOptions& options) {
  const Attention attention = frontend::AttentionOf(op);
  hlir::BuiltKernel built;
  const auto add = [&](Values& list, Value value, const View& view) {
    const Operand operand{static_cast<int>(built.reads.size() + built.writes.size()), value.dtype(),
                          view};
    list.push_back(value);
    return operand;
  };
  const auto strided = [&](Values& list, Value value, const SymbolicView& view) {
    return add(list, value, WithPlausibleStrides(WithFourAxes(view).Pin()));
  };
  const auto dense = [&](Values& list, Value value, const Sizes& shape) {
    return add(list, value, DenseView(WithFourAxes(DenseView(shape)).shape.Pin()));
  };
  const auto output = [&](Values& list, Value value) {
    return strided(list, value, ViewOfOutput(value, attention));
  };
  const auto by_query = [&](Values& list, Value value) {
    Sizes column = value.sizes();
    column.push_back(1);
    return dense(list, value, column);
  };

  constexpr int64_t kMostMegabytes = int64_t{1} << 40;
  AttentionCall call{
      .scale = static_cast<float>(attention.scale),
      .dropout = static_cast<float>(attention.dropout),
      .stores_dropped = attention.dropout != 0 && CapabilityOf(options.target) >= 100,
      .is_causal = attention.is_causal,
      .deterministic_bytes =
          std::clamp<int64_t>(options.libraries.deterministic_megabytes, 0, kMostMegabytes) << 20,
      .varies = op.api() == kAnyShapeApi,
      .cache_dir = options.cache_dir};
  if (!HasKernel(op, attention) || frontend::UsesGradientOfScores(op)) {
    Unsupported(op.api(), " cannot compute ", op.Describe());
  }
  Operand* const operands[] = {&call.query, &call.key, &call.value};
  for (size_t role = 0; role < 3; ++role) {
    *operands[role] = strided(built.reads, attention.operands[role].value,
                              attention.operands[role].symbolic_view());
  }
  if (attention.bias) call.bias = dense(built.reads, attention.bias, attention.bias.sizes());
  if (attention.seed) call.seed = dense(built.reads, attention.seed, {});
  if (IsBackward(op)) {
    const auto [grad, result, log_sum_exp] = frontend::AttentionBackwardOf(op);
    call.grad = output(built.reads, grad);
    call.result = output(built.reads, result);
    call.log_sum_exp = by_query(built.reads, log_sum_exp);
    Operand* const gradients[] = {&call.of_query, &call.of_key, &call.of_value};
    for (int role = 0; role < 3; ++role) {
      if (op.result(role).num_uses() > 0) *gradients[role] = output(built.writes, op.result(role));
    }
  } else {
    call.result = output(built.writes, op.result());
    if (const Value log_sum_exp = frontend::UsedLogSumExp(op))
      call.log_sum_exp = by_query(built.writes, log_sum_exp);
  }
  return WithLibraryKernel(
      op, options, built,
      {WorkspaceBytes(call), [call, needs_nan = NeedsNan(attention)] {
         if (needs_nan) Unsupported("a mask that may give NaN needs the pass AttentionRewriter");
         return Plan(call);
       }});
}

const bool kRegistered = [] {
  for (std::string_view name :
       {frontend::kAttention, frontend::kFusedAttention, frontend::kAttentionBackward}) {
    hlir::ExternalApiRegistry::RegisterByTarget(name, "cuda", Choose);
  }
  for (std::string_view api : {kForwardApi, kAnyShapeApi, kBackwardApi})
    hlir::ExternalApiRegistry::RegisterBinder(api, "cuda", Bind);
  return true;
}();

}  // namespace
}  // namespace frit::cuda
