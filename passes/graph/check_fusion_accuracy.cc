#include <algorithm>
#include <iostream>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "frit/hlir/builtin_apis.h"
#include "frit/hlir/graph.h"
#include "frit/ir/error.h"
#include "frit/ir/primitives/views.h"
#include "frit/ir/reference/compare.h"
#include "frit/passes/support.h"

namespace frit::passes {
namespace {

constexpr std::string_view kAssertAllClose = "assert_all_close";

struct FusionCheck {
  // None, or a number.
  Argument rtol;
  Argument atol;
  bool equal_nan = true;
  bool only_warning = false;
};

FusionCheck ParseFusionCheck(std::string_view flag) {
  FusionCheck check;
  bool is_on = false;
  if (absl::SimpleAtob(absl::StripAsciiWhitespace(flag), &is_on)) return check;
  std::optional<bool> equal_nan;
  for (std::string_view setting : absl::StrSplit(flag, ';', absl::SkipWhitespace())) {
    const std::pair<std::string_view, std::string_view> parts =
        absl::StrSplit(setting, absl::MaxSplits('=', 1));
    const std::string_view key = absl::StripAsciiWhitespace(parts.first);
    const std::string_view text = absl::StripAsciiWhitespace(parts.second);
    double bound = 0;
    if ((key == "rtol" || key == "atol") && absl::SimpleAtod(text, &bound) && bound >= 0) {
      (key == "rtol" ? check.rtol : check.atol) = bound;
    } else if (key == "equal_nan" && absl::SimpleAtob(text, &is_on)) {
      equal_nan = is_on;
    } else if (key != "only_warning" || !absl::SimpleAtob(text, &check.only_warning)) {
      Fail("cinn_check_fusion_accuracy_pass: cannot read '", setting,
           "'; it takes true, or any of rtol=NUMBER, atol=NUMBER, equal_nan=BOOL and "
           "only_warning=BOOL with ';' between them");
    }
  }
  // As in allclose, which a given bound asks for.
  check.equal_nan = equal_nan.value_or(check.rtol.is_none() && check.atol.is_none());
  return check;
}

Tensors EvaluateAssertAllClose(const Op& op, const Tensors& operands, EvaluationState&) {
  const auto optional = [&](std::string_view name) {
    return op[name].is_none() ? std::nullopt : std::optional(op[name].real());
  };
  Tolerance tolerance{.rtol = optional("rtol"),
                      .atol = optional("atol"),
                      .equal_nan = op["equal_nan"].boolean(),
                      .precision = op["precision"].dtype(),
                      .reduction_length = op["reduction_length"].integer(),
                      .num_ops = op["num_ops"].integer()};
  for (auto term = operands.begin() + 2; term != operands.end(); ++term) {
    const SummedTerms sum{.factor = op["factor"].real()};
    tolerance.least_scale =
        std::max(tolerance.least_scale, sum.ScaleOf(*term, operands[0].num_elements()));
  }
  if (const auto mismatch = FindMismatch(operands[0], operands[1], tolerance)) {
    const std::string message = absl::StrCat(op["message"].string(), ": ", *mismatch);
    Require(op["only_warning"].boolean(), message);
    std::cerr << absl::StrCat("warning: ", message, "\n");
  }
  return {};
}

// The replica reads the group's own inputs, and a copied random op keeps its stream.
void AddReplica(const hlir::Group& group, const FusionCheck& check, int& next_group) {
  const Op& last = *group.ops.back();
  Module& module = last.module();
  const InsertionScope scope(*last.next(), last.location());
  absl::flat_hash_map<Value, Value> replicas;
  const auto replicated = [&](Values values) {
    for (Value& value : values) value = replicas.try_emplace(value, value).first->second;
    return values;
  };
  std::vector<std::string_view> op_names;
  for (const Op* op : group.ops) {
    op_names.push_back(op->name());
    if (op->Has(kHasEffects)) continue;
    Op& copy = module.CreateCopy(*op, replicated(op->operands()));
    copy.set_group(next_group++);
    for (Value result : op->results()) replicas[result] = copy.result(result.index());
  }

  const Tolerance tolerance = ToleranceFor(group.ops);
  Size reduction_length = 1;
  for (const Op* op : group.ops) {
    if (op->results().empty() || op->result().is_empty()) continue;
    reduction_length = Max(reduction_length, ReductionSize(*op));
  }
  for (size_t index = 0; index < group.outputs.size(); ++index) {
    const Value output = group.outputs[index];
    const std::string message =
        absl::StrCat("fused group ", last.group(), " (", absl::StrJoin(op_names, ", "),
                     ") differs from its unfused ops in output ",
                     output.name().empty() ? absl::StrCat(index) : "%" + output.name());
    const auto [terms, factor] = SummedTermsOf(output);
    Op& assertion = module.Create(GetOp(kAssertAllClose),
                                  {output, replicas.at(output), message, check.rtol, check.atol,
                                   check.equal_nan, check.only_warning, tolerance.precision,
                                   reduction_length, tolerance.num_ops, replicated(terms), factor});
    assertion.set_api(std::string(hlir::kHostReferenceApi));
    assertion.set_group(next_group++);
  }
}

bool Run(Module& module, const PassContext& context) {
  const FusionCheck check = ParseFusionCheck(context.check_fusion_accuracy);
  int next_group = FirstUnusedGroup(module);
  bool changed = false;
  for (const Block* block : module.body().AllBlocks()) {
    for (const hlir::Group& group : hlir::GroupsOf(*block)) {
      if (group.ops.size() == 1 || group.outputs.empty()) continue;
      AddReplica(group, check, next_group);
      changed = true;
    }
  }
  return changed;
}

const bool kRegistered[] = {
    // The arguments after `only_warning` give the default bound, as in `Tolerance`.
    RegisterOp({.schema = "assert_all_close(Tensor actual, Tensor expected, str message, "
                          "float? rtol=None, float? atol=None, bool equal_nan=True, "
                          "bool only_warning=False, DType precision=f64, int reduction_length=1, "
                          "int num_ops=1, Tensor[] terms=[], float factor=1)",
                .traits = kHasEffects,
                .infer = [](const Op&) { return Types(); },
                .evaluate = EvaluateAssertAllClose}),
    RegisterPass(
        {.name = "CheckFusionAccuracyPass",
         .kind = PassKind::kGraph,
         .description = "Also runs each fused group unfused, and compares the two at run time.",
         .run = Run}),
};

}  // namespace
}  // namespace frit::passes
