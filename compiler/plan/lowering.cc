#include "frit/compiler/plan/lowering.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "frit/compiler/plan/failures.h"
#include "frit/compiler/plan/in_place.h"
#include "frit/compiler/plan/memory_kernels.h"
#include "frit/compiler/plan/undo.h"
#include "frit/hlir/builtin_apis.h"
#include "frit/hlir/state_updates.h"
#include "frit/ir/error.h"
#include "frit/ir/primitives/views.h"

namespace frit::compiler {
namespace {

using runtime::Buffer;
using runtime::Range;
using runtime::Step;
using runtime::Steps;
using Ranges = std::vector<Range>;

const std::string& NameOfParameter(const Op& parameter) { return NamesOf(parameter)[0]; }

class Lowering {
 public:
  Lowering(const GroupKernels& kernels, const ViewOffsets& offsets, const SizeValues& sizes,
           const runtime::Device& device)
      : kernels_(kernels), offsets_(offsets), sizes_(sizes), device_(device) {}

  runtime::Plan Lower(const Module& module) && {
    const Block& body = module.body();
    Ranges inputs;
    for (Value input : body.inputs()) {
      inputs.push_back(NewBuffer(Buffer::kInput, BytesOf(input), input.index()));
      plan_.inputs.push_back({input.name(), sizes_(input.symbolic_type())});
    }
    Values results = body.results();
    Ranges destinations;
    for (int64_t index = 0; index < std::ssize(results); ++index) {
      const auto& [name, key] = module.output_names()[index];
      destinations.push_back(NewBuffer(Buffer::kOutput, BytesOf(results[index]), index));
      plan_.outputs.push_back({name, sizes_(results[index].symbolic_type()), key});
    }
    AddStates(body, results, destinations);
    const bool overlaps = std::ranges::any_of(
        kernels_, [](const auto& entry) { return entry.second.built.finish != nullptr; });
    if (!plan_.states.empty() || overlaps)
      last_op_to_fail_ = LastOpThatCanFail(body, kernels_, sizes_);
    const bool scatters = std::ranges::any_of(body.results(), [](Value result) {
      return hlir::BehindWholeViews(result).ProducerIf(kScatter) != nullptr;
    });
    plan_.steps = LowerBlock(body, inputs, results, destinations,
                             scatters || !plan_.states.empty() ? &facts_ : nullptr);
    facts_.failure_stops_run = device_.uses_host_memory();
    if (scatters) FindUpdatedInputs(plan_, facts_);
    if (!plan_.states.empty()) UpdateStatesInPlace(plan_, facts_);
    return std::move(plan_);
  }

 private:
  int64_t BytesOf(Value value) const {
    int64_t count = 1;
    for (const Size& size : value.sizes()) {
      if (__builtin_mul_overflow(count, sizes_(size), &count) || count < 0 ||
          count > kMaxElements) {
        CheckShape(sizes_(value.sizes()));
      }
    }
    return count * ByteWidth(value.dtype());
  }

  // A parameter's last assignment is one more result of the body.
  void AddStates(const Block& body, Values& results, Ranges& destinations) {
    for (const Op* op = &body.return_op(); op != nullptr; op = op->previous()) {
      if (!op->Is(kAssign)) continue;
      const Op& parameter = *op->operand(0).producer();
      if (states_.contains(NameOfParameter(parameter))) continue;
      const int64_t index = std::ssize(plan_.states);
      const int64_t bytes = BytesOf(parameter.result());
      plan_.states.push_back({NamesOf(parameter), DataOf(parameter)});
      states_[NameOfParameter(parameter)] = NewBuffer(Buffer::kState, bytes, index);
      // A program assigns a parameter to itself to read a state that another program writes.
      if (op->operand(1) == parameter.result()) continue;
      results.push_back(op->operand(1));
      destinations.push_back(NewBuffer(Buffer::kNextState, bytes, index));
      // A value that is also an output is computed as the state, which may then be done in place.
      wanted_places_.try_emplace(hlir::BehindWholeViews(results.back()), destinations.back());
    }
  }

  // The steps that leave `results` in `destinations`, which nothing else in the block refers to. A
  // result is computed in its destination where it can be, and is otherwise copied there.
  Steps LowerBlock(const Block& block, const Ranges& inputs, const Values& results,
                   const Ranges& destinations, InPlaceFacts* facts = nullptr) {
    for (Value input : block.inputs()) places_[input] = inputs[input.index()];
    for (size_t index = 0; index < results.size(); ++index) {
      wanted_places_.try_emplace(hlir::BehindWholeViews(results[index]), destinations[index]);
    }
    Steps steps;
    // No work may be under way when a run fails, since its memory may then go.
    bool may_fail = last_op_to_fail_ != nullptr || block.parent() != nullptr;
    for (const Op* op : block.ops()) {
      if (!unfinished_.empty()) FinishWorkBefore(may_fail ? nullptr : op, steps);
      LowerOp(*op, steps);
      if (facts != nullptr) NoteFacts(*op, steps, *facts);
      may_fail = may_fail && op != last_op_to_fail_;
    }
    FinishWorkBefore(nullptr, steps);
    AddCopies(PlacesOf(results), destinations, steps);
    return steps;
  }

  // Adds the waits for what `op` reads, or for everything if it is null.
  void FinishWorkBefore(const Op* op, Steps& steps) {
    Values reads;
    if (const auto found = kernels_.find(op); found != kernels_.end()) {
      reads = found->second.built.reads;
    } else if (op != nullptr && op->api() == hlir::kMemcpyApi) {
      reads = op->operands();
    }
    const Ranges places = PlacesOf(reads);
    std::erase_if(unfinished_, [&](const Step& finish) {
      const bool is_due =
          op == nullptr || !op->blocks().empty() ||
          std::ranges::count(places, finish.reads.back().buffer, &Range::buffer) > 0;
      if (is_due) steps.push_back(finish);
      return is_due;
    });
  }

  // The wait lists the kernel's buffers as its reads, which keeps them until then. Neither step can
  // be recorded, since a recording cannot end with work under way.
  void LeaveUnfinished(Step& started, const hlir::BuiltKernel& built) {
    started.is_replayable = false;
    Step& finish = unfinished_.emplace_back(Step{.name = "wait for " + started.name,
                                                 .kernel = built.finish,
                                                 .reads = started.reads,
                                                 .is_replayable = false});
    finish.reads.insert(finish.reads.end(), started.writes.begin(), started.writes.end());
  }

  // For an op that has just been lowered.
  void NoteFacts(const Op& op, const Steps& steps, InPlaceFacts& of_block) {
    if (&op == last_op_to_fail_) of_block.last_step_to_fail = steps.size() - 1;
    if (op.parent().parent() == nullptr && HasLoop(op)) of_block.last_loop = steps.size() - 1;
    const auto found = kernels_.find(&op);
    if (found == kernels_.end()) return;
    const GroupKernel& kernel = found->second;
    InPlaceFacts::Kernel& facts = of_block.kernels[steps.size() - 1] = {&kernel.built};
    if (op.Is(kScatter) && kernel.group.ops.size() == 1)
      facts.scattered_into = PlaceOf(op.operand(0));
    if (kernel.undo) facts.undo = UndoSteps(op, kernel);
  }

  InPlaceFacts::Undo UndoSteps(const Op& scatter, const GroupKernel& kernel) {
    const auto& [module, save, restore] = *kernel.undo;
    const Ranges operands = PlacesOf(scatter.operands());
    for (Value input : module->body().inputs()) places_[input] = operands[input.index()];
    wanted_places_[module->body().results()[0]] = operands[0];
    return {KernelStep("save rows for " + kernel.name, save, kernel.is_replayable),
            KernelStep("undo " + kernel.name, restore, kernel.is_replayable)};
  }

  void LowerOp(const Op& op, Steps& steps) {
    if (const auto found = kernels_.find(&op); found != kernels_.end()) {
      const GroupKernel& kernel = found->second;
      steps.push_back(KernelStep(kernel.name, kernel.built, kernel.is_replayable));
      if (kernel.built.finish != nullptr) LeaveUnfinished(steps.back(), kernel.built);
    } else if (hlir::IsData(op)) {
      const auto state = op.Is(kParameter) ? states_.find(NameOfParameter(op)) : states_.end();
      places_[op.result()] = state == states_.end() ? ConstantBuffer(DataOf(op)) : state->second;
    } else if (op.api() == hlir::kViewApi) {
      const Range piece = PieceOfOperand(op);
      places_[op.result()] = piece;
    } else if (op.api() == hlir::kMemcpyApi) {
      const Range piece = PieceOfOperand(op);
      AddCopies({piece}, Define(op.results()), steps);
    } else if (op.Is(kIf)) {
      LowerIf(op, steps);
    } else if (op.Is(kLoop)) {
      LowerLoop(op, steps);
    } else if (!op.blocks().empty()) {
      Unsupported(op.Describe(), " has blocks, and no target runs it");
    }
  }

  Step KernelStep(const std::string& name, const hlir::BuiltKernel& built, bool is_replayable) {
    Require(built.kernel != nullptr, "no kernel was built for ", name);
    Step step{.name = name,
              .kernel = built.kernel,
              .reads = PlacesOf(built.reads),
              .writes = Define(built.writes),
              .scratch = NewBuffer(Buffer::kTemporary, built.kernel->scratch_bytes()),
              .first_error = static_cast<uint32_t>(plan_.error_messages.size() + 1),
              .is_replayable = is_replayable,
              .heeds_failure = built.checks_before_writing};
    for (const Tensor& constant : built.constants) step.reads.push_back(ConstantBuffer(constant));
    for (const std::string& message : built.checks) plan_.error_messages.push_back(message);
    return step;
  }

  void LowerIf(const Op& op, Steps& steps) {
    const Ranges operands = PlacesOf(BranchOperandsOf(op));
    const Ranges results = Define(op.results());
    Step step{.kind = Step::kIf, .name = "if", .reads = PlacesOf({op.operand(0)})};
    for (const Block* branch : op.blocks()) {
      step.blocks.push_back(LowerBlock(*branch, operands, branch->results(), results));
    }
    steps.push_back(std::move(step));
  }

  // The carried values live in the results' places. The body may read any of them until it ends, so
  // it computes each next one elsewhere, unless that is safe to write in place.
  void LowerLoop(const Op& op, Steps& steps) {
    const Block& test = *op.blocks()[0];
    const Block& body = *op.blocks()[1];
    const Ranges results = Define(op.results());
    AddCopies(PlacesOf(CarriedOf(op)), results, steps);
    Ranges inputs = PlacesOf(op.operands());
    std::ranges::copy(results, inputs.begin());

    Ranges next = results;
    for (size_t index = 0; index < next.size(); ++index) {
      if (body.results()[index] == body.inputs()[index]) continue;
      next[index] = NewBuffer(Buffer::kTemporary, results[index].bytes);
    }
    Step step{.kind = Step::kLoop, .name = "loop", .reads = {NewBuffer(Buffer::kTemporary, 1)}};
    step.blocks.push_back(LowerBlock(test, inputs, test.results(), step.reads));
    InPlaceFacts facts;
    step.blocks.push_back(LowerBlock(body, inputs, body.results(), next, &facts));
    CarryInPlace(plan_, step.blocks.back(), facts, results, next);
    AddCopies(next, results, step.blocks.back());
    steps.push_back(std::move(step));
  }

  void AddCopies(const Ranges& from, const Ranges& to, Steps& steps) const {
    for (size_t index = 0; index < from.size(); ++index) {
      const int64_t bytes = to[index].bytes;
      if (bytes == 0 || from[index] == to[index]) continue;
      steps.push_back({.name = absl::StrCat(hlir::kMemcpyApi, " ", bytes, " bytes"),
                       .kernel = CopyKernel(bytes, device_),
                       .reads = {from[index]},
                       .writes = {to[index]}});
    }
  }

  Range PieceOfOperand(const Op& op) const {
    const Range whole = PlaceOf(op.operand(0));
    return {whole.buffer, whole.offset + sizes_(offsets_.at(&op)) * ByteWidth(op.result().dtype()),
            BytesOf(op.result())};
  }

  Range PlaceOf(Value value) const {
    if (const auto found = places_.find(value); found != places_.end()) return found->second;
    if (BytesOf(value) == 0) return {};
    Fail("no kernel writes result ", value.index(), " of ", value.producer()->Describe());
  }

  Ranges PlacesOf(const Values& values) const {
    Ranges places;
    places.reserve(values.size());
    for (Value value : values) places.push_back(PlaceOf(value));
    return places;
  }

  // Memory for values that a step is about to write.
  Ranges Define(const Values& values) {
    Ranges places;
    for (Value value : values) {
      const auto wanted = wanted_places_.find(value);
      places.push_back(wanted == wanted_places_.end()
                           ? NewBuffer(Buffer::kTemporary, BytesOf(value))
                           : wanted->second);
      places_[value] = places.back();
    }
    return places;
  }

  Range ConstantBuffer(const Tensor& tensor) {
    const auto [entry, is_new] = constants_.try_emplace({tensor.data(), tensor.num_bytes()});
    if (is_new) {
      entry->second = NewBuffer(Buffer::kConstant, tensor.num_bytes(), std::ssize(plan_.constants));
      plan_.constants.push_back(tensor);
    }
    return entry->second;
  }

  Range NewBuffer(Buffer::Kind kind, int64_t bytes, int64_t index = 0) {
    if (bytes == 0) return {};
    plan_.buffers.push_back({kind, bytes, index});
    return {std::ssize(plan_.buffers) - 1, 0, bytes};
  }

  const GroupKernels& kernels_;
  const ViewOffsets& offsets_;
  const SizeValues& sizes_;
  const runtime::Device& device_;
  runtime::Plan plan_;
  const Op* last_op_to_fail_ = nullptr;
  InPlaceFacts facts_;
  Steps unfinished_;
  absl::flat_hash_map<Value, Range> places_;
  absl::flat_hash_map<Value, Range> wanted_places_;
  absl::flat_hash_map<std::string, Range> states_;
  absl::flat_hash_map<std::pair<const std::byte*, int64_t>, Range> constants_;
};

void AppendConstantsRead(const runtime::Plan& plan, const Steps& steps, Tensors& constants) {
  for (const Step& step : steps) {
    for (const Range& read : step.reads) {
      if (read.bytes == 0 || plan.buffers[read.buffer].kind != Buffer::kConstant) continue;
      constants.push_back(plan.constants[plan.buffers[read.buffer].index]);
    }
    AppendConstantsRead(plan, step.undo, constants);
    for (const Steps& block : step.blocks) AppendConstantsRead(plan, block, constants);
  }
}

}  // namespace

Tensors ConstantsRead(const runtime::Plan& plan) {
  Tensors constants;
  AppendConstantsRead(plan, plan.steps, constants);
  return constants;
}

std::vector<runtime::Port> InputPorts(const Module& module) {
  std::vector<runtime::Port> ports;
  for (Value input : module.body().inputs())
    ports.push_back({input.name(), input.symbolic_type().hints()});
  return ports;
}

ViewOffsets ViewOffsetsOf(const Module& module) {
  ViewOffsets offsets;
  for (const Op* op : module.body().AllOps()) {
    if (op->api() != hlir::kViewApi && op->api() != hlir::kMemcpyApi) continue;
    const auto offset = hlir::ContiguousOffset(*op);
    if (!offset) {
      Fail(op->Describe(), " is not one contiguous piece of its operand, so it cannot be a ",
           op->api());
    }
    offsets[op] = *offset;
  }
  return offsets;
}

runtime::Plan LowerToPlan(const Module& module, const GroupKernels& kernels,
                          const ViewOffsets& offsets, const SizeValues& sizes,
                          const runtime::Device& device) {
  return Lowering(kernels, offsets, sizes, device).Lower(module);
}

}  // namespace frit::compiler
