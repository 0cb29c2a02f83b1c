#pragma once

#include <vector>

#include "frit/backends/testing/kernel_cases.h"
#include "frit/compiler/compile.h"

namespace frit::cuda {

// The schedules and routines that only a GPU has, each at the least size that reaches it.
std::vector<testing_support::KernelCase> ScheduleCases();
// Set FRIT_RANDOM_CASES for a longer search.
std::vector<testing_support::KernelCase> RandomCases();

// With no library calls, so that every kernel is generated.
std::shared_ptr<const runtime::Executable> CompileCase(const testing_support::KernelCase& test,
                                                       const CompileOptions& options = {{"cuda"}});

}  // namespace frit::cuda
