#include "frit/compiler/variants/variant.h"

#include <utility>

#include "frit/ir/core/stages.h"
#include "frit/ir/error.h"
#include "frit/ir/sizes/internals.h"

namespace frit::compiler {

Variant::Variant(BuiltGraph built, NamedTensors values, Parts parts, Stages later_stages)
    : pattern_(built.module(), std::move(values)), later_stages_(std::move(later_stages)) {
  SymbolsInternals::Freeze(built.module().symbols());
  if (!later_stages_.empty()) {
    std::vector<const Module*> modules = {&built.module()};
    for (const auto& stage : later_stages_) {
      Require(stage->built_.has_value(), "a later stage has no symbol");
      modules.push_back(&stage->built_->module());
    }
    whole_.emplace(*OutlineOf(modules), pattern_.values());
  }
  if (parts.device_constants != nullptr) shared_constants_ = ConstantsRead(built.plan());
  at_hints_ = built.Link(built.TakePlan(), parts.device_constants);
  if (!built.module().has_symbols()) return;
  parts_.emplace(std::move(parts));
  built_.emplace(std::move(built));
}

std::shared_ptr<const runtime::Executable> Variant::Bind(const Ints& symbol_values) const {
  if (!built_ || !parts_ || symbol_values == pattern_.signature().symbols->hints())
    return at_hints_;
  runtime::Plan plan = built_->PlanFor(symbol_values);
  // A kernel that reads a packed copy at the hints may read the constant itself at this shape.
  parts_->store.Fill(ConstantsRead(plan));
  return built_->Link(std::move(plan), parts_->device_constants);
}

}  // namespace frit::compiler
