#include "frit/ir/io/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstring>
#include <filesystem>

#include "absl/cleanup/cleanup.h"
#include "frit/ir/error.h"

namespace frit {
namespace {

void CheckSystemCall(bool succeeded, std::string_view verb, const std::string& path) {
  const int code = errno;
  if (!succeeded) OrThrow(absl::ErrnoToStatus(code, absl::StrCat("cannot ", verb, " ", path)));
}

void WriteAndClose(int file, const std::vector<std::string_view>& pieces, const std::string& path) {
  CheckSystemCall(file >= 0, "write", path);
  absl::Cleanup closer = [file] { close(file); };
  for (std::string_view piece : pieces) {
    while (!piece.empty()) {
      const ssize_t written = write(file, piece.data(), piece.size());
      if (written < 0 && errno == EINTR) continue;
      CheckSystemCall(written >= 0, "write", path);
      piece.remove_prefix(written);
    }
  }
  std::move(closer).Cancel();
  CheckSystemCall(close(file) == 0, "write", path);
}

}  // namespace

absl::StatusOr<MappedFile> MappedFile::Open(const std::string& path) {
  return Guard([&] {
    // Without O_NONBLOCK, opening a pipe waits for a writer.
    const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    CheckSystemCall(file >= 0, "read", path);
    const absl::Cleanup closer = [file] { close(file); };
    struct stat status = {};
    CheckSystemCall(fstat(file, &status) == 0, "read", path);
    Require(S_ISREG(status.st_mode), "cannot read ", path, ": it is ",
            S_ISDIR(status.st_mode) ? "a directory" : "not a regular file");

    MappedFile mapped;
    mapped.path_ = path;
    const size_t size = mapped.size_ = status.st_size;
    if (size == 0) return mapped;
    void* data = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, file, 0);
    CheckSystemCall(data != MAP_FAILED, "map", path);
    mapped.data_.reset(static_cast<char*>(data), [size](char* start) { munmap(start, size); });
    return mapped;
  });
}

Tensor MappedFile::TensorAt(std::string_view bytes, TensorType type) const {
  CheckShape(type.shape);
  Require(std::ssize(bytes) == type.num_bytes(), type, " takes ", type.num_bytes(), " bytes, not ",
          bytes.size());
  // Kernels take each bool for 0 or 1.
  Require(type.dtype != DType::kBool ||
              bytes.find_first_not_of(std::string_view("\0\1", 2)) == std::string_view::npos,
          "a bool is neither 0 nor 1");
  const bool is_aligned = reinterpret_cast<uintptr_t>(bytes.data()) % ByteWidth(type.dtype) == 0;
  // One live tensor keeps the whole mapping, so each gives back its own pages when it goes.
  const std::shared_ptr<const void> owner(data_.get(), [mapping = data_, bytes](const void*) {
    const int64_t page = getpagesize();
    const int64_t start = RoundUp(bytes.data() - mapping.get(), page);
    const int64_t end = (bytes.data() + bytes.size() - mapping.get()) / page * page;
    if (start < end) madvise(mapping.get() + start, end - start, MADV_DONTNEED);
  });
  const Tensor view(std::move(type), const_cast<char*>(bytes.data()), owner);
  return is_aligned ? view : view.Clone();
}

absl::Status WriteFileAtomically(const std::string& path, std::string_view contents) {
  return WriteFileAtomically(path, std::vector{contents});
}

absl::Status WriteFileAtomically(const std::string& path,
                                 const std::vector<std::string_view>& pieces) {
  return Guard([&] {
    struct stat status = {};
    const bool exists = stat(path.c_str(), &status) == 0;
    // A device or a pipe, such as /dev/null, is written to and never replaced.
    if (exists && !S_ISREG(status.st_mode)) {
      return WriteAndClose(open(path.c_str(), O_WRONLY | O_CLOEXEC), pieces, path);
    }
    const std::string target = exists ? std::filesystem::canonical(path).string() : path;
    static std::atomic<int> counter;
    const std::string temporary = absl::StrCat(target, ".", getpid(), ".", counter++, ".tmp");
    const int file = open(temporary.c_str(), O_WRONLY | O_CLOEXEC | O_CREAT | O_EXCL,
                          exists ? status.st_mode & ACCESSPERMS : DEFFILEMODE);
    CheckSystemCall(file >= 0, "write", path);
    const absl::Cleanup remover = [&] { unlink(temporary.c_str()); };
    WriteAndClose(file, pieces, path);
    CheckSystemCall(rename(temporary.c_str(), target.c_str()) == 0, "write", path);
  });
}

}  // namespace frit
