#pragma once

#include <map>
#include <string>
#include <string_view>

#include "frit/ir/tensor/tensor.h"

// The options that a run was given, which `frit train` and Python keep in its checkpoints.
namespace frit::training {

// Each is a u8 tensor of text, under this and its name.
inline constexpr std::string_view kSettingsPrefix = "optimizer/settings/";

// By the names of the command's flags, and written as their values are.
using Settings = std::map<std::string, std::string>;

void AddSettings(const Settings& settings, NamedTensors& checkpoint);
// Empty for a checkpoint of version 1, or one that a C++ program wrote.
Settings SettingsOf(const NamedTensors& checkpoint);

}  // namespace frit::training
