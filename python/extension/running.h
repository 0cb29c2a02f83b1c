#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "absl/functional/function_ref.h"
#include "frit/compiler/model.h"
#include "frit/python/extension/arrays.h"
#include "frit/python/extension/loading.h"
#include "frit/python/extension/warnings.h"

// The functions of frit._native that make and run a `Model`. An empty `entry` is the first one.
namespace frit::python {

struct Runner {
  struct Seat;

  Model model;
  std::shared_ptr<Warnings> warnings;
  // One for each call that has run at the same time as the others. The GIL guards the list.
  std::vector<std::shared_ptr<Seat>> seats;
  // Once it is known to, every call uses the session that holds the state.
  bool has_state = false;
};

Runner RunnerOf(std::vector<ModelEntry> entries, nb::handle options);
Runner NewRunner(const std::vector<EntrySource>& sources, nb::handle options);
Runner ReadCompiled(const std::string& path, nb::handle options);
Runner ShareModel(const Runner& runner);
void Save(const Runner& runner, const std::string& path, const std::string& entry,
          const NamedTensors& example);

// Each entry's name, and its inputs' names.
std::vector<std::tuple<std::string, Strings>> EntriesOf(const Runner& runner);
// Returns whether the program has symbols.
bool ImportEntry(const Runner& runner, const std::string& entry);
// `inputs` is an `Arrays`, or None for the entry's own hints.
void Prepare(const Runner& runner, const std::string& entry, nb::handle inputs);
bool HasState(Runner& runner);
int64_t Compilations(const Runner& runner);
std::string DescribeShapesOf(const Runner& runner, const std::string& entry);
// The inputs in a typical call.
Ports InputHints(const Runner& runner, const std::string& entry);
Strings TakeWarnings(const Runner& runner);

// The outputs' `Ports`, or None if those depend on data.
nb::object Bind(Runner& runner, const std::string& entry, const Arrays& inputs);
// If an input is on a GPU, so are the outputs, and the call is only enqueued on `stream`. `given`
// is the list of outputs, or a function that makes it from their `Ports`.
nb::list Run(Runner& runner, const std::string& entry, const Arrays& inputs, nb::handle given,
             const nb::int_& random_counter, uintptr_t stream);
// For the enqueued calls.
void Wait(Runner& runner);

// What a call writes.
struct Destination {
  Arrays outputs;
  // As for `Session::Enqueue`.
  void* workspace = nullptr;
};

// As `Run`, for outputs that are made once their types are known.
using DestinationFor = absl::FunctionRef<const Destination&(const runtime::Executable&)>;
void RunInto(Runner& runner, std::string_view entry, const Arrays& inputs,
             DestinationFor destination_for, const nb::int_& random_counter, uintptr_t stream);

void DropState(Runner& runner);
NamedTensors GetState(Runner& runner);
void SetState(Runner& runner, const NamedTensors& tensors);

}  // namespace frit::python
