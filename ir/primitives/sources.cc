// Primitives that have no operands, and those that have effects.

#include <algorithm>

#include "frit/ir/primitives/support.h"
#include "frit/ir/tensor/random.h"

namespace frit {
namespace {

SymbolicTypes TypeOfData(const Op& op) { return {op["value"].tensor().type()}; }
SymbolicTypes NoResults(const Op&) { return {}; }

const bool kRegistered[] = {
    RegisterOp({.schema = "constant(Data value)",
                .evaluate = [](const Op& op, const Tensors&,
                               EvaluationState&) { return Tensors{op["value"].tensor()}; },
                .infer_symbolic = TypeOfData}),
    RegisterOp({.schema = "parameter(str[] names, Data value, bool trainable=True)",
                .evaluate =
                    [](const Op& op, const Tensors&, EvaluationState& state) {
                      const auto assigned = state.parameters.find(op["names"].strings()[0]);
                      return Tensors{assigned == state.parameters.end() ? op["value"].tensor()
                                                                        : assigned->second};
                    },
                .infer_symbolic =
                    [](const Op& op) {
                      Require(!op["names"].strings().empty(), "needs a name");
                      Require(&op.parent() == &op.module().body(), "cannot be in a nested block");
                      return TypeOfData(op);
                    }}),
    RegisterOp({.schema = "fill_constant(int[] shape, Scalar value, DType dtype=f32)",
                .fusion_kind = FusionKind::kBroadcast,
                .evaluate =
                    [](const Op& op, const Tensors&, EvaluationState&) {
                      return Tensors{Tensor::Full(op.result().type(), op["value"].scalar())};
                    },
                .infer_symbolic =
                    [](const Op& op) {
                      return SymbolicTypes{{op["dtype"].dtype(), op["shape"].sizes()}};
                    }}),
    RegisterOp(
        {.schema = "arange(int size)",
         .fusion_kind = FusionKind::kBroadcast,
         .evaluate =
             [](const Op& op, const Tensors&, EvaluationState&) {
               return Tensors{Tensor::FromInts(op.result().type(), Iota(op["size"].integer()))};
             },
         .infer_symbolic =
             [](const Op& op) { return SymbolicTypes{{DType::kI64, {op["size"].size()}}}; }}),
    RegisterOp({.schema = "size_value(int size)",
                .fusion_kind = FusionKind::kBroadcast,
                .evaluate =
                    [](const Op& op, const Tensors&, EvaluationState&) {
                      return Tensors{Tensor::Full(op.result().type(), op["size"].scalar())};
                    },
                .infer_symbolic = [](const Op&) { return SymbolicTypes{{DType::kI64, {}}}; }}),
    RegisterOp(
        {.schema = "uniform_random(int[] shape, int? stream=None)",
         .traits = kRandom,
         .fusion_kind = FusionKind::kElementwise,
         .evaluate =
             [](const Op& op, const Tensors&, EvaluationState& state) {
               const Tensor result(op.result().type());
               const int64_t stream = op["stream"].integer();
               for (int64_t i = 0, count = result.num_elements(); i < count; ++i) {
                 result.data<float>()[i] = UniformRandomAt(state.random_counter, stream, i);
               }
               return Tensors{result};
             },
         .infer_symbolic =
             [](const Op& op) { return SymbolicTypes{{DType::kF32, op["shape"].sizes()}}; }}),
    RegisterOp({.schema = "assign(Tensor parameter, Tensor value)",
                .traits = kHasEffects,
                .evaluate =
                    [](const Op& op, const Tensors& operands, EvaluationState& state) {
                      const Op& parameter = *op.operand(0).producer();
                      state.assignments[parameter["names"].strings()[0]] = operands[1].Clone();
                      return Tensors();
                    },
                .infer_symbolic =
                    [](const Op& op) {
                      Require(op.operand(0).ProducerIf(kParameter) != nullptr,
                              "only a parameter can be assigned");
                      Require(op.operand(0).symbolic_type() == op.operand(1).symbolic_type(),
                              "cannot assign ", op.operand(1), " to ", op.operand(0));
                      return NoResults(op);
                    }}),
    RegisterOp({.schema = "assert(Tensor condition, str message='failed')",
                .traits = kHasEffects,
                .fusion_kind = FusionKind::kElementwise,
                .evaluate =
                    [](const Op& op, const Tensors& operands, EvaluationState&) {
                      Require(!Contains(operands[0].ToInts(), 0), op["message"].string());
                      return Tensors();
                    },
                .infer_symbolic =
                    [](const Op& op) {
                      Require(op.operand(0).dtype() == DType::kBool, "the condition must be bool");
                      return NoResults(op);
                    }}),
};

}  // namespace

Value Call(Module& module, std::string_view op_name, Arguments leading) {
  const Op& op = module.Create(GetOp(op_name), std::move(leading));
  Require(!op.results().empty(), op_name, " has no result");
  return op.result();
}

Value Constant(Module& module, Tensor value) { return Call(module, kConstant, {std::move(value)}); }

Value Parameter(Module& module, Strings names, Tensor value, bool trainable) {
  return Call(module, kParameter, {std::move(names), std::move(value), trainable});
}

Value Fill(Module& module, const Sizes& shape, Scalar value, DType dtype) {
  return Call(module, kFillConstant, {shape, value, dtype});
}

Value ScalarLike(Value like, Scalar value) { return Fill(like.module(), {}, value, like.dtype()); }

Value Arange(Module& module, Size size) { return Call(module, kArange, {size}); }

Value SizeValue(Module& module, Size size, DType dtype) {
  if (size.is_static()) return Fill(module, {}, size.hint(), dtype);
  return Cast(Call(module, kSizeValue, {size}), dtype);
}

Value UniformRandom(Module& module, const Sizes& shape, Argument stream) {
  return Call(module, kUniformRandom, {shape, std::move(stream)});
}

void Assign(Value parameter, Value value) {
  value.module().Create(GetOp(kAssign), {parameter, value});
}

void Assert(Value condition, std::string message) {
  condition.module().Create(GetOp(kAssert), {condition, std::move(message)});
}

std::optional<Scalar> FillValueOf(Value value) {
  // Bounded, so that asking about each value of a long chain of views stays linear.
  constexpr int kMaxViews = 8;
  const Op* op = value.producer();
  for (int views = 0; op != nullptr && op->Has(kMovesElements) && views < kMaxViews; ++views) {
    op = op->operand(0).producer();
  }
  if (op == nullptr || op->def().name() != kFillConstant) return std::nullopt;
  return (*op)["value"].scalar().CastTo(value.dtype());
}

}  // namespace frit
