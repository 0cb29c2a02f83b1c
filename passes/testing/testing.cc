#include "frit/passes/testing/testing.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "absl/strings/str_split.h"
#include "frit/ir/error.h"
#include "frit/ir/reference/compare.h"
#include "frit/ir/reference/evaluate.h"
#include "frit/ir/text/text.h"
#include "frit/passes/manager.h"

namespace frit::passes {
namespace {

// Without the names and numbers that mean nothing outside the module.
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
Tensors ObservableValues(const Module& module, const Tensors& inputs) {
  EvaluationState state;
  Tensors values = Evaluate(module, inputs, state);
  for (const auto& [name, tensor] : state.parameters) values.push_back(tensor);
  return values;
}

}  // namespace

std::unique_ptr<Module> Parse(std::string_view text) { return OrThrow(ParseModule(text)); }

void ExpectSameValues(const Module& actual, const Module& expected) {
  EXPECT_TRUE(actual.output_names() == expected.output_names()) << "the outputs' names differ";
  const Tensors inputs = SeededInputs(expected);
  const auto got = Guard([&] { return ObservableValues(actual, inputs); });
  const auto wanted = Guard([&] { return ObservableValues(expected, inputs); });
  ASSERT_EQ(got.status().code(), wanted.status().code())
      << got.status() << ", not " << wanted.status();
  if (!wanted.ok()) return;
  ASSERT_EQ(got->size(), wanted->size());
  Tolerance tolerance = ToleranceFor(expected);
  tolerance.num_ops = std::max(tolerance.num_ops, ToleranceFor(actual).num_ops);
  for (size_t index = 0; index < wanted->size(); ++index) {
    EXPECT_EQ(FindMismatch((*got)[index], (*wanted)[index], tolerance).value_or(""), "")
        << "output " << index;
  }
}

void ExpectRewrite(std::string_view passes, std::string_view before, std::string_view after,
                   const PassContext& context) {
  SCOPED_TRACE(absl::StrCat(passes, " on\n", before));
  const std::unique_ptr<Module> module = Parse(before);
  EXPECT_TRUE(RunPasses(*module, absl::StrSplit(passes, ','), context)) << "no change is reported";
  EXPECT_EQ(CanonicalText(*module), CanonicalText(*Parse(after)));
  ExpectSameValues(*module, *Parse(before));
}

void ExpectNoRewrite(std::string_view passes, std::string_view text, const PassContext& context) {
  SCOPED_TRACE(absl::StrCat(passes, " on\n", text));
  const std::unique_ptr<Module> module = Parse(text);
  EXPECT_FALSE(RunPasses(*module, absl::StrSplit(passes, ','), context)) << "a change is reported";
  EXPECT_EQ(CanonicalText(*module), CanonicalText(*Parse(text)));
  ExpectSameValues(*module, *Parse(text));
}

}  // namespace frit::passes
