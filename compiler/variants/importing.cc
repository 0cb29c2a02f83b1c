#include "frit/compiler/variants/importing.h"

#include <algorithm>
#include <utility>

#include "frit/compiler/check/rounding.h"
#include "frit/compiler/variants/stand_in.h"
#include "frit/hlir/graph.h"
#include "frit/ir/core/specialize.h"
#include "frit/ir/error.h"
#include "frit/ir/primitives/views.h"
#include "frit/passes/constants.h"

namespace frit::compiler {
namespace {

// The caller may change or free its tensors after the call.
void CopyDataOfCall(Module& module, const Call& call) {
  std::map<const std::byte*, const std::byte*> extents;
  for (const auto& [name, value] : call.values) {
    if (!value || IsStandIn(value)) continue;
    const std::byte*& end = extents[value.data()];
    end = std::max<const std::byte*>(end, value.data() + value.num_bytes());
  }
  const std::byte* furthest = nullptr;
  for (auto& [start, end] : extents) end = furthest = std::max(furthest, end);
  for (Op* op : module.body().AllOps()) {
    if (!hlir::IsData(*op)) continue;
    const auto later = extents.upper_bound(DataOf(*op).data());
    if (later != extents.begin() && std::prev(later)->second > DataOf(*op).data()) {
      op->SetArgument("value", DataOf(*op).Clone());
    }
  }
}

}  // namespace

Import ImportFor(const ModelEntry& entry, const Call& call, bool symbolic) {
  Strings needed;
  frontend::LoadOptions options{
      .input_types = call.types,
      .on_value_needed =
          [&](std::string_view name) {
            const auto given = call.values.find(name);
            Require(given == call.values.end() || !IsStandIn(given->second), MustBeOnHost(name));
            needed.emplace_back(name);
          },
      .symbolic = symbolic};
  for (const auto& [name, value] : call.values) {
    if (value && !IsStandIn(value)) options.input_values[name] = value;
  }
  Import import{[&] {
    const DataHints hints(call.data_sizes);
    return OrThrow(entry.load(options));
  }()};
  if (!symbolic && import.program.module().has_symbols() && !ReadsSizes(import.program.module())) {
    const CallPattern pattern = import.Pattern();
    const Call at_hints = pattern.CallAtHints();
    import.values = at_hints.values;
    import.program = frontend::Program(AtHints(import.program.module()));
  }
  CopyDataOfCall(import.program.module(), call);
  for (const std::string& name : needed) {
    const auto given = options.input_values.find(name);
    if (given != options.input_values.end()) import.values[name] = given->second.Clone();
    import.values.try_emplace(name);
  }
  // Given such an input, the source might have taken it.
  for (const auto& [name, value] : call.values) {
    if (!value) import.values.try_emplace(name);
  }
  return import;
}

const runtime::State* ModelStates::Find(const Op& parameter) const {
  for (const std::string& name : NamesOf(parameter)) {
    const auto found = numbers_.find(name);
    if (found == numbers_.end()) continue;
    const runtime::State& state = states_[found->second];
    const Tensor& first = state.initial_value;
    const Tensor& own = DataOf(parameter);
    Require(own.type() == first.type(), "parameter '", name,
            "' is assigned, so it is one state, but it is ", first.type(), " in one program and ",
            own.type(), " in another");
    Require(own.data() == first.data() || own == first, "parameter '", name,
            "' is assigned, so it is one state, but two programs give it different first values");
    return &state;
  }
  return nullptr;
}

bool ModelStates::Add(const Module& module) {
  const size_t count = states_.size();
  for (const Op* op : module.body().ops()) {
    if (!op->Is(kParameter) || !passes::IsAssigned(*op) || Find(*op) != nullptr) continue;
    for (const std::string& name : NamesOf(*op)) numbers_[name] = states_.size();
    states_.push_back({NamesOf(*op), DataOf(*op)});
  }
  return states_.size() > count;
}

void ModelStates::Protect(Module& module) const {
  for (Op* op : module.body().ops()) {
    const runtime::State* state = op->Is(kParameter) ? Find(*op) : nullptr;
    if (state == nullptr) continue;
    op->SetArgument("value", state->initial_value);
    if (!passes::IsAssigned(*op)) Assign(op->result(), op->result());
  }
}

}  // namespace frit::compiler
