#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "frit/compiler/compile.h"
#include "frit/compiler/fritx/loaded_file.h"
#include "frit/ir/error.h"
#include "frit/ir/io/files.h"
#include "frit/training/step.h"

// What the commands share: the model, its inputs and the options that the flags give.
namespace frit::tools {

// Returns `own` and the flags that the functions below read, apart from those that `WithBuildFlags`
// adds.
std::vector<std::string_view> WithModelFlags(std::vector<std::string_view> own);
// The same, for a command that builds kernels.
std::vector<std::string_view> WithBuildFlags(std::vector<std::string_view> own);

struct LoadedModel {
  // With --weights, --fetch and --train applied.
  frontend::Program program;
  // From --inputs.
  std::optional<NamedTensors> inputs;
  // For a .fritx file, this is set in place of the program.
  std::unique_ptr<fritx::LoadedFile> compiled;

  Target target() const;
  const Module& module() const { return compiled ? compiled->graph().module() : program.module(); }
};
Strings InputNamesOf(const MappedFile& file);
// Whether symbolic sizes stay symbols, or become the sizes of --inputs or of the model's example.
enum class Shapes : uint8_t { kSymbolic, kExact };
Shapes ShapesFromFlags();
LoadedModel LoadModel(const std::string& path, Shapes shapes = Shapes::kExact);
// This also takes a .fritx file, and then refuses the flags that would change it.
LoadedModel LoadModelToRun(const std::string& path);
std::shared_ptr<const runtime::Executable> CompileToRun(LoadedModel model);

// A copy with plain sizes.
std::unique_ptr<Module> AtHints(const Module& module);
// In the program's order: the given ones, or else seeded ones.
Tensors InputsFor(const LoadedModel& model);

training::Precision PrecisionFromFlags();
Target TargetFromFlags();
std::shared_ptr<runtime::ThreadPool> PoolFromFlags();
// The passes of --passes, or else of --pipeline.
passes::OptimizeOptions PassesFromFlags();
// On the interpreter these have no passes, unless a flag names some.
CompileOptions CompileOptionsFromFlags();

// Whether the command line lacks the flag.
bool IsDefault(const char* flag);
// A flag's items, which have ',' between them.
Strings SplitList(std::string_view list);
void Warn(std::string_view warning);

// Names the file in what `body` throws.
template <typename Body>
auto About(const std::string& path, Body body) {
  try {
    return body();
  } catch (const Error& error) {
    throw error.Within(path);
  }
}

}  // namespace frit::tools
