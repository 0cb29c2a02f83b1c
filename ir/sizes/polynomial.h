#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"

namespace frit::algebra {

// These throw if the result does not fit.
int64_t CheckedAdd(int64_t a, int64_t b);
int64_t CheckedMultiply(int64_t a, int64_t b);
// Rounds down.
int64_t FloorDivide(int64_t a, int64_t b);

// A product of atoms, which are known by their numbers. Those ascend, and repeat for a power.
using Monomial = absl::InlinedVector<int, 4>;

struct Term {
  Monomial atoms;
  int64_t factor = 0;

  bool operator==(const Term&) const = default;
  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const Term& term) {
    return Hash::combine(std::move(hash), term.atoms, term.factor);
  }
};

// A sum of terms in one canonical order, so that equal polynomials compare equal.
class Polynomial {
 public:
  Polynomial(int64_t constant = 0);
  // Throws past a limit on the number of terms or on their degree.
  explicit Polynomial(std::vector<Term> terms);
  static Polynomial OfAtom(int atom) { return Polynomial(std::vector<Term>{{{atom}, 1}}); }

  // By ascending degree. No factor is zero.
  const std::vector<Term>& terms() const { return terms_; }
  bool is_constant() const { return terms_.empty() || terms_.back().atoms.empty(); }
  int64_t constant() const;
  // The greatest common divisor of the factors, apart from the constant. Zero if there are none.
  int64_t CommonFactor() const;
  // The factor of an atom whose only term is a multiple of the atom itself. Otherwise zero.
  int64_t LinearFactorOf(int atom) const;
  // If it is factor * atom + constant, the first of those terms.
  const Term* SoleAtom() const;
  // Each once, in ascending order.
  std::vector<int> Atoms() const;

  friend Polynomial operator+(const Polynomial& a, const Polynomial& b);
  friend Polynomial operator*(const Polynomial& a, const Polynomial& b);
  friend Polynomial operator-(const Polynomial& a, const Polynomial& b) { return a + b * -1; }
  std::optional<Polynomial> DividedExactlyBy(const Polynomial& divisor) const;

  bool operator==(const Polynomial&) const = default;
  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const Polynomial& polynomial) {
    return Hash::combine(std::move(hash), polynomial.terms_);
  }

 private:
  std::vector<Term> terms_;
};

}  // namespace frit::algebra
