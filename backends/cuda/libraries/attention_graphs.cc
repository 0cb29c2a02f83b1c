#include "frit/backends/cuda/libraries/attention_graphs.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <numeric>
#include <utility>

#include "frit/backends/cuda/libraries/cudnn_graph.h"
#include "frit/ir/error.h"

namespace frit::cuda {
namespace {

using Node = CudnnGraph::Node;
using Operand = AttentionCall::Operand;

// Earlier versions have known faults in attention, or need more work around them.
constexpr size_t kOldestVersion = 91002;
// The most queries or keys that the library's kernels take at a time.
constexpr int64_t kTile = 128;

// The scores' gradient, which the deterministic kernels store whole.
int64_t ScoreBytes(const AttentionCall& call) {
  const Shape& query = call.query.view.shape;
  return query[0] * query[1] * RoundUp(query[2], kTile) * RoundUp(call.key.view.shape[2], kTile) *
         ByteWidth(call.query.dtype);
}

class GraphBuilder {
 public:
  GraphBuilder(const AttentionCall& call, bool is_ordered)
      : call_(call), is_ordered_(is_ordered), half_(call.query.dtype) {
    const Shape& query = call.query.view.shape;
    column_ = {query[0], query[1], query[2], 1};
    square_ = {query[0], query[1], query[2], call.key.view.shape[2]};
    call.grad ? AddBackward() : AddForward();
  }

  const CudnnGraph& graph() const { return graph_; }

 private:
  void AddForward() {
    Node scores = Scores(In(call_.query), TransposedIn(call_.key));
    if (call_.is_causal) scores = HideTheFuture(scores);
    const Node largest = graph_.Reduce(CUDNN_REDUCE_TENSOR_MAX, scores, graph_.Virtual(column_));
    const Node powers = Apply(CUDNN_POINTWISE_EXP, {Apply(CUDNN_POINTWISE_SUB, {scores, largest})});
    const Node sum = graph_.Reduce(CUDNN_REDUCE_TENSOR_ADD, powers, graph_.Virtual(column_));
    // The library's pattern has the log-sum-exp even where nothing reads it.
    Apply(CUDNN_POINTWISE_ADD, {largest, Apply(CUDNN_POINTWISE_LOG, {sum})},
          call_.log_sum_exp ? In(call_.log_sum_exp) : graph_.Virtual(column_));
    // The second product's factors must be halves.
    const Node weights = graph_.Virtual(square_, half_);
    if (call_.dropout == 0) {
      Apply(CUDNN_POINTWISE_DIV, {powers, sum}, weights);
    } else {
      const Node whole = Apply(CUDNN_POINTWISE_DIV, {powers, sum});
      Apply(CUDNN_POINTWISE_MUL,
            {Apply(CUDNN_POINTWISE_MUL, {whole, Kept()}), graph_.Number(1 / (1 - call_.dropout))},
            weights);
    }
    graph_.Matmul(weights, In(call_.value), In(call_.result));
  }

  void AddBackward() {
    // The library scores the unused part of a tile as 0, which overflows to NaN in a row whose
    // scores are all far below that. It does not if it is told the lengths.
    if (square_[3] % kTile != 0 || square_[2] == 1) {
      queries_ = graph_.Scratch({square_[0], 1, 1, 1}, DType::kI32, square_[2]);
      keys_ = graph_.Scratch({square_[0], 1, 1, 1}, DType::kI32, square_[3]);
    }
    const Node query = In(call_.query);
    const Node key = TransposedIn(call_.key);
    const Node grad = In(call_.grad);
    const std::optional<Node> kept = call_.dropout != 0 ? std::optional(Kept()) : std::nullopt;
    const std::optional<Node> growth =
        kept ? std::optional(graph_.Number(1 / (1 - call_.dropout))) : std::nullopt;
    const auto times = [&](const Node& x, const std::optional<Node>& factor) {
      return factor ? Apply(CUDNN_POINTWISE_MUL, {x, *factor}) : x;
    };

    // Each row's mean of the weights' gradients, under the weights.
    const Node dots = graph_.Reduce(CUDNN_REDUCE_TENSOR_ADD, times(grad, In(call_.result)),
                                    graph_.Virtual(column_));
    const Node mean = Apply(CUDNN_POINTWISE_MUL, {dots, graph_.Number(1 - call_.dropout)},
                            graph_.Scratch(column_, DType::kF32));

    Node logs = Apply(CUDNN_POINTWISE_SUB, {Scores(query, key), In(call_.log_sum_exp)});
    if (queries_) logs = HidePadding(logs);
    if (call_.is_causal) logs = HideTheFuture(logs);
    const Node weights = Apply(CUDNN_POINTWISE_EXP, {logs});
    SumOverQueries(times(times(weights, kept), growth), grad, call_.of_value, call_.value);

    const Node of_weights =
        graph_.Matmul(grad, TransposedIn(call_.value), graph_.Virtual(square_), {queries_, keys_});
    const Node centred = Apply(CUDNN_POINTWISE_SUB, {times(of_weights, kept), mean});
    const Node of_products = times(times(times(centred, weights), growth), Scale());
    SumOverQueries(of_products, query, call_.of_key, call_.key);

    const Node by_key = graph_.Transpose(key, half_);
    const CudnnGraph::Extents extents{.rows = queries_, .depth = keys_};
    const Node of_query = Out(call_.of_query, call_.query);
    if (is_ordered_) {
      graph_.Matmul(of_products, by_key, of_query, extents);
    } else {
      // Blocks add to this as they finish.
      const Node sums = graph_.Scratch(query.shape(), DType::kF32);
      Apply(CUDNN_POINTWISE_IDENTITY, {graph_.Matmul(of_products, by_key, sums, extents)},
            of_query);
    }
  }

  Node In(const Operand& operand) {
    return graph_.Buffer(operand.buffer, operand.dtype, operand.view);
  }
  Node TransposedIn(const Operand& operand) {
    return graph_.Buffer(operand.buffer, operand.dtype, Transposed(operand.view, {0, 1, 3, 2}));
  }
  // The library computes all three gradients, wanted or not.
  Node Out(const Operand& gradient, const Operand& of) {
    return gradient ? In(gradient) : graph_.Scratch(of.view.shape, half_);
  }

  Node Apply(cudnnPointwiseMode_t mode, const std::vector<Node>& operands,
             std::optional<Node> result = std::nullopt) {
    return graph_.Pointwise(CudnnGraph::Function(mode), operands,
                            result ? *result : graph_.Virtual(operands[0].shape()));
  }

  Node Scale() {
    if (!scale_) scale_ = graph_.Number(call_.scale);
    return *scale_;
  }

  Node Scores(const Node& query, const Node& transposed_key) {
    const Node products =
        graph_.Matmul(query, transposed_key, graph_.Virtual(square_), {queries_, keys_});
    const Node scores = Apply(CUDNN_POINTWISE_MUL, {products, Scale()});
    return call_.bias ? Apply(CUDNN_POINTWISE_ADD, {scores, In(call_.bias)}) : scores;
  }

  Node Kept() {
    const Node seed = In(call_.seed);
    const Node offset = graph_.Scratch({1, 1, 1, 1}, DType::kI64, 0);
    return graph_.Bernoulli(1 - call_.dropout, seed, offset, graph_.Virtual(square_));
  }

  Node Positions(const Node& scores, int64_t axis) {
    return graph_.Pointwise(CudnnGraph::Function(CUDNN_POINTWISE_GEN_INDEX, DType::kI32)
                                .Set(CUDNN_ATTR_POINTWISE_AXIS, Ints{axis}),
                            {scores}, graph_.Virtual(square_, DType::kI32));
  }

  Node Test(cudnnPointwiseMode_t mode, const std::vector<Node>& operands) {
    return graph_.Pointwise(CudnnGraph::Function(mode, DType::kBool), operands,
                            graph_.Virtual(square_, DType::kBool));
  }

  Node OnlyWhere(const Node& is_seen, const Node& scores) {
    return Apply(CUDNN_POINTWISE_BINARY_SELECT,
                 {scores, graph_.Number(-std::numeric_limits<float>::infinity()), is_seen});
  }

  Node HideTheFuture(const Node& scores) {
    return OnlyWhere(Test(CUDNN_POINTWISE_CMP_GE, {Positions(scores, 2), Positions(scores, 3)}),
                     scores);
  }

  Node HidePadding(const Node& scores) {
    const Node rows = Positions(scores, 2);
    const Node columns = Positions(scores, 3);
    return OnlyWhere(
        Test(CUDNN_POINTWISE_LOGICAL_AND, {Test(CUDNN_POINTWISE_CMP_LT, {rows, *queries_}),
                                           Test(CUDNN_POINTWISE_CMP_LT, {columns, *keys_})}),
        scores);
  }

  // squareᵀ·y, summed over the heads that share one of `of`.
  void SumOverQueries(const Node& square, const Node& y, const Operand& gradient,
                      const Operand& of) {
    const Node transposed = graph_.Transpose(square, half_);
    const CudnnGraph::Extents extents{.rows = keys_, .depth = queries_};
    const Node result = Out(gradient, of);
    if (result.shape()[1] == square_[1]) {
      graph_.Matmul(transposed, y, result, extents);
    } else {
      const Node by_head =
          graph_.Virtual(Shape{square_[0], square_[1], square_[3], y.shape()[3]}, half_);
      graph_.Reduce(CUDNN_REDUCE_TENSOR_ADD, graph_.Matmul(transposed, y, by_head, extents),
                    result);
    }
  }

  const AttentionCall& call_;
  const bool is_ordered_;
  const DType half_;
  Shape column_;
  Shape square_;
  CudnnGraph graph_;
  std::optional<Node> scale_;
  // The lengths, if the library is told them.
  std::optional<Node> queries_;
  std::optional<Node> keys_;
};

bool IsOrdered(const AttentionCall& call) {
  return call.grad && ScoreBytes(call) <= call.deterministic_bytes;
}

// Calls of one family share a forward kernel. The library hands the first call's to the others
// without checking that it fits them, so this has all that its kernels are specialised on.
// //tests/cuda/planning compares them with kernels that are compiled afresh.
std::string FamilyOf(const AttentionCall& call) {
  const size_t minor_version = Cudnn().cudnnGetVersion() / 100;
  if (!call.varies || call.grad || minor_version < 919 || minor_version > 920) return "";
  std::string family =
      absl::StrCat(call.query.dtype, bool{call.log_sum_exp}, call.is_causal, call.dropout != 0);
  for (const Operand* operand : {&call.query, &call.key, &call.value}) {
    const Shape& shape = operand->view.shape;
    // It decides whether a last tile is whole, and how the rows of a mask are aligned.
    const int64_t divisor = std::gcd(shape[2], 2 * kTile);
    absl::StrAppend(&family, " ", shape[1], "x", shape[3], ",",
                    call.bias || divisor >= 16 ? divisor : 1);
  }
  // For one query, the number of blocks that share out the keys is compiled in.
  if (const Shape& query = call.query.view.shape; query[2] == 1) {
    const auto tiles = static_cast<uint64_t>(CeilDiv(call.key.view.shape[2], kTile));
    absl::StrAppend(&family, " ", query[0], ":", tiles < 8 ? tiles : std::bit_floor(tiles));
  }
  if (!call.bias) return family;
  absl::StrAppend(&family, " ", call.bias.dtype);
  for (int64_t size : call.bias.view.shape) absl::StrAppend(&family, size == 1);
  return family;
}

}  // namespace

// The library says what it needs only once it has the GPU, so this is a bound.
int64_t WorkspaceBytes(const AttentionCall& call) {
  const int64_t least = (1 << 20) + (call.stores_dropped ? ScoreBytes(call) / 16 : 0);
  const Shape& query = call.query.view.shape;
  const int64_t heads = query[0] * query[1];
  const int64_t width = RoundUp(std::max(query[3], call.value.view.shape[3]), 64);
  const int64_t row_bytes = (width + 2) * int64_t{sizeof(float)};
  if (!call.grad) {
    // With few queries, blocks share out the keys, and each leaves partial rows.
    constexpr int64_t kMostShares = 256;
    return least + std::min<int64_t>(heads * query[2] * kMostShares * row_bytes, 16 << 20);
  }
  const int64_t by_query = heads * RoundUp(query[2], kTile) * row_bytes;
  const int64_t by_key = heads * RoundUp(call.key.view.shape[2], kTile) * row_bytes / 2;
  const bool shares_heads =
      call.key.view.shape[1] != query[1] || call.value.view.shape[1] != query[1];
  // Some engines have sums for the query's gradient of their own, besides the graph's.
  return least + std::max(IsOrdered(call) ? ScoreBytes(call) + by_query / 2 : 0, 2 * by_query) +
         (call.of_query ? 0 : by_query / 2) +
         (2 * shares_heads + !call.of_key + !call.of_value) * by_key;
}

Enqueue Plan(const AttentionCall& call) {
  if (const size_t version = Cudnn().cudnnGetVersion(); version < kOldestVersion) {
    Unsupported("attention needs cuDNN 9.10.2 or later, and this is ", version / 10000, ".",
                version / 100 % 100, ".", version % 100);
  }
  const auto plan = [&](bool is_ordered, std::string family) {
    return Guard([&] {
      return GraphBuilder(call, is_ordered)
          .graph()
          .Plan({.workspace_bytes = WorkspaceBytes(call),
                 .family = std::move(family),
                 .cache_dir = call.cache_dir});
    });
  };
  absl::StatusOr<Enqueue> planned = plan(IsOrdered(call), FamilyOf(call));
  if (absl::IsUnimplemented(planned.status()) && (IsOrdered(call) || !FamilyOf(call).empty())) {
    planned = plan(/*is_ordered=*/false, "");
    if (planned.ok() && call.grad)
      WarnOnce(
          "cuDNN has no deterministic kernel for an attention's gradient on this GPU, so its last "
          "bits will vary");
  }
  if (call.dropout == 0 || !absl::IsUnimplemented(planned.status()))
    return OrThrow(std::move(planned));
  // Generated kernels would drop other weights than the library does in the other pass.
  Fail(planned.status().message(),
       "\nAttention with dropout then cannot run here in f16 or bf16, unless it is compiled with "
       "--cinn_custom_call_deny_ops=attention_dropout");
}

}  // namespace frit::cuda
