// Hands the layers that read a `dequantize_groups` to the CPU's kernels.

#include <algorithm>
#include <span>

#include "absl/container/flat_hash_map.h"
#include "frit/backends/cpu/quantized/ops.h"
#include "frit/backends/gemm/rewriting.h"
#include "frit/ir/primitives/views.h"
#include "frit/passes/constants.h"
#include "frit/passes/support.h"

namespace frit::cpu::quantized {
namespace {

using passes::PassContext;

// A kernel packs only constants, and an importer may have reshaped or sliced one.
frontend::Groups ConstantGroupsOf(const Op& op) {
  frontend::Groups groups = frontend::GroupsOf(op);
  for (Value* part : {&groups.codes, &groups.scales, &groups.zeros}) {
    if (!*part || part->ProducerIf(kConstant) || !passes::IsConstantExpression(*part)) continue;
    *part = Constant(op.module(), passes::EvaluateConstant(*part));
  }
  return groups;
}

bool TakeLookup(Op& op, Rewriter& rewriter, const PassContext& context) {
  const Op* weight = op.operand(0).ProducerIf(frontend::kDequantizeGroups);
  if (weight == nullptr || weight->result().rank() != 2 || AxesOf(op) != Ints{0}) return false;
  const Op& call = Create(GroupedEmbedding{ConstantGroupsOf(*weight), op.operand(1)});
  if (!passes::ChooseExternalApi(call, context)) return false;
  rewriter.Replace(op, call.result());
  return true;
}

bool TakeProduct(Op& op, Rewriter& rewriter, const PassContext& context) {
  const gemm::Gemm gemm = gemm::GemmOf(op);
  const Op* weight = gemm.y.value.ProducerIf(frontend::kDequantizeGroups);
  if (weight == nullptr || weight->result().rank() != 2 || !gemm.y.transpose || gemm.x.view ||
      gemm.y.view || gemm.x.value.dtype() != DType::kF32) {
    return false;
  }
  GroupedLinear linear{.x = gemm.x.value,
                       .members = {{ConstantGroupsOf(*weight)}},
                       .alpha = gemm.alpha,
                       .activation = gemm.activation};
  GroupedLinear::Member& member = linear.members[0];
  const Sizes shape = gemm.out_axes.empty()
                          ? op.result().sizes()
                          : Permute(op.result().sizes(), InversePermutation(gemm.out_axes));
  const Sizes matrix = {NumElements(Sizes(shape.begin(), shape.end() - 1)), shape.back()};
  // An addend that repeats along only some of the rows' axes is written out in full.
  const auto addend = [&](Value value) {
    if (!value) return value;
    const std::optional<Sizes> own = gemm::AddendShape(value, shape, matrix);
    return own ? Reshape(value, *own) : Reshape(BroadcastTo(value, shape), matrix);
  };
  member.bias = addend(gemm.bias && gemm.beta != 1 ? gemm.bias * gemm.beta : gemm.bias);
  member.residual = addend(gemm.residual);
  const Op* rounding = linear.x.ProducerIf(frontend::kRoundBlocks);
  if (rounding != nullptr && !gemm.x.transpose &&
      (*rounding)["rotated"].boolean() == member.weight.is_rotated &&
      member.weight.size % frontend::kBlockSize == 0) {
    linear.rounds_x = true;
    linear.x = rounding->operand(0);
    member.factors = (*rounding)["factors"].value();
  }
  if (gemm.x.transpose) linear.x = SwapAxes(linear.x, -2, -1);
  linear.x = Reshape(linear.x, {matrix[0], linear.x.dim(-1)});
  const Op& call = Create(linear);
  if (!passes::ChooseExternalApi(call, context)) return false;
  const Value product = Reshape(call.result(), shape);
  rewriter.Replace(op, gemm.out_axes.empty() ? product : Transpose(product, gemm.out_axes));
  return true;
}

// Each layer reshapes its input for itself.
Value BehindReshapes(Value x) {
  while (const Op* reshape = x.ProducerIf(kReshape)) x = reshape->operand(0);
  return x;
}

// The merged op takes the first one's place, where a later one's constants can go too.
bool CanJoin(const GroupedLinear& first, const Op& op) {
  const GroupedLinear later = GroupedLinearOf(op);
  const frontend::Groups& own = later.members[0].weight;
  const frontend::Groups& other = first.members[0].weight;
  const Values operands = op.operands();
  return Same(first.x.sizes(), later.x.sizes()) && first.rounds_x == later.rounds_x &&
         first.alpha == later.alpha && later.activation.kind == gemm::Activation::kNone &&
         own.bits == other.bits && own.size == other.size && own.is_rotated == other.is_rotated &&
         std::all_of(operands.begin() + 1, operands.end(),
                     [](Value value) { return value.ProducerIf(kConstant); });
}

// One call for the query, the key and the value wakes the threads once, and may round x once.
void MergeSiblings(Block& block) {
  absl::flat_hash_map<Value, size_t> set_of_input;
  std::vector<std::vector<Op*>> sets;
  for (Op* op : block.ops()) {
    if (!op->Is(kGroupedLinear) || op->results().size() != 1) continue;
    const auto [entry, is_new] =
        set_of_input.try_emplace(BehindReshapes(op->operand(0)), sets.size());
    if (is_new) sets.emplace_back();
    std::vector<Op*>& set = sets[entry->second];
    if (is_new || CanJoin(GroupedLinearOf(*set[0]), *op)) set.push_back(op);
  }
  for (const std::vector<Op*>& set : sets) {
    if (set.size() < 2) continue;
    GroupedLinear merged = GroupedLinearOf(*set[0]);
    for (const Op* later : std::span(set).subspan(1)) {
      merged.members.push_back(GroupedLinearOf(*later).members[0]);
      for (int index = 1; index < later->num_operands(); ++index) {
        Op& constant = *later->operand(index).producer();
        if (&constant != &block.first_op()) constant.MoveBefore(block.first_op());
      }
    }
    Values results;
    {
      const InsertionScope scope(*set[0]);
      results = Create(merged).results();
    }
    for (size_t index = 0; index < set.size(); ++index)
      set[index]->result().ReplaceAllUsesWith(results[index]);
    for (Op* op : set) EraseIfDead(*op);
  }
}

bool TakeGroupedWeights(Module& module, const PassContext& context) {
  const bool changed = ApplyRule(module, [&](Op& op, Rewriter& rewriter) {
    return gemm::WithNoLeftovers(op, [&] {
      if (op.Is(kGather)) return TakeLookup(op, rewriter, context);
      return (op.Is(kMatmul) || gemm::IsGemm(op)) && TakeProduct(op, rewriter, context);
    });
  });
  if (!changed) return false;
  for (Block* block : module.body().AllBlocks()) MergeSiblings(*block);
  return true;
}

const bool kRegistered = passes::RegisterPass(
    {"GroupedWeights", passes::PassKind::kProgram,
     "Turns products and lookups of a dequantize_groups into calls that read its codes.",
     TakeGroupedWeights});

}  // namespace
}  // namespace frit::cpu::quantized
