#pragma once

#include <string>
#include <string_view>

// Keeps a command from destroying what it reads, and from failing only after its work is done.
namespace frit::tools {

// Fails if a file that the flags ask for cannot be written, or is the model or one that a flag
// names. `model_path` may be empty.
void CheckOutputs(std::string_view command, const std::string& model_path);

// The same for an input that is found later. `role` is such as "the model's external data".
void CheckIsNoOutput(const std::string& input, std::string_view role);

}  // namespace frit::tools
