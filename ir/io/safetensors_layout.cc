#include "frit/ir/io/safetensors_layout.h"

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "frit/ir/io/json.h"

namespace frit {
namespace {

// The format's own limit.
constexpr int64_t kMaxHeaderBytes = 100'000'000;
constexpr int64_t kPrefixBytes = sizeof(uint64_t);

using Entry = SafetensorsLayout::Entry;

// Any header that is within the limit has zeros at the top of its size, and no text does.
bool IsSafetensors(const OpenFile& file) {
  return file.ReadText(4, 5) == std::string_view("\0\0\0\0{", 5);
}

Entry ReadEntry(const Json& record, int64_t data_start, int64_t data_bytes) {
  const std::string& dtype_name = AsString(Field(record, "dtype"));
  const std::optional<DType> dtype = ParseDType(absl::AsciiStrToLower(dtype_name));
  if (!dtype) Unsupported("the dtype ", dtype_name, " is not supported");
  const Ints range = AsInts(Field(record, "data_offsets"));
  Require(range.size() == 2 && range[0] >= 0 && range[0] <= range[1], "its data_offsets ",
          ToString(range), " are not a range");
  Require(range[1] <= data_bytes, "the file is truncated: the tensor ends at byte ", range[1],
          " of the data, but there are ", data_bytes);
  const TensorType type{*dtype, AsInts(Field(record, "shape"))};
  CheckShape(type.shape);
  Require(range[1] - range[0] == type.num_bytes(), type, " takes ", type.num_bytes(),
          " bytes, not ", range[1] - range[0]);
  return {type, data_start + range[0]};
}

void CheckEntriesTile(const std::map<std::string, Entry>& tensors, int64_t position, int64_t end) {
  std::vector<std::tuple<int64_t, int64_t, std::string_view>> spans;
  for (const auto& [name, entry] : tensors) {
    spans.emplace_back(entry.offset, entry.type.num_bytes(), name);
  }
  std::ranges::sort(spans);
  for (const auto& [offset, bytes, name] : spans) {
    Require(offset == position, "tensor '", name, "' ",
            offset < position ? "overlaps another" : "follows a gap in the data");
    position += bytes;
  }
  Require(position == end, end - position, " bytes of the data belong to no tensor");
}

std::map<std::string, Entry> ReadEntries(const OpenFile& file) {
  const std::string start = file.ReadText(0, 64);
  Require(!start.starts_with("version https://git-lfs"),
          "not a safetensors file, but a Git LFS pointer: run git lfs pull");
  Require(std::ssize(start) > kPrefixBytes && start[kPrefixBytes] == '{', "not a safetensors file");
  uint64_t header_bytes = 0;
  std::memcpy(&header_bytes, start.data(), kPrefixBytes);
  Require(header_bytes <= kMaxHeaderBytes, "the header's size, ", header_bytes,
          " bytes, is past the limit of ", kMaxHeaderBytes);
  const int64_t data_start = kPrefixBytes + static_cast<int64_t>(header_bytes);
  Require(data_start <= file.size(), "the file is truncated within its header");
  const Json header = ParseJson(file.ReadText(kPrefixBytes, data_start - kPrefixBytes));
  const Json* metadata = OptionalField(header, kSafetensorsMetadata);

  std::map<std::string, Entry> tensors;
  for (const auto& [name, record] : AsObject(header)) {
    if (name == kSafetensorsMetadata) continue;
    try {
      Entry& entry = tensors[name] = ReadEntry(record, data_start, file.size() - data_start);
      if (metadata == nullptr || !metadata->is_object()) continue;
      if (const Json* checksum = OptionalField(*metadata, absl::StrCat(kChecksumPrefix, name))) {
        entry.checksum = AsString(*checksum);
      }
    } catch (const Error& error) {
      throw error.Within(absl::StrCat("tensor '", name, "'"));
    }
  }
  CheckEntriesTile(tensors, data_start, file.size());
  return tensors;
}

SafetensorsLayout ReadLayout(OpenFile file) {
  SafetensorsLayout layout{std::make_shared<const OpenFile>(std::move(file))};
  try {
    layout.tensors = ReadEntries(*layout.file);
  } catch (const Error& error) {
    throw error.Within(layout.file->path());
  }
  return layout;
}

// The names in each shard, by its path. Empty if the file is no index.
std::map<std::string, std::set<std::string>> ReadIndex(const OpenFile& file) try {
  if (!absl::EndsWithIgnoreCase(file.path(), ".json") || IsSafetensors(file)) return {};
  Require(file.size() <= kMaxHeaderBytes, "an index holds at most ", kMaxHeaderBytes, " bytes");
  const Json index = ParseJson(file.ReadText(0, file.size()));
  const Json* places = index.is_object() ? OptionalField(index, "weight_map") : nullptr;
  Require(places != nullptr && !AsObject(*places).empty(),
          "not an index of safetensors files, which lists tensors under 'weight_map'");
  std::map<std::string, std::set<std::string>> shards;
  for (const auto& [name, place] : AsObject(*places)) {
    const std::string& location = AsString(place);
    const std::filesystem::path relative = std::filesystem::path(location).lexically_normal();
    Require(!relative.empty() && relative.is_relative() && *relative.begin() != ".." &&
                location.find('\0') == std::string::npos,
            "the shard '", location, "' is outside the index's folder");
    shards[std::filesystem::path(file.path()).parent_path() / relative].insert(name);
  }
  return shards;
} catch (const Error& error) {
  throw error.Within(file.path());
}

}  // namespace

std::vector<SafetensorsLayout> OpenSafetensors(OpenFile file) {
  const auto shards = ReadIndex(file);
  if (shards.empty()) return {ReadLayout(std::move(file))};
  std::vector<SafetensorsLayout> layouts;
  try {
    for (const auto& [path, names] : shards) {
      const auto& tensors = layouts.emplace_back(ReadLayout(OpenFile(path))).tensors;
      for (const std::string& name : names) {
        Require(tensors.contains(name), path, " lacks '", name, "', which the index puts there");
      }
      for (const auto& [name, entry] : tensors) {
        Require(names.contains(name), path, " holds '", name,
                "', which the index does not put there");
      }
    }
  } catch (const Error& error) {
    throw error.Within(file.path());
  }
  return layouts;
}

std::vector<std::string> ShardPaths(const OpenFile& file) {
  std::vector<std::string> paths;
  for (const auto& [path, names] : ReadIndex(file)) paths.push_back(path);
  return paths;
}

}  // namespace frit
