#pragma once

#include <map>
#include <mutex>
#include <string>

#include "absl/functional/function_ref.h"

namespace frit::hlir {

// The machine code of generated kernels, as a `.fritx` file holds it. A backend chooses each key,
// which must determine the code: a later version of Frit may look it up.
class KernelImages {
 public:
  using Entries = std::map<std::string, std::string>;

  explicit KernelImages(Entries entries = {}) : entries_(std::move(entries)) {}

  // Calls `compile` only if there is no such image. Safe on many threads at once.
  const std::string& Get(const std::string& key, absl::FunctionRef<std::string()> compile) {
    std::unique_lock lock(mutex_);
    if (const auto found = entries_.find(key); found != entries_.end()) return found->second;
    lock.unlock();
    std::string image = compile();
    lock.lock();
    return entries_.try_emplace(key, std::move(image)).first->second;
  }

  const Entries& entries() const { return entries_; }

 private:
  std::mutex mutex_;
  Entries entries_;
};

}  // namespace frit::hlir
