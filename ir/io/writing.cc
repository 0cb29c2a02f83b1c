// A file is written with no name, so a process that is killed leaves nothing. It takes a temporary
// name only for the instant before it replaces another, or throughout on a file system that needs
// one. Its writer locks it meanwhile, so the next writer can tell litter, and removes that.

#include "frit/ir/io/writing.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <filesystem>
#include <optional>

#include "absl/cleanup/cleanup.h"
#include "absl/functional/function_ref.h"
#include "frit/ir/io/descriptor.h"

namespace frit {
namespace {

using Pieces = std::vector<std::string_view>;

bool TryLock(const Descriptor& file) { return flock(file.get(), LOCK_EX | LOCK_NB) == 0; }

bool HasName(const Descriptor& file, const std::string& name) {
  struct stat own = {};
  struct stat named = {};
  return fstat(file.get(), &own) == 0 && lstat(name.c_str(), &named) == 0 &&
         own.st_dev == named.st_dev && own.st_ino == named.st_ino;
}

bool RemoveIfAbandoned(const std::string& name) {
  // NFS locks only a file that is open for writing.
  const Descriptor file(open(name.c_str(), O_WRONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
  return file.is_open() && TryLock(file) && HasName(file, name) && unlink(name.c_str()) == 0;
}

class Writer {
 public:
  explicit Writer(const std::string& path) : path_(path), target_(path) {
    struct stat status = {};
    exists_ = stat(path.c_str(), &status) == 0;
    if (!exists_) return;
    Require(!S_ISDIR(status.st_mode), "cannot write ", path, ": it is a folder");
    is_special_ = !S_ISREG(status.st_mode);
    mode_ = status.st_mode & ACCESSPERMS;
    if (!is_special_) target_ = std::filesystem::canonical(path);
  }

  void Write(const Pieces& pieces) const {
    // A device or a pipe, such as /dev/null, is written to and never replaced.
    if (is_special_) return Fill(Descriptor(open(path_.c_str(), O_WRONLY | O_CLOEXEC)), pieces);
    if (!WriteUnnamed(pieces)) WriteNamed(pieces, /*replaces=*/true);
  }

  void Probe() const {
    if (!is_special_ && !OpenUnnamed().is_open()) WriteNamed({}, /*replaces=*/false);
  }

 private:
  void Check(bool succeeded) const { CheckSystemCall(succeeded, "write", path_); }

  void Fill(const Descriptor& file, const Pieces& pieces) const {
    Check(file.is_open());
    for (std::string_view piece : pieces) {
      while (!piece.empty()) {
        const ssize_t written = write(file.get(), piece.data(), piece.size());
        if (written < 0 && errno == EINTR) continue;
        Check(written >= 0);
        piece.remove_prefix(written);
      }
    }
    // A network's file system reports a full disk when a descriptor closes.
    Check(close(fcntl(file.get(), F_DUPFD_CLOEXEC, 0)) == 0);
  }

  // Calls `create` with temporary names until one is free. Returns that, or nothing if `create`
  // fails for another reason.
  std::string Claim(absl::FunctionRef<bool(const std::string&)> create) const {
    for (int number = 0;;) {
      std::string name = absl::StrCat(target_, ".frit-tmp", number);
      if (create(name)) return name;
      if (errno != EEXIST) return "";
      if (!RemoveIfAbandoned(name)) ++number;
    }
  }

  void Replace(const std::string& temporary) const {
    absl::Cleanup remove = [&] { unlink(temporary.c_str()); };
    Check(rename(temporary.c_str(), target_.c_str()) == 0);
    std::move(remove).Cancel();
  }

  Descriptor OpenUnnamed() const {
    const std::string folder = std::filesystem::path(target_).parent_path() / ".";
    return Descriptor(open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode_));
  }

  // False if the system cannot.
  bool WriteUnnamed(const Pieces& pieces) const {
    const Descriptor file = OpenUnnamed();
    if (!file.is_open()) return false;
    Fill(file, pieces);
    const std::string self = absl::StrCat("/proc/self/fd/", file.get());
    const auto link = [&](const std::string& name) {
      return linkat(AT_FDCWD, self.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
    };
    if (!exists_ && link(target_)) return true;
    TryLock(file);
    const std::string temporary = Claim(link);
    if (!temporary.empty()) Replace(temporary);
    return !temporary.empty();
  }

  void WriteNamed(const Pieces& pieces, bool replaces) const {
    std::optional<Descriptor> file;
    const std::string temporary = Claim([&](const std::string& name) {
      file.reset();
      file.emplace(open(name.c_str(), O_WRONLY | O_CLOEXEC | O_CREAT | O_EXCL, mode_));
      if (!file->is_open()) return false;
      // Until it is locked, another writer may take it for litter.
      const bool is_own = (TryLock(*file) || errno != EWOULDBLOCK) && HasName(*file, name);
      errno = EEXIST;
      return is_own;
    });
    Check(!temporary.empty());
    absl::Cleanup remove = [&] { unlink(temporary.c_str()); };
    Fill(*file, pieces);
    if (!replaces) return;
    std::move(remove).Cancel();
    Replace(temporary);
  }

  std::string path_;
  // Past any symbolic links.
  std::string target_;
  bool exists_ = false;
  bool is_special_ = false;
  mode_t mode_ = DEFFILEMODE;
};

}  // namespace

void WriteWhole(const std::string& path, const Pieces& pieces) { Writer(path).Write(pieces); }

void CheckWritable(const std::string& path) { Writer(path).Probe(); }

}  // namespace frit
