#include "frit/backends/cuda/driver/library.h"

#include <dlfcn.h>

#include <climits>

#include "frit/ir/error.h"

namespace frit::cuda {

SharedLibrary::SharedLibrary(std::string what, const std::string& file)
    : what_(std::move(what)), handle_(dlopen(file.c_str(), RTLD_LAZY | RTLD_LOCAL)) {
  if (handle_ == nullptr) {
    Throw(absl::StatusCode::kFailedPrecondition,
          absl::StrCat("the cuda target needs ", what_, ", which is not installed or not on ",
                       "LD_LIBRARY_PATH (", dlerror(), ")"));
  }
}

std::string SharedLibrary::folder() const {
  char folder[PATH_MAX] = {};
  dlinfo(handle_, RTLD_DI_ORIGIN, folder);
  return folder;
}

void* SharedLibrary::Find(const char* symbol) const {
  void* address = dlsym(handle_, symbol);
  if (address == nullptr) {
    Throw(absl::StatusCode::kFailedPrecondition,
          absl::StrCat(what_, " is too old for this build of Frit: it lacks ", symbol));
  }
  return address;
}

}  // namespace frit::cuda
