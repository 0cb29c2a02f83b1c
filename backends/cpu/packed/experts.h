#pragma once

#include "frit/backends/cpu/packed/routines.h"
#include "frit/hlir/backend.h"

// `expert_matmul` and its gradient: a product for each expert that has any rows.
namespace frit::cpu::packed {

bool CanMultiplyExperts(const Op& op);
hlir::BuiltKernel BuildExperts(const Op& op, const Routines& routines,
                               const hlir::BuildOptions& options);

}  // namespace frit::cpu::packed
