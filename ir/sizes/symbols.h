#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "frit/ir/sizes/size.h"

namespace frit {

namespace algebra {
class Algebra;
class Evaluator;
class Polynomial;
}  // namespace algebra

// A size that each call of a program gives a value.
struct Symbol {
  std::string name;
  // Its value in the call that the program is compiled for.
  int64_t hint = 0;
  int64_t least = 0;
  int64_t most = kMaxElements;
  // If not empty, the input whose one integer is its value. Otherwise the inputs' shapes give that.
  std::string input;
  // Whether the program computes it, as `ReadSize` describes. An axis of such a size may be empty.
  bool is_from_data = false;
};

// A condition on the sizes, which a program is right only under.
struct SizeGuard {
  enum Relation : uint8_t { kEqual, kNotEqual, kAtMost, kAtLeast };

  // "seq <= 512"
  std::string ToString() const;

  Size left;
  Relation relation = kEqual;
  Size right;
  // The pass and the op that needed it. May be empty.
  std::string cause;
};

// The symbols of one module, with its guards. Threads may share it. Errors are thrown.
class Symbols : public std::enable_shared_from_this<Symbols> {
 public:
  static std::shared_ptr<Symbols> Create();
  ~Symbols();

  // The name is first made into an identifier that no other symbol has.
  Size Add(Symbol symbol);
  std::optional<Size> Find(std::string_view name);
  // In the order of their making, which is that of every list of their values.
  std::vector<Symbol> list() const;
  Ints hints() const;

  // Adds a guard, unless it is known to hold. The hints must pass it.
  void Assume(const SizeGuard& guard);
  std::vector<SizeGuard> guards() const;

  // Why these values are outside a symbol's range, or nothing if none is.
  std::optional<std::string> RangeBrokenBy(const Ints& values) const;
  // The same for the first guard that they fail.
  std::optional<std::string> GuardBrokenBy(const Ints& values) const;

 private:
  friend class Size;
  friend class SizeValues;
  friend struct SymbolsInternals;
  friend bool KnownAtMost(const Size& a, const Size& b);
  friend bool MayBeEmpty(const Size& size);
  friend std::optional<Size> ExactQuotient(const Size& a, const Size& b);

  Symbols();
  // `SymbolsInternals` describes these.
  void Freeze();
  Ints Solve(const Sizes& sizes, const Ints& actual, std::vector<std::optional<int64_t>> given);
  std::shared_ptr<Symbols> Clone(const Ints& hints) const;
  Size Counterpart(const Size& size);
  Size Substitute(const Size& size, const Sizes& values) const;
  bool was_examined() const;
  std::string UnusedName(std::string name);
  Ints SymbolsIn(const Size& size) const;

  void NoteExamined();
  algebra::Polynomial Current(const Size& size) const;
  algebra::Polynomial Written(const Size& size) const;
  algebra::Polynomial Examined(const Size& size);
  Size SizeOf(const algebra::Polynomial& polynomial);
  std::string Text(const algebra::Polynomial& polynomial) const;
  Size Combine(char operation, const Size& a, const Size& b);
  bool GuardEqual(const Size& a, const Size& b);
  bool GuardAtMost(const Size& a, const Size& b);
  bool EquateTwoAtoms(const algebra::Polynomial& zero, const std::string& cause);
  void PinAtoms(const Size& size, const std::string& cause);
  void Record(SizeGuard guard);

  mutable std::recursive_mutex mutex_;
  std::unique_ptr<algebra::Algebra> algebra_;
  std::vector<Symbol> symbols_;
  std::vector<SizeGuard> guards_;
  bool has_data_symbols_ = false;
  bool is_frozen_ = false;
  bool was_examined_ = false;
};

// Works out sizes for one call. It is for one thread, and throws if a size overflows.
class SizeValues {
 public:
  // One value for each symbol.
  explicit SizeValues(Ints values = {});
  SizeValues(SizeValues&&) noexcept;
  ~SizeValues();

  const Ints& values() const;
  int64_t operator()(const Size& size) const {
    return size.symbols_ == nullptr ? size.hint_ : Evaluate(size);
  }
  Shape operator()(const Sizes& sizes) const;
  TensorType operator()(const SymbolicType& type) const;

 private:
  int64_t Evaluate(const Size& size) const;

  std::unique_ptr<algebra::Evaluator> evaluator_;
};

// While it lives, it is named as the cause of the guards that this thread records. Its strings must
// outlive it.
class GuardCause {
 public:
  enum Kind : uint8_t { kPass, kOp, kTypeInference };

  GuardCause(Kind kind, std::string_view name, std::string_view location = "");
  GuardCause(const GuardCause&) = delete;
  GuardCause& operator=(const GuardCause&) = delete;
  ~GuardCause();

 private:
  friend class Size;
  friend class Symbols;

  // The outermost pass and the outermost op, which is the one that the user wrote.
  static std::string Describe();
  static bool IsInferringTypes();

  Kind kind_;
  std::string_view name_;
  std::string_view location_;
  const GuardCause* outer_;
};

}  // namespace frit
