#pragma once

#include <string>

#include "frit/backends/compile.h"

// A `.fritx` file: an optimised graph, its target, and the machine code of its generated kernels.
// Like a program, it should come only from someone who is trusted.
namespace frit {

// Compiles the graph, which needs no device, and writes the file whole or not at all.
absl::Status WriteCompiledFile(const std::string& path, const hlir::Graph& graph,
                               CompileOptions options);

// `Compile(graph, options)` then generates no machine code, except for a kernel that this version
// of Frit, or this processor, would build differently.
struct CompiledFile {
  hlir::Graph graph;
  CompileOptions options;
};
absl::StatusOr<CompiledFile> ReadCompiledFile(const std::string& path);

}  // namespace frit
