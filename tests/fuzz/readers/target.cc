// libFuzzer's entry points. FRIT_FUZZED_FILE names the file that each input is written to, and its
// extension chooses the reader.

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>

#include "frit/compiler/fritx/loaded_file.h"
#include "frit/frontend/import/load.h"
#include "frit/ir/error.h"
#include "frit/ir/io/tensor_files.h"
#include "frit/tests/fuzz/readers/mutators.h"

namespace {

const std::filesystem::path& File() {
  static const std::filesystem::path file = std::getenv("FRIT_FUZZED_FILE");
  return file;
}

absl::Status Read() {
  for (const char* of_tensors : {".safetensors", ".npy", ".npz"}) {
    if (File().extension() != of_tensors) continue;
    const auto names = [] { return std::vector<std::string>{"x"}; };
    return frit::Guard([&] { frit::ReadTensorFile(File(), names); });
  }
  if (File().extension() != ".fritx") return frit::frontend::LoadProgram(File()).status();
  return frit::Guard([] { frit::fritx::LoadedFile(File()).UnpackAll(); });
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  std::ofstream(File(), std::ios::binary).write(reinterpret_cast<const char*>(data), size);
  const absl::Status status = Read();
  // An internal error is a library's exception, which names no cause.
  if (absl::IsInternal(status) ||
      (!status.ok() && !status.message().starts_with(File().string()))) {
    std::cerr << "a poor message: " << status << "\n";
    std::abort();
  }
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  frit::fuzz::Dice dice(seed);
  return frit::fuzz::Mutated(File().extension().string(), {data, data + size}, dice)
      .copy(reinterpret_cast<char*>(data), max_size);
}
