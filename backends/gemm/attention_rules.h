#pragma once

#include <optional>

#include "absl/functional/function_ref.h"
#include "frit/backends/gemm/rewriting.h"
#include "frit/frontend/attention/attention.h"

// The rules that lead attention to a target's kernel.
namespace frit::gemm {

// Adds before `place` the attention op that `describe` gives, with any ops that it makes on the
// way. Returns null, and leaves none of them, if it gives nothing or no API of the target takes the
// op. If `place` is an `attention_backward`, so is the new op.
Op* CreateIfTaken(Op& place, const passes::PassContext& context,
                  absl::FunctionRef<std::optional<frontend::Attention>()> describe);

// Turns a GEMM that ends attention in its written-out form into an `attention` op, if it is taken.
bool RaiseAttention(Op& op, Rewriter& rewriter, const passes::PassContext& context);

}  // namespace frit::gemm
