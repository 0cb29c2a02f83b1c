#include "frit/ir/core/verifier.h"

#include "absl/container/flat_hash_set.h"
#include "frit/ir/error.h"
#include "frit/ir/primitives/primitives.h"

namespace frit {
namespace {

void VerifyTypes(const Op& op) {
  if (!op.def().infer && !op.def().infer_symbolic) return;
  const GuardCause cause(GuardCause::kTypeInference, op.def().name(), op.location().text());
  const SymbolicTypes inferred = InferSymbolicTypes(op);
  Require(inferred.size() == op.results().size(), "has ", op.results().size(), " results, not ",
          inferred.size());
  for (Value result : op.results()) {
    Require(result.symbolic_type() == inferred[result.index()], "its result is ", result,
            ", but its arguments give ", inferred[result.index()]);
  }
}

void VerifyBlock(const Block& block, int depth) {
  Require(depth <= kMaxBlockDepth, "blocks nest deeper than the limit of ", kMaxBlockDepth);
  absl::flat_hash_set<const Op*> seen;
  absl::flat_hash_set<int> groups;
  for (const Op* op = &block.first_op(); op != nullptr; op = op->next()) {
    try {
      for (int index = 0; index < op->num_operands(); ++index) {
        const Value operand = op->operand(index);
        Require(&operand.block() == &block, "operand ", index, " belongs to another block");
        Require(operand.producer() == nullptr || seen.contains(operand.producer()), "operand ",
                index, " is not defined before this use");
      }
      VerifyTypes(*op);
      const bool continues = op->previous() != nullptr && op->previous()->group() == op->group();
      Require(op->group() == kNoGroup || continues || groups.insert(op->group()).second,
              "is apart from the rest of its group");
    } catch (const Error& error) {
      throw error.Within(op->Describe());
    }
    for (const Block* nested : op->blocks()) VerifyBlock(*nested, depth + 1);
    seen.insert(op);
  }
}

void VerifyNames(const Module& module) {
  absl::flat_hash_set<std::string_view> names;
  for (Value input : module.body().inputs()) {
    Require(!input.name().empty(), "input ", input.index(), " has no name");
    Require(names.insert(input.name()).second, "two inputs are named '", input.name(), "'");
  }
  Require(module.output_names().size() == module.body().results().size(),
          "each output needs one name");
  names.clear();
  // Assignments and replacement weights find a parameter by its name.
  for (const Op* op = &module.body().first_op(); op != nullptr; op = op->next()) {
    if (op->def().name() != kParameter) continue;
    for (const std::string& name : (*op)["names"].strings()) {
      Require(names.insert(name).second, op->Describe(), ": two parameters are named '", name, "'");
    }
  }
  names.clear();
  for (const OutputName& output : module.output_names()) {
    Require(!output.name.empty(), "an output has no name");
    Require(names.insert(output.name).second, "two outputs are named '", output.name, "'");
  }
}

void VerifySymbols(const Module& module) {
  if (!module.has_symbols()) return;
  absl::flat_hash_set<std::string_view> read;
  for (const Op* op = &module.body().first_op(); op != nullptr; op = op->next()) {
    if (op->Is(kReadSize) && !read.insert((*op)["symbol"].string()).second)
      Fail(op->Describe(), ": its symbol is read twice");
  }
  const Values& inputs = module.body().inputs();
  for (const Symbol& symbol : module.symbols().list()) {
    if (symbol.input.empty()) continue;
    const auto input = std::ranges::find(inputs, symbol.input, &Value::name);
    Require(input != inputs.end() && IsInteger(input->dtype()) && Same(input->numel(), 1),
            "the symbol ", symbol.name, " needs an input '", symbol.input, "' of one integer");
  }
}

}  // namespace

absl::Status Verify(const Module& module) {
  return Guard([&] {
    VerifyBlock(module.body(), 0);
    VerifyNames(module);
    VerifySymbols(module);
  });
}

}  // namespace frit
