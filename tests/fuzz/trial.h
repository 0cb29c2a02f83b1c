#pragma once

#include <map>
#include <optional>
#include <string>

#include "frit/tests/fuzz/generator.h"

namespace frit::fuzz {

struct Statistics {
  // How many programs had each op, and each pass changed.
  std::map<std::string, int64_t> ops;
  std::map<std::string, int64_t> passes;
  // Such as "avx2" and "gradients checked".
  std::map<std::string, int64_t> events;
  // Of each program, without constants and fills.
  Ints sizes;
  // How many programs ran on the target, and had their results compared.
  int64_t compared = 0;
};

// The seed's program, which runs on its inputs.
Sample Prepare(uint64_t seed, Statistics& statistics);

// With gradients, or after a lossy pass whose result is then the reference, if the seed says so.
// Throws if a gradient disagrees with finite differences.
Sample Transformed(const Sample& sample, uint64_t seed, const std::string& target,
                   Statistics& statistics);

// Transforms the program, checks its stored forms, and compiles it with the seed's passes, flags,
// threads and instruction set. Returns what is wrong, if anything.
std::optional<std::string> Try(const Sample& sample, uint64_t seed, const std::string& target,
                               Statistics& statistics);

// The flags that make `frit check` compile as the seed does.
std::string FlagsOf(uint64_t seed, const std::string& target);

}  // namespace frit::fuzz
