#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "frit/ir/stored/stored_forms.h"
#include "frit/ir/text/scanner.h"

// The syntax tree of the text, before names and types are resolved. A pattern stays in this form.
namespace frit::text {

// A value's definition or use. The name is empty for a `None` in a list.
struct ValueSyntax {
  Position position;
  std::string name;
  std::optional<SymbolicType> type;
};

// A literal, unless it has `values`.
struct ArgumentSyntax {
  Position position;
  std::string name;
  Argument literal;
  std::vector<ValueSyntax> values;
  bool is_list = false;
};

struct BlockSyntax;

struct OpSyntax {
  Position position;
  // For a custom call, the original op's.
  std::string name;
  std::string api;
  std::vector<ValueSyntax> results;
  std::vector<ArgumentSyntax> arguments;
  int group = kNoGroup;
  // Whether the label `backward:` comes before it.
  bool starts_backward = false;
  std::optional<std::string> location;
  std::vector<BlockSyntax> blocks;
};

struct BlockSyntax {
  Position position;
  std::vector<ValueSyntax> inputs;
  std::vector<OpSyntax> ops;
  std::vector<ValueSyntax> results;
  // One for each result, with an empty name where none is written.
  std::vector<OutputName> output_names;
};

struct ModuleSyntax {
  // Text with no header is read as the first version was.
  int version = 1;
  std::optional<OpVersions> op_versions;
  // They own the sizes in the body.
  std::shared_ptr<Symbols> symbols;
  std::vector<std::pair<Position, SizeGuard>> guards;
  BlockSyntax body;
};

// `file_name` must outlive the result.
// Any `hints` replace those that the text gives its symbols.
ModuleSyntax ParseSyntax(std::string_view text, std::string_view file_name, const Ints& hints = {});

// The result is verified.
std::unique_ptr<Module> BuildModule(const ModuleSyntax& syntax, std::string_view file_name);

// What each name stands for. Only a pattern's inputs are ever literals.
using Bindings = absl::flat_hash_map<std::string, Argument>;

// Adds the block's ops before `before`, and gives the values that it returns. A rewrite passes
// `inherited`: the ops then get that location, and their results get no names.
Values Instantiate(const BlockSyntax& block, Bindings bindings, Op& before,
                   const Location* inherited = nullptr);

}  // namespace frit::text
