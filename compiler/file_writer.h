#pragma once

#include <optional>
#include <string>
#include <vector>

#include "frit/compiler/fritx/loaded_file.h"
#include "frit/compiler/fritx/recorder.h"
#include "frit/compiler/stages.h"

namespace frit::compiler {

// Builds graphs' kernels, and writes them all to one `.fritx` file. Errors are thrown.
class FileWriter {
 public:
  explicit FileWriter(CompileOptions options);
  FileWriter(const FileWriter&) = delete;

  // `input_names` gives a call's order. The file leaves out those that no variant uses, and adds
  // those that are missing.
  void AddEntry(std::string name, Strings input_names = {});
  // To the last entry. `values` are as in `fritx::Contents::Variant`. Graphs share the constants
  // that have one address.
  void AddVariant(const hlir::Graph& graph, NamedTensors values,
                  const std::optional<Checker>& checker);
  // To the last variant.
  void AddStage(const hlir::Graph& graph, const std::optional<Checker>& checker);
  void Write(const std::string& path) &&;

 private:
  struct Entry {
    fritx::Contents::Entry stored;
    Strings order;
    // The inputs that some variant takes or has a value for, in the order that they were met.
    Strings used;
    // Whether it is just one graph with plain sizes.
    bool is_plain = false;
  };

  hlir::KernelCache cache_;
  fritx::Recorder recorder_;
  hlir::BuildOptions build_;
  std::vector<Entry> entries_;
};

// Writes all of `file` again, with kernels and packed weights for this machine and this version of
// Frit. It keeps the file's target, whatever the options say.
void Refit(fritx::LoadedFile& file, const std::string& path, CompileOptions options);

}  // namespace frit::compiler
