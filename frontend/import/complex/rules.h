#pragma once

#include <string_view>
#include <vector>

#include "frit/frontend/import/complex/call.h"
#include "frit/frontend/ops/fourier.h"
#include "frit/frontend/ops/support.h"

// What the files of rules for complex ops share.
namespace frit::complex_ops {

struct Rule {
  // With spaces between them.
  std::string_view symbols;
  Results (*build)(const Call&);
};
using Rules = std::vector<Rule>;

Rules LinearRules();
Rules ElementwiseRules();
// These also apply where no argument is complex.
Rules ConversionRules();
Rules TransformRules();

enum Part : uint8_t { kReal, kImaginary };

// Pairs that were just made give their parts back, so a chain of ops never interleaves them.
Value PartOf(Value pairs, Part part);
// Of a tensor, a list of them or a number. The imaginary part of a real one is zeros.
Argument PartOf(const Input& input, Part part);
// The call's op on other arguments, one for each of its inputs.
Op& CreateLike(const Call& call, const Arguments& arguments);

inline Results FromPairs(Value pairs) { return {{pairs, true}}; }
inline Results FromReal(Value x) { return {{x}}; }
[[noreturn]] inline void Refuse() { Unsupported("it is not supported on complex numbers"); }

}  // namespace frit::complex_ops
