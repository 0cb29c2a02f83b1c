// Usage: run_without_compiler MODEL.fritx TENSORS. Replaces the inputs in TENSORS by the outputs.
// It links what libfrit_runtime does, and takes a warning for a failure.

#include <iostream>

#include "frit/compiler/model.h"
#include "frit/ir/error.h"
#include "frit/ir/io/safetensors.h"

int main(int argc, char** argv) {
  using frit::OrThrow;
  const absl::Status status = frit::Guard([&] {
    frit::Require(argc == 3, "expected two paths");
    const frit::CompiledFileOptions options{
        .warn = [](std::string_view text) { frit::Fail(text); }};
    frit::Session session(OrThrow(frit::LoadCompiledModel(argv[1], options)));
    OrThrow(frit::WriteSafetensors(argv[2],
                                   OrThrow(session.Run(OrThrow(frit::ReadSafetensors(argv[2]))))));
  });
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? 0 : 1;
}
