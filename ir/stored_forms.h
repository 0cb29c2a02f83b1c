#pragma once

#include <map>
#include <string>
#include <string_view>

#include "frit/ir/module.h"

// What the text and protobuf forms share.
namespace frit {

// A stored list gives version 0 to each op that it leaves out.
using OpVersions = std::map<std::string, int, std::less<>>;

OpVersions OpVersionsToStore(const Module& module);
void LoadOpVersions(OpVersions stored, Module& module);

// A copy of `bytes`. Throws unless they are the elements of such a tensor.
Tensor TensorFromBytes(const TensorType& type, std::string_view bytes);

}  // namespace frit
