// Fused attention, as the graph of ops that cuDNN recognises and runs as one flash kernel.

#include <algorithm>
#include <limits>

#include "frit/backends/cuda/libraries/cudnn_graph.h"
#include "frit/frontend/attention/attention.h"
#include "frit/hlir/external_api_registry.h"
#include "frit/ir/error.h"

namespace frit::cuda {
namespace {

using frontend::Attention;
using Node = CudnnGraph::Node;

constexpr char kApi[] = "cudnn_attention";
constexpr int64_t kWorkspaceBytes = 1 << 20;
constexpr int64_t kVector = 8;
constexpr int64_t kMostWidth = 128;

struct Call {
  DType dtype;
  // Of q, k, v and the bias, if there is one.
  std::vector<View> views;
  float scale;
  bool is_causal;
};

// An axis of one element may have any stride, but the library checks each.
View WithPlausibleStrides(View view) {
  int64_t extent = 1;
  for (size_t axis = 0; axis < 4; ++axis) {
    if (view.shape[axis] > 1) extent = std::max(extent, view.shape[axis] * view.strides[axis]);
  }
  for (size_t axis = 0; axis < 4; ++axis) {
    if (view.shape[axis] == 1) view.strides[axis] = extent;
  }
  return view;
}

bool HasAlignedRows(const View& view) {
  const Ints& strides = view.strides;
  return view.shape[2] > 1 && view.shape[3] % kVector == 0 && view.shape[3] <= kMostWidth &&
         strides[3] == 1 && view.offset % kVector == 0 &&
         std::all_of(strides.begin(), strides.end() - 1,
                     [](int64_t stride) { return stride > 0 && stride % kVector == 0; });
}

Node HideTheFuture(const Node& scores, CudnnGraph& graph) {
  const auto position = [&](int64_t axis) {
    return graph.Pointwise(
        CudnnGraph::Function(CUDNN_POINTWISE_GEN_INDEX).Set(CUDNN_ATTR_POINTWISE_AXIS, Ints{axis}),
        {scores}, graph.Virtual(scores.shape, DType::kI32));
  };
  const Node is_past =
      graph.Pointwise(CudnnGraph::Function(CUDNN_POINTWISE_CMP_GE, DType::kBool),
                      {position(2), position(3)}, graph.Virtual(scores.shape, DType::kBool));
  return graph.Pointwise(CudnnGraph::Function(CUDNN_POINTWISE_BINARY_SELECT),
                         {scores, graph.Number(-std::numeric_limits<float>::infinity()), is_past},
                         graph.Virtual(scores.shape));
}

Enqueue Plan(const Call& call) {
  CudnnGraph graph;
  const Node q = graph.Buffer(0, call.dtype, call.views[0]);
  const Node k = graph.Buffer(1, call.dtype, Transposed(call.views[1], {0, 1, 3, 2}));
  const Node v = graph.Buffer(2, call.dtype, call.views[2]);
  const Shape square = {q.shape[0], q.shape[1], q.shape[2], k.shape[3]};
  const Shape column = {q.shape[0], q.shape[1], q.shape[2], 1};
  const auto apply = [&](cudnnPointwiseMode_t mode, const std::vector<Node>& operands,
                         DType dtype = DType::kF32) {
    return graph.Pointwise(CudnnGraph::Function(mode), operands, graph.Virtual(square, dtype));
  };

  Node scores = graph.Matmul(q, k, graph.Virtual(square));
  scores = apply(CUDNN_POINTWISE_MUL, {scores, graph.Number(call.scale)});
  if (call.views.size() > 3) {
    scores = apply(CUDNN_POINTWISE_ADD, {scores, graph.Buffer(3, call.dtype, call.views[3])});
  }
  if (call.is_causal) scores = HideTheFuture(scores, graph);
  const Node largest = graph.Reduce(CUDNN_REDUCE_TENSOR_MAX, scores, graph.Virtual(column));
  const Node e = apply(CUDNN_POINTWISE_EXP, {apply(CUDNN_POINTWISE_SUB, {scores, largest})});
  const Node sum = graph.Reduce(CUDNN_REDUCE_TENSOR_ADD, e, graph.Virtual(column));
  // Nothing reads the log-sum-exp, but the library's pattern has it.
  const Node log =
      graph.Pointwise(CudnnGraph::Function(CUDNN_POINTWISE_LOG), {sum}, graph.Virtual(column));
  graph.Pointwise(CudnnGraph::Function(CUDNN_POINTWISE_ADD), {largest, log}, graph.Virtual(column));
  const Node weights = apply(CUDNN_POINTWISE_DIV, {e, sum}, call.dtype);
  const View result =
      Transposed(DenseView({q.shape[0], q.shape[2], q.shape[1], v.shape[3]}), {0, 2, 1, 3});
  graph.Matmul(weights, v, graph.Buffer(static_cast<int>(call.views.size()), call.dtype, result));
  return graph.Plan({.workspace_bytes = kWorkspaceBytes});
}

// Whether cuDNN has a kernel for this query, key and value.
bool TakesOperands(const Attention& attention) {
  const DType dtype = attention.operands[0].value.dtype();
  for (size_t index = 0; index < 3; ++index) {
    const Value value = attention.operands[index].value;
    const View view = attention.operands[index].view_or_whole();
    if (value.dtype() != dtype || value.num_elements() > INT32_MAX || view.shape.size() != 4 ||
        NumElements(view.shape) == 0 || !HasAlignedRows(WithPlausibleStrides(view))) {
      return false;
    }
  }
  const Shape q = attention.ShapeOf(Attention::kQuery);
  const Shape k = attention.ShapeOf(Attention::kKey);
  const Shape v = attention.ShapeOf(Attention::kValue);
  // A grid has at most 65535 blocks along the axes that hold these two.
  return IsHalf(dtype) && q[0] == k[0] && q[0] == v[0] && k[1] == v[1] && q[1] % k[1] == 0 &&
         std::max(q[0], q[1]) <= 65535;
}

std::optional<std::string> Choose(const Op& op) {
  const Attention attention = frontend::AttentionOf(op);
  // Only AttentionRewriter gives the result this layout, [batch, queries, heads, width].
  if (attention.out_axes != Ints{0, 2, 1, 3} || attention.fill || attention.key_length ||
      attention.nan_rows_give_zeros || attention.transposed_masks || frontend::UsedLogSumExp(op) ||
      !TakesOperands(attention)) {
    return std::nullopt;
  }
  const Shape q = attention.ShapeOf(Attention::kQuery);
  const Value bias = attention.bias;
  const bool takes_bias =
      !bias || (bias.dtype() == op.result().dtype() && bias.rank() == 4 && bias.size(2) == q[2] &&
                bias.size(3) == attention.ShapeOf(Attention::kKey)[2]);
  return takes_bias ? std::optional<std::string>(kApi) : std::nullopt;
}

hlir::BuiltKernel Bind(const Op& op, const hlir::BuildOptions&) {
  if (!Choose(op)) Unsupported(kApi, " cannot compute ", op.Describe());
  const Attention attention = frontend::AttentionOf(op);
  Call call{op.result().dtype(), {}, static_cast<float>(attention.scale), attention.is_causal};
  for (size_t index = 0; index < 3; ++index) {
    call.views.push_back(WithPlausibleStrides(attention.operands[index].view_or_whole()));
  }
  if (attention.bias) call.views.push_back(DenseView(attention.bias.shape()));
  return WithLibraryKernel({.reads = op.operands(), .writes = {op.result()}}, kWorkspaceBytes,
                           [call] { return Plan(call); });
}

const bool kRegistered =
    hlir::ExternalApiRegistry::Register(frontend::kAttention, "cuda", Choose) &&
    hlir::ExternalApiRegistry::Register(frontend::kFusedAttention, "cuda", Choose) &&
    hlir::ExternalApiRegistry::RegisterBinder(kApi, "cuda", Bind);

}  // namespace

}  // namespace frit::cuda
