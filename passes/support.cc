#include "frit/passes/support.h"

#include <algorithm>
#include <array>

#include "frit/frontend/attention/attention.h"
#include "frit/hlir/external_api_registry.h"
#include "frit/ir/primitives/views.h"
#include "frit/ir/reference/evaluate.h"

namespace frit::passes {

bool RegisterRule(std::string name, PassKind kind, std::string description,
                  std::function<bool(Op&, Rewriter&)> rule) {
  return RegisterPass({.name = std::move(name),
                       .kind = kind,
                       .description = std::move(description),
                       .run = [rule = std::move(rule)](Module& module, const PassContext&) {
                         return ApplyRule(module, rule);
                       }});
}

bool WouldAliasOutput(Value result, Value value) {
  return result.IsReturned() && result.block().parent() == nullptr &&
         (value.producer() == nullptr || value.IsReturned());
}

void Forward(Op& op, Values values, Rewriter& rewriter) {
  for (size_t index = 0; index < std::min(values.size(), op.results().size()); ++index) {
    Value& value = values[index];
    if (WouldAliasOutput(op.results()[index], value)) value = Identity(value);
  }
  rewriter.Replace(op, values);
}

Op& Recreate(const Op& op, const Values& operands, Module& module) {
  auto operand = operands.begin();
  const auto replaced = [&](Value value) { return value ? *operand++ : value; };
  Arguments arguments = op.arguments();
  for (Argument& argument : arguments) {
    if (argument.Is<Value>()) argument = replaced(argument.value());
    if (!argument.Is<Values>()) continue;
    Values list = argument.values();
    for (Value& value : list) value = replaced(value);
    argument = std::move(list);
  }
  return module.Create(op.def(), std::move(arguments));
}

Tensors EvaluateOn(const Op& op, const Tensors& operands) {
  Module scratch;
  for (const Tensor& operand : operands) scratch.body().AddInput(operand.type());
  EvaluationState state;
  return EvaluateOp(Recreate(op, scratch.body().inputs(), scratch), operands, state);
}

Tensor EvaluateConstant(Value value) {
  Tensors operands;
  for (Value operand : value.producer()->operands()) operands.push_back(EvaluateConstant(operand));
  EvaluationState state;
  return EvaluateOp(*value.producer(), operands, state)[value.index()];
}

bool IsElementwisePrimitive(const Op& op) {
  return op.Has(kElementwise) && !op.def().is_composite() && !op.is_custom_call();
}

bool IsFused(const Op& op) {
  return op.group() != kNoGroup && (op.next()->group() == op.group() ||
                                    (op.previous() && op.previous()->group() == op.group()));
}

int FirstUnusedGroup(const Module& module) {
  int last_group = kNoGroup;
  for (const Op* op : module.body().AllOps()) last_group = std::max(last_group, op->group());
  Require(last_group < 1 << 30, "a group's number is too large");
  return last_group + 1;
}

bool IsDenied(const Op& op, const PassContext& context) {
  const auto denies = [&](std::string_view name) {
    return std::ranges::count(context.custom_call_deny_ops, name) > 0;
  };
  if (!context.use_custom_call || denies(op.def().name())) return true;
  // Denying a primitive denies its fused forms too.
  if (op.Has(kMultipliesMatrices)) return denies(kMatmul);
  if (op.Has(kAttends) || op.Is(frontend::kAttentionBackward)) {
    using namespace frontend;
    return std::ranges::any_of(std::array{kMatmul, kAttention, kAttentionBackward, kTiledAttention,
                                          kFusedAttention},
                               denies) ||
           (denies(kAttentionDropout) && AttentionOf(op).dropout != 0);
  }
  if (!op.Has(kConvolves)) return false;
  if (denies(kConv2d)) return true;
  const Conv2dView convolution = Conv2dOf(op);
  return denies("depthwise_conv2d") && convolution.groups > 1 && Same(convolution.weight.dim(1), 1);
}

std::optional<std::string> ChooseExternalApi(const Op& op, const PassContext& context) {
  const GuardCause cause(GuardCause::kOp, op.def().name(), op.location().text());
  if (IsDenied(op, context)) return std::nullopt;
  return hlir::ExternalApiRegistry::ChooseFor(op, context.target);
}

}  // namespace frit::passes
