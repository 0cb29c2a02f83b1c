// A GPU does about ten operations in the time that it moves a byte. So a large value that kernels
// pass through memory is often cheaper for each reader to compute again, from narrower values or
// from those that it reads anyway. In training, the value then need not be saved either.

#include <algorithm>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "frit/hlir/backend.h"
#include "frit/passes/sizes.h"
#include "frit/passes/support.h"

namespace frit::cuda {
namespace {

using passes::EstimatedBytes;

// A smaller value stays in the cache.
constexpr int64_t kLargeBytes = 1 << 20;
constexpr size_t kMostOps = 64;
constexpr int64_t kOperationsPerByte = 10;

bool IsCheap(const Op& op) {
  return passes::IsElementwisePrimitive(op) || op.Is(kReshape) || op.Is(kBroadcastTo) ||
         op.Is(kSlice) || op.Is(kFillConstant) || op.Is(kArange) || op.Is(kSizeValue);
}

// For each element. The slow ones are CUDA's accurate functions.
int64_t OperationsOf(const Op& op) {
  if (!passes::IsElementwisePrimitive(op)) return 0;
  const std::string_view name = op.name();
  const int64_t count = name == "pow"                                              ? 80
                        : op.Has(kPrefersF32) || name == "divide" || name == "mod" ? 16
                                                                                   : 1;
  return op.result().dtype() == DType::kF64 ? 8 * count : count;
}

// How to compute a value again.
struct Recipe {
  // Each comes after those that it reads.
  std::vector<Op*> ops;
  // What they read that is not far smaller than the value.
  Values large_reads;
};

class Rematerializer {
 public:
  Rematerializer(Module& module, const passes::PassContext& context)
      : module_(module), target_(context.target), backend_(hlir::GetBackend(context.target.key)) {
    for (Op* op : module.body().ops()) groups_[op->group()].push_back(op);
  }

  // From the end, so that a value's readers are final when its turn comes.
  bool Run() {
    bool changed = false;
    const std::vector<Op*> ops = module_.body().ops();
    for (auto op = ops.rbegin(); op != ops.rend(); ++op) {
      if (!(*op)->is_erased() && (*op)->group() != kNoGroup && IsCheap(**op))
        changed |= TryToDrop((*op)->result());
    }
    return changed;
  }

 private:
  static bool IsStored(Value value) {
    return std::ranges::any_of(
        value.users(), [&](const Op* user) { return user->group() != value.producer()->group(); });
  }

  // Such a group runs no kernel.
  bool IsView(int group) {
    return std::ranges::all_of(groups_[group],
                               [](const Op* op) { return op->Is(kReshape) || op->Is(kSlice); });
  }

  // Within the value's own group. It may start from what the group stores anyway, or go past that.
  static std::optional<Recipe> RecipeOf(Value value, bool starts_from_stored) {
    Recipe recipe;
    absl::flat_hash_set<Value> seen;
    const auto add = [&](const auto& self, Value next) -> bool {
      if (!seen.insert(next).second) return true;
      Op* op = next.producer();
      const bool is_inside = op != nullptr && op->group() == value.producer()->group();
      const bool is_large = 8 * EstimatedBytes(next) > EstimatedBytes(value);
      const bool is_free = is_inside && IsCheap(*op) &&
                           (op->num_operands() == 0 || op->Is(kBroadcastTo) || op->Is(kReshape));
      const bool is_computed =
          is_inside && IsCheap(*op) && is_large && !(starts_from_stored && IsStored(next));
      if (next != value && !is_free && !is_computed) {
        if (is_large) recipe.large_reads.push_back(next);
        return !is_inside || !is_large || IsStored(next);
      }
      if (seen.size() > 2 * kMostOps) return false;
      for (Value operand : op->operands()) {
        if (!self(self, operand)) return false;
      }
      recipe.ops.push_back(op);
      return recipe.ops.size() <= kMostOps;
    };
    return add(add, value) ? std::optional(recipe) : std::nullopt;
  }

  // In bytes of traffic, for all the readers. No reader may need more memory than it does now.
  std::optional<int64_t> CostOf(const Recipe& recipe, Value value,
                                const std::vector<int>& readers) {
    int64_t operations = 0;
    for (const Op* op : recipe.ops)
      operations += OperationsOf(*op) * op->result().numel().estimate();
    int64_t cost = 0;
    for (int reader : readers) {
      int64_t bytes = 0;
      for (Value read : recipe.large_reads) {
        const bool reads_it = std::ranges::any_of(
            read.users(), [&](const Op* user) { return user->group() == reader; });
        bytes += reads_it ? 0 : EstimatedBytes(read);
      }
      // A slice reads only its part of a padded value.
      if (bytes > EstimatedBytes(value) + EstimatedBytes(value) / 16) return std::nullopt;
      const bool only_picks = std::ranges::all_of(value.users(), [&](const Op* user) {
        return user->group() != reader ||
               (user->Is(kGather) && 8 * EstimatedBytes(user->result()) < EstimatedBytes(value));
      });
      cost += only_picks ? 0 : std::max(bytes, operations / kOperationsPerByte);
    }
    return cost;
  }

  bool TryToDrop(Value value) {
    if (EstimatedBytes(value) < kLargeBytes || value.IsReturned()) return false;
    const int own = value.producer()->group();
    std::vector<int> readers;
    for (const Op* user : value.users()) {
      if (user->group() == own || std::ranges::count(readers, user->group()) > 0) continue;
      if (user->group() == kNoGroup || user->is_custom_call() || user->Is(kAssign) ||
          !user->blocks().empty() || IsView(user->group()))
        return false;
      readers.push_back(user->group());
    }
    if (readers.empty()) return false;
    std::optional<Recipe> best;
    // What storing it and reading it costs.
    int64_t least = (1 + std::ssize(readers)) * EstimatedBytes(value);
    for (const bool starts_from_stored : {false, true}) {
      std::optional<Recipe> recipe = RecipeOf(value, starts_from_stored);
      const std::optional<int64_t> cost = recipe ? CostOf(*recipe, value, readers) : std::nullopt;
      if (!cost || *cost >= least) continue;
      least = *cost;
      best = std::move(recipe);
    }
    return best && Apply(*best, value, readers);
  }

  // Changes nothing unless every group that it touches still makes a kernel.
  bool Apply(const Recipe& recipe, Value value, const std::vector<int>& readers) {
    const int own = value.producer()->group();
    Values copies;
    for (int reader : readers) {
      std::vector<Op*>& ops = groups_[reader];
      const InsertionScope scope(*ops.front());
      absl::flat_hash_map<Value, Value> copy_of;
      std::vector<Op*> added;
      for (const Op* op : recipe.ops) {
        Values operands = op->operands();
        for (Value& operand : operands)
          operand = copy_of.contains(operand) ? copy_of[operand] : operand;
        added.push_back(&module_.CreateCopy(*op, operands));
        added.back()->set_group(reader);
        copy_of[op->result()] = added.back()->result();
      }
      Redirect(ops, value, copies.emplace_back(copy_of[value]));
      ops.insert(ops.begin(), added.begin(), added.end());
    }
    const auto makes_a_kernel = [&](int number) {
      const hlir::Group group = hlir::MakeGroup(groups_[number]);
      return group.outputs.empty() || backend_.Accepts(group, target_);
    };
    const bool is_accepted = std::ranges::all_of(readers, makes_a_kernel) && makes_a_kernel(own);
    for (size_t index = 0; !is_accepted && index < readers.size(); ++index) {
      Redirect(groups_[readers[index]], copies[index], value);
      EraseIfDead(*copies[index].producer());
      std::erase_if(groups_[readers[index]], std::mem_fn(&Op::is_erased));
    }
    if (!is_accepted) return false;
    EraseIfDead(*value.producer());
    std::erase_if(groups_[own], std::mem_fn(&Op::is_erased));
    return true;
  }

  static void Redirect(const std::vector<Op*>& ops, Value from, Value to) {
    for (Op* op : ops) {
      for (int index = 0; index < op->num_operands(); ++index) {
        if (op->operand(index) == from) op->SetOperand(index, to);
      }
    }
  }

  Module& module_;
  const Target& target_;
  const hlir::Backend& backend_;
  std::map<int, std::vector<Op*>> groups_;
};

const bool kRegistered = passes::RegisterPass(
    {.name = "Rematerialize",
     .kind = passes::PassKind::kGraph,
     .description =
         "Has each kernel compute again a large value that is cheaper to compute than to store.",
     .run = [](Module& module, const passes::PassContext& context) {
       return Rematerializer(module, context).Run();
     }});

}  // namespace
}  // namespace frit::cuda
