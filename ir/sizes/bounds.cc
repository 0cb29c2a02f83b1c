// The ranges of sizes, and what inequalities teach about them. A bound that is too loose only costs
// a guard that always holds.

#include <algorithm>
#include <cmath>
#include <map>

#include "frit/ir/error.h"
#include "frit/ir/sizes/algebra.h"

namespace frit::algebra {
namespace {

constexpr int kMaxRelaxations = 4;

// It holds every int64_t exactly, and no product of bounds overflows it.
using Wide = long double;

int64_t AsLowerBound(Wide value) {
  constexpr Wide kLimit = 0x1p62;
  return value <= -kLimit ? -kUnbounded : static_cast<int64_t>(std::ceil(std::min(value, kLimit)));
}

int64_t DivideBound(int64_t bound, int64_t divisor) {
  return std::abs(bound) == kUnbounded ? bound : FloorDivide(bound, divisor);
}

}  // namespace

void Algebra::ForgetConclusions() {
  normalized_atoms_.clear();
  atom_ranges_.clear();
  ranges_.clear();
  ranges_by_number_.clear();
  combinations_.clear();
}

Interval Algebra::RangeOfAtom(int number) {
  const Atom& atom = atoms_[number];
  if (atom.kind == Atom::kSymbol) return atom.range;
  if (const auto found = atom_ranges_.find(number); found != atom_ranges_.end()) {
    return found->second;
  }
  const Interval a = RangeOf(atom.a);
  const Interval b = RangeOf(atom.b);
  Interval range = {std::min(a.least, b.least), std::min(a.most, b.most)};
  if (atom.kind == Atom::kMax) range = {std::max(a.least, b.least), std::max(a.most, b.most)};
  if (atom.kind == Atom::kQuotient) {
    const int64_t smallest = std::max<int64_t>(b.least, 1);
    range = {DivideBound(a.least, a.least < 0 ? smallest : b.most),
             DivideBound(a.most, a.most < 0 ? b.most : smallest)};
  }
  return atom_ranges_[number] = {std::max(range.least, atom.range.least),
                                 std::min(range.most, atom.range.most)};
}

// Writes each atom as its least value plus an excess, and multiplies out. A product of excesses is
// at least zero, which shows for example that a*b - a is not negative where b is positive.
int64_t Algebra::LeastFromAtoms(const Polynomial& polynomial) {
  std::map<Monomial, Wide> factors;
  for (const auto& [atoms, factor] : polynomial.terms()) {
    for (unsigned chosen = 0; chosen < 1U << atoms.size(); ++chosen) {
      Monomial excesses;
      Wide product = factor;
      for (size_t index = 0; index < atoms.size(); ++index) {
        const int64_t least = RangeOfAtom(atoms[index]).least;
        if (least == -kUnbounded) return -kUnbounded;
        if ((chosen >> index & 1) != 0) {
          excesses.push_back(atoms[index]);
        } else {
          product *= least;
        }
      }
      // Past this, sums would round.
      if (std::abs(product) > 0x1p63) return -kUnbounded;
      factors[excesses] += product;
    }
  }
  Wide sum = 0;
  for (auto [excesses, product] : factors) {
    if (product >= 0 && !excesses.empty()) continue;
    for (int number : excesses) {
      const auto [least, most] = RangeOfAtom(number);
      if (most == kUnbounded) return -kUnbounded;
      product *= static_cast<Wide>(most) - least;
    }
    sum += product;
  }
  return AsLowerBound(sum);
}

// Puts an atom's operands in its place, so that they can cancel with the other terms.
int64_t Algebra::LeastWithout(int number, const Polynomial& polynomial, int relaxations) {
  const Atom& atom = atoms_[number];
  const int64_t factor = polynomial.LinearFactorOf(number);
  const Polynomial rest = polynomial - Polynomial::OfAtom(number) * factor;
  if (atom.kind == Atom::kQuotient) {
    const int64_t divisor = atom.b.constant();
    const Polynomial dividend = atom.a - (factor > 0 ? divisor - 1 : 0);
    const int64_t least = Least(rest * divisor + dividend * factor, relaxations);
    return -DivideBound(-least, divisor);
  }
  const int64_t with_a = Least(rest + atom.a * factor, relaxations);
  const int64_t with_b = Least(rest + atom.b * factor, relaxations);
  return (atom.kind == Atom::kMin) == (factor > 0) ? std::min(with_a, with_b)
                                                   : std::max(with_a, with_b);
}

int64_t Algebra::Least(const Polynomial& polynomial, int relaxations) {
  if (polynomial.is_constant()) return std::max(polynomial.constant(), -kUnbounded);
  int64_t least = LeastFromAtoms(polynomial);
  const auto known = known_least_.find(polynomial - polynomial.constant());
  if (known != known_least_.end()) {
    least = std::max(least, AsLowerBound(static_cast<Wide>(known->second) + polynomial.constant()));
  }
  if (relaxations == 0 || polynomial.SoleAtom() != nullptr) return least;
  const std::vector<int> numbers = polynomial.Atoms();
  const auto latest = std::find_if(numbers.rbegin(), numbers.rend(), [&](int number) {
    const Atom& atom = atoms_[number];
    return atom.kind != Atom::kSymbol && polynomial.LinearFactorOf(number) != 0 &&
           (atom.kind != Atom::kQuotient || atom.b.is_constant());
  });
  if (latest == numbers.rend()) return least;
  // Its arithmetic may overflow where the size's own does not.
  const auto relaxed = Guard([&] { return LeastWithout(*latest, polynomial, relaxations - 1); });
  return std::max(least, relaxed.value_or(least));
}

Interval Algebra::RangeOf(const Polynomial& polynomial) {
  if (polynomial.is_constant()) return {polynomial.constant(), polynomial.constant()};
  if (const auto found = ranges_.find(polynomial); found != ranges_.end()) return found->second;
  const Interval range = {Least(polynomial, kMaxRelaxations),
                          -Least(polynomial * -1, kMaxRelaxations)};
  return ranges_[polynomial] = range;
}

Interval Algebra::RangeOfNumber(int number) {
  if (const auto found = ranges_by_number_.find(number); found != ranges_by_number_.end()) {
    return found->second;
  }
  const Interval range = RangeOf(interned(NormalizedNumber(number)));
  return ranges_by_number_[number] = range;
}

std::optional<bool> Algebra::IsZero(const Polynomial& polynomial) {
  if (polynomial.is_constant()) return polynomial.constant() == 0;
  const auto [least, most] = RangeOf(polynomial);
  if (least > 0 || most < 0 || non_zeros_.contains(polynomial) ||
      polynomial.constant() % polynomial.CommonFactor() != 0) {
    return false;
  }
  return std::nullopt;
}

std::optional<bool> Algebra::IsNonNegative(const Polynomial& polynomial) {
  const auto [least, most] = RangeOf(polynomial);
  return least >= 0 || most < 0 ? std::optional(least >= 0) : std::nullopt;
}

void Algebra::Narrow(int number, Interval range) {
  Atom& atom = atoms_[number];
  atom.range = {std::max(atom.range.least, range.least), std::min(atom.range.most, range.most)};
  ForgetConclusions();
  const auto [least, most] = RangeOfAtom(number);
  if (least == most && !atom.replacement) Replace(number, least);
  if (atom.kind != Atom::kQuotient || !atom.b.is_constant() || atom.is_settled) return;
  if (range.least != -kUnbounded) LearnNonNegative(Normalized(atom.a) - atom.b * range.least);
  if (range.most != kUnbounded) {
    LearnNonNegative(atom.b * (range.most + 1) - 1 - Normalized(atom.a));
  }
}

void Algebra::LearnNonNegative(const Polynomial& polynomial) {
  if (IsNonNegative(polynomial).has_value()) return;
  const int64_t constant = polynomial.constant();
  if (const Term* term = polynomial.SoleAtom()) {
    const int64_t limit = FloorDivide(constant, std::abs(term->factor));
    Narrow(term->atoms[0], term->factor > 0 ? Interval{.least = -limit} : Interval{.most = limit});
  } else {
    known_least_[polynomial - constant] = -constant;
    ForgetConclusions();
  }
}

void Algebra::LearnNonZero(const Polynomial& polynomial) {
  const auto [least, most] = RangeOf(polynomial);
  if (least == 0) return LearnNonNegative(polynomial - 1);
  if (most == 0) return LearnNonNegative(-1 - polynomial);
  non_zeros_.insert({polynomial, polynomial * -1});
}

}  // namespace frit::algebra
