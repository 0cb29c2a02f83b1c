#include "frit/ir/io/file_copy.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <fstream>
#include <future>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "frit/ir/process/interruption.h"

namespace frit {
namespace {

constexpr int64_t kHugePage = 2 << 20;
// Memory is given back in blocks of this size.
constexpr int64_t kBlock = 64 << 10;
// One thread reads this much at a time.
constexpr int64_t kChunk = 16 << 20;
// More would only wait for memory.
constexpr int64_t kMostReaders = 4;

// The machine's, or the container's.
int64_t MemoryBytes() {
  const int64_t installed = sysconf(_SC_PHYS_PAGES) * getpagesize();
  int64_t limit = 0;
  return std::ifstream("/sys/fs/cgroup/memory.max") >> limit ? std::min(limit, installed)
                                                             : installed;
}

// `to` holds zeros, so the file's holes need no memory.
void ReadWhole(const OpenFile& file, char* to) {
  std::atomic<int64_t> next = 0;
  const auto read_chunks = [&] {
    const absl::Cleanup stop_the_others = [&] { next = file.size(); };
    for (int64_t start = 0; (start = next.fetch_add(kChunk)) < file.size();) {
      CheckInterruption();
      const int64_t end = std::min(start + kChunk, file.size());
      start = std::min(file.NextData(start), end);
      file.Read(start, end - start, to + start);
    }
  };
  std::vector<std::future<void>> others;
  const int64_t readers =
      std::min<int64_t>({file.size() / kChunk, kMostReaders, std::thread::hardware_concurrency()});
  while (std::ssize(others) + 1 < readers) others.push_back(std::async(read_chunks));
  read_chunks();
  for (std::future<void>& other : others) other.get();
}

}  // namespace

// The copy's memory, with a count for each block of the holds on it.
class FileCopy::Pages {
 public:
  explicit Pages(const OpenFile& file)
      : size_(RoundUp(file.size() + 1, kBlock)), holds_(size_ / kBlock) {
    const int64_t reserved = size_ + kHugePage;
    void* start = mmap(nullptr, reserved, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    CheckSystemCall(start != MAP_FAILED, "read", file.path());
    mapping_.reset(start, [reserved](void* mapped) { munmap(mapped, reserved); });
    data_ = static_cast<char*>(start) + -reinterpret_cast<uintptr_t>(start) % kHugePage;
    if (size_ > kChunk && size_ > MemoryBytes() / 2) {
      CopyToDisk(file);
    } else {
      // Small pages take four times as long to fill.
      madvise(data_, size_ / kHugePage * kHugePage, MADV_HUGEPAGE);
      ReadWhole(file, data_);
    }
  }

  char* data() const { return data_; }

  // `bytes` must be held already, unless this is the first hold.
  static std::shared_ptr<const void> Hold(const std::shared_ptr<Pages>& pages,
                                          std::string_view bytes) {
    const int64_t first = (bytes.data() - pages->data_) / kBlock;
    const int64_t end = CeilDiv(bytes.data() + bytes.size() - pages->data_, kBlock);
    for (int64_t block = first; block < end; ++block) ++pages->holds_[block];
    return {pages->data_, [pages, first, end](const void*) { pages->Release(first, end); }};
  }

 private:
  // To a file with no name, which nothing else can change, and which is paged in as it is read.
  void CopyToDisk(const OpenFile& file) {
    const char* variable = std::getenv("TMPDIR");
    // Not /tmp, which is often in memory.
    const std::string folder = variable != nullptr && *variable != '\0' ? variable : "/var/tmp";
    const Descriptor copy(open(folder.c_str(), O_TMPFILE | O_RDWR | O_EXCL | O_CLOEXEC, 0600));
    const auto map = [&](int flags) {
      return mmap(data_, size_, PROT_READ | PROT_WRITE, flags | MAP_FIXED | MAP_NORESERVE,
                  copy.get(), 0) != MAP_FAILED;
    };
    try {
      CheckSystemCall(copy.is_open() && ftruncate(copy.get(), size_) == 0 && map(MAP_SHARED),
                      "write in", folder);
      ReadWhole(file, data_);
      CheckSystemCall(map(MAP_PRIVATE), "map", file.path());
    } catch (const Error& error) {
      throw error.Within(absl::StrCat(
          file.path(), " is more than half of the memory, and needs room for a copy in ", folder));
    }
  }

  void Release(int64_t first, int64_t end) {
    for (int64_t block = first; block < end; ++block) {
      const int64_t start = block;
      while (block < end && --holds_[block] == 0) ++block;
      if (block > start) madvise(data_ + start * kBlock, (block - start) * kBlock, MADV_DONTNEED);
    }
  }

  int64_t size_;
  std::vector<std::atomic<int>> holds_;
  std::shared_ptr<void> mapping_;
  char* data_ = nullptr;
};

FileCopy::FileCopy(const OpenFile& file)
    : path_(file.path()),
      pages_(std::make_shared<Pages>(file)),
      contents_(pages_->data(), file.size()),
      hold_on_all_(Pages::Hold(pages_, contents_)) {}

Tensor FileCopy::TensorAt(std::string_view bytes, TensorType type) const {
  CheckShape(type.shape);
  Require(std::ssize(bytes) == type.num_bytes(), type, " takes ", type.num_bytes(), " bytes, not ",
          bytes.size());
  if (bytes.empty()) return Tensor(type);
  Require(bytes.begin() >= contents_.begin() && bytes.end() <= contents_.end(),
          "the elements are not part of ", path_);
  CheckElements(type.dtype, bytes);
  const bool is_aligned = reinterpret_cast<uintptr_t>(bytes.data()) % ByteWidth(type.dtype) == 0;
  const Tensor view(std::move(type), const_cast<char*>(bytes.data()), Pages::Hold(pages_, bytes));
  return is_aligned ? view : view.Clone();
}

void FileCopy::CheckOnce(int64_t offset, absl::FunctionRef<void()> check) {
  if (const std::lock_guard lock(mutex_); checked_.contains(offset)) return;
  check();
  const std::lock_guard lock(mutex_);
  checked_.insert(offset);
}

const FileCopy& FileCopy::Companion(const std::string& name,
                                    absl::FunctionRef<std::string()> find) {
  if (const std::lock_guard lock(mutex_); companions_.contains(name)) return *companions_.at(name);
  // Reading may let a fork pass, so it holds no lock.
  auto copy = std::make_unique<FileCopy>(OpenFile(find()));
  const std::lock_guard lock(mutex_);
  return *companions_.emplace(name, std::move(copy)).first->second;
}

std::vector<const FileCopy*> FileCopy::WithCompanions() const {
  const std::lock_guard lock(mutex_);
  std::vector<const FileCopy*> files = {this};
  for (const auto& [name, companion] : companions_) files.push_back(companion.get());
  return files;
}

void CheckElements(DType dtype, std::string_view bytes) {
  Require(dtype != DType::kBool ||
              bytes.find_first_not_of(std::string_view("\0\1", 2)) == std::string_view::npos,
          "a bool is neither 0 nor 1");
}

}  // namespace frit
