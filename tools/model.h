#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "frit/compiler/create_model.h"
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
  // With --weights, --fetch and --train applied. The shapes of the inputs are its hints.
  frontend::Program program;
  // From --inputs.
  std::optional<NamedTensors> inputs;
};

// Whether symbolic sizes stay symbols, or become the sizes of --inputs or of the model's example.
enum class Shapes : uint8_t { kSymbolic, kExact };
Shapes ShapesFromFlags();
LoadedModel LoadModel(const std::string& path, Shapes shapes = Shapes::kExact);
// An entry that imports the file as `LoadModel` does, as often as its `Model` asks. It reads
// --inputs only if `takes_inputs`.
ModelEntry EntryOfPath(const std::string& path, bool takes_inputs);
// A model for the call that the program's hints stand for, which it compiles.
Model CompileAtHints(const std::string& path, frontend::Program program, CompileOptions options);

bool IsCompiledFile(std::string_view path);
// Fails on a flag that would change what a .fritx file holds.
void RefuseCompilingFlags(const std::string& path);

Strings InputNamesOf(const MappedFile& file);
// Nothing without --inputs. `names` is for a file that has its tensors by position.
std::optional<NamedTensors> InputsFromFlags(const std::function<Strings()>& names);
// In the program's order: the given ones, or else seeded ones.
Tensors InputsFor(const LoadedModel& model);

training::Precision PrecisionFromFlags();
Target TargetFromFlags();
std::shared_ptr<runtime::ThreadPool> PoolFromFlags();
// The passes of --passes, or else of --pipeline.
passes::OptimizeOptions PassesFromFlags();
std::string CacheDirFromFlags();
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
