#include "frit/tools/shrinking.h"

#include <algorithm>
#include <optional>
#include <set>

#include "absl/container/flat_hash_map.h"
#include "frit/ir/core/verifier.h"
#include "frit/ir/error.h"
#include "frit/ir/reference/evaluate.h"

namespace frit::tools {
namespace {

struct Edit {
  // Removes the body's ops from `first` to before `end`.
  size_t first = 0;
  size_t end = 0;
  // Whether the removed ops' operands become outputs, even those that another op reads too.
  bool returns_operands = false;
  // Each is -1 for none.
  int64_t dropped_output = -1;
  // The removed op is replaced by its block of this number, which runs once.
  int64_t inlined_block = -1;
};

class Editor {
 public:
  explicit Editor(const Case& test) : module_(*test.module), ops_(module_.body().ops()) {
    for (Value input : module_.body().inputs()) tensors_[input] = test.inputs[input.index()];
    EvaluationState state{.observer = [&](const Op& op, const Tensors& results) {
      for (Value result : op.results()) tensors_[result] = results[result.index()];
    }};
    // If the evaluation fails, the values that it did not reach cannot become inputs.
    Guard([&] { return Evaluate(module_, test.inputs, state); }).IgnoreError();
  }

  const std::vector<Op*>& ops() const { return ops_; }

  // Throws if the result is no program.
  Case Apply(const Edit& edit) {
    result_ = {std::make_unique<Module>()};
    copies_.clear();
    input_names_.clear();
    KeepInputsOfSymbols();
    Values returned;
    for (size_t index = 0; index < ops_.size(); ++index) {
      const Op& op = *ops_[index];
      if (index < edit.first || index >= edit.end) {
        Copy(op);
      } else if (edit.inlined_block >= 0) {
        Inline(op, *op.blocks()[edit.inlined_block]);
      } else {
        std::ranges::copy(op.operands(), std::back_inserter(returned));
      }
    }
    Values outputs;
    const auto add_output = [&](Value original, bool if_read) {
      const Value copy = copies_.contains(original) ? copies_.at(original) : Value();
      if (copy && copy.producer() && (if_read || copy.num_uses() == 0) &&
          std::ranges::count(outputs, copy) == 0) {
        outputs.push_back(copy);
      }
    };
    for (int64_t index = 0; index < std::ssize(module_.body().results()); ++index) {
      if (index != edit.dropped_output) add_output(module_.body().results()[index], true);
    }
    for (Value operand : returned) {
      if (operand.producer() && operand.producer()->num_operands() > 0)
        add_output(operand, edit.returns_operands);
    }
    std::vector<OutputName> names;
    while (names.size() < outputs.size()) names.push_back({absl::StrCat("output", names.size())});
    result_.module->SetOutputs(std::move(outputs), std::move(names));
    OrThrow(Verify(*result_.module));
    return std::move(result_);
  }

 private:
  // A value that has no copy yet becomes an input.
  Value CopyOf(Value value) {
    if (!copies_.contains(value)) {
      std::string name = value.name();
      for (int number = 0; name.empty() || !input_names_.insert(name).second; ++number) {
        name = absl::StrCat("input", number);
      }
      result_.inputs.push_back(tensors_.at(value));
      copies_[value] = result_.module->body().AddInput(value.symbolic_type(), name);
    }
    return copies_.at(value);
  }

  Values Operands(const Op& op) {
    Values operands = op.operands();
    for (Value& operand : operands) operand = CopyOf(operand);
    return operands;
  }

  // Such an input may have no use but to give a symbol its value.
  void KeepInputsOfSymbols() {
    if (!module_.has_symbols()) return;
    for (const Symbol& symbol : module_.symbols().list()) {
      for (Value input : module_.body().inputs()) {
        if (input.name() == symbol.input) CopyOf(input);
      }
    }
  }

  void Copy(const Op& op) {
    const Op& copy = result_.module->CreateCopy(op, Operands(op));
    for (Value result : op.results()) copies_[result] = copy.result(result.index());
  }

  void Inline(const Op& op, const Block& block) {
    const Values operands = Operands(op);
    // An `if` has its condition first.
    const size_t first = operands.size() - block.inputs().size();
    for (Value input : block.inputs()) copies_[input] = operands[first + input.index()];
    for (const Op* part : block.ops()) Copy(*part);
    Require(std::ranges::equal(SymbolicTypesOf(block.results()), SymbolicTypesOf(op.results()),
                               [](const auto& a, const auto& b) { return Same(a, b); }),
            "the block has other results");
    for (Value result : op.results()) {
      const Value inner = copies_.at(block.results()[result.index()]);
      copies_[result] = inner;
    }
  }

  const Module& module_;
  std::vector<Op*> ops_;
  absl::flat_hash_map<Value, Tensor> tensors_;
  Case result_;
  absl::flat_hash_map<Value, Value> copies_;
  std::set<std::string> input_names_;
};

class Shrinker {
 public:
  Shrinker(Case test, const std::function<bool(const Case&)>& fails)
      : test_(std::move(test)), fails_(fails) {
    editor_.emplace(test_);
  }

  Case Run() && {
    for (size_t chunk = std::max<size_t>(size() / 2, 1); chunk > 1; chunk /= 2) RemoveChunks(chunk);
    for (bool changed = true; changed;) {
      changed = RemoveChunks(1);
      for (int64_t output = std::ssize(test_.module->body().results()); output-- > 0;) {
        changed |= Accept({.dropped_output = output});
      }
      changed |= InlineBlocks();
    }
    return std::move(test_);
  }

 private:
  size_t size() const { return editor_->ops().size(); }

  bool Accept(const Edit& edit) {
    absl::StatusOr<Case> smaller = Guard([&] { return editor_->Apply(edit); });
    const auto extent = [](const Case& test) {
      return std::pair(test.module->body().AllOps().size(), test.module->body().results().size());
    };
    if (!smaller.ok() || extent(*smaller) >= extent(test_) || !fails_(*smaller)) return false;
    editor_.reset();
    test_ = *std::move(smaller);
    editor_.emplace(test_);
    return true;
  }

  // From the end, where removing most often leaves earlier ops unused.
  bool RemoveChunks(size_t chunk) {
    bool changed = false;
    for (size_t end = size(); end > 0; end -= std::min(chunk, end)) {
      const size_t first = end - std::min(chunk, end);
      changed |=
          Accept({first, end}) || (chunk == 1 && Accept({first, end, /*returns_operands=*/true}));
    }
    return changed;
  }

  bool InlineBlocks() {
    for (size_t index = 0; index < size(); ++index) {
      for (int64_t block = std::ssize(editor_->ops()[index]->blocks()); block-- > 0;) {
        if (Accept({.first = index, .end = index + 1, .inlined_block = block})) return true;
      }
    }
    return false;
  }

  Case test_;
  const std::function<bool(const Case&)>& fails_;
  std::optional<Editor> editor_;
};

}  // namespace

Case Shrink(Case test, const std::function<bool(const Case&)>& fails) {
  return Shrinker(std::move(test), fails).Run();
}

}  // namespace frit::tools
