#include "frit/ir/sizes/polynomial.h"

#include <algorithm>
#include <iterator>
#include <numeric>

#include "frit/ir/error.h"

namespace frit::algebra {
namespace {

// Far above what a model's shapes need. They bound the time that a damaged file can take.
constexpr size_t kMaxTerms = 256;
constexpr size_t kMaxDegree = 10;

bool ComesBefore(const Term& a, const Term& b) {
  return a.atoms.size() != b.atoms.size() ? a.atoms.size() < b.atoms.size() : a.atoms < b.atoms;
}

}  // namespace

int64_t CheckedAdd(int64_t a, int64_t b) {
  Require(!__builtin_add_overflow(a, b, &a), "a size does not fit in 64 bits");
  return a;
}

int64_t CheckedMultiply(int64_t a, int64_t b) {
  Require(!__builtin_mul_overflow(a, b, &a), "a size does not fit in 64 bits");
  return a;
}

int64_t FloorDivide(int64_t a, int64_t b) {
  Require(b != 0, "a size is divided by zero");
  if (b == -1) return CheckedMultiply(a, -1);
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

Polynomial::Polynomial(int64_t constant) {
  if (constant != 0) terms_.push_back({{}, constant});
}

Polynomial::Polynomial(std::vector<Term> terms) {
  std::ranges::sort(terms, ComesBefore);
  for (Term& term : terms) {
    if (!terms_.empty() && terms_.back().atoms == term.atoms) {
      terms_.back().factor = CheckedAdd(terms_.back().factor, term.factor);
    } else {
      terms_.push_back(std::move(term));
    }
  }
  std::erase_if(terms_, [](const Term& term) { return term.factor == 0; });
  if (terms_.size() > kMaxTerms || (!terms_.empty() && terms_.back().atoms.size() > kMaxDegree)) {
    Unsupported("a size is past the limit of ", kMaxTerms, " terms of ", kMaxDegree, " factors");
  }
}

int64_t Polynomial::constant() const {
  return !terms_.empty() && terms_[0].atoms.empty() ? terms_[0].factor : 0;
}

int64_t Polynomial::CommonFactor() const {
  int64_t common = 0;
  for (const auto& [atoms, factor] : terms_) {
    if (!atoms.empty()) common = std::gcd(common, CheckedMultiply(factor, -1));
  }
  return common;
}

int64_t Polynomial::LinearFactorOf(int atom) const {
  int64_t linear = 0;
  for (const auto& [atoms, factor] : terms_) {
    if (std::ranges::count(atoms, atom) == 0) continue;
    if (atoms.size() > 1) return 0;
    linear = factor;
  }
  return linear;
}

const Term* Polynomial::SoleAtom() const {
  const bool has_one = terms_.size() == (constant() == 0 ? 1 : 2);
  return has_one && terms_.back().atoms.size() == 1 ? &terms_.back() : nullptr;
}

std::vector<int> Polynomial::Atoms() const {
  std::vector<int> atoms;
  for (const Term& term : terms_) atoms.insert(atoms.end(), term.atoms.begin(), term.atoms.end());
  std::ranges::sort(atoms);
  atoms.erase(std::unique(atoms.begin(), atoms.end()), atoms.end());
  return atoms;
}

Polynomial operator+(const Polynomial& a, const Polynomial& b) {
  std::vector<Term> terms = a.terms_;
  terms.insert(terms.end(), b.terms_.begin(), b.terms_.end());
  return Polynomial(std::move(terms));
}

Polynomial operator*(const Polynomial& a, const Polynomial& b) {
  std::vector<Term> terms;
  for (const Term& x : a.terms_) {
    for (const Term& y : b.terms_) {
      Term& product = terms.emplace_back(Monomial(), CheckedMultiply(x.factor, y.factor));
      std::ranges::merge(x.atoms, y.atoms, std::back_inserter(product.atoms));
    }
  }
  return Polynomial(std::move(terms));
}

// Long division, by the highest terms.
std::optional<Polynomial> Polynomial::DividedExactlyBy(const Polynomial& divisor) const {
  if (divisor.terms_.empty()) return std::nullopt;
  const Term& highest = divisor.terms_.back();
  Polynomial quotient;
  for (Polynomial rest = *this; !rest.terms_.empty();) {
    const Term& next = rest.terms_.back();
    Term step{{}, FloorDivide(next.factor, highest.factor)};
    if (CheckedMultiply(step.factor, highest.factor) != next.factor ||
        !std::ranges::includes(next.atoms, highest.atoms)) {
      return std::nullopt;
    }
    std::ranges::set_difference(next.atoms, highest.atoms, std::back_inserter(step.atoms));
    const Polynomial part(std::vector<Term>{std::move(step)});
    quotient = quotient + part;
    rest = rest - part * divisor;
  }
  return quotient;
}

}  // namespace frit::algebra
