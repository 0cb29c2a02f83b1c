#include "frit/training/shards.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <utility>

#include "absl/strings/match.h"
#include "frit/ir/error.h"

namespace frit::training {
namespace {

namespace fs = std::filesystem;
using Strings = std::vector<std::string>;

constexpr size_t kMostOpenFiles = 128;
// A NumPy archive is read whole.
constexpr int64_t kMostHeldBytes = 1 << 30;

class Shards {
 public:
  Shards(const Strings& paths, NamesInOrder names) : names_(std::move(names)) {
    for (const std::string& path : paths) shards_.push_back({path, VersionOf(path)});
  }

  size_t size() const { return shards_.size(); }
  const std::string& path(size_t number) const { return shards_[number].path; }
  int64_t HeldBytes(size_t number) const {
    return IsNamedForNumpy(path(number)) ? static_cast<int64_t>(shards_[number].version.second) : 0;
  }

  const LazyTensors& Open(size_t number) {
    Shard& shard = shards_[number];
    if (!shard.tensors.empty()) return shard.tensors;
    for (held_bytes_ += HeldBytes(number);
         !open_.empty() && (open_.size() >= kMostOpenFiles || held_bytes_ > kMostHeldBytes);
         open_.pop_front()) {
      held_bytes_ -= HeldBytes(open_.front());
      shards_[open_.front()].tensors.clear();
    }
    open_.push_back(number);
    Require(VersionOf(shard.path) == shard.version, shard.path,
            ": the file has changed or gone since training began");
    shard.tensors = OpenShard(shard.path, names_);
    Require(!shard.tensors.empty(), shard.path, " holds no tensor");
    return shard.tensors;
  }

 private:
  using Version = std::pair<fs::file_time_type, uintmax_t>;
  struct Shard {
    std::string path;
    Version version;
    // Empty while it is closed.
    LazyTensors tensors;
  };

  static Version VersionOf(const std::string& path) {
    std::error_code absent;
    return {fs::last_write_time(path, absent), fs::file_size(path, absent)};
  }

  NamesInOrder names_;
  std::vector<Shard> shards_;
  std::deque<size_t> open_;
  int64_t held_bytes_ = 0;
};

// `starts` has the byte at which each shard's part of the tensor starts, and then the end.
void ReadJoined(Shards& shards, const std::string& name, const Ints& starts, int64_t offset,
                int64_t bytes, std::byte* to) {
  while (bytes > 0) {
    const size_t number = std::ranges::upper_bound(starts, offset) - starts.begin() - 1;
    const int64_t count = std::min(bytes, starts[number + 1] - offset);
    shards.Open(number).at(name).read(offset - starts[number], count, to);
    offset += count;
    to += count;
    bytes -= count;
  }
}

}  // namespace

std::vector<std::string> PathsOfData(const std::string& path) {
  std::error_code absent;
  if (!fs::is_directory(path, absent)) return PathsOfTensorFile(path);
  Strings paths;
  for (const fs::directory_entry& file : fs::directory_iterator(path)) {
    const std::string name = file.path().filename();
    if (!name.starts_with('.') && (absl::EndsWithIgnoreCase(name, ".safetensors") ||
                                   absl::EndsWithIgnoreCase(name, ".npz"))) {
      paths.push_back(file.path());
    }
  }
  Require(!paths.empty(), path, ": the folder has no .safetensors or .npz file");
  std::ranges::sort(paths, [](const std::string& a, const std::string& b) {
    return strverscmp(a.c_str(), b.c_str()) < 0;
  });
  return paths;
}

LazyTensors OpenData(const std::string& path, const NamesInOrder& names, bool is_read_at_random) {
  if (std::error_code absent; !fs::is_directory(path, absent)) return OpenTensorFile(path, names);
  const auto shards = std::make_shared<Shards>(PathsOfData(path), names);
  int64_t held_bytes = 0;
  for (size_t number = 0; number < shards->size(); ++number)
    held_bytes += shards->HeldBytes(number);
  Require(!is_read_at_random || held_bytes <= kMostHeldBytes, path,
          ": over 1 GB of .npz files cannot be shuffled, since each is read whole; save the shards "
          "as safetensors");

  LazyTensors joined;
  std::map<std::string, Ints> starts;
  for (size_t number = 0; number < shards->size(); ++number) {
    const LazyTensors& own = shards->Open(number);
    const std::string& file = shards->path(number);
    for (const auto& entry : joined) {
      Require(own.contains(entry.first), file, " lacks '", entry.first, "', which ",
              shards->path(0), " has");
    }
    for (const auto& [name, part] : own) {
      Require(number == 0 || joined.contains(name), file, " has '", name, "', which ",
              shards->path(0), " lacks");
      Require(part.type.rank() > 0, file, ": '", name,
              "' is a single number, and a shard's tensors need a first axis");
      TensorType& type = joined[name].type;
      Ints& own_starts = starts[name];
      if (number == 0) {
        type = part.type;
        own_starts = {0};
      } else {
        Require(part.type.dtype == type.dtype &&
                    std::ranges::equal(std::span(part.type.shape).subspan(1),
                                       std::span(type.shape).subspan(1)),
                file, ": '", name, "' is ", part.type,
                ", which does not go after the earlier shards' ", type);
        type.shape[0] += part.type.shape[0];
      }
      own_starts.push_back(own_starts.back() + part.type.num_bytes());
      // Otherwise the examples of later shards would be paired with the wrong labels.
      const auto& [first_name, first] = *own.begin();
      const int64_t all_of_first = joined[first_name].type.shape[0];
      Require(static_cast<__int128>(part.type.shape[0]) * all_of_first ==
                  static_cast<__int128>(first.type.shape[0]) * type.shape[0],
              file, ": '", name, "' has ", part.type.shape[0], " rows and '", first_name, "' has ",
              first.type.shape[0], ", which is not as in the earlier shards");
    }
  }
  for (auto& [name, tensor] : joined) {
    tensor.read = [shards, name, own = std::move(starts[name])](int64_t offset, int64_t bytes,
                                                                std::byte* to) {
      ReadJoined(*shards, name, own, offset, bytes, to);
    };
  }
  return joined;
}

}  // namespace frit::training
