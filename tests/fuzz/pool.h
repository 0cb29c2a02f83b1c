#pragma once

#include <functional>

#include "absl/container/flat_hash_map.h"
#include "frit/tests/fuzz/generator.h"

namespace frit::fuzz {

struct Style : Flavor {
  DType usual;
};

// The values that one block has so far, each with the tensor that it holds in the first run.
class Pool {
 public:
  // `inputs` gets the tensor of each new input of the body. It is null for a nested block.
  Pool(Dice& dice, Block& block, Style style, Tensors* inputs)
      : dice(dice), block_(block), style_(style), inputs_(inputs) {}

  Module& module() const { return block_.module(); }
  Block& block() const { return block_; }
  const Values& values() const { return values_; }
  const Tensor& TensorOf(Value value) const { return tensors_.at(value); }
  void Add(Value value, Tensor tensor);

  // Sizes around the widths of vectors, and now and then 0.
  int64_t Size();
  Shape AnyShape(int64_t rank);
  Style style() const { return style_; }
  DType UsualDType() const { return style_.usual; }
  DType AnyDType();

  enum Origin : uint8_t { kAny, kWeight };
  // A new input, constant, parameter or fill. With a `limit`, its elements are in [0, limit).
  Value Leaf(const TensorType& type, Origin origin = kAny, int64_t limit = 0);
  // Most often the newest.
  Value Recent();
  // One that exists, or else a new leaf.
  Value OfType(const TensorType& type);

  // Keeps the ops that `add` makes, and their results, if they are valid, small and can be
  // evaluated.
  bool Try(const std::function<void()>& add);

  Dice& dice;

 private:
  Tensor Elements(const TensorType& type, int64_t limit);

  Block& block_;
  Style style_;
  Tensors* inputs_;
  Values values_;
  absl::flat_hash_map<Value, Tensor> tensors_;
  // The constants of this try that become inputs if it succeeds.
  Values future_inputs_;
};

// Adds the op with arguments that are guessed from its schema. It throws if they do not fit.
void AddByGuessing(const OpDef& def, Pool& pool);

// Subgraphs that passes match, and ops whose arguments are too hard to guess.
int64_t NumPatterns();
void AddPattern(int64_t index, Pool& pool);

}  // namespace frit::fuzz
