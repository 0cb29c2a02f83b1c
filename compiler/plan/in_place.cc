#include "frit/compiler/plan/in_place.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "frit/ir/primitives/views.h"
#include "frit/runtime/overwriting_kernel.h"

namespace frit::compiler {
namespace {

using runtime::Buffer;
using runtime::Range;
using runtime::Step;

// A value with the same set of elements.
Value BehindViews(Value value) {
  for (const Op* op = value.producer(); op != nullptr; op = value.producer()) {
    const std::string_view name = op->def().name();
    if (name != kReshape && name != kBroadcastTo && name != kTranspose) break;
    value = op->operand(0);
  }
  return value;
}

// Indices, and the size of the axis that they pick along.
using Check = std::pair<Value, int64_t>;

std::vector<Check> ChecksOf(const Op& op) {
  std::vector<Check> checks;
  for (Value indices : IndicesOf(op)) {
    const int64_t axis = AxesOf(op)[checks.size()];
    checks.emplace_back(BehindViews(indices), op.operand(0).size(axis));
  }
  return checks;
}

bool HoldsAlways(const Check& check) {
  const auto& [indices, size] = check;
  if (indices.ProducerIf(kArange) != nullptr) return indices.num_elements() <= size;
  const Op* constant = indices.ProducerIf(kConstant);
  return constant != nullptr &&
         std::ranges::all_of(DataOf(*constant).ToDoubles(), [&](double index) {
           return index >= 0 && index < static_cast<double>(check.second);
         });
}

// A kernel checks only the indices that it uses, and other ops may skip some of a gather's result.
bool UsesEveryIndex(const hlir::Group& group) {
  absl::flat_hash_set<Value> gathered;
  const auto is_gathered = [&](Value value) { return gathered.contains(value); };
  for (const Op* op : group.ops) {
    const bool reads_gathered = std::ranges::any_of(op->operands(), is_gathered);
    if (!reads_gathered && !op->Is(kGather)) continue;
    if (op->Is(kSlice) || op->fusion_kind() == FusionKind::kContraction ||
        (op->Is(kGather) && is_gathered(op->operand(0)))) {
      return false;
    }
    for (Value result : op->results()) {
      if (result.num_elements() == 0) return false;
      gathered.insert(result);
    }
  }
  return true;
}

// The last steps of the body that touch a buffer, themselves or in their blocks.
struct Accesses {
  size_t last_reader = 0;
  size_t last_writer = 0;
  int num_writes = 0;
};

void Note(const Step& step, size_t position, std::vector<Accesses>& accesses) {
  for (const Range& read : step.reads) {
    if (read.bytes > 0) accesses[read.buffer].last_reader = position;
  }
  for (const Range& write : step.writes) {
    if (write.bytes == 0) continue;
    accesses[write.buffer].last_writer = position;
    ++accesses[write.buffer].num_writes;
  }
  for (const runtime::Steps& block : step.blocks) {
    for (const Step& nested : block) Note(nested, position, accesses);
  }
}

bool MayOverwrite(const Step& step, const Range& present, const Range& next) {
  const auto write = std::ranges::find(step.writes, next);
  if (write == step.writes.end()) return false;
  const auto slot = static_cast<int>(std::ssize(step.reads) + (write - step.writes.begin()));
  const auto* kernel = dynamic_cast<const runtime::OverwritingKernel*>(step.kernel.get());
  for (int read = 0; read < std::ssize(step.reads); ++read) {
    if (step.reads[read].bytes == 0 || step.reads[read].buffer != present.buffer) continue;
    if (step.reads[read] != present || !kernel || !kernel->MayOverwrite(read, slot)) return false;
  }
  return true;
}

void Redirect(runtime::Steps& steps, const Ints& buffers) {
  for (Step& step : steps) {
    for (std::vector<Range>* ranges : {&step.reads, &step.writes}) {
      for (Range& range : *ranges) {
        if (range.bytes > 0) range.buffer = buffers[range.buffer];
      }
    }
    for (runtime::Steps& block : step.blocks) Redirect(block, buffers);
  }
}

}  // namespace

std::vector<const GroupKernel*> KernelsThatCanFail(const Block& body, const GroupKernels& kernels) {
  std::vector<const GroupKernel*> can_fail;
  absl::flat_hash_set<Check> passed;
  const auto is_known = [&](const Check& check) {
    return passed.contains(check) || HoldsAlways(check);
  };
  for (const Op* first : body.ops()) {
    const auto found = kernels.find(first);
    if (found == kernels.end()) continue;
    const GroupKernel& kernel = found->second;
    // The reference interpreter throws, and so lists no checks.
    if (kernel.built.checks.empty() && kernel.is_replayable) continue;
    std::vector<Check> checks;
    bool has_other_checks = !kernel.is_replayable;
    for (const Op* op : kernel.group.ops) {
      has_other_checks |= op->is_custom_call() || op->Has(kHasEffects);
      if (op->Is(kGather) || op->Is(kScatter))
        std::ranges::copy(ChecksOf(*op), std::back_inserter(checks));
    }
    if (has_other_checks || checks.empty() || !std::ranges::all_of(checks, is_known))
      can_fail.push_back(&kernel);
    if (!first->Is(kScatter) && UsesEveryIndex(kernel.group))
      passed.insert(checks.begin(), checks.end());
  }
  return can_fail;
}

void UpdateStatesInPlace(runtime::Plan& plan, size_t first_step) {
  std::vector<Accesses> accesses(plan.buffers.size());
  for (size_t position = 0; position < plan.steps.size(); ++position)
    Note(plan.steps[position], position, accesses);
  Ints present_buffers(plan.states.size());
  Ints redirected = Iota(std::ssize(plan.buffers));
  for (int64_t buffer = 0; buffer < std::ssize(plan.buffers); ++buffer) {
    const auto [kind, bytes, state] = plan.buffers[buffer];
    // A state's buffer comes before that of its next value.
    if (kind == Buffer::kState) present_buffers[state] = buffer;
    if (kind != Buffer::kNextState) continue;
    const int64_t present = present_buffers[state];
    const size_t writer = accesses[buffer].last_writer;
    if (accesses[buffer].num_writes == 1 && writer >= first_step &&
        accesses[present].last_reader <= writer &&
        MayOverwrite(plan.steps[writer], {present, 0, bytes}, {buffer, 0, bytes})) {
      redirected[buffer] = present;
    }
  }
  Redirect(plan.steps, redirected);
}

}  // namespace frit::compiler
