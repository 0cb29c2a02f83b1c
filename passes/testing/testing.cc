#include "frit/passes/testing/testing.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "frit/ir/core/specialize.h"
#include "frit/ir/error.h"
#include "frit/ir/reference/compare.h"
#include "frit/ir/reference/evaluate.h"
#include "frit/ir/text/text.h"
#include "frit/passes/manager.h"

namespace frit::passes {
namespace {

// The module's text, without the names of inner values and with its groups numbered in order.
std::string CanonicalText(const Module& module) {
  const std::unique_ptr<Module> copy = module.Clone();
  for (const Block* block : copy->body().AllBlocks()) {
    if (block->parent() != nullptr) {
      for (Value input : block->inputs()) input.set_name("");
    }
    std::map<int, int> groups;
    for (Op* op : block->ops()) {
      for (Value result : op->results()) result.set_name("");
      if (op->group() == kNoGroup) continue;
      op->set_group(groups.emplace(op->group(), std::ssize(groups)).first->second);
    }
  }
  return PrintModule(*copy, {.header = false});
}

// The outputs, and then the assigned parameters.
absl::StatusOr<Tensors> ObservableValues(const Module& module, const Tensors& inputs) {
  return Guard([&] {
    EvaluationState state;
    Tensors values = Evaluate(module, inputs, state);
    for (const auto& [name, tensor] : state.parameters) values.push_back(tensor);
    return values;
  });
}

std::unique_ptr<Module> Rewritten(std::string_view passes, std::string_view before,
                                  std::string_view after, const PassContext& context) {
  std::unique_ptr<Module> module = Parse(before);
  EXPECT_TRUE(RunPasses(*module, absl::StrSplit(passes, ','), context)) << "no change is reported";
  EXPECT_EQ(CanonicalText(*module), CanonicalText(*Parse(after)));
  return module;
}

void ExpectSameValuesAtHints(const Module& actual, const Module& expected) {
  const Tensors inputs = SeededInputs(expected);
  const absl::StatusOr<Tensors> wanted = ObservableValues(expected, inputs);
  ASSERT_TRUE(wanted.ok()) << "the expected module fails: " << wanted.status();
  const absl::StatusOr<Tensors> got = ObservableValues(actual, inputs);
  ASSERT_TRUE(got.ok()) << "the actual module fails: " << got.status();
  ASSERT_EQ(got->size(), wanted->size());
  Tolerance tolerance = ToleranceFor(expected);
  tolerance.num_ops = std::max(tolerance.num_ops, ToleranceFor(actual).num_ops);
  for (size_t index = 0; index < wanted->size(); ++index) {
    EXPECT_EQ(FindMismatch((*got)[index], (*wanted)[index], tolerance).value_or(""), "")
        << "output " << index;
  }
}

// One for each symbol, from `cycle` in turn, as far as their ranges allow.
Ints ValuesFor(const Module& module, const Ints& cycle) {
  Ints values;
  for (const Symbol& symbol : module.symbols().list()) {
    values.push_back(std::clamp(cycle[values.size() % cycle.size()], symbol.least, symbol.most));
  }
  return values;
}

}  // namespace

std::unique_ptr<Module> Parse(std::string_view text) { return OrThrow(ParseModule(text)); }

void ExpectSameValues(const Module& actual, const Module& expected) {
  EXPECT_TRUE(actual.output_names() == expected.output_names()) << "the outputs' names differ";
  ExpectSameValuesAtHints(actual, expected);
  if (!expected.has_symbols()) return;
  for (const Ints& cycle : {Ints{1}, Ints{3, 5, 2}, Ints{7, 1, 4}}) {
    const Ints values = ValuesFor(expected, cycle);
    if (expected.symbols().GuardBrokenBy(values)) continue;
    SCOPED_TRACE("where the symbols are " + ToString(values));
    ExpectSameValuesAtHints(actual, *WithHints(expected, values));
  }
}

void ExpectSameFailure(const Module& actual, const Module& expected, std::string_view cause) {
  const Tensors inputs = SeededInputs(expected);
  const absl::Status wanted = ObservableValues(expected, inputs).status();
  ASSERT_TRUE(!wanted.ok() && absl::StrContains(wanted.message(), cause))
      << "the expected module gives " << wanted;
  const absl::Status got = ObservableValues(actual, inputs).status();
  ASSERT_TRUE(got.code() == wanted.code() && absl::StrContains(got.message(), cause))
      << "the actual module gives " << got;
}

void ExpectRewrite(std::string_view passes, std::string_view before, std::string_view after,
                   const PassContext& context) {
  SCOPED_TRACE(absl::StrCat(passes, " on\n", before));
  ExpectSameValues(*Rewritten(passes, before, after, context), *Parse(before));
}

void ExpectRewriteThatStillFails(std::string_view passes, std::string_view before,
                                 std::string_view after, std::string_view cause) {
  SCOPED_TRACE(absl::StrCat(passes, " on\n", before));
  ExpectSameFailure(*Rewritten(passes, before, after, {}), *Parse(before), cause);
}

void ExpectNoRewrite(std::string_view passes, std::string_view text, const PassContext& context) {
  SCOPED_TRACE(absl::StrCat(passes, " on\n", text));
  const std::unique_ptr<Module> module = Parse(text);
  EXPECT_FALSE(RunPasses(*module, absl::StrSplit(passes, ','), context)) << "a change is reported";
  EXPECT_EQ(CanonicalText(*module), CanonicalText(*Parse(text)));
}

void ExpectRewriteAsForPlainSizes(std::string_view passes, std::string_view text,
                                  const PassContext& context) {
  SCOPED_TRACE(absl::StrCat(passes, " on\n", text));
  const Strings names = absl::StrSplit(passes, ',');
  const std::unique_ptr<Module> before = Parse(text);
  // Primes, so that no two products of them are equal by chance.
  const Ints unequal = ValuesFor(*before, {5, 7, 11, 13});
  const std::unique_ptr<Module> plain = Specialize(*before, unequal);
  EXPECT_TRUE(RunPasses(*plain, names, context)) << "no change is reported";
  for (const Ints& hints : {ValuesFor(*before, {1}), ValuesFor(*before, {2})}) {
    SCOPED_TRACE("with the hints " + ToString(hints));
    const std::unique_ptr<Module> module = WithHints(*before, hints);
    const size_t num_guards = module->symbols().guards().size();
    RunPasses(*module, names, context);
    ASSERT_EQ(module->symbols().guards().size(), num_guards) << CanonicalText(*module);
    EXPECT_EQ(CanonicalText(*Specialize(*module, unequal)), CanonicalText(*plain));
    ExpectSameValues(*module, *WithHints(*before, hints));
  }
}

}  // namespace frit::passes
