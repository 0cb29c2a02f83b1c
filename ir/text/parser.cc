// Turns syntax into ops.

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_replace.h"
#include "frit/ir/core/verifier.h"
#include "frit/ir/text/syntax.h"
#include "frit/ir/text/text.h"

namespace frit {
namespace text {
namespace {

const Argument& LookUp(const ValueSyntax& use, const Bindings& bindings) {
  const auto found = bindings.find(use.name);
  if (found == bindings.end()) {
    FailAt(use.position, "%", use.name, " is not defined earlier in this block");
  }
  return found->second;
}

Value LookUpTensor(const ValueSyntax& use, const Bindings& bindings) {
  const Argument& argument = LookUp(use, bindings);
  if (!argument.Is<Value>()) {
    FailAt(use.position, "%", use.name, " must be a tensor, not ", argument.KindName());
  }
  return argument.value();
}

Argument Resolve(const ArgumentSyntax& argument, const Bindings& bindings) {
  if (argument.values.empty()) return argument.literal;
  if (!argument.is_list) return LookUp(argument.values[0], bindings);
  Values values;
  for (const ValueSyntax& use : argument.values) {
    const bool is_none = use.name.empty() || LookUp(use, bindings).is_none();
    values.push_back(is_none ? Value() : LookUpTensor(use, bindings));
  }
  return values;
}

void Define(const ValueSyntax& definition, Value value, Bindings& bindings) {
  const GuardCause cause(GuardCause::kTypeInference, "");
  if (definition.type && *definition.type != value.symbolic_type()) {
    FailAt(definition.position, "%", definition.name, " is ", value, ", not ", *definition.type);
  }
  if (!bindings.emplace(definition.name, value).second) {
    FailAt(definition.position, "%", definition.name, " is defined twice");
  }
}

void FillBlock(const BlockSyntax& syntax, Block& block, const Location* inherited) {
  Bindings bindings;
  for (const ValueSyntax& input : syntax.inputs) {
    if (!input.type) {
      FailAt(input.position, "an input needs a type, as in %", input.name, ": f32[2,3]");
    }
    Define(input, block.AddInput(*input.type, input.name), bindings);
  }
  block.SetResults(Instantiate(syntax, std::move(bindings), block.return_op(), inherited));
}

Op& Create(const OpSyntax& syntax, NamedArguments arguments, std::vector<Block*> blocks,
           Module& module) {
  if (FindOp(syntax.name) != nullptr || !IsDeclaredByName(syntax.name)) {
    return module.CreateByName(syntax.name, std::move(arguments), std::move(blocks));
  }
  Require(blocks.empty(), syntax.name, " takes no blocks");
  SymbolicTypes types;
  for (const ValueSyntax& result : syntax.results) {
    Require(result.type.has_value(), syntax.name,
            " is not implemented, so its results need written types");
    types.push_back(*result.type);
  }
  return module.CreateUnimplemented(syntax.name, std::move(arguments), types);
}

Op& InstantiateOp(const OpSyntax& syntax, const Bindings& bindings, Op& before,
                  const Location* inherited) {
  Module& module = before.module();
  NamedArguments arguments;
  for (const ArgumentSyntax& argument : syntax.arguments) {
    arguments.emplace_back(argument.name, Resolve(argument, bindings));
  }
  std::vector<Block*> blocks;
  for (const BlockSyntax& block : syntax.blocks) {
    FillBlock(block, *blocks.emplace_back(&module.NewBlock()), inherited);
  }
  const Position& position = syntax.position;
  const Location location =
      inherited != nullptr
          ? *inherited
          : Location(syntax.location.value_or(absl::StrCat(position.file, ":", position.line)));
  const InsertionScope scope(before, location);
  try {
    Op& op = Create(syntax, std::move(arguments), std::move(blocks), module);
    Require(op.results().size() == syntax.results.size(), syntax.name, " has ", op.results().size(),
            " results, not ", syntax.results.size());
    op.set_api(syntax.api);
    op.set_group(syntax.group);
    if (syntax.starts_backward && inherited == nullptr) op.parent().SetFirstBackwardOp(op);
    return op;
  } catch (const Error& error) {
    const std::string said_twice = absl::StrCat(" at ", position.file, ":", position.line, ":");
    Throw(error.status().code(),
          absl::StrCat(position.file, ":", position.line, ":", position.column, ": ",
                       absl::StrReplaceAll(error.what(), {{said_twice, ":"}})));
  }
}

// An output takes its value's name by default, with a suffix if that is taken.
std::vector<OutputName> OutputNamesOf(const BlockSyntax& body) {
  std::vector<OutputName> names = body.output_names;
  absl::flat_hash_set<std::string> taken;
  for (size_t index = 0; index < names.size(); ++index) {
    const std::string& name = names[index].name;
    if (!name.empty() && !taken.insert(name).second) {
      FailAt(body.results[index].position, "two outputs are named '", name, "'");
    }
  }
  for (size_t index = 0; index < names.size(); ++index) {
    std::string& name = names[index].name;
    if (!name.empty()) continue;
    name = body.results[index].name;
    while (!taken.insert(name).second) absl::StrAppend(&name, ".", index);
  }
  return names;
}

}  // namespace

Values Instantiate(const BlockSyntax& block, Bindings bindings, Op& before,
                   const Location* inherited) {
  for (const OpSyntax& syntax : block.ops) {
    for (Value result : InstantiateOp(syntax, bindings, before, inherited).results()) {
      const ValueSyntax& definition = syntax.results[result.index()];
      Define(definition, result, bindings);
      if (inherited == nullptr) result.set_name(definition.name);
    }
  }
  Values results;
  for (const ValueSyntax& use : block.results) results.push_back(LookUpTensor(use, bindings));
  return results;
}

std::unique_ptr<Module> BuildModule(const ModuleSyntax& syntax, std::string_view file_name) {
  for (const auto& [position, guard] : syntax.guards) {
    const absl::Status status = Guard([&] { syntax.symbols->Assume(guard); });
    if (!status.ok()) FailAt(position, status.message());
  }
  auto module = std::make_unique<Module>(syntax.symbols);
  FillBlock(syntax.body, module->body(), nullptr);
  module->SetOutputs(module->body().results(), OutputNamesOf(syntax.body));
  if (syntax.op_versions) LoadOpVersions(*syntax.op_versions, *module);
  Migrate(*module, syntax.version);
  const absl::Status status = Verify(*module);
  Require(status.ok(), file_name, ": ", status.message());
  return module;
}

}  // namespace text

absl::StatusOr<std::unique_ptr<Module>> ParseModule(std::string_view text,
                                                    std::string_view file_name) {
  return Guard([&] { return text::BuildModule(text::ParseSyntax(text, file_name), file_name); });
}

}  // namespace frit
