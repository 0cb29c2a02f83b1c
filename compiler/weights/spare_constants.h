#pragma once

#include <set>

#include "frit/compiler/plan/built_graph.h"
#include "frit/compiler/weights/artifact_store.h"

// Which of a graph's constants need not be kept as they are: those that nothing reads, and those
// that can be unpacked from the copies which kernels read. `store` is what built the kernels.
namespace frit::compiler {

// The constants and parameters that are not spare.
std::set<ConstantKey> ConstantsToKeep(const BuiltGraph& built, const ArtifactStore& store);

// Makes the spare constants of `module`, which is that of `built`, hollow.
void HollowSpareConstants(Module& module, const BuiltGraph& built, ArtifactStore& store);

}  // namespace frit::compiler
