#pragma once

#include "frit/backends/gemm/rewriting.h"
#include "frit/frontend/attention/attention.h"

// The rules that lead attention to a target's kernel.
namespace frit::gemm {

// Whether an external API of the target takes this attention op, and the context allows that.
bool IsTaken(const Op& attention, const passes::PassContext& context);

// Turns a GEMM that ends attention in its written-out form into an `attention` op, if it is taken.
bool RaiseAttention(Op& op, Rewriter& rewriter, const passes::PassContext& context);

}  // namespace frit::gemm
