#pragma once

#include "frit/hlir/graph.h"
#include "frit/ir/target.h"
#include "frit/runtime/profiler.h"
#include "nlohmann/json.hpp"

namespace frit::tools {

// One record for each group that computes, in the order in which they run: its ops, its work, its
// time among `times`, and why it did not fuse with each group that it reads.
nlohmann::json DescribeGroups(const hlir::Graph& graph, const Target& target,
                              const std::vector<runtime::KernelTime>& times);

// The bytes of intermediate values that are live during each step.
nlohmann::json DescribeMemory(const runtime::Executable& executable);

}  // namespace frit::tools
