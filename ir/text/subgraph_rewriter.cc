#include "frit/ir/text/subgraph_rewriter.h"

#include <algorithm>
#include <limits>

#include "absl/container/flat_hash_set.h"
#include "frit/ir/core/rewriter.h"
#include "frit/ir/text/syntax.h"

namespace frit {
namespace {

using text::ArgumentSyntax;
using text::BlockSyntax;
using text::FailAt;
using text::OpSyntax;
using text::ValueSyntax;
using Match = SubgraphRewriter::Match;

// One op of the pattern, which is found as a producer or a user of a value that is bound already.
struct Step {
  const OpSyntax* op;
  std::string link;
  bool produces_link = false;
};

std::vector<const ValueSyntax*> UsesOf(const OpSyntax& op) {
  std::vector<const ValueSyntax*> uses;
  for (const ArgumentSyntax& argument : op.arguments) {
    for (const ValueSyntax& use : argument.values) {
      if (!use.name.empty()) uses.push_back(&use);
    }
  }
  return uses;
}

BlockSyntax ParseRule(std::string_view source, std::string_view name) {
  text::ModuleSyntax syntax = text::ParseSyntax(source, name);
  if (!syntax.symbols->list().empty()) FailAt(syntax.body.position, "a rule cannot have symbols");
  return std::move(syntax.body);
}

void CheckPattern(const BlockSyntax& pattern) {
  absl::flat_hash_set<std::string> defined;
  absl::flat_hash_set<std::string> used;
  const auto define = [&](const ValueSyntax& value) {
    if (!defined.insert(value.name).second) {
      FailAt(value.position, "%", value.name, " is defined twice");
    }
  };
  std::ranges::for_each(pattern.inputs, define);
  for (const OpSyntax& op : pattern.ops) {
    if (!op.blocks.empty()) FailAt(op.position, "a pattern cannot have blocks");
    for (const ValueSyntax* use : UsesOf(op)) {
      if (!defined.contains(use->name)) FailAt(use->position, "%", use->name, " is not defined");
      used.insert(use->name);
    }
    std::ranges::for_each(op.results, define);
  }
  for (const ValueSyntax& input : pattern.inputs) {
    if (!used.contains(input.name)) FailAt(input.position, "no op uses %", input.name);
    defined.erase(input.name);
  }
  for (const ValueSyntax& result : pattern.results) {
    if (!defined.contains(result.name)) FailAt(result.position, "no op makes %", result.name);
  }
  if (pattern.results.empty()) FailAt(pattern.position, "a pattern must return a value");
}

// From the last op, and by producers where possible, because a value has only one.
std::vector<Step> PlanSearch(const BlockSyntax& pattern) {
  std::vector<const OpSyntax*> left;
  for (const OpSyntax& op : pattern.ops) left.push_back(&op);
  absl::flat_hash_set<std::string> bound;
  const auto next_step = [&]() -> Step {
    for (const OpSyntax* op : left) {
      for (const ValueSyntax& result : op->results) {
        if (bound.contains(result.name)) return {op, result.name, true};
      }
    }
    for (const OpSyntax* op : left) {
      for (const ValueSyntax* use : UsesOf(*op)) {
        if (bound.contains(use->name)) return {op, use->name};
      }
    }
    FailAt(left[0]->position, "this op shares no value with the rest of the pattern");
  };
  std::vector<Step> steps;
  while (!left.empty()) {
    const OpSyntax& op = *steps.emplace_back(steps.empty() ? Step{left.back()} : next_step()).op;
    std::erase(left, &op);
    for (const ValueSyntax& result : op.results) bound.insert(result.name);
    for (const ValueSyntax* use : UsesOf(op)) bound.insert(use->name);
  }
  return steps;
}

// A misspelt pattern would otherwise just never match.
void CheckAgainstOpTable(const OpSyntax& op) {
  const OpDef* def = FindOp(op.name);
  if (def == nullptr && !IsDeclaredByName(op.name)) {
    FailAt(op.position, "unknown op '", op.name, "'");
  }
  if (def == nullptr) return;
  for (const ArgumentSyntax& argument : op.arguments) {
    if (def->schema.Find(argument.name) < 0) {
      FailAt(argument.position, op.name, " has no argument '", argument.name, "'");
    }
  }
  for (const Schema::Parameter& parameter : def->schema.parameters()) {
    if (!parameter.default_value &&
        std::ranges::count(op.arguments, parameter.name, &ArgumentSyntax::name) == 0) {
      FailAt(op.position, op.name, ": argument '", parameter.name, "' is missing");
    }
  }
}

bool Bind(const ValueSyntax& value, const Argument& actual, Match& match) {
  if (value.name.empty()) return actual.is_none();
  return Same(match.emplace(value.name, actual).first->second, actual);
}

bool BindArgument(const ArgumentSyntax& wanted, const Schema::Parameter& parameter,
                  const Argument& actual, Match& match) {
  if (wanted.values.empty()) return Same(Schema("", {parameter}).Bind({wanted.literal})[0], actual);
  if (!wanted.is_list) return Bind(wanted.values[0], actual, match);
  return actual.Is<Values>() &&
         std::ranges::equal(wanted.values, actual.values(),
                            [&](const auto& use, Value value) { return Bind(use, value, match); });
}

bool HasWrittenType(const ValueSyntax& value, const Argument& actual) {
  return !value.type || (actual.Is<Value>() && Same(actual.value().symbolic_type(), *value.type));
}

bool BindOp(const OpSyntax& wanted, const Op& op, Match& match) {
  size_t num_written = 0;
  for (size_t index = 0; index < op.arguments().size(); ++index) {
    const Schema::Parameter& parameter = op.def().schema.parameters()[index];
    const Argument& actual = op.arguments()[index];
    const auto written = std::ranges::find(wanted.arguments, parameter.name, &ArgumentSyntax::name);
    if (written == wanted.arguments.end()) {
      if (!parameter.default_value || !Same(*parameter.default_value, actual)) return false;
    } else {
      if (!BindArgument(*written, parameter, actual, match)) return false;
      ++num_written;
    }
  }
  return num_written == wanted.arguments.size() &&
         std::ranges::equal(wanted.results, op.results(), [&](const auto& result, Value value) {
           return HasWrittenType(result, value) && Bind(result, value, match);
         });
}

}  // namespace

struct SubgraphRewriter::Rule {
  BlockSyntax pattern;
  BlockSyntax replacement;
  Filter filter;
  std::vector<Step> steps;

  class Search;
};

// One rule's sweep over one block.
class SubgraphRewriter::Rule::Search {
 public:
  Search(const Rule& rule, Block& block) : rule_(rule), block_(block) {}

  bool Run() {
    const std::vector<Op*> ops = block_.ops();
    const auto is_last_of_pattern = [&](const Op* op) {
      return op->def().name() == rule_.steps[0].op->name;
    };
    if (std::ranges::none_of(ops, is_last_of_pattern)) return false;
    for (int64_t index = 0; index < std::ssize(ops); ++index) order_[ops[index]] = index;
    order_[&block_.return_op()] = std::ssize(ops);
    bool changed = false;
    for (Op* op : ops) changed |= Extend(op, {});
    return changed;
  }

 private:
  // Takes `op` for the next step, and rewrites if the remaining steps can be matched too.
  bool Extend(Op* op, const Match& so_far) {
    const OpSyntax& wanted = *rule_.steps[matched_.size()].op;
    if (op == nullptr || op->def().name() != wanted.name || op->api() != wanted.api ||
        op->is_erased() || !op->blocks().empty() || created_.contains(op) || IsMatched(op)) {
      return false;
    }
    Match match = so_far;
    if (!BindOp(wanted, *op, match)) return false;
    matched_.push_back(op);
    const bool rewrote = matched_.size() == rule_.steps.size() ? Rewrite(match) : TakeStep(match);
    matched_.pop_back();
    return rewrote;
  }

  bool TakeStep(const Match& match) {
    const Step& step = rule_.steps[matched_.size()];
    const Argument& link = match.at(step.link);
    if (!link.Is<Value>()) return false;
    if (step.produces_link) return Extend(link.value().producer(), match);
    return std::ranges::any_of(link.value().users(), [&](Op* user) { return Extend(user, match); });
  }

  bool IsMatched(const Op* op) const { return std::ranges::count(matched_, op) > 0; }

  // The matched op before which the replacement can stand: after its inputs, and before the users
  // of its results. Null if there is none, or if the match is not closed.
  Op* PlaceFor(const Values& inputs, const Values& outputs) const {
    int64_t last_input = -1;
    for (Value input : inputs) {
      if (IsMatched(input.producer())) return nullptr;
      if (input.producer()) last_input = std::max(last_input, order_.at(input.producer()));
    }
    int64_t first_user = std::numeric_limits<int64_t>::max();
    for (const Op* op : matched_) {
      for (Value result : op->results()) {
        for (const Op* user : result.users()) {
          if (IsMatched(user)) continue;
          if (std::ranges::count(outputs, result) == 0) return nullptr;
          first_user = std::min(first_user, order_.at(user));
        }
      }
    }
    Op* place = nullptr;
    for (Op* op : matched_) {
      const int64_t order = order_.at(op);
      if (order > last_input && order < first_user && (!place || order > order_.at(place))) {
        place = op;
      }
    }
    return place;
  }

  bool Rewrite(const Match& match) {
    text::Bindings bindings;
    Values inputs;
    for (size_t index = 0; index < rule_.pattern.inputs.size(); ++index) {
      const Argument& input = match.at(rule_.pattern.inputs[index].name);
      if (!HasWrittenType(rule_.pattern.inputs[index], input)) return false;
      bindings[rule_.replacement.inputs[index].name] = input;
      if (input.Is<Value>()) inputs.push_back(input.value());
      if (input.Is<Values>()) {
        std::ranges::remove_copy(input.values(), std::back_inserter(inputs), Value());
      }
    }
    Values outputs;
    for (const ValueSyntax& result : rule_.pattern.results) {
      outputs.push_back(match.at(result.name).value());
    }
    Op* place = PlaceFor(inputs, outputs);
    if (place == nullptr || (rule_.filter && !rule_.filter(match))) return false;

    const Op* previous = place->previous();
    const Values replacements =
        text::Instantiate(rule_.replacement, std::move(bindings), *place, &place->location());
    for (const Op* op = place->previous(); op != previous; op = op->previous()) {
      created_.insert(op);
      order_.emplace(op, int64_t{order_.at(place)});
    }
    for (size_t index = 0; index < outputs.size(); ++index) {
      if (replacements[index].symbolic_type() != outputs[index].symbolic_type()) {
        FailAt(rule_.replacement.results[index].position, "the replacement for ",
               outputs[index].producer()->Describe(), " is ", replacements[index], ", not ",
               outputs[index]);
      }
    }
    for (size_t index = 0; index < outputs.size(); ++index) {
      outputs[index].ReplaceAllUsesWith(replacements[index]);
    }
    std::vector<Op*> last_first = matched_;
    std::ranges::sort(last_first, std::greater(), [&](const Op* op) { return order_.at(op); });
    for (Op* op : last_first) op->Erase();
    for (Value input : inputs) {
      if (input.producer()) EraseIfDead(*input.producer());
    }
    return true;
  }

  const Rule& rule_;
  Block& block_;
  // A new op has the place of the op that it went before.
  absl::flat_hash_map<const Op*, int64_t> order_;
  absl::flat_hash_set<const Op*> created_;
  std::vector<Op*> matched_;
};

SubgraphRewriter& SubgraphRewriter::Add(std::string_view pattern, std::string_view replacement,
                                        Filter filter) {
  auto rule = std::make_shared<Rule>();
  rule->pattern = ParseRule(pattern, "<pattern>");
  rule->replacement = ParseRule(replacement, "<replacement>");
  rule->filter = std::move(filter);
  CheckPattern(rule->pattern);
  if (rule->replacement.inputs.size() != rule->pattern.inputs.size() ||
      rule->replacement.results.size() != rule->pattern.results.size()) {
    FailAt(rule->replacement.position, "needs as many inputs and results as the pattern");
  }
  rule->steps = PlanSearch(rule->pattern);
  rules_.push_back(std::move(rule));
  return *this;
}

bool SubgraphRewriter::Run(Module& module) const {
  bool changed = false;
  for (const auto& rule : rules_) {
    // Not in `Add`, which a static's initialiser may call before the ops are registered.
    std::ranges::for_each(rule->pattern.ops, CheckAgainstOpTable);
    for (Block* block : module.body().AllBlocks()) changed |= Rule::Search(*rule, *block).Run();
  }
  return changed;
}

}  // namespace frit
