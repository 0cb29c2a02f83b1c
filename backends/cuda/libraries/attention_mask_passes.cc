// Models build a mask for every query and key, even where it says only which keys are padding, or
// that attention is causal. cuDNN reads a smaller mask faster, and skips the blocks that causality
// hides.

#include <algorithm>
#include <cmath>
#include <cstring>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "frit/backends/gemm/attention_rules.h"
#include "frit/ir/primitives/views.h"
#include "frit/passes/support.h"

namespace frit::cuda {
namespace {

bool IsUniform(const Tensor& tensor) {
  const int64_t width = ByteWidth(tensor.dtype());
  return tensor.num_elements() > 0 &&
         std::memcmp(tensor.data(), tensor.data() + width, tensor.num_bytes() - width) == 0;
}

// Gives a value that broadcasts to the given one, with as few elements as can be seen to do.
class Compactor {
 public:
  Value Compact(Value x, int depth = 0) {
    constexpr int kMostDepth = 16;
    if (const auto known = compact_.find(x); known != compact_.end()) return known->second;
    Op* op = x.producer();
    if (op == nullptr || depth > kMostDepth) return x;
    if (op->Is(kBroadcastTo)) return Compact(op->operand(0), depth + 1);
    const InsertionScope scope(*op);
    if (const std::optional<Scalar> number = FillValueOf(x))
      return compact_[x] = ScalarLike(x, *number);
    if (op->Is(kConstant) && IsUniform(DataOf(*op)))
      return compact_[x] = ScalarLike(x, DataOf(*op).Get(0));
    if (!passes::IsElementwisePrimitive(*op)) return x;
    Values operands = op->operands();
    Sizes shape(x.rank(), 1);
    for (Value& operand : operands) {
      operand = Compact(operand, depth + 1);
      for (int64_t axis = -operand.rank(); axis < 0; ++axis) {
        if (!Same(operand.dim(axis), 1)) shape.end()[axis] = x.dim(axis);
      }
    }
    if (Same(shape, x.sizes())) return compact_[x] = x;
    for (Value& operand : operands) operand = BroadcastTo(operand, shape);
    return compact_[x] = passes::Recreate(*op, operands, x.module()).result();
  }

 private:
  absl::flat_hash_map<Value, Value> compact_;
};

std::vector<Op*> MaskedAttention(Module& module, const passes::PassContext& context) {
  std::vector<Op*> ops = module.body().AllOps();
  std::erase_if(ops, [&](const Op* op) {
    return !frontend::IsAttentionOrGradient(*op) || !frontend::AttentionOf(*op).bias ||
           !passes::ChooseExternalApi(*op, context);
  });
  return ops;
}

enum class Pattern : uint8_t { kOther, kZeros, kCausal };

Pattern PatternOf(const Tensor& bias) {
  const int64_t keys = bias.shape().back();
  const int64_t queries = bias.rank() > 1 ? bias.shape().end()[-2] : 1;
  const std::vector<double> values = bias.ToDoubles();
  if (std::ranges::all_of(values, [](double value) { return value == 0; })) return Pattern::kZeros;
  for (int64_t index = 0; index < std::ssize(values); ++index) {
    if (values[index] != (index % keys <= index / keys % queries ? 0 : -INFINITY))
      return Pattern::kOther;
  }
  // One row serves every query, so it says nothing of their positions.
  return queries > 1 ? Pattern::kCausal : Pattern::kOther;
}

bool Run(Module& module, const passes::PassContext& context) {
  bool changed = false;
  Compactor compactor;
  const std::vector<Op*> ops = MaskedAttention(module, context);
  if (ops.empty()) return false;
  const std::vector<Op*> all = module.body().AllOps();
  const absl::flat_hash_set<Op*> originals(all.begin(), all.end());
  for (Op* op : ops) {
    const Value bias = frontend::AttentionOf(*op).bias;
    const Value compact = compactor.Compact(bias);
    // The library broadcasts along every axis but the keys.
    Sizes shape = compact.rank() == 0 ? Sizes{1} : compact.sizes();
    shape.back() = bias.dim(-1);
    if (Same(NumElements(shape), bias.numel())) continue;
    const InsertionScope scope(*op);
    op->SetArgument("bias", BroadcastTo(compact, shape));
    changed = true;
  }
  // Compacting parts of a mask may have come to nothing.
  for (Op* op : module.body().AllOps()) {
    if (!originals.contains(op) && !op->is_erased()) EraseIfDead(*op);
  }
  changed |= passes::GetPass("ConstantFolding").run(module, context);

  absl::flat_hash_map<Value, Pattern> patterns;
  for (Op* op : MaskedAttention(module, context)) {
    const Value bias = frontend::AttentionOf(*op).bias;
    const Op* constant = bias.ProducerIf(kConstant);
    const bool is_zero = FillValueOf(bias).value_or(1).AsDouble() == 0;
    if (!patterns.contains(bias))
      patterns[bias] = is_zero               ? Pattern::kZeros
                       : constant != nullptr ? PatternOf(DataOf(*constant))
                                             : Pattern::kOther;
    if (patterns[bias] == Pattern::kOther) continue;
    op->SetArgument("bias", Value());
    if (patterns[bias] == Pattern::kCausal) op->SetArgument("is_causal", true);
    changed = true;
  }
  for (Op* op : module.body().AllOps()) {
    if (changed && !op->is_erased()) EraseIfDead(*op);
  }
  return changed;
}

const bool kRegistered = passes::RegisterPass(
    {.name = "AttentionMaskFolding",
     .kind = passes::PassKind::kGraph,
     .description = "Shrinks attention's mask, and drops one that is constant and only causal.",
     .run = Run});

}  // namespace
}  // namespace frit::cuda
