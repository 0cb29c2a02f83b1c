#include "frit/ir/io/open_file.h"

#include <fcntl.h>

#include <algorithm>

namespace frit {

// Without O_NONBLOCK, opening a pipe waits for a writer.
OpenFile::OpenFile(const std::string& path)
    : OpenFile(Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)), path) {}

OpenFile::OpenFile(Descriptor descriptor, std::string path)
    : descriptor_(std::move(descriptor)), path_(std::move(path)) {
  CheckSystemCall(descriptor_.is_open() && fstat(descriptor_.get(), &opened_) == 0, "read", path_);
  Require(S_ISREG(opened_.st_mode), "cannot read ", path_, ": it is ",
          S_ISDIR(opened_.st_mode) ? "a directory" : "not a regular file");
}

void OpenFile::Read(int64_t offset, int64_t bytes, void* to) const {
  int64_t done = 0;
  while (done < bytes) {
    const ssize_t count =
        pread(descriptor_.get(), static_cast<char*>(to) + done, bytes - done, offset + done);
    if (count < 0 && errno == EINTR) continue;
    CheckSystemCall(count >= 0, "read", path_);
    if (count == 0) break;
    done += count;
  }
  // A write sets the file's time before it changes any byte.
  CheckUnchanged();
  Require(done == bytes, "cannot read ", path_, ": it ends early");
}

std::string OpenFile::ReadText(int64_t offset, int64_t bytes) const {
  std::string text(std::clamp<int64_t>(size() - offset, 0, bytes), '\0');
  Read(offset, std::ssize(text), text.data());
  return text;
}

int64_t OpenFile::NextData(int64_t offset) const {
  const off_t found = lseek(descriptor_.get(), offset, SEEK_DATA);
  return found >= 0 ? found : errno == ENXIO ? size() : offset;
}

void OpenFile::CheckUnchanged() const {
  struct stat now = {};
  CheckSystemCall(fstat(descriptor_.get(), &now) == 0, "read", path_);
  if (now.st_size != opened_.st_size || now.st_mtim.tv_sec != opened_.st_mtim.tv_sec ||
      now.st_mtim.tv_nsec != opened_.st_mtim.tv_nsec) {
    Throw(absl::StatusCode::kAborted, absl::StrCat(path_, " changed while it was being read"));
  }
}

}  // namespace frit
