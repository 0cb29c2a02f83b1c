#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "frit/ir/core/op_def.h"

namespace frit {

// Where an op came from, such as "model.py:12". Cheap to copy, and may be empty.
class Location {
 public:
  Location() = default;
  explicit Location(std::string text, std::string layer = "")
      : parts_(std::make_shared<const Parts>(Parts{std::move(text), std::move(layer)})) {}
  std::string_view text() const { return parts_ ? parts_->text : std::string_view(); }
  // The model's own name for the part that has the op, such as "encoder.0.attention". No file
  // stores it.
  std::string_view layer() const { return parts_ ? parts_->layer : std::string_view(); }

 private:
  struct Parts {
    std::string text;
    std::string layer;
  };
  std::shared_ptr<const Parts> parts_;
};

namespace internal {

// A node of a value's use list, so that dropping a use takes constant time however many remain.
struct Use {
  Op* user;
  Value* slot;
  Use* previous;
  Use* next;
};

}  // namespace internal

inline constexpr std::string_view kCustomCall = "custom_call";
inline constexpr std::string_view kReturn = "return";
// read_size(value, symbol) gives a symbol its value in each run.
inline constexpr std::string_view kReadSize = "read_size";
inline constexpr int kNoGroup = -1;

// One operation. Its module owns it, and keeps its address valid even after it is erased.
class Op {
 public:
  Op() = default;
  Op(const Op&) = delete;
  Op& operator=(const Op&) = delete;

  // For a custom call, the record of the original op, whose arguments and meaning it keeps.
  const OpDef& def() const { return *def_; }
  std::string_view name() const { return is_custom_call() ? kCustomCall : def_->name(); }
  bool Is(std::string_view op_name) const { return name() == op_name; }
  bool Has(Trait trait) const { return (def_->traits & trait) != 0; }
  // Whether this op, or any op in its blocks, has the trait.
  bool HasWithin(Trait trait) const;
  FusionKind fusion_kind() const {
    return is_custom_call() ? FusionKind::kOpaque : def_->fusion_kind;
  }

  // A custom call hands the op to the external API of this name.
  bool is_custom_call() const { return !api_.empty(); }
  const std::string& api() const { return api_; }
  void set_api(std::string api) { api_ = std::move(api); }

  // In the schema's order, defaults included.
  const Arguments& arguments() const { return arguments_; }
  NamedArguments named_arguments() const;
  const Argument& operator[](std::string_view parameter) const;
  // The caller must make sure that the result types stay right.
  void SetArgument(std::string_view parameter, Argument argument);

  // The values among the arguments, in order, with lists flattened and nulls left out.
  int num_operands() const { return static_cast<int>(uses_.size()); }
  Value operand(int index) const { return *uses_[index].slot; }
  Values operands() const;
  void SetOperand(int index, Value value);

  const Values& results() const { return results_; }
  Value result(int index = 0) const { return results_[index]; }
  bool IsUnused() const;

  // A nested block sees only its own inputs, which the op's operands feed.
  const std::vector<Block*>& blocks() const { return blocks_; }
  Block& parent() const { return *parent_; }
  Module& module() const;

  const Location& location() const { return location_; }
  // A description for messages, such as "matmul at model.py:12".
  std::string Describe() const;

  // The fusion group. Members of one group are adjacent in their block.
  int group() const { return group_; }
  void set_group(int group) { group_ = group; }

  // Whether it belongs to the backward pass, which includes the optimizer's updates. A new op takes
  // this from the op that it is inserted before.
  bool is_backward() const { return is_backward_; }

  // Null at either end of the block, whose last op is its `return`.
  Op* previous() const { return previous_; }
  Op* next() const { return next_; }
  // Within the same block. An op that moves into the forward pass becomes part of it.
  void MoveBefore(Op& other);
  // The results must be unused.
  void Erase();
  bool is_erased() const { return erased_; }
  // Gives this op's uses to `replacements`, which must have the same types, and erases it.
  void ReplaceWith(const Values& replacements);

 private:
  friend class Block;
  friend class Module;
  friend class Value;

  void LinkUses();
  void UnlinkUses();
  static void Link(internal::Use& use);
  static void Unlink(internal::Use& use);
  void InsertBefore(Op& other);
  void RemoveFromBlock();

  const OpDef* def_ = nullptr;
  std::string api_;
  Arguments arguments_;
  std::vector<internal::Use> uses_;
  Values results_;
  std::vector<Block*> blocks_;
  Location location_;
  Block* parent_ = nullptr;
  Op* previous_ = nullptr;
  Op* next_ = nullptr;
  int group_ = kNoGroup;
  bool erased_ = false;
  bool is_backward_ = false;
};

// Inputs, ops in order, and the values returned.
class Block {
 public:
  explicit Block(Module& module) : module_(&module) {}
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;

  Module& module() const { return *module_; }
  // Null for the module's body.
  Op* parent() const { return parent_; }

  const Values& inputs() const { return inputs_; }
  Value AddInput(TensorType type, std::string name = "");
  // A template, so that a list of plain integers in braces means the function above.
  template <typename = void>
  Value AddInput(SymbolicType type, std::string name = "") {
    return AddSymbolicInput(std::move(type), std::move(name));
  }

  // Both return a snapshot, so the caller may edit the block while it iterates. Neither includes
  // `return` ops. `AllOps` also has the ops of nested blocks, each before the op that holds it.
  std::vector<Op*> ops() const;
  std::vector<Op*> AllOps() const;
  // This block and those nested in it, innermost first.
  std::vector<Block*> AllBlocks();

  Op& first_op() const { return *first_; }
  Op& return_op() const { return *return_; }
  const Values& results() const { return return_->arguments()[0].values(); }
  void SetResults(Values results) { return_->SetArgument("values", std::move(results)); }

  // Marks the ops that are added at the end of this block from now on as the backward pass. The
  // mark only guides passes that save memory, and never changes a result.
  void StartBackwardPass() { return_->is_backward_ = true; }
  // Null if the block has no backward pass.
  Op* FirstBackwardOp() const;
  // Marks `first` and every op after it, for a block that is read from a file.
  void SetFirstBackwardOp(Op& first);

 private:
  friend class Module;
  friend class Op;

  Value AddSymbolicInput(SymbolicType type, std::string name);

  Module* module_;
  Op* parent_ = nullptr;
  Values inputs_;
  Op* first_ = nullptr;
  Op* return_ = nullptr;
};

}  // namespace frit
