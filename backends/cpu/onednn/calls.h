#pragma once

#include <optional>

#include "frit/backends/cpu/onednn/call.h"
#include "frit/backends/gemm/problem.h"

// Frit's ops in oneDNN's terms. Symbolic sizes are taken at their hints, and are not pinned.
namespace frit::cpu::onednn {

// Nothing unless every operand is a whole tensor, at most with its last two axes swapped.
std::optional<Call> MatmulCall(const gemm::Problem& problem);
// Nothing unless `MatmulCall` has an answer for every shape of the op.
std::optional<Call> MatmulCallForAnyShape(const Op& op);
// Of a `conv2d` or a `fused_conv2d`.
Call ConvolutionCall(const Op& op);
// Of a `conv2d_backward_data` or a `conv2d_backward_filter`.
Call ConvolutionGradientCall(const Op& op);

}  // namespace frit::cpu::onednn
