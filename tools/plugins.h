#pragma once

#include <string>
#include <vector>

// Plugins: shared libraries that register ops, passes and external APIs when they are loaded.
namespace frit::tools {

// Loads the file of each --plugin flag, and removes those flags. Call it before gflags parses the
// others, since a plugin may define some of them. Throws if a file cannot be loaded. If a plugin's
// own initialiser throws, this prints the error and ends the process with status 1.
void LoadPlugins(std::vector<char*>& arguments);

// Their absolute paths, in order.
const std::vector<std::string>& LoadedPlugins();

}  // namespace frit::tools
