#pragma once

#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "frit/compiler/variants/call_pattern.h"

// Chooses the variants of one entry that a file gets. Errors are thrown.
namespace frit::compiler {

struct VariantSink {
  // Compiles a variant for the call, and adds it to the file.
  absl::FunctionRef<CallPattern(const Call&)> add;
  // Throws unless the model has a program for the call.
  absl::FunctionRef<void(const Call&)> import;
  absl::FunctionRef<void(const std::string&)> warn;
};

// Adds variants until these calls are served, and then the corners of the ranges that the first
// one declares. It warns if the model has a program for a call in those ranges that none serves.
void AddVariantsToSave(const std::vector<Call>& calls, const VariantSink& sink);

}  // namespace frit::compiler
