#pragma once

#include <string>

#include "frit/training/step.h"

// The outputs of a model that is trained. Errors are thrown.
namespace frit::training {

// Unless it is the model's own, this adds the loss before the other outputs, and for classes an
// output named "accuracy" after them.
void AddLoss(Module& module, Loss loss);
// Leaves the first output, and after it those that are named.
void KeepOutputs(Module& module, const Strings& names);
// What a caller knows it as: its key, or else its name.
std::string KeyOrName(const std::string& key, const std::string& name);

}  // namespace frit::training
