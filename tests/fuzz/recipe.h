#pragma once

#include <memory>
#include <string>

#include "frit/tests/fuzz/generator.h"

namespace frit::fuzz {

// A random program over three symbols, from which a program can be built afresh for any of their
// values. Its first input has the symbols as its shape.
class Recipe {
 public:
  // Takes a program with marked sizes, and puts a symbol for each mark. Most of the ops that then
  // hold at one size only are left out, and inputs stand for their results.
  explicit Recipe(uint64_t seed, bool is_smooth);

  // Each op is made again, so the program has only the guards that it needs at these values. Throws
  // if it is not valid there.
  frontend::Program WithSymbols(const Ints& hints) const;
  frontend::Program WithPlainSizes(const Ints& values) const;

  // Throws if a size is negative or large.
  Tensors InputsFor(const Ints& values, Dice& dice) const;

  const Strings& ops_left_out() const { return ops_left_out_; }

 private:
  std::unique_ptr<Module> module_;
  // The elements that each input draws from.
  Tensors sources_;
  Strings ops_left_out_;
};

}  // namespace frit::fuzz
