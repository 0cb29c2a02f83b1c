#pragma once

#include <string>
#include <string_view>
#include <vector>

// Errors are thrown.
namespace frit {

// As `WriteFileAtomically`.
void WriteWhole(const std::string& path, const std::vector<std::string_view>& pieces);

// Fails now if `WriteWhole` would later fail for lack of a folder or of permission. It leaves
// nothing behind.
void CheckWritable(const std::string& path);

}  // namespace frit
