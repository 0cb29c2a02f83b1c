// The fuzzer of shapes must notice a guard that is missing.

#include <gtest/gtest.h>

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "frit/ir/core/rewriter.h"
#include "frit/ir/primitives/views.h"
#include "frit/passes/pass.h"
#include "frit/tests/fuzz/shape_trial.h"

namespace frit::fuzz {
namespace {

// Replaces a reduction of one element by that element, which is right if `is_one` is.
bool RegisterLoneReductions(std::string name, bool (*is_one)(Size)) {
  const auto rule = [is_one](Op& op, Rewriter& rewriter) {
    if (!op.Is(kReduceSum) || !is_one(ReductionSize(op))) return false;
    Value x = op.operand(0);
    for (int64_t axis : AxesOf(op)) x = SliceAxis(x, axis, 0, 1);
    rewriter.Replace(op, Reshape(x, op.result().sizes()));
    return true;
  };
  return passes::RegisterPass({.name = std::move(name),
                               .kind = passes::PassKind::kGraph,
                               .description = "Drops a sum of one element.",
                               .run = [rule](Module& module, const passes::PassContext&) {
                                 return ApplyRule(module, rule);
                               }});
}

const bool kRegistered[] = {
    RegisterLoneReductions("DropSumsByHint", [](Size count) { return count.hint() == 1; }),
    RegisterLoneReductions("DropSumsByGuard", [](Size count) { return count == 1; }),
};

std::optional<std::string> FaultWith(const std::string& pass, uint64_t seed) {
  CompileOptions options;
  options.optimize = passes::DefaultInferenceOptimizeOptions(options.target);
  options.optimize->graph_passes.insert(options.optimize->graph_passes.begin(), pass);
  Statistics statistics;
  return TryAtManyShapes(seed, options, statistics);
}

TEST(ShapeFuzzer, CatchesAPassThatBranchesOnAHint) {
  constexpr uint64_t kSeeds = 200;
  uint64_t seed = 0;
  std::optional<std::string> fault;
  while (seed < kSeeds && !(fault = FaultWith("DropSumsByHint", seed))) ++seed;
  ASSERT_TRUE(fault.has_value());
  // It is the guard that is missed, and a result that shows it.
  EXPECT_EQ(FaultWith("DropSumsByGuard", seed), std::nullopt);
  EXPECT_NE(fault.value_or("").find("and rounding moves it by"), std::string::npos)
      << fault.value_or("");
}

}  // namespace
}  // namespace frit::fuzz
