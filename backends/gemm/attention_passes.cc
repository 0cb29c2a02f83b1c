// Folds into an attention op what surrounds it, so that its kernel needs no copies.

#include <algorithm>
#include <optional>
#include <utility>

#include "frit/backends/gemm/attention_rules.h"
#include "frit/passes/support.h"

namespace frit::gemm {
namespace {

using frontend::Attention;

bool IsAttention(const Op* op) {
  return op != nullptr && op->Has(kAttends) && !op->is_custom_call();
}

// Tries `change` on the op's attention, and leaves none of its ops behind if that is not taken.
bool Rewrite(Op& op, Rewriter& rewriter, const passes::PassContext& context,
             absl::FunctionRef<bool(Attention&)> change) {
  const Op* call = CreateIfTaken(op, context, [&] {
    Attention attention = frontend::AttentionOf(op);
    return change(attention) ? std::optional(attention) : std::nullopt;
  });
  if (call == nullptr) return false;
  rewriter.Replace(
      op, Values(call->results().begin(), call->results().begin() + std::ssize(op.results())));
  return true;
}

bool FoldScale(Attention& attention) {
  for (const Attention::Role role : {Attention::kQuery, Attention::kKey}) {
    const std::optional<Scaled> scaled = AsScaled(attention.operands[role].value);
    if (!scaled || !IsModerate(scaled->scale) || !IsModerate(attention.scale * scaled->scale))
      continue;
    attention.operands[role].value = scaled->value;
    attention.scale *= scaled->scale;
    return true;
  }
  return false;
}

// What `x` repeats, if it is [..., heads, 1, rows, columns] broadcast along the 1 and then merged
// with the heads. That is how models give each query head its copy of a shared key. Else null.
Value RepeatedHeads(const ViewedOperand& operand) {
  const Value x = operand.value;
  const Op* reshape = operand.view ? nullptr : x.ProducerIf(kReshape);
  const Op* broadcast = reshape ? reshape->operand(0).ProducerIf(kBroadcastTo) : nullptr;
  if (broadcast == nullptr || x.rank() < 3 || broadcast->result().rank() != x.rank() + 1) return {};
  Sizes once = broadcast->result().sizes();
  const Size repeats = std::exchange(once.end()[-3], 1);
  Sizes merged = once;
  merged.erase(merged.end() - 3);
  merged.end()[-3] *= repeats;
  const Value source = broadcast->operand(0);
  return repeats.least() > 1 && Same(source.sizes(), once) && Same(merged, x.sizes()) ? source
                                                                                      : Value();
}

bool ShareRepeatedHeads(Attention& attention) {
  // Its counts may differ between the copies.
  if (attention.key_length && attention.key_length.rank() > 0 &&
      !KnownAtMost(attention.key_length.dim(-1), 1)) {
    return false;
  }
  for (const Attention::Role role : {Attention::kKey, Attention::kValue}) {
    const Value source = RepeatedHeads(attention.operands[role]);
    if (!source) continue;
    Sizes shape = source.sizes();
    shape.erase(shape.end() - 3);
    const Op* unsqueeze = source.ProducerIf(kReshape);
    attention.operands[role].value = Reshape(unsqueeze ? unsqueeze->operand(0) : source, shape);
    return true;
  }
  return false;
}

// A kernel that widens a cache of halves as it reads it moves fewer bytes.
bool FoldWidening(Attention& attention) {
  Value& key = attention.operands[Attention::kKey].value;
  Value& value = attention.operands[Attention::kValue].value;
  if (key.dtype() != DType::kF32 || !key.ProducerIf(kCast) || !value.ProducerIf(kCast))
    return false;
  key = key.producer()->operand(0);
  value = value.producer()->operand(0);
  return key.dtype() == DType::kF16 && value.dtype() == DType::kF16;
}

// A tiled kernel lays its queries along the vectors, so it reads a mask fastest key by key.
bool TransposeMasks(Attention& attention) {
  if (attention.transposed_masks || (!attention.bias && !attention.fill)) return false;
  for (Value* mask : {&attention.bias, &attention.fill}) {
    if (!*mask) continue;
    const Value compact = Unbroadcast(*mask);
    Sizes shape = compact.sizes();
    while (shape.size() < 2) shape.insert(shape.begin(), 1);
    const bool moves_elements = !Same(shape.end()[-1], 1) && !Same(shape.end()[-2], 1);
    std::swap(shape.end()[-1], shape.end()[-2]);
    *mask = moves_elements ? SwapAxes(compact, -2, -1) : Reshape(compact, shape);
  }
  return attention.transposed_masks = true;
}

bool FoldTranspose(Op& transpose, Rewriter& rewriter, const passes::PassContext& context) {
  Op* op = ExclusiveProducer(transpose.operand(0));
  if (!IsAttention(op) || op->result().num_uses() != 1) return false;
  Value source = transpose.operand(0);
  while (source.producer() != op) source = source.producer()->operand(0);
  const std::optional<Ints> order =
      source == op->result() ? OrderOfAxes(transpose, source.sizes()) : std::nullopt;
  if (!order) return false;
  Attention attention = frontend::AttentionOf(*op);
  attention.out_axes = attention.out_axes.empty() ? *order : Permute(attention.out_axes, *order);
  if (std::ranges::is_sorted(attention.out_axes)) attention.out_axes.clear();
  // The new op takes the old one's place, since the log-sum-exp may have earlier users.
  const Op* call = CreateIfTaken(*op, context, [&] { return attention; });
  if (call == nullptr) return false;
  if (const Value log_sum_exp = frontend::UsedLogSumExp(*op))
    log_sum_exp.ReplaceAllUsesWith(call->result(1));
  rewriter.Replace(transpose, Reshape(call->result(), transpose.result().sizes()));
  return true;
}

bool Tile(Op& op, Rewriter& rewriter, const passes::PassContext& context) {
  if (op.Is(kTranspose)) return FoldTranspose(op, rewriter, context);
  if (!IsAttention(&op)) return RaiseAttention(op, rewriter, context);
  // All at once, since a kernel may take a key and a value only if they share heads alike.
  const auto fold = [](Attention& attention) {
    bool changed = false;
    while (FoldScale(attention) || ShareRepeatedHeads(attention)) changed = true;
    return changed;
  };
  return Rewrite(op, rewriter, context, fold) || Rewrite(op, rewriter, context, FoldWidening) ||
         Rewrite(op, rewriter, context, TransposeMasks);
}

bool FoldIntoStrides(Op& op, Rewriter& rewriter, const passes::PassContext& context) {
  // A gradient that needs the scores' own has no kernel, though a new op, with no uses, seems to.
  const bool is_gradient =
      op.Is(frontend::kAttentionBackward) && !frontend::UsesGradientOfScores(op);
  for (size_t role = 0; (is_gradient || IsAttention(&op)) && role < 3; ++role) {
    const auto fold = [&](Attention& attention) {
      return FoldViews(attention.operands[role].value, attention.operands[role].view);
    };
    if (Rewrite(op, rewriter, context, fold)) return true;
  }
  return false;
}

const bool kRegistered[] = {
    RegisterRule("TileAttention", passes::PassKind::kProgram,
                 "Raises written-out attention into one op, and folds into that its scales, "
                 "repeated heads and transposes.",
                 Tile),
    RegisterRule("AttentionViewFolding", passes::PassKind::kGraph,
                 "Lets attention read slices, transposes and broadcasts in place.",
                 FoldIntoStrides),
};

}  // namespace

Op* CreateIfTaken(Op& place, const passes::PassContext& context,
                  absl::FunctionRef<std::optional<Attention>()> describe) {
  const InsertionScope scope(place);
  Op* call = nullptr;
  const bool is_taken = WithNoLeftovers(place, [&] {
    const std::optional<Attention> attention = describe();
    if (!attention) return false;
    call = place.Is(frontend::kAttentionBackward)
               ? &Create(*attention, frontend::AttentionBackwardOf(place))
               : &Create(*attention);
    return passes::ChooseExternalApi(*call, context).has_value();
  });
  return is_taken ? call : nullptr;
}

}  // namespace frit::gemm
