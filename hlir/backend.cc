#include "frit/hlir/backend.h"

#include <map>
#include <mutex>

#include "absl/strings/str_join.h"
#include "frit/hlir/artifacts.h"
#include "frit/ir/error.h"

namespace frit::hlir {
namespace {

struct Registry {
  std::recursive_mutex mutex;
  std::map<std::string, std::unique_ptr<Backend>, std::less<>> backends;
};

Registry& TheRegistry() {
  static auto* registry = new Registry;
  return *registry;
}

}  // namespace

Artifacts* NoArtifacts() {
  static auto* artifacts = new Artifacts;
  return artifacts;
}

bool RegisterBackend(std::string target_key, std::unique_ptr<Backend> backend) {
  const std::lock_guard lock(TheRegistry().mutex);
  const auto [entry, is_new] =
      TheRegistry().backends.try_emplace(std::move(target_key), std::move(backend));
  Require(is_new, "target '", entry->first, "' is registered twice");
  return true;
}

const Backend& GetBackend(std::string_view target_key) {
  const std::lock_guard lock(TheRegistry().mutex);
  const auto found = TheRegistry().backends.find(target_key);
  if (found == TheRegistry().backends.end()) {
    Fail("unknown target '", target_key, "'; this binary has: ", absl::StrJoin(TargetKeys(), ", "));
  }
  return *found->second;
}

std::vector<std::string> TargetKeys() {
  const std::lock_guard lock(TheRegistry().mutex);
  std::vector<std::string> keys;
  for (const auto& [key, backend] : TheRegistry().backends) keys.push_back(key);
  return keys;
}

}  // namespace frit::hlir
