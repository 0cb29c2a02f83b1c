#include "frit/compiler/variants/saving.h"

#include <algorithm>
#include <set>
#include <utility>

#include "frit/ir/error.h"
#include "frit/ir/sizes/internals.h"

namespace frit::compiler {
namespace {

// Each costs a compilation, and their number could double with each symbol.
constexpr int kMostCornerVariants = 8;
constexpr size_t kMostCorners = 256;
// A bound beyond this only keeps arithmetic exact, or offsets within 32 bits.
constexpr int64_t kMostProbed = 1 << 20;

Ints InRange(const Symbol& symbol, const Ints& values) {
  Ints kept;
  for (int64_t value : values) {
    const bool is_bounded = value > -kMaxElements && value < kMaxElements;
    if (is_bounded && value >= symbol.least && value <= symbol.most && value != symbol.hint &&
        !Contains(kept, value)) {
      kept.push_back(value);
    }
  }
  return kept;
}

template <typename Body>
bool Succeeds(const Body& body) {
  const absl::Status status = Guard(body);
  if (absl::IsCancelled(status) || absl::IsResourceExhausted(status)) OrThrow(status);
  return status.ok();
}

class Coverage {
 public:
  explicit Coverage(const VariantSink& sink) : sink_(sink) {}

  void Add(const Call& call) {
    if (!IsServed(call)) patterns_.push_back(sink_.add(call));
  }

  // Breadth first from the hints, one symbol at a time. So a corner is tried only if it lies next
  // to one that is served.
  void AddCorners() {
    const std::vector<Symbol> symbols = patterns_[0].signature().symbols->list();
    std::vector<std::pair<Ints, size_t>> served = {{patterns_[0].signature().symbols->hints(), 0}};
    std::set<std::pair<size_t, int64_t>> hopeless;
    const size_t most_patterns = patterns_.size() + kMostCornerVariants;
    for (size_t next = 0; next < std::min(served.size(), kMostCorners); ++next) {
      for (size_t index = served[next].second; index < symbols.size(); ++index) {
        if (symbols[index].is_from_data) continue;
        for (int64_t value : InRange(symbols[index], {1, symbols[index].least, 0})) {
          if (hopeless.contains({index, value})) continue;
          bool is_served = false;
          for (Ints& corner : CornersNextTo(served[next].first, index, value)) {
            if (patterns_.size() == most_patterns) return;
            if (!Succeeds([&] { Add(patterns_[0].CallAt(corner)); })) continue;
            served.emplace_back(std::move(corner), index + 1);
            is_served = true;
          }
          if (!is_served) hopeless.emplace(index, value);
        }
      }
    }
  }

  // For each guard on sizes from data, a call in which those are 0, and one in which they are 1.
  void AddSmallCounts() {
    const size_t most_patterns = patterns_.size() + kMostCornerVariants;
    const std::shared_ptr<const Symbols> symbols = patterns_[0].signature().symbols;
    const std::vector<Symbol> list = symbols->list();
    for (const SizeGuard& guard : symbols->guards()) {
      for (const int64_t count : {0, 1}) {
        Call call = patterns_[0].CallAtHints();
        call.data_sizes.clear();
        for (int64_t position : SymbolsInternals::SymbolsIn(guard)) {
          if (list[position].is_from_data) call.data_sizes[list[position].name] = count;
        }
        if (patterns_.size() == most_patterns) return;
        if (!call.data_sizes.empty()) Succeeds([&] { Add(call); });
      }
    }
  }

  // Tries a few values of each symbol, which between them fail any common guard.
  void WarnOfGaps() const {
    const std::vector<Symbol> symbols = patterns_[0].signature().symbols->list();
    for (size_t index = 0; index < symbols.size(); ++index) {
      const auto& [name, hint, least, most, input, is_from_data] = symbols[index];
      Ints probes = {hint + 1, hint - 1, 2 * hint, 16 * hint + 1, most, least, 1, 2};
      for (const SizeGuard& guard : patterns_[0].signature().symbols->guards()) {
        if (guard.right.symbols() != nullptr || guard.right.hint() > kMostProbed) continue;
        probes.insert(probes.end(), {guard.right.hint() + 1, guard.right.hint() - 1});
      }
      for (int64_t value : InRange(symbols[index], probes)) {
        const Ints values =
            CornersNextTo(patterns_[0].signature().symbols->hints(), index, value)[0];
        const absl::StatusOr<Call> call = Guard([&] { return patterns_[0].CallAt(values); });
        if (!call.ok() || IsServed(*call) || !Succeeds([&] { sink_.import(*call); })) continue;
        sink_.warn(absl::StrCat("the file serves only part of the range of ", name,
                                ": it refuses a call in which ",
                                patterns_[0].Against(*call).refusal));
        break;
      }
    }
  }

 private:
  // `from` with one symbol changed. Any that the guards equate with it first change too.
  std::vector<Ints> CornersNextTo(const Ints& from, size_t index, int64_t value) const {
    Ints together = from;
    Ints alone = from;
    alone[index] = value;
    for (size_t other = 0; other < from.size(); ++other) {
      if (other == index || patterns_[0].Equates(index, other)) together[other] = value;
    }
    return together == alone ? std::vector(1, alone) : std::vector{together, alone};
  }

  bool IsServed(const Call& call) const {
    return std::ranges::any_of(
        patterns_, [&](const CallPattern& pattern) { return pattern.Against(call).ok(); });
  }

  const VariantSink& sink_;
  std::vector<CallPattern> patterns_;
};

}  // namespace

void AddVariantsToSave(const std::vector<Call>& calls, const VariantSink& sink) {
  Coverage coverage(sink);
  for (const Call& call : calls) coverage.Add(call);
  coverage.AddCorners();
  coverage.AddSmallCounts();
  coverage.WarnOfGaps();
}

}  // namespace frit::compiler
