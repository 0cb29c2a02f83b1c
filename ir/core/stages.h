#pragma once

#include <memory>
#include <vector>

#include "frit/ir/core/module.h"

// A program whose shapes depend on data runs in stages. Each is an ordinary program, whose sizes
// are all known when it starts. docs/shapes.md describes this. Errors are thrown.
namespace frit {

// The stages of a module that `ReadsSizes`, as few as can be. Each op is in the last that it can
// be.
//
// The first has all of the module's inputs, and the last has its outputs and effects. A later stage
// finds each input by name, among the module's inputs and the earlier stages' outputs.
//
// A stage's symbols are those of the stage before, and then the new ones. Their values are the
// first outputs of the stage before, in that order. It has every guard on its symbols.
std::vector<std::unique_ptr<Module>> CutIntoStages(const Module& module);

// A module with the stages' symbols and guards, and the whole program's inputs and outputs. It has
// no ops that can run.
std::unique_ptr<Module> OutlineOf(const std::vector<const Module*>& stages);

}  // namespace frit
