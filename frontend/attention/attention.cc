#include "frit/frontend/attention/attention.h"

#include <algorithm>
#include <string>

#include "frit/ir/core/module.h"
#include "frit/ir/error.h"
#include "frit/ir/primitives/primitives.h"

namespace frit::frontend {
namespace {

const std::string kRoleNames[] = {"query", "key", "value"};

// The arguments that the forward and the backward op share.
NamedArguments SharedArguments(const Attention& attention) {
  NamedArguments arguments = {{"bias", attention.bias},
                              {"key_length", attention.key_length},
                              {"scale", attention.scale},
                              {"is_causal", attention.is_causal},
                              {"masked_rows_give_zeros", attention.masked_rows_give_zeros},
                              {"out_axes", attention.out_axes},
                              {"dropout", attention.dropout},
                              {"seed", attention.seed}};
  for (size_t role = 0; role < attention.operands.size(); ++role) {
    AppendArguments(attention.operands[role], kRoleNames[role], arguments);
  }
  return arguments;
}

Module& ModuleOf(const Attention& attention) { return attention.operands[0].value.module(); }

}  // namespace

bool Attention::IsPlain() const {
  const auto has_view = [](const ViewedOperand& operand) { return operand.view.has_value(); };
  return std::ranges::none_of(operands, has_view) && !fill && !nan_rows_give_zeros &&
         !transposed_masks && out_axes.empty() && !HasNarrowKeys();
}

bool Attention::IsAllHalves() const {
  const DType dtype = operands[kQuery].value.dtype();
  return IsHalf(dtype) && std::ranges::all_of(operands, [&](const ViewedOperand& each) {
           return each.value.dtype() == dtype;
         });
}

Attention Attention::Widened() const {
  Attention wide = *this;
  for (Value* value : {&wide.operands[kQuery].value, &wide.operands[kKey].value,
                       &wide.operands[kValue].value, &wide.bias, &wide.fill}) {
    if (*value && IsHalf(value->dtype())) *value = Cast(*value, DType::kF32);
  }
  return wide;
}

Attention AttentionOf(const Op& op) {
  const auto takes = [&](std::string_view name) { return op.def().schema.Find(name) >= 0; };
  const auto operand = [&](std::string_view name) {
    return takes(name) ? op[name].value() : Value();
  };
  const auto flag = [&](std::string_view name) { return takes(name) && op[name].boolean(); };
  Attention attention{.bias = operand("bias"),
                      .fill = operand("fill"),
                      .key_length = operand("key_length"),
                      .scale = op["scale"].real(),
                      .is_causal = flag("is_causal"),
                      .masked_rows_give_zeros = flag("masked_rows_give_zeros"),
                      .nan_rows_give_zeros = flag("nan_rows_give_zeros"),
                      .transposed_masks = flag("transposed_masks"),
                      .out_axes = takes("out_axes") ? op["out_axes"].ints() : Ints(),
                      .dropout = takes("dropout") ? op["dropout"].real() : 0,
                      .seed = operand("seed")};
  for (size_t role = 0; role < attention.operands.size(); ++role) {
    attention.operands[role] = ViewedOperandOf(op, kRoleNames[role]);
  }
  if (op.def().name() == kTiledAttention) attention.transposed_masks = true;
  if (op.def().name() == kFusedAttention) {
    attention.masked_rows_give_zeros = static_cast<bool>(attention.bias);
    attention.out_axes = {0, 2, 1, 3};
  }
  return attention;
}

Op& Create(const Attention& attention) {
  NamedArguments arguments = SharedArguments(attention);
  arguments.insert(arguments.end(), {{"fill", attention.fill},
                                     {"nan_rows_give_zeros", attention.nan_rows_give_zeros},
                                     {"transposed_masks", attention.transposed_masks}});
  return ModuleOf(attention).CreateByName(kAttention, std::move(arguments));
}

Value UsedLogSumExp(const Op& op) {
  return op.results().size() > 1 && op.result(1).num_uses() > 0 ? op.result(1) : Value();
}

AttentionBackward AttentionBackwardOf(const Op& op) {
  return {op["grad"].value(), op["result"].value(), op["log_sum_exp"].value()};
}

bool UsesGradientOfScores(const Op& op) {
  return op.def().name() == kAttentionBackward && op.result(3).num_uses() > 0;
}

Op& Create(const Attention& attention, const AttentionBackward& backward) {
  Require(!attention.fill && !attention.nan_rows_give_zeros && !attention.transposed_masks,
          "this attention has no ", kAttentionBackward);
  NamedArguments arguments = SharedArguments(attention);
  arguments.insert(arguments.end(), {{"grad", backward.grad},
                                     {"result", backward.result},
                                     {"log_sum_exp", backward.log_sum_exp}});
  return ModuleOf(attention).CreateByName(kAttentionBackward, std::move(arguments));
}

}  // namespace frit::frontend
