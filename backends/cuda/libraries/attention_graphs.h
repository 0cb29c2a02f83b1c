#pragma once

#include <optional>
#include <string>

#include "frit/backends/cuda/libraries/library_kernel.h"
#include "frit/ir/strided/view.h"

// Attention and its gradient, as the graphs of ops that cuDNN recognises and runs as flash kernels.
namespace frit::cuda {

struct AttentionCall {
  // A view of one of the kernel's buffers, with the four axes of `frontend::Attention`.
  struct Operand {
    int buffer = -1;
    DType dtype = DType::kF32;
    View view;

    explicit operator bool() const { return buffer >= 0; }
  };

  Operand query;
  Operand key;
  Operand value;
  Operand bias;
  Operand seed;
  // The forward pass writes these two, and the backward pass reads them.
  Operand result;
  Operand log_sum_exp;
  // Only the backward pass has this. It writes each of the next three that it has.
  Operand grad;
  Operand of_query;
  Operand of_key;
  Operand of_value;

  float scale = 1;
  float dropout = 0;
  // From Blackwell on, the kernels keep a bit for each weight that they might drop.
  bool stores_dropped = false;
  bool is_causal = false;
  // The most that the backward pass may spend on summing the query's gradient in a fixed order.
  int64_t deterministic_bytes = 0;
  // Whether calls of other sizes are to be expected.
  bool varies = false;
  std::string cache_dir;
};

int64_t WorkspaceBytes(const AttentionCall& call);
Enqueue Plan(const AttentionCall& call);

}  // namespace frit::cuda
