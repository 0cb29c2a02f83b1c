#pragma once

#include <map>
#include <string>
#include <string_view>

#include "frit/training/step.h"

// The options that a run was given, which `frit train` and Python keep in its checkpoints.
namespace frit::training {

// Each setting is stored as a u8 tensor of text, whose name is this prefix and the setting's name.
inline constexpr std::string_view kSettingsPrefix = "optimizer/settings/";

// The keys are the names of the command's flags, and the values are written as on the command line.
using Settings = std::map<std::string, std::string>;

void AddSettings(const Settings& settings, NamedTensors& checkpoint);
// Empty for a checkpoint of version 1, or one that a C++ program wrote.
Settings SettingsOf(const NamedTensors& checkpoint);

// Reads "PATTERN,...:NAME=NUMBER,...;...". What a group does not set is as in `common`. Errors are
// thrown, here and in the next two.
std::vector<ParameterGroup> ParseGroups(std::string_view text, const Hyperparameters& common);
Optimizer ParseOptimizer(std::string_view name);
// An empty name is the model's own.
Loss ParseLoss(std::string_view name);

}  // namespace frit::training
