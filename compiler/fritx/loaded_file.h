#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "frit/compiler/compiled_file.h"
#include "frit/compiler/fritx/contents.h"
#include "frit/compiler/plan/built_graph.h"
#include "frit/compiler/weights/artifact_store.h"

namespace frit::fritx {

// A `.fritx` file, which gives the backend the code and the packed weights that it asks for. Errors
// are thrown, and name the file.
class LoadedFile {
 public:
  struct Variant {
    // A constant that the file holds only in packed form has undefined elements until `UnpackAll`.
    hlir::Graph graph;
    // These two are as in `Contents::Variant`.
    NamedTensors values;
    std::vector<hlir::Graph> later_stages;

    // As `OutlineOf`.
    std::unique_ptr<Module> Outline() const;
  };
  struct Entry {
    std::string name;
    Strings input_names;
    std::vector<Variant> variants;
  };

  explicit LoadedFile(std::string path);

  const std::string& path() const { return path_; }
  const Target& target() const { return target_; }
  bool allows_tf32() const { return allows_tf32_; }
  const hlir::LibraryOptions& libraries() const { return libraries_; }
  const std::vector<Entry>& entries() const { return entries_; }
  // That of the first entry's first variant.
  const hlir::Graph& graph() const { return entries_[0].variants[0].graph; }
  compiler::ArtifactStore& store() { return store_; }
  void UnpackAll();

  // Builds the kernels of some of its graphs. They refer to this object.
  std::vector<compiler::BuiltGraph> Build(const std::vector<const hlir::Graph*>& graphs,
                                          const CompiledFileOptions& options);
  // The executable of `graph()` at its hints.
  std::shared_ptr<const runtime::Executable> Link(const CompiledFileOptions& options);

 private:
  void Take(Contents contents);

  std::string path_;
  Target target_;
  bool allows_tf32_ = false;
  hlir::LibraryOptions libraries_;
  runtime::Machine machine_ = runtime::ThisMachine();
  compiler::ArtifactStore store_{*hlir::NoArtifacts()};

  Tensors constants_;
  std::vector<Entry> entries_;
};

}  // namespace frit::fritx
