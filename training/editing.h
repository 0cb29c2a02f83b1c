#pragma once

#include "frit/ir/core/module.h"

// Edits of a model that both a step and an evaluation make. Errors are thrown.
namespace frit::training {

// Parameters stay, since patterns may name them.
void EraseUnusedOps(Module& module);
// Puts the composite's decomposition in its place.
void DecomposeInPlace(Op& composite);
// Assigns the parameter to itself unless it is assigned, so that it is state and no constant.
void KeepAsState(Value parameter);

}  // namespace frit::training
