#include "frit/tools/call.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <set>
#include <utility>

#include "absl/strings/str_join.h"
#include "frit/compiler/fritx/loaded_file.h"
#include "frit/ir/reference/compare.h"
#include "frit/tools/model.h"
#include "frit/tools/timing.h"
#include "gflags/gflags.h"

DECLARE_string(inputs);
DEFINE_string(entry, "",
              "The entry point of a .fritx file to run, or for compile the one that --inputs is "
              "for. Empty means the first.");

namespace frit::tools {
namespace {

using fritx::LoadedFile;

int64_t WeightBytes(const Module& module) {
  std::set<const std::byte*> seen;
  int64_t bytes = 0;
  for (const Op* op : module.body().AllOps()) {
    if (!hlir::IsData(*op)) continue;
    const Tensor& tensor = (*op)["value"].tensor();
    if (seen.insert(tensor.data()).second) bytes += tensor.num_bytes();
  }
  return bytes;
}

Call CallOf(const Module& module, Target target) {
  Call call{.target = std::move(target), .weight_bytes = WeightBytes(module)};
  for (const Value result : module.body().results()) {
    const auto& [name, key] = module.output_names()[call.outputs.size()];
    call.outputs.push_back({name, result.symbolic_type().hints(), key});
  }
  return call;
}

const LoadedFile::Entry& EntryFromFlags(const LoadedFile& file) {
  if (FLAGS_entry.empty()) return file.entries()[0];
  const auto found = std::ranges::find(file.entries(), FLAGS_entry, &LoadedFile::Entry::name);
  const auto append_name = [](std::string* out, const auto& entry) { *out += entry.name; };
  Require(found != file.entries().end(), file.path(), ": no entry is named '", FLAGS_entry,
          "'; the entries are (", absl::StrJoin(file.entries(), ", ", append_name), ")");
  return *found;
}

NamedTensors SeededInputsOf(const LoadedFile::Variant& variant) {
  const Module& module = variant.graph.module();
  const Tensors seeded = SeededInputs(module);
  NamedTensors inputs = variant.values;
  for (const Value input : module.body().inputs()) {
    Tensor& tensor = inputs[input.name()];
    if (!tensor) tensor = seeded[input.index()];
  }
  return inputs;
}

// An input that is not given stays null, and the model says whether it needs that one.
Tensors InOrder(const Strings& names, const NamedTensors& inputs) {
  Tensors ordered(names.size());
  for (const auto& [name, tensor] : inputs) {
    const auto found = std::ranges::find(names, name);
    Require(found != names.end() || !tensor, FLAGS_inputs, ": no input is named '", name,
            "'; the inputs are (", absl::StrJoin(names, ", "), ")");
    if (tensor) ordered[found - names.begin()] = tensor;
  }
  return ordered;
}

// A `Model` does not show its graphs, which seeded inputs need. So the file is read once for those.
Call CallOfCompiledFile(const std::string& path) {
  RefuseCompilingFlags(path);
  const LoadedFile file(path);
  const LoadedFile::Entry& entry = EntryFromFlags(file);
  Call call = CallOf(entry.variants[0].graph.module(), file.target());
  call.outputs = CallOf(*entry.variants[0].Outline(), file.target()).outputs;
  call.entry = entry.name;
  const std::optional<NamedTensors> given = InputsFromFlags([&] { return entry.input_names; });
  call.inputs = InOrder(entry.input_names, given ? *given : SeededInputsOf(entry.variants[0]));
  call.compile = [path] {
    return OrThrow(LoadCompiledModel(path, {PoolFromFlags(), Warn, CacheDirFromFlags()}));
  };
  return call;
}

}  // namespace

Call CallFromFlags(const std::string& path) {
  if (IsCompiledFile(path)) return CallOfCompiledFile(path);
  Require(FLAGS_entry.empty(), "--entry chooses among those of a .fritx file, and ", path,
          " is not one");
  LoadedModel loaded;
  const double import_ms = Milliseconds([&] { loaded = LoadModel(path, ShapesFromFlags()); });
  Call call = CallOf(loaded.program.module(), TargetFromFlags());
  call.inputs = InputsFor(loaded);
  call.import_ms = import_ms;
  call.compile = [path, program = std::make_shared<frontend::Program>(std::move(loaded.program))] {
    return CompileAtHints(path, std::move(*program), CompileOptionsFromFlags());
  };
  return call;
}

}  // namespace frit::tools
