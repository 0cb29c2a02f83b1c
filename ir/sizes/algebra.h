#pragma once

#include <cstdint>
#include <deque>
#include <limits>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "frit/ir/sizes/polynomial.h"
#include "frit/ir/tensor/shape.h"

// A size is a polynomial whose variables, the atoms, are symbols and what no polynomial expresses.
namespace frit::algebra {

// As a bound, this and its negative mean that there is none.
inline constexpr int64_t kUnbounded = std::numeric_limits<int64_t>::max();

struct Interval {
  int64_t least = -kUnbounded;
  int64_t most = kUnbounded;
};

struct Atom {
  enum Kind : uint8_t { kSymbol, kQuotient, kMin, kMax };

  Kind kind = kSymbol;
  // The symbol's number.
  int symbol = 0;
  // The operands of the other kinds. A quotient rounds down, and its divisor is positive.
  Polynomial a;
  Polynomial b;
  int depth = 0;

  // What has been learnt of it.
  Interval range;
  std::optional<Polynomial> replacement;
  // Whether it keeps its operands when those are replaced. Learning that 8 divides s replaces s by
  // 8*(s/8), and the s in that quotient must stay.
  bool is_settled = false;
};

// Builds sizes in a canonical form, and reasons from the facts that it has been taught.
class Algebra {
 public:
  Polynomial AddSymbol(Interval range);
  Polynomial SymbolAt(int symbol) const { return Polynomial::OfAtom(symbol_atoms_[symbol]); }
  const Atom& atom(int number) const { return atoms_[number]; }
  // These take and give normalised polynomials. The divisor must be positive.
  Polynomial Quotient(const Polynomial& a, const Polynomial& divisor);
  Polynomial Extreme(Atom::Kind kind, const Polynomial& a, const Polynomial& b);
  // With every replacement put in.
  Polynomial Normalized(const Polynomial& polynomial);

  // Equal polynomials get equal numbers.
  int Intern(const Polynomial& polynomial);
  const Polynomial& interned(int number) const { return interned_[number].polynomial; }
  // The number of the normalised form.
  int NormalizedNumber(int number);

  // A plain integer and kPlain, or zero and the number of a polynomial.
  using Operand = std::pair<int64_t, int>;
  static constexpr int kPlain = -1;
  // The number of the normalised result, where `operation` is one of + - * / and < > for min and
  // max. A model asks for the same few results many times, so they are remembered.
  int Combine(char operation, Operand a, Operand b);

  Interval RangeOf(const Polynomial& polynomial);
  // Of the normalised form.
  Interval RangeOfNumber(int number);
  // Nothing if the facts do not tell.
  std::optional<bool> IsZero(const Polynomial& polynomial);
  std::optional<bool> IsNonNegative(const Polynomial& polynomial);

  // Each takes a normalised polynomial. The first returns false, and learns nothing, if it finds no
  // atom to replace.
  bool LearnZero(const Polynomial& polynomial);
  void LearnNonZero(const Polynomial& polynomial);
  void LearnNonNegative(const Polynomial& polynomial);

 private:
  struct Entry {
    Polynomial polynomial;
    int normalized = 0;
    size_t as_of_replacement = 0;
  };

  Polynomial QuotientByConstant(const Polynomial& a, int64_t divisor);
  Polynomial MakeAtom(Atom::Kind kind, const Polynomial& a, const Polynomial& b);
  Polynomial NormalizedAtom(int number);
  bool DependsOn(int number, int other) const;
  std::optional<int> AtomToReplace(const Polynomial& zero) const;
  void Replace(int number, const Polynomial& replacement);

  int64_t Least(const Polynomial& polynomial, int relaxations);
  int64_t LeastFromAtoms(const Polynomial& polynomial);
  int64_t LeastWithout(int number, const Polynomial& polynomial, int relaxations);
  Interval RangeOfAtom(int number);
  void Narrow(int number, Interval range);
  void ForgetConclusions();

  std::deque<Atom> atoms_;
  std::vector<int> symbol_atoms_;
  absl::flat_hash_map<std::tuple<Atom::Kind, Polynomial, Polynomial>, int> atom_numbers_;
  std::deque<Entry> interned_;
  absl::flat_hash_map<Polynomial, int> interned_numbers_;

  size_t num_replacements_ = 0;
  std::vector<Polynomial> zeros_;
  absl::flat_hash_set<Polynomial> non_zeros_;
  // For polynomials with no constant.
  absl::flat_hash_map<Polynomial, int64_t> known_least_;

  // Conclusions, which last until the next fact.
  absl::flat_hash_map<int, Polynomial> normalized_atoms_;
  absl::flat_hash_map<int, Interval> atom_ranges_;
  absl::flat_hash_map<Polynomial, Interval> ranges_;
  absl::flat_hash_map<int, Interval> ranges_by_number_;
  absl::flat_hash_map<std::tuple<char, Operand, Operand>, int> combinations_;
};

// Works out polynomials where the symbols have these values. Throws on an overflow.
class Evaluator {
 public:
  explicit Evaluator(Ints values) : values_(std::move(values)) {}

  const Ints& values() const { return values_; }
  int64_t Evaluate(const Algebra& algebra, const Polynomial& polynomial);

 private:
  int64_t EvaluateAtom(const Algebra& algebra, int number);

  Ints values_;
  // A clone may number its later atoms otherwise, so these hold for one algebra.
  const Algebra* algebra_ = nullptr;
  absl::flat_hash_map<int, int64_t> atoms_;
};

}  // namespace frit::algebra
