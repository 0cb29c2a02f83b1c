#pragma once

#include <atomic>
#include <string>

// Expand a list of a library's functions into a table's members, and into the code that fills them
// in. A header's own macros rename both, as from cuMemAlloc to cuMemAlloc_v2.
#define FRIT_DECLARE_FUNCTION(name) decltype(&::name) name = nullptr;
#define FRIT_LOAD_FUNCTION(name) \
  api.name = reinterpret_cast<decltype(api.name)>(library.Find(FRIT_QUOTE(name)));
#define FRIT_QUOTE(name) #name

namespace frit::cuda {

// It is never closed, since CUDA's libraries keep threads and exit handlers.
class SharedLibrary {
 public:
  // `what` names it to a user. Both throw if something is missing.
  SharedLibrary(std::string what, const std::string& file);
  void* Find(const char* symbol) const;
  std::string folder() const;

 private:
  std::string what_;
  void* handle_;
};

// Holds a table of functions, which `Api::Load` makes on first use.
template <typename Api>
class Library {
 public:
  static const Api& Get() {
    if (const Api* replacement = replacement_.load()) return *replacement;
    static const Api loaded = Api::Load();
    return loaded;
  }

  // For tests, before the first use. The table must outlive every call.
  static void Replace(const Api* api) { replacement_ = api; }

 private:
  static inline std::atomic<const Api*> replacement_ = nullptr;
};

}  // namespace frit::cuda
