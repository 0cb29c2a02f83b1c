#pragma once

#include <map>
#include <string>
#include <string_view>

#include "frit/ir/core/module.h"

// What the text and protobuf forms share.
namespace frit {

// Version 2 records where the backward pass starts, version 3 has symbolic sizes, and version 4
// has sizes from data.
inline constexpr int kNewestFormatVersion = 4;

// The oldest version that holds all of this module, so that older releases open what they can.
int FormatVersionToStore(const Module& module);
// Throws unless this release reads the version.
void CheckFormatVersion(int version);
// Upgrades a module that was read from a file of this version, by deriving what later versions
// store.
void Migrate(Module& module, int version);

// In a stored list of versions, an op that is left out has version 0.
using OpVersions = std::map<std::string, int, std::less<>>;

OpVersions OpVersionsToStore(const Module& module);
void LoadOpVersions(OpVersions stored, Module& module);

// A copy of `bytes`. Throws unless they are the elements of such a tensor.
Tensor TensorFromBytes(const TensorType& type, std::string_view bytes);

}  // namespace frit
