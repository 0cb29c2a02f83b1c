#include "frit/compiler/plan/in_place.h"

#include <algorithm>
#include <set>
#include <utility>
#include <vector>

namespace frit::compiler {
namespace {

using runtime::Buffer;
using runtime::Range;
using runtime::Step;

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

void Redirect(runtime::Steps& steps, const Ints& buffers) {
  for (Step& step : steps) {
    for (std::vector<Range>* ranges : {&step.reads, &step.writes}) {
      for (Range& range : *ranges) {
        if (range.bytes > 0) range.buffer = buffers[range.buffer];
      }
    }
    Redirect(step.undo, buffers);
    for (runtime::Steps& block : step.blocks) Redirect(block, buffers);
  }
}

// A step, and the whole buffer that it writes.
struct Write {
  size_t position;
  Range range;
};

class InPlaceAnalysis {
 public:
  InPlaceAnalysis(const runtime::Plan& plan, const runtime::Steps& steps, const InPlaceFacts& facts)
      : plan_(plan), steps_(steps), facts_(facts), accesses_(plan.buffers.size()) {
    for (size_t position = 0; position < steps.size(); ++position)
      Note(steps[position], position, accesses_);
  }

  // The last writes on the way to `next`, as many as can all go to `present`. There are several
  // where scatters follow one another, as when all layers keep their keys in one tensor.
  std::vector<Write> FindUpdates(const Range& present, Range next) const {
    std::vector<Write> writes;
    size_t num_possible = 0;
    while (accesses_[next.buffer].num_writes == 1) {
      const Write write{accesses_[next.buffer].last_writer, next};
      if (!IsSafeIfRunFails(write.position)) break;
      writes.push_back(write);
      if (MayOverwrite(write, present) && !CopiesBeforeChecking(write, present))
        num_possible = writes.size();
      const std::optional<Range> temporary = TemporaryScatteredInto(write.position);
      if (!temporary || !MayOverwrite(write, *temporary)) break;
      next = *temporary;
    }
    writes.resize(num_possible);
    return writes;
  }

  // The input that may be the very memory of this output.
  std::optional<int64_t> InputUpdatedBy(const Range& output) const {
    if (accesses_[output.buffer].num_writes != 1) return std::nullopt;
    const Write write{accesses_[output.buffer].last_writer, output};
    const InPlaceFacts::Kernel* kernel = KernelAt(write.position);
    if (kernel == nullptr || !kernel->scattered_into) return std::nullopt;
    const Range old = *kernel->scattered_into;
    const Buffer& input = plan_.buffers[old.buffer];
    if (input.kind != Buffer::kInput || input.bytes != old.bytes || !MayOverwrite(write, old))
      return std::nullopt;
    return input.index;
  }

  bool NeedsUndo(size_t position) const { return position < facts_.last_step_to_fail; }

 private:
  const InPlaceFacts::Kernel* KernelAt(size_t position) const {
    const auto found = facts_.kernels.find(position);
    return found == facts_.kernels.end() ? nullptr : &found->second;
  }

  bool IsSafeIfRunFails(size_t position) const {
    // Once state has been overwritten no step can be interrupted, which an endless loop needs.
    if (position <= facts_.last_loop) return false;
    if (position > facts_.last_step_to_fail && facts_.failure_stops_run) return true;
    const InPlaceFacts::Kernel* kernel = KernelAt(position);
    return kernel != nullptr && kernel->built->checks_before_writing &&
           (!NeedsUndo(position) || kernel->undo);
  }

  // A scatter into other memory first copies that to its result. On a device the copy happens even
  // in a run that fails.
  bool CopiesBeforeChecking(const Write& write, const Range& present) const {
    const InPlaceFacts::Kernel* kernel = KernelAt(write.position);
    return !facts_.failure_stops_run && kernel != nullptr && kernel->scattered_into &&
           kernel->scattered_into != present;
  }

  std::optional<Range> TemporaryScatteredInto(size_t position) const {
    const InPlaceFacts::Kernel* kernel = KernelAt(position);
    if (kernel == nullptr || !kernel->scattered_into) return std::nullopt;
    const Range range = *kernel->scattered_into;
    const Buffer& buffer = plan_.buffers[range.buffer];
    if (buffer.kind != Buffer::kTemporary || buffer.bytes != range.bytes) return std::nullopt;
    return range;
  }

  bool MayOverwrite(const Write& write, const Range& old) const {
    const Step& step = steps_[write.position];
    const auto written = std::ranges::find(step.writes, write.range);
    if (written == step.writes.end() || accesses_[old.buffer].last_reader > write.position)
      return false;
    const InPlaceFacts::Kernel* kernel = KernelAt(write.position);
    // An undo restores only the picked rows, so the rest must not change.
    if (NeedsUndo(write.position) && kernel->scattered_into != old) return false;
    for (int read = 0; read < std::ssize(step.reads); ++read) {
      if (step.reads[read].bytes == 0 || step.reads[read].buffer != old.buffer) continue;
      const hlir::Overwrite overwrite{read, static_cast<int>(written - step.writes.begin())};
      if (step.reads[read] != old || kernel == nullptr ||
          std::ranges::count(kernel->built->overwrites, overwrite) == 0) {
        return false;
      }
    }
    return true;
  }

  const runtime::Plan& plan_;
  const runtime::Steps& steps_;
  const InPlaceFacts& facts_;
  std::vector<Accesses> accesses_;
};

void AddUndoSteps(runtime::Steps& steps, const std::set<size_t>& positions,
                  const InPlaceFacts& facts) {
  runtime::Steps with_saves;
  with_saves.reserve(steps.size() + positions.size());
  for (size_t position = 0; position < steps.size(); ++position) {
    if (positions.contains(position)) {
      const auto& [save, restore] = facts.kernels.at(position).undo.value();
      with_saves.push_back(save);
      steps[position].undo = {restore};
    }
    with_saves.push_back(std::move(steps[position]));
  }
  steps = std::move(with_saves);
}

}  // namespace

void UpdateStatesInPlace(runtime::Plan& plan, const InPlaceFacts& facts) {
  const InPlaceAnalysis analysis(plan, plan.steps, facts);
  Ints present_buffers(plan.states.size());
  Ints redirected = Iota(std::ssize(plan.buffers));
  std::set<size_t> to_undo;
  for (int64_t buffer = 0; buffer < std::ssize(plan.buffers); ++buffer) {
    const auto [kind, bytes, state] = plan.buffers[buffer];
    // A state's buffer comes before that of its next value.
    if (kind == Buffer::kState) present_buffers[state] = buffer;
    if (kind != Buffer::kNextState) continue;
    const int64_t present = present_buffers[state];
    for (const auto& [position, range] :
         analysis.FindUpdates({present, 0, bytes}, {buffer, 0, bytes})) {
      redirected[range.buffer] = present;
      if (analysis.NeedsUndo(position)) to_undo.insert(position);
    }
  }
  AddUndoSteps(plan.steps, to_undo, facts);
  Redirect(plan.steps, redirected);
}

void FindUpdatedInputs(runtime::Plan& plan, const InPlaceFacts& facts) {
  const InPlaceAnalysis analysis(plan, plan.steps, facts);
  for (int64_t buffer = 0; buffer < std::ssize(plan.buffers); ++buffer) {
    const auto [kind, bytes, index] = plan.buffers[buffer];
    if (kind != Buffer::kOutput) continue;
    if (const auto input = analysis.InputUpdatedBy({buffer, 0, bytes}))
      plan.updated_inputs[index] = *input;
  }
}

void CarryInPlace(const runtime::Plan& plan, runtime::Steps& body, const InPlaceFacts& facts,
                  const std::vector<Range>& present, std::vector<Range>& next) {
  const InPlaceAnalysis analysis(plan, body, facts);
  Ints redirected = Iota(std::ssize(plan.buffers));
  const std::vector<Range> results = next;
  for (size_t index = 0; index < next.size(); ++index) {
    if (next[index] == present[index]) continue;
    const std::vector<Write> writes = analysis.FindUpdates(present[index], next[index]);
    // A value on the way to this one may itself be carried, and must then last.
    const auto is_carried = [&](const Write& write) {
      return std::ranges::count(results, write.range) > 0;
    };
    if (std::ranges::count_if(writes, is_carried) > 1) continue;
    for (const Write& write : writes) {
      redirected[write.range.buffer] = present[index].buffer;
      next[index] = present[index];
    }
  }
  Redirect(body, redirected);
}

}  // namespace frit::compiler
