#include "frit/backends/cuda/driver/installation.h"

#include <dlfcn.h>
#include <link.h>

#include <filesystem>
#include <utility>
#include <vector>

#include "frit/backends/cuda/driver/driver.h"
#include "frit/ir/error.h"

namespace frit::cuda {
namespace {

namespace fs = std::filesystem;

// Pip's folders such as nvidia/cudnn/lib, in the site-packages that hold Frit or PyTorch.
std::vector<fs::path> PipFolders() {
  std::vector<fs::path> anchors;
  dl_iterate_phdr(
      [](dl_phdr_info* object, size_t, void* found) {
        const fs::path path = object->dlpi_name;
        if (path.filename() == "libc10.so")
          static_cast<std::vector<fs::path>*>(found)->push_back(path);
        return 0;
      },
      &anchors);
  if (Dl_info own; dladdr(reinterpret_cast<void*>(&PipFolders), &own) != 0)
    anchors.emplace_back(own.dli_fname);
  std::vector<fs::path> folders;
  std::error_code absent;
  for (const fs::path& anchor : anchors) {
    // Each is PACKAGE/lib/FILE.
    const fs::path nvidia = anchor.parent_path() / "../../nvidia";
    for (const fs::path& package : fs::directory_iterator(nvidia, absent))
      folders.push_back(package / "lib");
  }
  return folders;
}

bool Opens(const std::string& file, int flags = 0) {
  return dlopen(file.c_str(), RTLD_LAZY | flags) != nullptr;
}

SharedLibrary OpenFirst(std::string what, const std::vector<std::string>& files) {
  for (const std::string& file : files) {
    if (Opens(file, RTLD_NOLOAD)) return {std::move(what), file};
  }
  const std::vector<fs::path> folders = PipFolders();
  for (const std::string& file : files) {
    for (const fs::path& folder : folders) {
      if (std::error_code absent; fs::exists(folder / file, absent))
        return {std::move(what), folder / file};
    }
  }
  for (const std::string& file : files) {
    if (Opens(file)) return {std::move(what), file};
  }
  return {absl::StrCat(what, " (from pip: frit[cuda13] or frit[cuda12])"), files.front()};
}

}  // namespace

SharedLibrary OpenInstalled(std::string what, const std::string& file) {
  return OpenFirst(std::move(what), {file});
}

SharedLibrary OpenInstalledOfAnyCuda(std::string what, std::string_view stem) {
  // Compiling needs no driver.
  int driver_version = 13000;
  Guard([&] { Library<DriverApi>::Get().cuDriverGetVersion(&driver_version); }).IgnoreError();
  std::vector<std::string> files = {absl::StrCat(stem, 12)};
  if (driver_version >= 13000) files.insert(files.begin(), absl::StrCat(stem, 13));
  return OpenFirst(std::move(what), files);
}

}  // namespace frit::cuda
