#include "frit/ir/sizes/symbols.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "frit/ir/error.h"
#include "frit/ir/sizes/algebra.h"
#include "frit/ir/sizes/internals.h"

namespace frit {
namespace {

using algebra::Atom;
using algebra::Polynomial;

constexpr size_t kMaxSymbols = 4096;

thread_local const GuardCause* innermost_cause = nullptr;

// The text IR would read these as something else.
bool IsReserved(std::string_view name) {
  constexpr std::string_view kWords[] = {"True", "False", "true", "false", "None", "min", "max"};
  double number = 0;
  return std::ranges::count(kWords, name) > 0 || ParseDType(name) ||
         absl::SimpleAtod(name, &number);
}

std::string AsIdentifier(std::string name) {
  std::ranges::replace_if(name, [](char c) { return !absl::ascii_isalnum(c); }, '_');
  if (name.empty() || absl::ascii_isdigit(name[0])) name.insert(0, "_");
  return IsReserved(name) ? name + "_" : name;
}

bool Holds(SizeGuard::Relation relation, int64_t left, int64_t right) {
  const bool verdicts[] = {left == right, left != right, left <= right, left >= right};
  return verdicts[relation];
}

int64_t CombineHints(char operation, int64_t a, int64_t b) {
  switch (operation) {
    case '+':
      return algebra::CheckedAdd(a, b);
    case '-':
      return algebra::CheckedAdd(a, algebra::CheckedMultiply(b, -1));
    case '*':
      return algebra::CheckedMultiply(a, b);
    case '/':
      return algebra::FloorDivide(a, b);
    default:
      return operation == '<' ? std::min(a, b) : std::max(a, b);
  }
}

// With the number on the right, as people write it.
SizeGuard Oriented(SizeGuard guard) {
  if (guard.left.symbols() != nullptr) return guard;
  std::swap(guard.left, guard.right);
  if (guard.relation == SizeGuard::kAtMost) guard.relation = SizeGuard::kAtLeast;
  return guard;
}

void AddSymbolsOf(const algebra::Algebra& algebra, const Polynomial& polynomial,
                  absl::flat_hash_set<int>& atoms) {
  for (int number : polynomial.Atoms()) {
    if (!atoms.insert(number).second) continue;
    AddSymbolsOf(algebra, algebra.atom(number).a, atoms);
    AddSymbolsOf(algebra, algebra.atom(number).b, atoms);
  }
}

}  // namespace

std::string SizeGuard::ToString() const {
  constexpr std::string_view kSigns[] = {" == ", " != ", " <= ", " >= "};
  return absl::StrCat(left.AsWritten(), kSigns[relation], right.AsWritten());
}

Symbols::Symbols() : algebra_(std::make_unique<algebra::Algebra>()) {}
Symbols::~Symbols() = default;

std::shared_ptr<Symbols> Symbols::Create() { return std::shared_ptr<Symbols>(new Symbols); }

Size Symbols::Add(Symbol symbol) {
  const std::lock_guard lock(mutex_);
  Require(symbols_.size() < kMaxSymbols, "a program may have at most ", kMaxSymbols, " symbols");
  symbol.name = UnusedName(std::move(symbol.name));
  symbol.least = std::max(symbol.least, -kMaxElements);
  symbol.most = std::min(symbol.most, kMaxElements);
  Require(symbol.least <= symbol.hint && symbol.hint <= symbol.most, symbol.name, " is ",
          symbol.hint, ", outside its range of ", symbol.least, " to ", symbol.most);
  symbols_.push_back(symbol);
  has_data_symbols_ |= symbol.is_from_data;
  return SizeOf(algebra_->AddSymbol({symbol.least, symbol.most}));
}

std::string Symbols::UnusedName(std::string name) {
  const std::string stem = name = AsIdentifier(std::move(name));
  for (int count = 2; Find(name); ++count) name = absl::StrCat(stem, "_", count);
  return name;
}

Ints Symbols::SymbolsIn(const Size& size) const {
  const std::lock_guard lock(mutex_);
  absl::flat_hash_set<int> atoms;
  AddSymbolsOf(*algebra_, Written(size), atoms);
  Ints positions;
  for (int number : atoms) {
    const Atom& atom = algebra_->atom(number);
    if (atom.kind == Atom::kSymbol) positions.push_back(atom.symbol);
  }
  std::ranges::sort(positions);
  return positions;
}

bool MayBeEmpty(const Size& size) {
  Symbols* symbols = size.symbols();
  if (symbols == nullptr || size.hint() <= 0) return false;
  const std::lock_guard lock(symbols->mutex_);
  if (!symbols->has_data_symbols_) return false;
  const GuardCause cause(GuardCause::kTypeInference, "");
  return size.least() <= 0 && std::ranges::any_of(symbols->SymbolsIn(size), [&](int64_t position) {
           return symbols->symbols_[position].is_from_data;
         });
}

std::optional<Size> Symbols::Find(std::string_view name) {
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find(symbols_, name, &Symbol::name);
  if (found == symbols_.end()) return std::nullopt;
  return SizeOf(algebra_->SymbolAt(static_cast<int>(found - symbols_.begin())));
}

std::vector<Symbol> Symbols::list() const {
  const std::lock_guard lock(mutex_);
  return symbols_;
}

Ints Symbols::hints() const {
  const std::lock_guard lock(mutex_);
  Ints values(symbols_.size());
  std::ranges::transform(symbols_, values.begin(), &Symbol::hint);
  return values;
}

std::vector<SizeGuard> Symbols::guards() const {
  const std::lock_guard lock(mutex_);
  return guards_;
}

void Symbols::Freeze() {
  const std::lock_guard lock(mutex_);
  is_frozen_ = true;
}

void Symbols::NoteExamined() {
  const std::lock_guard lock(mutex_);
  was_examined_ = was_examined_ || !GuardCause::IsInferringTypes();
}

bool Symbols::was_examined() const {
  const std::lock_guard lock(mutex_);
  return was_examined_;
}

Polynomial Symbols::Written(const Size& size) const {
  if (size.symbols_ == nullptr) return size.hint_;
  Require(size.symbols_ == this, "the size ", size, " belongs to another program");
  return algebra_->interned(size.expression_);
}

Polynomial Symbols::Current(const Size& size) const {
  if (size.symbols_ != this) return Written(size);
  return algebra_->interned(algebra_->NormalizedNumber(size.expression_));
}

Polynomial Symbols::Examined(const Size& size) {
  NoteExamined();
  return Current(size);
}

Size Symbols::SizeOf(const Polynomial& polynomial) {
  if (polynomial.is_constant()) return polynomial.constant();
  Size size = algebra::Evaluator(hints()).Evaluate(*algebra_, polynomial);
  size.symbols_ = this;
  size.expression_ = algebra_->Intern(polynomial);
  return size;
}

std::string Symbols::Text(const Polynomial& polynomial) const {
  const auto factor_text = [&](const Polynomial& operand) {
    const bool is_word = operand.is_constant() ||
                         (operand.SoleAtom() != nullptr && operand.terms().size() == 1 &&
                          operand.terms()[0].factor == 1 &&
                          algebra_->atom(operand.terms()[0].atoms[0]).kind != Atom::kQuotient);
    return is_word ? Text(operand) : absl::StrCat("(", Text(operand), ")");
  };
  const auto atom_text = [&](int number, bool stands_alone) {
    const Atom& atom = algebra_->atom(number);
    if (atom.kind == Atom::kSymbol) return symbols_[atom.symbol].name;
    if (atom.kind != Atom::kQuotient) {
      return absl::StrCat(atom.kind == Atom::kMin ? "min(" : "max(", Text(atom.a), ", ",
                          Text(atom.b), ")");
    }
    const std::string quotient = absl::StrCat(factor_text(atom.a), "/", factor_text(atom.b));
    return stands_alone ? quotient : absl::StrCat("(", quotient, ")");
  };
  std::vector<algebra::Term> terms = polynomial.terms();
  std::ranges::stable_sort(terms, std::greater(), [](const algebra::Term& term) {
    return std::pair(term.atoms.size(), term.factor > 0);
  });
  std::string text;
  for (const auto& [atoms, factor] : terms) {
    const bool leads = text.empty();
    text += factor < 0 ? (leads ? "-" : " - ") : (leads ? "" : " + ");
    const uint64_t magnitude = factor < 0 ? -static_cast<uint64_t>(factor) : factor;
    std::vector<std::string> parts;
    if (magnitude != 1 || atoms.empty()) parts.push_back(absl::StrCat(magnitude));
    const bool stands_alone = parts.size() + atoms.size() == 1 && !(leads && factor < 0);
    for (int number : atoms) parts.push_back(atom_text(number, stands_alone));
    text += absl::StrJoin(parts, "*");
  }
  return text.empty() ? "0" : text;
}

Size Symbols::Combine(char operation, const Size& a, const Size& b) {
  // The commonest cases, which need no algebra.
  const auto is = [](const Size& size, int64_t value) {
    return size.symbols_ == nullptr && size.hint_ == value;
  };
  const int64_t neutral = operation == '*' || operation == '/' ? 1 : 0;
  if (operation != '<' && operation != '>' && is(b, neutral)) return a;
  if ((operation == '+' || operation == '*') && is(a, neutral)) return b;

  const std::lock_guard lock(mutex_);
  // These simplify by what the guards have shown.
  if (operation == '<' || operation == '>' || operation == '/') NoteExamined();
  if (operation == '/') {
    Require(b.hint_ != 0, "a size is divided by zero");
    if (b.hint_ < 0) return -a / -b;
    if (b.least() < 1) Assume({b, SizeGuard::kAtLeast, 1, GuardCause::Describe()});
  }
  const auto operand = [](const Size& size) -> algebra::Algebra::Operand {
    if (size.symbols_ == nullptr) return {size.hint_, algebra::Algebra::kPlain};
    return {0, size.expression_};
  };
  const int number = algebra_->Combine(operation, operand(a), operand(b));
  if (algebra_->interned(number).is_constant()) return algebra_->interned(number).constant();
  Size result = CombineHints(operation, a.hint_, b.hint_);
  result.symbols_ = this;
  result.expression_ = number;
  return result;
}

void Symbols::Record(SizeGuard guard) {
  guard = Oriented(std::move(guard));
  if (is_frozen_) {
    Throw(absl::StatusCode::kInternal,
          absl::StrCat("the guard ", guard.ToString(), " was needed after compiling had ended"));
  }
  guards_.push_back(guard);
  const Polynomial excess = Current(guard.right) - Current(guard.left);
  if (guard.relation == SizeGuard::kAtMost) algebra_->LearnNonNegative(excess);
  if (guard.relation == SizeGuard::kAtLeast) algebra_->LearnNonNegative(excess * -1);
  if (guard.relation == SizeGuard::kNotEqual) algebra_->LearnNonZero(excess);
  if (guard.relation == SizeGuard::kEqual && !algebra_->LearnZero(excess)) {
    // Equal sizes must become the same expression, or later code could not tell that they are.
    guards_.pop_back();
    if (!EquateTwoAtoms(excess, guard.cause))
      return PinAtoms(guard.right - guard.left, guard.cause);
    if (!Same(guard.left, guard.right)) Record(std::move(guard));
  }
}

// a*b == c*d most often holds because a is c and b is d. Guarding that is stricter, and pins
// nothing.
bool Symbols::EquateTwoAtoms(const Polynomial& zero, const std::string& cause) {
  std::vector<int> sides[2];
  for (const auto& [atoms, factor] : zero.terms()) {
    for (int number : atoms) {
      if (algebra_->atom(number).kind == Atom::kSymbol) sides[factor > 0].push_back(number);
    }
  }
  for (int first : sides[0]) {
    for (int second : sides[1]) {
      const Size left = SizeOf(Polynomial::OfAtom(std::min(first, second)));
      const Size right = SizeOf(Polynomial::OfAtom(std::max(first, second)));
      if (first == second || left.hint_ != right.hint_) continue;
      Record({left, SizeGuard::kEqual, right, cause});
      return true;
    }
  }
  return false;
}

void Symbols::PinAtoms(const Size& size, const std::string& cause) {
  while (!Current(size).is_constant()) {
    const Size atom = SizeOf(Polynomial::OfAtom(Current(size).Atoms().back()));
    Record({atom, SizeGuard::kEqual, atom.hint_, cause});
  }
}

bool Symbols::GuardEqual(const Size& a, const Size& b) {
  if (Same(a, b)) return true;
  const std::lock_guard lock(mutex_);
  if (a.hint_ != b.hint_ && (a.most() < b.least() || b.most() < a.least())) return false;
  const Polynomial left = Examined(a);
  const Polynomial right = Examined(b);
  if (const std::optional<bool> known = algebra_->IsZero(right - left)) return *known;
  const bool holds = a.hint_ == b.hint_;
  Record({SizeOf(left), holds ? SizeGuard::kEqual : SizeGuard::kNotEqual, SizeOf(right),
          GuardCause::Describe()});
  return holds;
}

bool Symbols::GuardAtMost(const Size& a, const Size& b) {
  const std::lock_guard lock(mutex_);
  const bool holds = a.hint_ <= b.hint_;
  if (holds ? KnownAtMost(a, b) : b.most() < a.least() || KnownAtMost(b + 1, a)) return holds;
  const Size left = SizeOf(Current(a));
  const Size right = SizeOf(Current(b));
  SizeGuard guard{left, SizeGuard::kAtMost, right, GuardCause::Describe()};
  if (!holds && left.symbols_ != nullptr)
    guard = {left, SizeGuard::kAtLeast, right + 1, guard.cause};
  if (!holds && left.symbols_ == nullptr)
    guard = {right, SizeGuard::kAtMost, left - 1, guard.cause};
  Record(std::move(guard));
  return holds;
}

void Symbols::Assume(const SizeGuard& guard) {
  const std::lock_guard lock(mutex_);
  const auto& [left, relation, right, cause] = guard;
  Require(Holds(relation, left.hint_, right.hint_), "the guard ", guard.ToString(),
          " does not hold for the symbols' hints");
  const Polynomial excess = Examined(right) - Examined(left);
  const std::optional<bool> known = relation == SizeGuard::kAtMost ? algebra_->IsNonNegative(excess)
                                    : relation == SizeGuard::kAtLeast
                                        ? algebra_->IsNonNegative(excess * -1)
                                        : algebra_->IsZero(excess);
  if (known) return;
  const bool is_reversed = relation == SizeGuard::kAtLeast && left.symbols_ == nullptr;
  Record(is_reversed ? SizeGuard{right, SizeGuard::kAtMost, left, cause} : guard);
}

Ints Symbols::Solve(const Sizes& sizes, const Ints& actual,
                    std::vector<std::optional<int64_t>> given) {
  const std::lock_guard lock(mutex_);
  given.resize(symbols_.size());
  for (size_t index = 0; index < sizes.size(); ++index) {
    if (sizes[index].symbols_ == nullptr) continue;
    const Polynomial size = Written(sizes[index]);
    const algebra::Term* term = size.SoleAtom();
    if (term == nullptr || algebra_->atom(term->atoms[0]).kind != Atom::kSymbol) continue;
    std::optional<int64_t>& value = given[algebra_->atom(term->atoms[0]).symbol];
    if (!value) value = algebra::CheckedAdd(actual[index], -size.constant()) / term->factor;
  }
  Ints values = hints();
  for (size_t index = 0; index < values.size(); ++index) {
    values[index] = given[index].value_or(values[index]);
  }
  // A guard may have made a symbol another name for those that the inputs show.
  for (int index = 0; index < std::ssize(values); ++index) {
    if (given[index]) continue;
    values[index] = algebra::Evaluator(values).Evaluate(
        *algebra_, algebra_->Normalized(algebra_->SymbolAt(index)));
  }
  return values;
}

std::optional<std::string> Symbols::RangeBrokenBy(const Ints& values) const {
  const std::lock_guard lock(mutex_);
  Require(values.size() == symbols_.size(), "expected the values of ", symbols_.size(),
          " symbols, not ", values.size());
  for (size_t index = 0; index < values.size(); ++index) {
    const Symbol& symbol = symbols_[index];
    if (values[index] >= symbol.least && values[index] <= symbol.most) continue;
    const bool is_low = values[index] < symbol.least;
    return absl::StrCat(symbol.name, " is ", values[index], ", but the model declares ",
                        symbol.name, is_low ? " >= " : " <= ", is_low ? symbol.least : symbol.most);
  }
  return std::nullopt;
}

// In order, since each guard may rely on those before it, as for a divisor that is not zero.
std::optional<std::string> Symbols::GuardBrokenBy(const Ints& values) const {
  const std::lock_guard lock(mutex_);
  const SizeValues value_of(values);
  for (const SizeGuard& guard : guards_) {
    if (SymbolsInternals::Holds(guard, value_of)) continue;
    std::vector<std::string> involved;
    for (int64_t index : SymbolsInternals::SymbolsIn(guard)) {
      involved.push_back(absl::StrCat(symbols_[index].name, " is ", values[index]));
    }
    return absl::StrCat(absl::StrJoin(involved, " and "), ", which fails the guard ",
                        guard.ToString(), guard.cause.empty() ? "" : " from ", guard.cause);
  }
  return std::nullopt;
}

std::shared_ptr<Symbols> Symbols::Clone(const Ints& hints) const {
  const std::lock_guard lock(mutex_);
  if (const auto reason = RangeBrokenBy(hints)) Fail(*reason);
  if (const auto reason = GuardBrokenBy(hints)) Fail(*reason);
  const std::shared_ptr<Symbols> clone = Create();
  *clone->algebra_ = *algebra_;
  clone->symbols_ = symbols_;
  clone->has_data_symbols_ = has_data_symbols_;
  clone->was_examined_ = was_examined_;
  for (size_t index = 0; index < hints.size(); ++index) clone->symbols_[index].hint = hints[index];
  for (const auto& [left, relation, right, cause] : guards_) {
    clone->guards_.push_back(
        {clone->Counterpart(left), relation, clone->Counterpart(right), cause});
  }
  return clone;
}

Size Symbols::Counterpart(const Size& size) {
  if (size.symbols_ == nullptr) return size;
  const std::lock_guard lock(mutex_);
  return SizeOf(algebra_->interned(size.expression_));
}

Size Symbols::Substitute(const Size& size, const Sizes& values) const {
  const std::lock_guard lock(mutex_);
  absl::flat_hash_map<int, Size> atoms;
  const auto substitute = [&](const auto& self, const Polynomial& polynomial) -> Size {
    Size sum;
    for (const auto& [numbers, factor] : polynomial.terms()) {
      Size product = factor;
      for (int number : numbers) {
        const Atom& atom = algebra_->atom(number);
        if (!atoms.contains(number)) {
          const Size a = self(self, atom.a);
          const Size b = self(self, atom.b);
          atoms[number] = atom.kind == Atom::kSymbol     ? values.at(atom.symbol)
                          : atom.kind == Atom::kQuotient ? a / b
                          : atom.kind == Atom::kMin      ? Min(a, b)
                                                         : Max(a, b);
        }
        product *= atoms[number];
      }
      sum += product;
    }
    return sum;
  };
  return substitute(substitute, Written(size));
}

Ints SymbolsInternals::SymbolsIn(const SizeGuard& guard) {
  Ints positions;
  std::ranges::set_union(SymbolsIn(guard.left), SymbolsIn(guard.right),
                         std::back_inserter(positions));
  return positions;
}

bool SymbolsInternals::Holds(const SizeGuard& guard, const SizeValues& value_of) {
  return frit::Holds(guard.relation, value_of(guard.left), value_of(guard.right));
}

SizeValues::SizeValues(Ints values)
    : evaluator_(std::make_unique<algebra::Evaluator>(std::move(values))) {}
SizeValues::SizeValues(SizeValues&&) noexcept = default;
SizeValues::~SizeValues() = default;

const Ints& SizeValues::values() const { return evaluator_->values(); }

int64_t SizeValues::Evaluate(const Size& size) const {
  const std::lock_guard lock(size.symbols_->mutex_);
  const algebra::Algebra& algebra = *size.symbols_->algebra_;
  return evaluator_->Evaluate(algebra, algebra.interned(size.expression_));
}

Shape SizeValues::operator()(const Sizes& sizes) const {
  Shape shape;
  shape.reserve(sizes.size());
  for (const Size& size : sizes) shape.push_back((*this)(size));
  return shape;
}

TensorType SizeValues::operator()(const SymbolicType& type) const {
  TensorType result{type.dtype, (*this)(type.shape)};
  CheckShape(result.shape);
  return result;
}

GuardCause::GuardCause(Kind kind, std::string_view name, std::string_view location)
    : kind_(kind), name_(name), location_(location), outer_(std::exchange(innermost_cause, this)) {}

GuardCause::~GuardCause() { innermost_cause = outer_; }

std::string GuardCause::Describe() {
  std::string_view pass;
  std::string op;
  for (const GuardCause* cause = innermost_cause; cause != nullptr; cause = cause->outer_) {
    if (cause->name_.empty()) continue;
    if (cause->kind_ == kPass) {
      pass = cause->name_;
    } else {
      op = absl::StrCat(cause->name_, cause->location_.empty() ? "" : " at ", cause->location_);
    }
  }
  return absl::StrCat(op, op.empty() || pass.empty() ? "" : ", in ", pass);
}

bool GuardCause::IsInferringTypes() {
  for (const GuardCause* cause = innermost_cause; cause != nullptr; cause = cause->outer_) {
    if (cause->kind_ == kTypeInference) return true;
  }
  return false;
}

}  // namespace frit
