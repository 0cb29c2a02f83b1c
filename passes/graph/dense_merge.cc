#include <algorithm>
#include <map>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "frit/hlir/graph.h"
#include "frit/ir/primitives/views.h"
#include "frit/ir/reference/evaluate.h"
#include "frit/passes/sizes.h"
#include "frit/passes/support.h"

namespace frit::passes {
namespace {

// Several products in one call. It is defined only where a target has a GEMM library.
constexpr std::string_view kGroupedMatmul = "grouped_matmul";
// Bounds the work of finding an op's set, and the operands of one call.
constexpr size_t kMaxOpenSets = 8;
constexpr size_t kMaxMembers = 64;

using Ops = std::vector<Op*>;

Value BiasOf(const Op& op) {
  return op.def().schema.Find("bias") < 0 ? Value() : op["bias"].value();
}

bool IsDefault(const Op& op, size_t index) {
  const std::optional<Argument>& usual = op.def().schema.parameters()[index].default_value;
  return usual && Same(*usual, op.arguments()[index]);
}

bool IsOneProduct(const Op& op) {
  return op.Has(kMultipliesMatrices) && !op.is_custom_call() && op.arguments()[0].Is<Value>();
}

// Whether a product still means the same when this parameter is applied to several at once. A
// residual, a transposed result and a strided operand each belong to one product alone.
bool CanBeShared(std::string_view parameter) {
  constexpr std::string_view kShared[] = {"transpose_x", "transpose_y", "alpha",
                                          "beta",        "activation",  "bounds"};
  return std::ranges::count(kShared, parameter) > 0;
}

// The literals that members must agree on. Nothing if the op does more than a merged one can.
std::optional<NamedArguments> SettingsOf(const Op& op) {
  if (!IsOneProduct(op) || IsFused(op)) return std::nullopt;
  NamedArguments settings;
  for (size_t index = 2; index < op.arguments().size(); ++index) {
    const std::string& name = op.def().schema.parameters()[index].name;
    if (name == "bias" || IsDefault(op, index)) continue;
    if (!CanBeShared(name)) return std::nullopt;
    settings.emplace_back(name, op.arguments()[index]);
  }
  return settings;
}

// Each linear layer reshapes its input for itself, and in mixed precision then casts it.
Value SourceOf(Value value) {
  for (std::string_view name : {kCast, kReshape}) {
    if (const Op* op = value.ProducerIf(name)) value = op->operand(0);
  }
  return value;
}

class Merger {
 public:
  // `shared` is the operand that members have in common: 0 or 1.
  Merger(Block& block, int shared, const PassContext& context)
      : block_(block), shared_(shared), context_(context) {}

  bool Run() {
    for (const Op* op : block_.ops()) {
      positions_.emplace(op, positions_.size());
      if (op->Is(kAssign)) assigned_.insert(op->operand(0));
    }
    std::vector<Set> sets;
    absl::flat_hash_map<Value, std::vector<size_t>> open;
    for (Op* op : block_.ops()) {
      std::optional<NamedArguments> settings = SettingsOf(*op);
      if (!settings || op->result().is_empty()) continue;
      Set alone{{op}, *std::move(settings), CanConcatenate(*op)};
      std::vector<size_t>& candidates = open[SourceOf(op->operand(shared_))];
      const auto found = std::ranges::find_if(
          candidates, [&](size_t index) { return CanJoin(alone, sets[index]); });
      if (found != candidates.end()) {
        sets[*found].members.push_back(op);
        continue;
      }
      if (candidates.size() == kMaxOpenSets) candidates.erase(candidates.begin());
      candidates.push_back(sets.size());
      sets.push_back(std::move(alone));
    }
    bool changed = false;
    for (const Set& set : sets) changed |= set.members.size() > 1 && Merge(set);
    return changed;
  }

 private:
  // The merged op takes the place of the first member, so it makes no cycle if every operand is
  // ready there.
  struct Set {
    Ops members;
    NamedArguments settings;
    // Whether the members' weights are joined now, or else stay operands of one grouped call.
    bool concatenates;
  };

  // Null unless the elements are known now, and never change.
  const Tensor* FixedDataOf(Value value) const {
    const Op* op = value.producer();
    if (op == nullptr || !hlir::IsData(*op) || assigned_.contains(value)) return nullptr;
    return &DataOf(*op);
  }

  bool CanConcatenate(const Op& op) const {
    const Value weight = op.operand(1 - shared_);
    const Value bias = BiasOf(op);
    // A weight with another reader would be held twice.
    if (!FixedDataOf(weight) || weight.rank() != 2 || weight.num_uses() > 1) return false;
    return !bias ||
           (shared_ == 0 && FixedDataOf(bias) && Same(bias.sizes(), Sizes{op.result().dim(-1)}));
  }

  bool CanJoin(const Set& alone, const Set& set) const {
    const Op& op = *alone.members[0];
    const Op& first = *set.members[0];
    const auto is_ready = [&](Value value) {
      const Op* producer = value ? value.producer() : nullptr;
      return producer == nullptr || hlir::IsData(*producer) ||
             positions_.at(producer) < positions_.at(&first);
    };
    return set.members.size() < kMaxMembers && alone.concatenates == set.concatenates &&
           alone.settings == set.settings &&
           Same(op.operand(shared_).symbolic_type(), first.operand(shared_).symbolic_type()) &&
           op.operand(1 - shared_).dtype() == first.operand(1 - shared_).dtype() &&
           is_ready(op.operand(1 - shared_)) && is_ready(BiasOf(op));
  }

  bool Merge(const Set& set) {
    const GuardCause cause = Blame(*set.members[0]);
    Values results;
    {
      const InsertionScope scope(*set.members[0]);
      results = set.concatenates ? Concatenated(set) : Grouped(set);
    }
    for (size_t index = 0; index < results.size(); ++index) {
      Rewriter().Replace(*set.members[index], results[index]);
    }
    return !results.empty();
  }

  Value JoinedConstant(const Tensors& pieces, int64_t axis) const {
    Module scratch;
    for (const Tensor& piece : pieces) scratch.body().AddInput(piece.type());
    EvaluationState state;
    const Op& concat = *Concat(scratch.body().inputs(), axis).producer();
    return Constant(block_.module(), EvaluateOp(concat, pieces, state)[0]);
  }

  Values Concatenated(const Set& set) const {
    const Op* model = set.members[0];
    Tensors weights;
    Tensors biases;
    for (const Op* op : set.members) {
      weights.push_back(*FixedDataOf(op->operand(1 - shared_)));
      if (shared_ == 1) continue;
      const Value bias = BiasOf(*op);
      if (bias) model = op;
      biases.push_back(bias ? *FixedDataOf(bias)
                            : Tensor::Full({op->result().dtype(), {op->result().size(-1)}}, 0));
    }
    const bool is_transposed =
        shared_ == 0 ? MatmulOf(*model).transpose_y : MatmulOf(*model).transpose_x;
    Values operands(2);
    operands[shared_] = set.members[0]->operand(shared_);
    operands[1 - shared_] = JoinedConstant(weights, (shared_ == 0) != is_transposed ? 1 : 0);
    if (BiasOf(*model)) operands.push_back(JoinedConstant(biases, 0));
    const Value merged = Recreate(*model, operands, block_.module()).result();

    const int64_t axis = -1 - shared_;
    Values results;
    int64_t start = 0;
    for (const Op* op : set.members) {
      results.push_back(SliceAxis(merged, axis, start, op->result().size(axis)));
      start += op->result().size(axis);
    }
    return results;
  }

  // Empty if the target has no such call.
  Values Grouped(const Set& set) const {
    if (FindOp(kGroupedMatmul) == nullptr) return {};
    Op& first = *set.members[0];
    Values factors[2];
    Values biases;
    for (const Op* op : set.members) {
      factors[shared_].push_back(first.operand(shared_));
      factors[1 - shared_].push_back(op->operand(1 - shared_));
      biases.push_back(BiasOf(*op));
    }
    NamedArguments arguments = set.settings;
    arguments.insert(arguments.end(), {{"xs", factors[0]}, {"ys", factors[1]}, {"biases", biases}});
    Op& grouped = block_.module().CreateByName(kGroupedMatmul, std::move(arguments));
    // No decomposing pass follows, so it is a custom call from the start.
    const std::optional<std::string> api = ChooseExternalApi(grouped, context_);
    if (!api) {
      grouped.Erase();
      return {};
    }
    grouped.set_api(*api);
    for (Value operand : grouped.operands()) {
      Op* data = operand.producer();
      if (data != nullptr && hlir::IsData(*data)) data->MoveBefore(block_.first_op());
    }
    return grouped.results();
  }

  Block& block_;
  int shared_;
  const PassContext& context_;
  absl::flat_hash_map<const Op*, size_t> positions_;
  absl::flat_hash_set<Value> assigned_;
};

bool MergeDenseLayers(Module& module, const PassContext& context) {
  bool changed = false;
  for (Block* block : module.body().AllBlocks()) {
    for (int shared : {0, 1}) changed |= Merger(*block, shared, context).Run();
  }
  return changed;
}

const bool kRegistered =
    RegisterPass({"DenseMergePass", PassKind::kGraph,
                  "Makes one call of matmuls that share an operand.", MergeDenseLayers});

}  // namespace
}  // namespace frit::passes
