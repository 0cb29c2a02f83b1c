#pragma once

#include "frit/frontend/attention/attention.h"

namespace frit::frontend {

// Attention as matmuls around a softmax, which defines what the op and its gradient mean. Each
// method adds ops at the module's insertion point.
class WrittenOutAttention {
 public:
  // Adds the ops up to the softmax. Throws if the operands do not fit one another.
  explicit WrittenOutAttention(Attention attention);

  Value Result() const;
  Value LogSumExp() const;
  // The results of `attention_backward`.
  Values Gradients(Value grad) const;

 private:
  Value InOutputOrder(Value x) const;
  Value Dropped(Value x) const;

  Attention attention_;
  // Dense, and at least as wide as f32.
  Value query_;
  Value key_;
  Value value_;
  // Where `is_causal` and `key_length` leave a score. Null if they do not apply.
  Value is_past_;
  Value is_within_length_;
  Value scores_;
  Value weights_;
  // Null, or what dropout multiplies each weight by.
  Value dropout_factors_;
};

}  // namespace frit::frontend
