#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "frit/compiler/create_model.h"
#include "frit/python/extension/conversions.h"

// Importing a model's file. A `Model` does that on any thread and without the GIL, so an import
// calls no Python, and leaves what it has found for Python to collect.
namespace frit::python {

// Copies are handles on the same loader.
struct Loader {
  class Shared;
  std::shared_ptr<Shared> shared;
};

// `weights` may be None. With `hides_path`, errors do not name the file.
Loader NewLoader(const MappedFile& file, std::optional<NamedTensors> weights, Strings fetch,
                 const std::string& default_dtype, bool for_training, bool hides_path,
                 bool takes_empty_inputs, Strings called_back);
// Frees the file once no call can need another import.
void DropFile(const Loader& loader);

frontend::Program Load(const Loader& loader, const NamedTensors& inputs, bool symbolic);

// An entry's name, its loader, its inputs' names, and whether their shapes may vary.
using EntrySource = std::tuple<std::string, Loader, Strings, bool>;
ModelEntry EntryOf(const EntrySource& source);

// Of a .pt2 model: each one's name, and the position of its new value among the outputs.
using ChangedInputList = std::vector<std::tuple<std::string, int64_t>>;

// The warnings since the last such call, the inputs whose values any import has needed, and the
// inputs and the changed inputs of the last program.
std::tuple<Strings, Strings, Strings, ChangedInputList> TakeFindings(const Loader& loader);

}  // namespace frit::python
