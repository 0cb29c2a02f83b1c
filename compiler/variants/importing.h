#pragma once

#include <map>
#include <string>
#include <vector>

#include "frit/compiler/create_model.h"
#include "frit/compiler/variants/call_pattern.h"

// From an entry's source to the program for one call. Errors are thrown.
namespace frit::compiler {

struct Import {
  CallPattern Pattern() const { return CallPattern(program.module(), values); }

  frontend::Program program;
  // As in `CallPattern`. Also null for an input whose value the source needed and was not given.
  NamedTensors values;
};

// The result refers to none of the call's memory. Without `symbolic` it has plain sizes, apart
// from those that depend on data.
Import ImportFor(const ModelEntry& entry, const Call& call, bool symbolic);

// The parameters that some program of a model assigns.
class ModelStates {
 public:
  const std::vector<runtime::State>& list() const { return states_; }

  // Adds those that the module assigns. Returns whether any is new.
  bool Add(const Module& module);
  // Has the module assign to itself each of them that it only reads, so that no pass takes that for
  // a constant.
  void Protect(Module& module) const;

 private:
  // Null if the parameter is no state.
  const runtime::State* Find(const Op& parameter) const;

  std::vector<runtime::State> states_;
  std::map<std::string, size_t> numbers_;
};

}  // namespace frit::compiler
