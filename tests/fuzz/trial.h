#pragma once

#include <map>
#include <optional>
#include <string>

#include "frit/compiler/compile.h"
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
  // With symbolic sizes: the runs at a shape other than the first, with no empty axis, and those of
  // them that came before any second compilation.
  int64_t later_runs = 0;
  int64_t runs_on_first_compilation = 0;
  // Those that held at one size only.
  int64_t ops_left_out = 0;
};

void Count(const Module& module, Statistics& statistics);

// As STEM.frit and STEM.safetensors.
void Write(const Sample& sample, const std::string& stem);

inline bool TakesGradients(uint64_t seed) { return seed % 5 == 4; }

// The seed's passes, flags, threads and instruction set.
CompileOptions OptionsFor(uint64_t seed, const std::string& key, Statistics& statistics);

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
