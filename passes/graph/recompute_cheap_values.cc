#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "frit/hlir/graph.h"
#include "frit/passes/graph/saved_values.h"
#include "frit/passes/sizes.h"
#include "frit/passes/support.h"

namespace frit::passes {
namespace {

// Saving less than this is cheaper than one more kernel.
constexpr int64_t kLargeBytes = 64 << 10;
// These bound the work of one recomputation, and with it the time of this pass.
constexpr size_t kMaxOps = 48;
constexpr size_t kMaxLargeReads = 2;

bool IsCheap(const Op& op) {
  return IsFreeView(op) || IsElementwisePrimitive(op) || op.Is(kFillConstant) || op.Is(kArange) ||
         op.Is(kSizeValue) || op.Is(kUniformRandom);
}

class Recomputer {
 public:
  Recomputer(std::span<Op* const> forward, std::span<Op* const> backward)
      : forward_(forward), backward_(backward) {}

  bool Run() {
    for (const Op* op : backward_) {
      for (Value operand : op->operands()) {
        // What is returned or assigned is held anyway.
        (op->Is(kAssign) ? pinned_ : saved_).insert(BehindFreeViews(operand));
      }
    }
    // In order, so that a value builds only on those that stay saved.
    for (const Op* op : forward_) {
      if (op->results().size() == 1 && saved_.contains(op->result())) TryToDrop(op->result());
    }
    bool changed = false;
    for (Op* op : backward_) {
      const InsertionScope scope(*op);
      for (int index = 0; index < op->num_operands(); ++index) {
        const Value operand = op->operand(index);
        if (!repeated_.contains(BehindFreeViews(operand))) continue;
        op->SetOperand(index, Again(operand));
        leftovers_.push_back(operand.producer());
        changed = true;
      }
    }
    for (Op* op : leftovers_) {
      if (!op->is_erased()) EraseIfDead(*op);
    }
    return changed;
  }

 private:
  void TryToDrop(Value value) {
    const int64_t bytes = EstimatedBytes(value);
    if (bytes < kLargeBytes || pinned_.contains(value) || value.IsReturned()) return;
    Values chain = {value};
    Values small;
    absl::flat_hash_set<Value> seen = {value};
    size_t large_reads = 0;
    for (size_t next = 0; next < chain.size(); ++next) {
      const Op& op = *chain[next].producer();
      if (!IsCheap(op) || op.group() != kNoGroup || chain.size() > kMaxOps) return;
      for (Value operand : op.operands()) {
        const Value source = BehindFreeViews(operand);
        if (!seen.insert(source).second) continue;
        const bool is_large = 8 * EstimatedBytes(source) > bytes;
        const Op* producer = source.producer();
        if (producer == nullptr || hlir::IsData(*producer) || saved_.contains(source) ||
            pinned_.contains(source)) {
          large_reads += is_large ? 1 : 0;
        } else if (is_large || repeated_.contains(source)) {
          chain.push_back(source);
        } else {
          small.push_back(source);
        }
      }
    }
    if (large_reads > kMaxLargeReads) return;
    saved_.erase(value);
    saved_.insert(small.begin(), small.end());
    repeated_.insert(chain.begin(), chain.end());
  }

  Value Again(Value value) {
    if (!repeated_.contains(BehindFreeViews(value))) return value;
    if (const auto found = copies_.find(value); found != copies_.end()) return found->second;
    Values views;
    for (; IsFreeView(*value.producer()); value = value.producer()->operand(0))
      views.push_back(value);
    Value copy;
    if (views.empty()) {
      Values operands = value.producer()->operands();
      for (Value& operand : operands) operand = Again(operand);
      copy = value.module().CreateCopy(*value.producer(), operands).result();
      return copies_[value] = copy;
    }
    copy = Again(value);
    for (auto view = views.rbegin(); view != views.rend(); ++view) {
      copy = copies_[*view] = value.module().CreateCopy(*view->producer(), {copy}).result();
    }
    return copy;
  }

  std::span<Op* const> forward_;
  std::span<Op* const> backward_;
  absl::flat_hash_set<Value> saved_;
  absl::flat_hash_set<Value> pinned_;
  absl::flat_hash_set<Value> repeated_;
  absl::flat_hash_map<Value, Value> copies_;
  std::vector<Op*> leftovers_;
};

bool Run(Module& module, const PassContext&) {
  const TwoPasses passes(module.body());
  return Recomputer(passes.forward, passes.backward).Run();
}

const bool kRegistered = RegisterPass(
    {.name = "RecomputeCheapValues",
     .kind = PassKind::kGraph,
     .description = "Has a backward pass compute cheap values again, in place of saving them.",
     .run = Run});

}  // namespace
}  // namespace frit::passes
