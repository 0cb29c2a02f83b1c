#pragma once

#include <vector>

#include "frit/backends/cpu/codegen/function_builder.h"

// Moving elements between the lanes of vectors.
namespace frit::cpu {

Expr Reversed(Expr vector);
// Past the vector's end, its last lane repeats.
Expr LanesFrom(Expr vector, int first, int count);
// Of vectors that have one size.
Expr Concatenated(std::vector<Expr> vectors);
// The first lane of each, then the second of each, and so on.
Expr Interleaved(const std::vector<Expr>& vectors);
// Of a square whose side is a power of two.
void Transpose(std::vector<Expr>& rows);
// Lane i is `window[picks[i]]`. The picks are one register of i32, and the window has twice their
// lanes, of integers.
Expr Permuted(Expr window, Expr picks);

}  // namespace frit::cpu
