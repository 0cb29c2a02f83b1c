#include "frit/passes/pass.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "absl/strings/ascii.h"
#include "frit/ir/error.h"

namespace frit::passes {
namespace {

struct Registry {
  std::mutex mutex;
  std::map<std::string, Pass, std::less<>> passes;
};

Registry& TheRegistry() {
  static auto* registry = new Registry;
  return *registry;
}

// Ignores case.
int64_t EditDistance(std::string_view a, std::string_view b) {
  Ints row = Iota(std::ssize(b) + 1);
  for (char letter : a) {
    int64_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const int64_t swap =
          diagonal + (absl::ascii_tolower(letter) != absl::ascii_tolower(b[j - 1]));
      diagonal = row[j];
      row[j] = std::min({swap, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

bool RegisterPass(Pass pass) {
  const std::lock_guard lock(TheRegistry().mutex);
  const std::string name = pass.name;
  Require(TheRegistry().passes.emplace(name, std::move(pass)).second, "pass '", name,
          "' is registered twice");
  return true;
}

const Pass& GetPass(std::string_view name) {
  const std::lock_guard lock(TheRegistry().mutex);
  const auto& passes = TheRegistry().passes;
  if (const auto found = passes.find(name); found != passes.end()) return found->second;
  Require(!passes.empty(), "unknown pass '", name, "'; this binary has none");
  const auto nearest = std::ranges::min_element(
      passes, {}, [&](const auto& entry) { return EditDistance(name, entry.first); });
  Fail("unknown pass '", name, "'; did you mean '", nearest->first, "'?");
}

std::vector<const Pass*> AllPasses() {
  const std::lock_guard lock(TheRegistry().mutex);
  std::vector<const Pass*> passes;
  for (const auto& [name, pass] : TheRegistry().passes) passes.push_back(&pass);
  return passes;
}

}  // namespace frit::passes
