// Canonical forms, and the replacements that equalities give.

#include "frit/ir/sizes/algebra.h"

#include <algorithm>
#include <numeric>

#include "frit/ir/error.h"

namespace frit::algebra {
namespace {

constexpr int kMaxDepth = 32;

Polynomial OfTerm(Term term) { return Polynomial(std::vector<Term>{std::move(term)}); }

}  // namespace

Polynomial Algebra::AddSymbol(Interval range) {
  symbol_atoms_.push_back(static_cast<int>(atoms_.size()));
  atoms_.push_back({.symbol = static_cast<int>(symbol_atoms_.size()) - 1});
  Narrow(symbol_atoms_.back(), range);
  return Polynomial::OfAtom(symbol_atoms_.back());
}

Polynomial Algebra::MakeAtom(Atom::Kind kind, const Polynomial& a, const Polynomial& b) {
  int depth = 0;
  for (const Polynomial* operand : {&a, &b}) {
    for (int number : operand->Atoms()) depth = std::max(depth, atoms_[number].depth + 1);
  }
  if (depth > kMaxDepth) Unsupported("a size nests deeper than the limit of ", kMaxDepth);
  const auto [entry, is_new] = atom_numbers_.try_emplace({kind, a, b}, atoms_.size());
  const int number = entry->second;
  if (is_new) atoms_.push_back({.kind = kind, .a = a, .b = b, .depth = depth});
  if (atoms_[number].replacement) return Normalized(*atoms_[number].replacement);
  const auto [least, most] = RangeOfAtom(number);
  return least == most ? Polynomial(least) : Polynomial::OfAtom(number);
}

Polynomial Algebra::Quotient(const Polynomial& a, const Polynomial& divisor) {
  if (divisor.is_constant()) return QuotientByConstant(a, divisor.constant());
  const int64_t common = std::gcd(divisor.CommonFactor(), divisor.constant());
  if (const auto multiple = a.DividedExactlyBy(*divisor.DividedExactlyBy(common))) {
    return QuotientByConstant(*multiple, common);
  }
  return MakeAtom(Atom::kQuotient, a, divisor);
}

Polynomial Algebra::QuotientByConstant(const Polynomial& a, int64_t divisor) {
  // -x/d is -((x + d - 1)/d), so that a size which is rounded up has one form, with tight bounds.
  std::vector<Term> multiples = a.terms();
  std::erase_if(multiples,
                [&](const Term& term) { return term.atoms.empty() || term.factor % divisor == 0; });
  if (!multiples.empty() &&
      std::ranges::all_of(multiples, [](const Term& term) { return term.factor < 0; })) {
    return QuotientByConstant(a * -1 + (divisor - 1), divisor) * -1;
  }

  multiples = a.terms();
  for (Term& term : multiples) term.factor = FloorDivide(term.factor, divisor);
  const Polynomial whole(std::move(multiples));
  Polynomial rest = a - whole * divisor;
  if (rest.is_constant()) return whole;

  const int64_t common = std::gcd(rest.CommonFactor(), divisor);
  rest = *(rest - rest.constant() % common).DividedExactlyBy(common);
  divisor /= common;

  // (x/d + y) / e is (x + d*y) / (d*e), so a network's many halvings make one atom.
  for (int number : rest.Atoms()) {
    const Atom& inner = atoms_[number];
    if (inner.kind != Atom::kQuotient || inner.is_settled || !inner.b.is_constant() ||
        rest.LinearFactorOf(number) != 1) {
      continue;
    }
    const Polynomial merged = inner.a + (rest - Polynomial::OfAtom(number)) * inner.b;
    return whole + QuotientByConstant(merged, CheckedMultiply(inner.b.constant(), divisor));
  }
  return whole + MakeAtom(Atom::kQuotient, rest, divisor);
}

Polynomial Algebra::Extreme(Atom::Kind kind, const Polynomial& a, const Polynomial& b) {
  // By their own ranges first, since a slice's end of 2^63 - 1 leaves no room to subtract.
  const auto is_at_most = [&](const Polynomial& x, const Polynomial& y) {
    const Interval low = RangeOf(x);
    const Interval high = RangeOf(y);
    return (low.most <= high.least && low.most != kUnbounded) ||
           (low.least <= high.most && IsNonNegative(y - x) == true);
  };
  if (is_at_most(a, b)) return kind == Atom::kMin ? a : b;
  if (is_at_most(b, a)) return kind == Atom::kMin ? b : a;
  return atom_numbers_.contains({kind, b, a}) ? MakeAtom(kind, b, a) : MakeAtom(kind, a, b);
}

Polynomial Algebra::NormalizedAtom(int number) {
  if (const auto found = normalized_atoms_.find(number); found != normalized_atoms_.end()) {
    return found->second;
  }
  const Atom& atom = atoms_[number];
  Polynomial result = Polynomial::OfAtom(number);
  if (atom.replacement) {
    result = Normalized(*atom.replacement);
  } else if (atom.kind != Atom::kSymbol && !atom.is_settled) {
    const Polynomial a = Normalized(atom.a);
    const Polynomial b = Normalized(atom.b);
    result = atom.kind == Atom::kQuotient ? Quotient(a, b) : Extreme(atom.kind, a, b);
  }
  return normalized_atoms_[number] = result;
}

Polynomial Algebra::Normalized(const Polynomial& polynomial) {
  if (num_replacements_ == 0) return polynomial;
  Polynomial sum;
  for (const auto& [atoms, factor] : polynomial.terms()) {
    Polynomial product = factor;
    for (int number : atoms) product = product * NormalizedAtom(number);
    sum = sum + product;
  }
  return sum;
}

int Algebra::Intern(const Polynomial& polynomial) {
  const auto [entry, is_new] = interned_numbers_.try_emplace(polynomial, interned_.size());
  if (is_new) interned_.push_back({polynomial, entry->second});
  return entry->second;
}

int Algebra::NormalizedNumber(int number) {
  Entry& entry = interned_[number];
  if (entry.as_of_replacement != num_replacements_) {
    entry.normalized = Intern(Normalized(entry.polynomial));
    entry.as_of_replacement = num_replacements_;
  }
  return entry.normalized;
}

int Algebra::Combine(char operation, Operand a, Operand b) {
  const std::tuple key(operation, a, b);
  if (const auto found = combinations_.find(key); found != combinations_.end())
    return found->second;
  const auto current = [&](Operand operand) {
    return operand.second == kPlain ? Polynomial(operand.first)
                                    : interned(NormalizedNumber(operand.second));
  };
  const Polynomial x = current(a);
  const Polynomial y = current(b);
  const int number =
      Intern(operation == '+'   ? x + y
             : operation == '-' ? x - y
             : operation == '*' ? x * y
             : operation == '/' ? Quotient(x, y)
                                : Extreme(operation == '<' ? Atom::kMin : Atom::kMax, x, y));
  return combinations_[key] = number;
}

// Whether normalising the first atom would read the other.
bool Algebra::DependsOn(int number, int other) const {
  std::vector<int> pending = {number};
  absl::flat_hash_set<int> seen;
  while (!pending.empty()) {
    const Atom& atom = atoms_[pending.back()];
    pending.pop_back();
    if (atom.is_settled) continue;
    for (const Polynomial* operand : {&atom.a, &atom.b}) {
      for (int inner : operand->Atoms()) {
        if (inner == other) return true;
        if (seen.insert(inner).second) pending.push_back(inner);
      }
    }
  }
  return false;
}

// Of two symbols the later goes, so that messages keep the names that come first in the model.
std::optional<int> Algebra::AtomToReplace(const Polynomial& zero) const {
  const std::vector<int> numbers = zero.Atoms();
  std::optional<std::tuple<bool, bool, int>> best;
  for (int number : numbers) {
    if (std::abs(zero.LinearFactorOf(number)) != 1) continue;
    const bool is_free =
        std::ranges::none_of(numbers, [&](int outer) { return DependsOn(outer, number); });
    best = std::max(best, {{is_free, atoms_[number].kind == Atom::kSymbol, number}});
  }
  return best ? std::optional(std::get<2>(*best)) : std::nullopt;
}

void Algebra::Replace(int number, const Polynomial& replacement) {
  const Interval range = RangeOfAtom(number);
  for (int outer : replacement.Atoms()) {
    if (DependsOn(outer, number)) atoms_[outer].is_settled = true;
  }
  atoms_[number].replacement = replacement;
  ++num_replacements_;
  ForgetConclusions();
  if (range.least != -kUnbounded) LearnNonNegative(Normalized(replacement) - range.least);
  if (range.most != kUnbounded) LearnNonNegative(range.most - Normalized(replacement));
}

bool Algebra::LearnZero(const Polynomial& polynomial) {
  if (polynomial.is_constant()) return true;
  Polynomial zero =
      *polynomial.DividedExactlyBy(std::gcd(polynomial.CommonFactor(), polynomial.constant()));
  for (int number : polynomial.Atoms()) {
    if (RangeOfAtom(number).least <= 0) continue;
    while (auto rest = zero.DividedExactlyBy(OfTerm({{number}, 1}))) zero = *std::move(rest);
  }
  const std::optional<int> number = AtomToReplace(zero);
  if (!number) return false;
  const Polynomial atom = Polynomial::OfAtom(*number);
  if (atoms_[*number].kind != Atom::kSymbol && zero.SoleAtom() != nullptr) {
    const int64_t value = -zero.constant() * zero.LinearFactorOf(*number);
    Narrow(*number, {value, value});
  } else {
    Replace(*number, atom - zero * zero.LinearFactorOf(*number));
  }

  // An atom whose operands have changed is a new atom, which has to learn the old facts again.
  std::vector<Polynomial> earlier = std::exchange(zeros_, {polynomial});
  for (const Polynomial& fact : earlier) {
    if (Normalized(fact).is_constant()) {
      zeros_.push_back(fact);
    } else {
      LearnZero(Normalized(fact));
    }
  }
  return true;
}

int64_t Evaluator::EvaluateAtom(const Algebra& algebra, int number) {
  const Atom& atom = algebra.atom(number);
  if (atom.kind == Atom::kSymbol) return values_.at(atom.symbol);
  if (const auto found = atoms_.find(number); found != atoms_.end()) return found->second;
  const int64_t a = Evaluate(algebra, atom.a);
  const int64_t b = Evaluate(algebra, atom.b);
  return atoms_[number] = atom.kind == Atom::kQuotient ? FloorDivide(a, b)
                          : atom.kind == Atom::kMin    ? std::min(a, b)
                                                       : std::max(a, b);
}

int64_t Evaluator::Evaluate(const Algebra& algebra, const Polynomial& polynomial) {
  if (std::exchange(algebra_, &algebra) != &algebra) atoms_.clear();
  int64_t sum = 0;
  for (const auto& [atoms, factor] : polynomial.terms()) {
    int64_t product = factor;
    for (int number : atoms) product = CheckedMultiply(product, EvaluateAtom(algebra, number));
    sum = CheckedAdd(sum, product);
  }
  return sum;
}

}  // namespace frit::algebra
