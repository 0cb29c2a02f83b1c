#include "frit/frontend/collectives/collectives.h"

#include <algorithm>

#include "frit/ir/error.h"

namespace frit::frontend {
namespace {

using runtime::Exchange;

// `kCollectives` is in the order of the kinds.
Exchange::Kind KindOf(const Op& op) {
  return static_cast<Exchange::Kind>(std::ranges::find(kCollectives, op.def().name()) -
                                     std::begin(kCollectives));
}

bool Sums(const Op& op) {
  return KindOf(op) == Exchange::kAllReduce || KindOf(op) == Exchange::kReduceScatter;
}

SymbolicTypes Infer(const Op& op) {
  const int64_t ranks = RanksOf(op);
  Require(ranks >= 1 && ranks <= INT32_MAX, "'ranks' must be at least 1, not ", ranks);
  SymbolicType type = op.operand(0).symbolic_type();
  const DType dtype = type.dtype;
  Require(!Sums(op) || dtype == DType::kF32 || dtype == DType::kF64 || dtype == DType::kI32 ||
              dtype == DType::kI64,
          "sums f32, f64, i32 or i64, not ", dtype);
  if (KindOf(op) == Exchange::kAllGather) type.shape.insert(type.shape.begin(), ranks);
  if (KindOf(op) == Exchange::kReduceScatter) {
    Require(type.rank() > 0 && type.shape[0] == ranks, "needs a row for each of the ", ranks,
            " ranks, not ", type);
    type.shape.erase(type.shape.begin());
  }
  if (KindOf(op) == Exchange::kBroadcast) {
    const int64_t root = op["root"].integer();
    Require(root >= 0 && root < ranks, "'root' must be one of the ranks, not ", root);
  }
  return {type};
}

Tensors Evaluate(const Op& op, const Tensors& operands, EvaluationState&) {
  const Tensor result(op.result().type());
  Exchange exchange = ExchangeOf(op);
  exchange.from = operands[0].data();
  exchange.to = result.data();
  if (exchange.count > 0) runtime::GroupOfSize(RanksOf(op)).Run(exchange);
  return {result};
}

const bool kRegistered = [] {
  for (const std::string_view name : kCollectives) {
    RegisterOp({.schema = absl::StrCat(name, "(Tensor x, int ranks=1",
                                       name == kBroadcast ? ", int root=0)" : ")"),
                .traits = kHasEffects,
                .evaluate = Evaluate,
                .infer_symbolic = Infer});
  }
  return RegisterOp({.schema = absl::StrCat(kRunFailure, "(Tensor[] after)"),
                     .traits = kHasEffects,
                     .evaluate = [](const Op&, const Tensors&, EvaluationState&) -> Tensors {
                       return {Tensor::Full({DType::kI32, {}}, 0)};
                     },
                     .infer_symbolic = [](const Op&) -> SymbolicTypes {
                       return {SymbolicType(DType::kI32, {})};
                     }});
}();

}  // namespace

bool IsCollective(const Op& op) { return std::ranges::count(kCollectives, op.def().name()) > 0; }

Exchange ExchangeOf(const Op& op) {
  const TensorType smaller =
      (KindOf(op) == Exchange::kReduceScatter ? op.result() : op.operand(0)).type();
  return {.kind = KindOf(op),
          .dtype = Sums(op) ? smaller.dtype : DType::kU8,
          .count = Sums(op) ? smaller.num_elements() : smaller.num_bytes(),
          .root = KindOf(op) == Exchange::kBroadcast ? static_cast<int>(op["root"].integer()) : 0};
}

}  // namespace frit::frontend
