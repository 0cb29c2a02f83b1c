// Usage: deploy MODEL.fritx INPUTS.safetensors OUTPUTS.safetensors

#include <iostream>

#include "frit/compiler/compiled_file.h"
#include "frit/ir/io/safetensors.h"

namespace {

absl::Status Run(const std::string& model, const std::string& from, const std::string& to) {
  const auto executable = frit::LoadCompiledFile(
      model, {.warn = [](std::string_view warning) { std::cerr << warning << "\n"; }});
  if (!executable.ok()) return executable.status();
  const auto context = frit::runtime::Context::Create(*executable);
  if (!context.ok()) return context.status();
  const auto inputs = frit::ReadSafetensors(from);
  if (!inputs.ok()) return inputs.status();
  const auto outputs = (*context)->Run(*inputs);
  return outputs.ok() ? frit::WriteSafetensors(to, *outputs) : outputs.status();
}

}  // namespace

int main(int argc, char** argv) {
  const absl::Status status = argc == 4 ? Run(argv[1], argv[2], argv[3])
                                        : absl::InvalidArgumentError("it takes three files");
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
