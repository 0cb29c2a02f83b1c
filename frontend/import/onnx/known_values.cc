#include "frit/frontend/import/onnx/known_values.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"
#include "frit/ir/error.h"
#include "frit/ir/primitives/primitives.h"
#include "frit/ir/reference/evaluate.h"

namespace frit::onnx_import {
namespace {

bool MayReadSizes(const Op& op) {
  return op.module().has_symbols() &&
         (!op.blocks().empty() || std::ranges::any_of(op.arguments(), &Argument::is_symbolic));
}

}  // namespace

Values KnownValues::SourcesOf(Value value) const {
  if (value.producer() != nullptr) return value.producer()->operands();
  const auto outer = outer_.find(value);
  return outer == outer_.end() ? Values() : Values{outer->second};
}

bool KnownValues::MayBeSpecialised(Value input) const {
  return &input.block() == &module_.body() && input.rank() <= 1 &&
         input.numel().hint() <= kMaxShapeElements;
}

// It is asked first, so that nothing is pinned or compiled in on the way to a failure.
bool KnownValues::DependsOnData(Value value) {
  for (Values pending = {value}; !pending.empty();) {
    const Value last = pending.back();
    const Values sources = depends_on_data_.contains(last) ? Values() : SourcesOf(last);
    const size_t depth = pending.size();
    std::ranges::remove_copy_if(sources, std::back_inserter(pending),
                                [&](Value v) { return depends_on_data_.contains(v); });
    if (pending.size() > depth) continue;
    const Op* op = last.producer();
    // A loop might never end.
    const bool is_data =
        op ? op->HasWithin(kRandom) || op->Is(kLoop) : sources.empty() && !MayBeSpecialised(last);
    const bool has_data =
        std::ranges::any_of(sources, [&](Value v) { return depends_on_data_.at(v); });
    depends_on_data_.emplace(last, is_data || has_data);
    pending.pop_back();
  }
  return depends_on_data_.at(value);
}

bool KnownValues::Specialise(Value input) {
  options_.on_value_needed(input.name());
  const auto given = options_.input_values.find(input.name());
  if (given == options_.input_values.end()) {
    Fail("the value of input '", input.name(),
         "' decides a shape, so compiling needs it: give the ", "model its inputs");
  }
  Require(given->second.type() == input.type(), "input '", input.name(), "' must be ", input.type(),
          ", not ", given->second.type());
  const Tensor value = known_[input] = given->second.Clone();
  const InsertionScope scope(module_.body().first_op(), Location("the model's inputs"));
  const Value fixed = Constant(module_, value);
  Assert(
      Equal(input, fixed) | (NotEqual(input, input) & NotEqual(fixed, fixed)),
      absl::StrCat("input '", input.name(), "' must be {", absl::StrJoin(value.ToDoubles(), ", "),
                   "}, which is compiled into the model"));
  return true;
}

bool KnownValues::Compute(Value value, const Values& sources, Reach reach) {
  const Op* op = value.producer();
  if (op == nullptr && sources.empty()) return reach == kInputs && Specialise(value);
  Tensors operands;
  for (Value source : sources) operands.push_back(known_.at(source));
  if (op == nullptr) {
    known_[value] = operands[0];
    return true;
  }
  if (reach == kConstants && MayReadSizes(*op)) return false;
  if (op->Is(kParameter)) parameters_read_.push_back(value);
  EvaluationState state;
  const Tensors results = EvaluateOp(*op, operands, state);
  for (Value result : op->results()) known_[result] = results[result.index()];
  return true;
}

std::optional<Tensor> KnownValues::Evaluate(Value value, Reach reach) {
  if (DependsOnData(value)) return std::nullopt;
  // Each entry is a source of the one before it.
  for (Values path = {value}; !path.empty();) {
    const Value last = path.back();
    if (known_.contains(last)) {
      path.pop_back();
      continue;
    }
    const Values sources = SourcesOf(last);
    const auto next = std::ranges::find_if(sources, [&](Value v) { return !known_.contains(v); });
    const bool is_hopeless = reach == kConstants && unknown_.contains(last);
    if (!is_hopeless && next != sources.end()) {
      path.push_back(*next);
    } else if (is_hopeless || !Compute(last, sources, reach)) {
      unknown_.insert(path.begin(), path.end());
      return std::nullopt;
    }
  }
  return known_.at(value);
}

void KnownValues::FreezeParametersRead() {
  for (Value parameter : std::exchange(parameters_read_, {})) {
    const InsertionScope scope(*parameter.producer());
    parameter.producer()->ReplaceWith({Constant(module_, known_.at(parameter))});
  }
}

}  // namespace frit::onnx_import
