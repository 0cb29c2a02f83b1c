#pragma once

#include <deque>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "frit/ir/core/op.h"
#include "frit/ir/sizes/symbols.h"

namespace frit {

// The names by which a caller knows one of the body's results.
struct OutputName {
  std::string name;
  // A second name from the model's own output structure, such as "logits". May be empty.
  std::string key;
  bool operator==(const OutputName&) const = default;
};

// Owns the blocks, ops and values of one program or graph. New ops go at its insertion point,
// which starts at the end of the body and is moved by an `InsertionScope`.
class Module {
 public:
  Module();
  explicit Module(std::shared_ptr<Symbols> symbols) : Module() { symbols_ = std::move(symbols); }
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  ~Module();

  // Its inputs are the program's, by their names.
  Block& body() const { return *body_; }
  // One for each of the body's results.
  const std::vector<OutputName>& output_names() const { return output_names_; }
  void SetOutputs(Values values, std::vector<OutputName> names);

  // The op versions that a stored program was made with. An op that is absent is current.
  std::map<std::string, int, std::less<>>& op_versions() { return op_versions_; }
  const std::map<std::string, int, std::less<>>& op_versions() const { return op_versions_; }

  // The symbols that its sizes are written in, and their guards. A module with none of its own
  // shares those of the first symbolic size that it is given.
  Symbols& symbols() const;
  // True even if guards have since pinned them all.
  bool has_symbols() const;

  // Each checks the arguments and infers the result types, or throws and adds nothing.
  Op& Create(const OpDef& def, Arguments leading, std::vector<Block*> blocks = {});
  Op& CreateByName(std::string_view name, NamedArguments arguments,
                   std::vector<Block*> blocks = {});
  // An op that has no record, so that nothing can compute it.
  Op& CreateUnimplemented(std::string_view name, NamedArguments arguments, const Types& results);
  template <typename = void>
  Op& CreateUnimplemented(std::string_view name, NamedArguments arguments,
                          const SymbolicTypes& results) {
    return CreateWithoutRecord(name, std::move(arguments), results);
  }
  // A copy of `op`, which may be another module's, that reads `operands`.
  Op& CreateCopy(const Op& op, const Values& operands);
  // The same, with each of its symbolic sizes replaced.
  using SizeMap = std::function<Size(const Size&)>;
  Op& CreateCopy(const Op& op, const Values& operands, const SizeMap& replace);
  // An empty block, to be filled and then given to `Create`.
  Block& NewBlock();

  // It has its own copy of the symbols.
  std::unique_ptr<Module> Clone() const;
  // A copy with each symbolic size replaced by one of `symbols`, which may be null.
  std::unique_ptr<Module> Clone(std::shared_ptr<Symbols> symbols, const SizeMap& replace) const;

  // Every op in order of creation, erased ones too. `ApplyRule` uses this to find what a rewrite
  // has added.
  int64_t num_ops_created() const { return std::ssize(ops_); }
  Op& created_op(int64_t index) { return ops_[index]; }

 private:
  friend class Block;
  friend class InsertionScope;

  friend class Op;

  void Adopt(const Sizes& sizes);
  void Adopt(const Argument& argument);
  Value NewValue(SymbolicType type, Block& block, Op* producer, int64_t index);
  Op& NewOp(const OpDef& def, Arguments arguments, std::vector<Block*> blocks);
  Op& CreateWithoutRecord(std::string_view name, NamedArguments arguments,
                          const SymbolicTypes& results);
  Op& InferAndInsert(const OpDef& def, Arguments bound, std::vector<Block*> blocks);
  void Insert(Op& op, SymbolicTypes results);
  void CopyBlock(const Block& from, Block& to, const SizeMap& replace);

  mutable std::shared_ptr<Symbols> symbols_;
  std::deque<Op> ops_;
  std::deque<Block> blocks_;
  std::deque<internal::ValueStorage> values_;
  std::vector<std::unique_ptr<OpDef>> unimplemented_defs_;
  Block* body_;
  std::vector<OutputName> output_names_;
  std::map<std::string, int, std::less<>> op_versions_;
  int64_t next_random_stream_ = 0;
  Op* insert_before_;
  Location location_;
};

// While it lives, new ops go to one place and get one location.
class InsertionScope {
 public:
  // Before `op`, and with its location.
  explicit InsertionScope(Op& op) : InsertionScope(op, op.location()) {}
  // At the end of `block`.
  explicit InsertionScope(Block& block, Location location = {})
      : InsertionScope(block.return_op(), std::move(location)) {}
  InsertionScope(Op& before, Location location);
  InsertionScope(const InsertionScope&) = delete;
  InsertionScope& operator=(const InsertionScope&) = delete;
  ~InsertionScope();

 private:
  Module& module_;
  Op* saved_point_;
  Location saved_location_;
};

// The result types that the op's record gives for its present arguments.
SymbolicTypes InferSymbolicTypes(const Op& op);
// Pins.
Types InferTypes(const Op& op);

// A module whose body is one composite's decomposition, with the op's operands as its inputs.
std::unique_ptr<Module> Expand(const Op& composite);

}  // namespace frit
